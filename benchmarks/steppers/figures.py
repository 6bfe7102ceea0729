#!/usr/bin/env python3
"""Measures the time-steppers against their targets, and exits with 1 if a target is not met.

unseen    every model on an applicable system: the error from a held-out initial condition over two periods
energy    the drift of the true energy over 100 periods, hamiltonian against node
stencil   the future error of stencil against plain, on the suite's 1-D fields at 1% noise
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from experiments import (
    PENDULUM_STATES,
    ROOT,
    compute_pendulum_rhs,
    compute_relative_error,
    concatenate_runs,
    predict,
    read_step_size,
    run_eqfind,
    solve_reference,
    train,
)

sys.path.insert(0, str(ROOT / "benchmarks" / "suite"))
from score import trials

CASES = yaml.safe_load((ROOT / "benchmarks" / "suite" / "cases.yaml").read_text())
PERIOD = 6.7  # of the pendulum, at an amplitude of one radian
TWO_PERIODS = np.linspace(0, 2 * PERIOD, 135)


def sample_initial_conditions(rng: np.random.Generator, count: int) -> list[list[float]]:
    """Initial conditions with random phases and amplitudes from 0.3 to 1.4."""
    phases = rng.uniform(0, 2 * np.pi, count)
    return [[a * np.cos(p), a * np.sin(p)] for a, p in zip(np.linspace(0.3, 1.4, count), phases, strict=True)]


def simulate_free_pendulum(_: np.random.Generator, initial_condition: list[float]) -> pd.DataFrame:
    return solve_reference(compute_pendulum_rhs, initial_condition, TWO_PERIODS)


def simulate_driven_pendulum(rng: np.random.Generator, initial_condition: list[float]) -> pd.DataFrame:
    frequencies, phases = rng.uniform(0.3, 2, 3), rng.uniform(0, 2 * np.pi, 3)

    def compute_force(t: float) -> float:
        return 0.15 * float(np.sin(frequencies * t + phases).sum())

    run = solve_reference(
        lambda t, y: [y[1], -np.sin(y[0]) - 0.2 * y[1] + compute_force(t)], initial_condition, TWO_PERIODS
    )
    return run.assign(u=[compute_force(t) for t in TWO_PERIODS])


def simulate_random_length_pendulum(rng: np.random.Generator, initial_condition: list[float]) -> pd.DataFrame:
    length = rng.uniform(0.7, 1.3)
    return solve_reference(lambda _, y: [y[1], -np.sin(y[0]) / length], initial_condition, TWO_PERIODS).assign(u=length)


def simulate_advection_diffusion(rng: np.random.Generator, _: list[float]) -> pd.DataFrame:
    """c_t = -c_x + 0.02 c_xx, while the longest wave passes twice."""
    t, x = np.meshgrid(np.linspace(0, 4 * np.pi, 161), np.linspace(0, 5, 48), indexing="ij")
    c = sum(np.exp(-0.02 * k * k * t) * np.sin(k * (x - t) + rng.uniform(0, 2 * np.pi)) / k for k in (1, 2, 3))
    return pd.DataFrame({"t": t.ravel(), "x": x.ravel(), "c": np.ravel(c)})


def check_generalization(output_directory: Path, seed: int) -> bool:
    schemes = ["direct", "residual", "euler", "multistep", "node", "hamiltonian", "lagrangian", "potential"]
    experiments: list[tuple[str, Callable[..., pd.DataFrame], int, list[str]]] = [
        ("pendulum", simulate_free_pendulum, 6, schemes),
        ("driven pendulum", simulate_driven_pendulum, 6, ["state-space", "node", "ncde"]),
        ("pendulums of many lengths", simulate_random_length_pendulum, 12, ["node"]),
        ("advection-diffusion", simulate_advection_diffusion, 2, ["stencil"]),
    ]
    max_error = 0.0
    for system, simulate_run, run_count, models in experiments:
        rng = np.random.default_rng(seed)
        table, truth = (
            concatenate_runs([simulate_run(rng, s) for s in sample_initial_conditions(rng, run_count)]),
            simulate_run(rng, [0.95, 0.2]),
        )
        roles = ["--input", "u"] if "u" in truth else []
        for model in models:
            predicted = predict(train(model, table, output_directory, "--seed", seed, *roles), truth, *roles)
            error = compute_relative_error(predicted, truth, ["c"] if "c" in truth else PENDULUM_STATES)
            print(f"{model:12} {system:26} {error:.1e}", flush=True)
            max_error = max(max_error, error)
    return max_error <= 0.05


def check_energy_drift(output_directory: Path, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    times = np.linspace(0, PERIOD, 135)
    table = concatenate_runs(
        [
            solve_reference(compute_pendulum_rhs, initial_condition, times)
            for initial_condition in sample_initial_conditions(rng, 6)
        ]
    )
    template = solve_reference(compute_pendulum_rhs, [1, 0], np.linspace(0, 100 * PERIOD, 13401))
    drifts, steps = {}, set()
    for model in ("node", "hamiltonian"):
        network = train(model, table, output_directory, "--seed", seed)
        predicted = predict(network, template)
        energy = (predicted.omega**2 / 2 + 1 - np.cos(predicted.theta)).to_numpy()
        drifts[model] = abs(energy[-134:].mean() - energy[:134].mean()) / energy[0]
        steps.add(round(read_step_size(network), 9))
        print(
            f"{model:12} drift {drifts[model]:.1e}, largest departure {abs(energy / energy[0] - 1).max():.1e},"
            f" Runge-Kutta at a step of {read_step_size(network):.3g}"
        )
    print(f"hamiltonian drifts {drifts['node'] / drifts['hamiltonian']:.0f} times less")
    return len(steps) == 1 and drifts["node"] >= 10 * drifts["hamiltonian"]


def get_case_arguments(name: str, condition: dict[str, float], seed: int) -> list[str]:
    """The arguments that give eqfind one of the suite's files."""
    case = CASES[name]
    trial = next(trials({name: case}, {case["groups"][0]: [condition]}, [seed]))
    return [str(trial.csv), *trial.args]


def check_stencil_forecast(_: Path, seed: int) -> bool:
    is_target_met = True
    for name in ("advection_diffusion_1d", "fitzhugh_nagumo_1d"):
        result = json.loads(
            run_eqfind("compare", *get_case_arguments(name, {"noise": 0.01}, seed), "--with", "plain,stencil", "--json")
        )
        future = {model["name"]: model["error"]["future"] for model in result["models"]}
        print(f"{name:24}", "  ".join(f"{model} {value:.3g}" for model, value in future.items()), flush=True)
        is_target_met &= future["stencil"] < future["plain"]
    return is_target_met


def main() -> int:
    checks: dict[str, Callable[[Path, int], bool]] = {
        "unseen": check_generalization,
        "energy": check_energy_drift,
        "stencil": check_stencil_forecast,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=checks)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as output_directory:
        is_target_met = checks[arguments.figure](Path(output_directory), arguments.seed)
    print("met" if is_target_met else "missed")
    return not is_target_met


if __name__ == "__main__":
    sys.exit(main())
