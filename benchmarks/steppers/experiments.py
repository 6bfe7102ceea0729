"""Utilities of the time-stepper benchmarks: reference solutions, tables and command-line calls."""

import io
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.stats import qmc

ROOT = Path(__file__).resolve().parents[2]
TOOL = os.environ.get("EQFIND", str(ROOT / "build" / "eqfind"))
PENDULUM_STATES = ["theta", "omega"]

RhsFunction = Callable[[float, np.ndarray], Sequence[float]]


def compute_pendulum_rhs(_: float, y: np.ndarray) -> list[float]:
    return [y[1], -np.sin(y[0])]


def solve_reference(
    rhs: RhsFunction, initial_condition: Sequence[float], times: np.ndarray, names: Sequence[str] = PENDULUM_STATES
) -> pd.DataFrame:
    solution = solve_ivp(rhs, times[[0, -1]], initial_condition, "DOP853", times, rtol=1e-12, atol=1e-12)
    return pd.DataFrame({"t": times, **dict(zip(names, solution.y, strict=True))})


def concatenate_runs(runs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([run.assign(run=k) for k, run in enumerate(runs)], ignore_index=True)


def create_survey_dataset(step: float, seed: int) -> pd.DataFrame:
    """The survey's training set: single steps of the pendulum from 100 Latin hypercube initial conditions."""
    initial_conditions = 2 * qmc.LatinHypercube(2, seed=seed).random(100) - 1
    return concatenate_runs(
        [
            solve_reference(compute_pendulum_rhs, initial_condition, np.array([0, step]))
            for initial_condition in initial_conditions
        ]
    )


def run_eqfind(*arguments: object, table: pd.DataFrame | None = None) -> str:
    text = None if table is None else table.to_csv(index=False)
    return subprocess.run(
        [TOOL, *map(str, arguments)], input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def train(model: str, table: pd.DataFrame, output_directory: Path, *options: object) -> Path:
    path = output_directory / f"{model}.json"
    run_eqfind("train", "-", "--model", model, "-o", path, *options, table=table)
    return path


def read_step_size(network: Path) -> float:
    return float(json.loads(network.read_text())["body"]["step"])


def predict(network: Path, template: pd.DataFrame, *options: object) -> pd.DataFrame:
    """Simulates from the initial condition, boundary values and inputs of each run in `template`."""
    return pd.read_csv(io.StringIO(run_eqfind("simulate", network, "--like", "-", *options, table=template)))


def compute_relative_error(
    predicted: pd.DataFrame, truth: pd.DataFrame, names: Sequence[str] = PENDULUM_STATES
) -> float:
    """eqfind's metric: the L2 error over the L2 norm of the centered data, as a root mean square over the fields."""
    normalized_errors = [
        np.mean((predicted[n].to_numpy() - truth[n].to_numpy()) ** 2) / truth[n].var(ddof=0) for n in names
    ]
    return float(np.sqrt(np.mean(normalized_errors)))
