#!/usr/bin/python3
"""The fraction of a sparse network's terms that `--method koopman-dual` recovers from pairs of snapshots.

Each state decays at its own rate and is driven by a few monomials, of degree 2 or 3, in one or two random states.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

Equation = dict[tuple[int, ...], float]  # the states in a product, sorted -> its coefficient


def draw_network(state_count: int, link_count: int, rng: np.random.Generator) -> list[Equation]:
    network = []
    for state in range(state_count):
        equation: Equation = {(state,): -rng.uniform(0.3, 1)}
        while len(equation) <= link_count:
            a, b = map(int, rng.integers(state_count, size=2))
            product = (a, b) if rng.random() < 0.5 else (a, a, b)
            equation[tuple(sorted(product))] = rng.choice([-1, 1]) * rng.uniform(0.3, 1)
        network.append(equation)
    return network


def write_pairs(path: Path, network: list[Equation], options: argparse.Namespace, rng: np.random.Generator) -> None:
    def compute_rhs(_: float, flat: np.ndarray) -> np.ndarray:
        y = flat.reshape(len(network), -1)
        return np.ravel(
            [sum(c * y[list(product)].prod(axis=0) for product, c in equation.items()) for equation in network]
        )

    initial_states = rng.uniform(-0.5, 0.5, (len(network), options.pairs))
    final_states = solve_ivp(
        compute_rhs, (0, options.step), initial_states.ravel(), "DOP853", rtol=1e-10, atol=1e-12
    ).y[:, -1]
    samples = np.stack([initial_states.T, final_states.reshape(initial_states.shape).T], axis=1).reshape(
        -1, len(network)
    )
    samples += options.noise * samples.std(axis=0) * rng.standard_normal(samples.shape)
    runs, times = np.repeat(np.arange(options.pairs), 2), np.tile([0, options.step], options.pairs)
    header = ",".join(["run", "t", *(f"n{state}" for state in range(len(network)))])
    np.savetxt(path, np.column_stack([runs, times, samples]), "%.10g", ",", header=header, comments="")


def parse_monomial(term: str) -> tuple[int, ...]:
    states: list[int] = []
    for factor in term.replace("**", "^").split("*"):
        name, _, power = factor.partition("^")
        states += [int(name[1:]) if name[0] == "n" else -1] * int(power or 1)
    return tuple(sorted(states))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--method", default="koopman-dual")
    parser.add_argument("--states", type=int, default=30)
    parser.add_argument("--links", type=int, default=3, help="nonlinear terms in each equation")
    parser.add_argument("--pairs", type=int, default=400)
    parser.add_argument("--step", type=float, default=0.5, help="the time between a pair's snapshots")
    parser.add_argument("--noise", type=float, default=0.01, help="as a fraction of each state's standard deviation")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--need", type=float, default=0.9, help="exit 1 if a seed recovers a smaller fraction")
    parser.add_argument("--keep", type=Path, help="keep the tables in this directory")
    options = parser.parse_args()
    min_fraction = 1.0
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        network = draw_network(options.states, options.links, rng)
        with tempfile.TemporaryDirectory() as directory:
            table = Path(options.keep or directory) / f"network-{seed}.csv"
            write_pairs(table, network, options, rng)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [options.tool, "discover", str(table), "--method", options.method, "--json"]
            model = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        expected_terms = {(f"n{state}_t", product) for state, equation in enumerate(network) for product in equation}
        actual_terms = {(e["lhs"], parse_monomial(term["term"])) for e in model["equations"] for term in e["terms"]}
        fraction = len(expected_terms & actual_terms) / len(expected_terms)
        min_fraction = min(min_fraction, fraction)
        print(
            f"seed {seed}: {len(expected_terms & actual_terms)} of {len(expected_terms)} terms ({fraction:.1%}), {len(actual_terms - expected_terms)} false,",
            f"{model['verdict']}, {seconds:.1f} s of CPU",
        )
    return int(min_fraction < options.need)


if __name__ == "__main__":
    sys.exit(main())
