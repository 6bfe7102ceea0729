#!/usr/bin/python3
"""Score `eqfind discover` on generated systems with many states, or on a graph.

usage: large_systems.py [--seeds 1 2] [--noise 0 0.01] [--keep DIRECTORY] [NAME_PREFIX ...]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sympy as sp

TOOL = os.environ.get("EQFIND", str(Path(__file__).resolve().parent.parent / "build" / "eqfind"))


@dataclass
class Case:
    """With `node_count`, the equations hold on a random directed graph. Without equations, the data are random walks."""

    generate: Callable[[np.random.Generator], dict[str, str]]
    start: str
    domain: str
    node_count: int = 0
    is_weighted: bool = False


def create_lorenz96(count: int) -> dict[str, str]:
    return {f"s{i}": f"(s{(i + 1) % count} - s{(i - 2) % count})*s{(i - 1) % count} - s{i} + 8" for i in range(count)}


def draw_neighbors(index: int, count: int, degree: int, rng: np.random.Generator) -> list[int]:
    return [int(other) for other in (index + 1 + rng.choice(count - 1, degree, replace=False)) % count]


def create_kuramoto(count: int, rng: np.random.Generator) -> dict[str, str]:
    def format_couplings(i: int) -> str:
        return "".join(f" + {rng.uniform(0.2, 0.4)}*sin(p{j} - p{i})" for j in draw_neighbors(i, count, 3, rng))

    return {f"p{i}": f"{rng.choice([-1, 1]) * rng.uniform(0.3, 3)}{format_couplings(i)}" for i in range(count)}


def create_oscillators(count: int, rng: np.random.Generator) -> dict[str, str]:
    equations: dict[str, str] = {}
    for i in range(count):
        coupling = "".join(f" + 0.3*q{j}" for j in draw_neighbors(i, count, 2, rng))
        equations |= {f"q{i}": f"v{i}", f"v{i}": f"(1 - q{i}**2)*v{i} - {rng.uniform(1, 4)}*q{i}{coupling}"}
    return equations


def create_predation(count: int, rng: np.random.Generator) -> dict[str, str]:
    """Each species preys on the next of a ring, and on one more."""
    rates = np.zeros((count, count))
    for i in range(count):
        for j in ((i + 1) % count, (i + 5) % count):
            rates[i, j] = rng.uniform(0.5, 1.5)
            rates[j, i] = -rates[i, j]
    return {
        f"n{i}": f"n{i}*({-row.sum()}" + "".join(f" + {rate}*n{j}" for j, rate in enumerate(row) if rate) + ")"
        for i, row in enumerate(rates)
    }


def define_graph_case(start: str, domain: str, node_count: int, is_weighted: bool = False, **equations: str) -> Case:
    return Case(lambda _: equations, start, domain, node_count, is_weighted)


CASES = {
    "graph_kuramoto_1000": define_graph_case("-3:3", "0:8:161", 1000, p="1 + 0.3*neighbors(sin(p_j - p))"),
    "graph_epidemic_1000": define_graph_case("0:1", "0:4:101", 1000, i="-0.8*i + 0.4*neighbors((1 - i)*i_j)"),
    "graph_fitzhugh_1000": define_graph_case(
        "-2:2", "0:20:201", 1000, u="u - u**3/3 - v + 0.1*neighbors(u_j - u)", v="0.2*u - 0.1*v"
    ),
    "graph_fast_phases": define_graph_case("-3:3", "0:6:241", 40, p="6 + 0.2*neighbors(sin(p_j - p))"),
    "graph_genes": define_graph_case("0:3", "0:5:101", 60, True, g="-g + 0.8*neighbors(g_j**2/(1 + g_j**2))"),
    "graph_neurons": define_graph_case("-3:3", "0:5:101", 50, True, a="-a + 0.5*neighbors(tanh(a_j))"),
    "graph_mutualism": define_graph_case("0.1:3", "0:6:121", 50, n="n - n**2 + 0.08*neighbors(n*n_j)"),
    "graph_heat": define_graph_case("0:10", "0:3:91", 30, True, h="0.4*neighbors(h_j - h)"),
    "graph_rossler": define_graph_case(
        "0:3", "0:30:601", 20, a="-b - c + 0.03*neighbors(a_j - a)", b="a + 0.2*b", c="0.2 + c*(a - 5.7)"
    ),
    "lorenz96_100": Case(lambda _: create_lorenz96(100), "-3:8", "0:20:2000"),
    "lorenz96_200": Case(lambda _: create_lorenz96(200), "-3:8", "0:20:2000"),
    "kuramoto_30": Case(lambda rng: create_kuramoto(30, rng), "-3:3", "0:40:2000"),
    "van_der_pol_30": Case(lambda rng: create_oscillators(15, rng), "-2:2", "0:60:2000"),
    "predation_24": Case(lambda rng: create_predation(24, rng), "0.3:2", "0:60:2000"),
    "random_walks_30": Case(lambda _: {}, "", ""),
}


def write_case(path: Path, case: Case, noise: float, rng: np.random.Generator) -> tuple[dict[str, str], list[str]]:
    """Returns the true equations and the options that reading the table needs."""
    equations = case.generate(rng)
    options: list[str] = []
    if not equations:
        table = np.column_stack([np.arange(500), rng.standard_normal((500, 30)).cumsum(0)])
        np.savetxt(path, table, delimiter=",", header="t," + ",".join(f"w{i}" for i in range(30)), comments="")
        return equations, options
    if case.node_count:
        options = ["--graph", str(path.with_suffix(".edges.csv"))]
        rows = [
            f"n{source},n{target},{rng.uniform(0.3, 1.5) if case.is_weighted else 1}\n"
            for target in range(case.node_count)
            for source in draw_neighbors(target, case.node_count, int(rng.integers(1, 7)), rng)
        ]
        Path(options[1]).write_text("source,target,weight\n" + "".join(rows))
    model = "; ".join(f"{name}_t = {rhs}" for name, rhs in equations.items())
    start = ",".join(f"{name}={case.start}" for name in equations)
    settings = [
        "--start",
        start,
        "--domain",
        f"t={case.domain}",
        "--noise",
        str(noise),
        "--seed",
        str(rng.integers(10**6)),
    ]
    subprocess.run([TOOL, "simulate", model, *settings, *options, "-o", path, "--force"], check=True)
    return equations, options


def list_terms(rhs: str) -> set[sp.Expr]:
    formula = sp.sympify(rhs, locals={"neighbors": lambda term: sp.Symbol("N") * term})
    return set(sp.expand(formula).as_coefficients_dict())


def score_case(path: Path, case: Case, noise: float, rng: np.random.Generator) -> str:
    equations, options = write_case(path, case, noise, rng)
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [TOOL, "discover", path, "--json", "--time-limit", "120", *options], stdout=subprocess.PIPE
    )
    assert process.stdout
    model = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    elapsed = time.perf_counter() - start_time
    found = {equation["lhs"]: equation["rhs"] for equation in model["equations"]}
    wrong = [
        f"{n}_t = {found.get(f'{n}_t')}"
        for n, rhs in equations.items()
        if list_terms(found.get(f"{n}_t", "0")) != list_terms(rhs)
    ]
    return (
        f"{model['verdict']:11} {len(wrong)} wrong, {elapsed:.2f} s, {usage.ru_utime + usage.ru_stime:.2f} s of CPU, "
        f"{usage.ru_maxrss // 1024} MB {''.join(wrong[:1])[:200]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--noise", nargs="+", type=float, default=[0.01])
    parser.add_argument("--keep", type=Path, help="write the tables to this directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in (name for name in CASES if name.startswith(tuple(arguments.prefixes))):
            for seed in arguments.seeds:
                for noise in arguments.noise:
                    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
                    result = score_case(Path(arguments.keep or directory) / f"{name}.csv", CASES[name], noise, rng)
                    print(f"{name:20} seed {seed} noise {noise:<5} {result}", flush=True)


if __name__ == "__main__":
    main()
