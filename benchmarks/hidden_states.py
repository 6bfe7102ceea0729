#!/usr/bin/python3
"""Score `discover` on generated systems with unmeasured states, by the error of `validate` on a second record."""

from __future__ import annotations

import argparse
import json
import math
import resource
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = Sequence[float]
Array = NDArray[np.float64]
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class System:
    rhs: Callable[[Vector, float], Vector]
    outputs: Callable[[Vector, float], Vector]
    initial_ranges: Sequence[tuple[float, float]]
    interval: float
    sample_count: int
    run_count: int = 1
    input_range: tuple[float, float] | None = None
    input_samples: int = 20  # between two independent levels
    is_input_held: bool = False
    noise: float = 0.01
    max_error: float = 0.03


def get_first(x: Vector, _: float) -> Vector:
    return [x[0]]


SYSTEMS = {
    "duffing_circuit": System(
        lambda x, u: [x[1], -0.1 * x[1] - x[0] - 0.6 * x[0] ** 3 + u],
        lambda x, _: [x[0] + 0.02 + 0.01 * x[0] ** 4],
        [(0, 0)] * 2, 0.5, 65000, input_range=(-0.3, 0.3), input_samples=3, noise=0.002,
    ),
    "wiener_hammerstein": System(
        lambda x, u: [x[1], 4 * (u - x[0]) - 1.5 * x[1], min(x[0], 0.3 + 0.3 * (x[0] - 0.3)) - x[2]],
        lambda x, _: [x[2]],
        [(0, 0)] * 3, 0.1, 20000, input_range=(-1, 1), input_samples=8, noise=0.005, max_error=0.06,
    ),
    "diode_circuit": System(
        lambda x, u: [x[1] - 0.02 * (math.exp(3 * x[0]) - 1) - 0.2 * x[0], 2 * (u - x[0]) - 0.6 * x[1]],
        get_first, [(0, 0)] * 2, 0.1, 3000, input_range=(-1.5, 1.5),
    ),
    "rectified_drive": System(
        lambda x, u: [x[1], 9 * (x[2] - x[0]) - 1.2 * x[1], 2 * (u - x[2])],
        lambda x, _: [abs(x[0])],
        [(0, 0)] * 3, 0.1, 600, input_range=(-1.5, 2.5), input_samples=6, is_input_held=True, noise=0.03, max_error=0.08,
    ),
    "friction_drive": System(
        lambda x, u: [3 * x[1] - 0.3 * x[0] - 0.8 * math.tanh(20 * x[0]), 5 * (u - x[1]) - 2 * x[0]],
        get_first, [(0, 0)] * 2, 0.02, 8000, input_range=(-2, 2), input_samples=70, max_error=0.04,
    ),
    "radiating_heater": System(
        lambda x, u: [(x[1] - x[0]) / 25, 0.004 * u - (x[1] - 21) / 180 - 2e-11 * ((x[1] + 273) ** 4 - 294**4)],
        get_first, [(21, 21)] * 2, 1, 6000, input_range=(0, 100), input_samples=250, is_input_held=True,
    ),
    "coupled_heaters": System(
        lambda x, u: [(x[2] - x[0]) / 20, (x[0] - x[1]) / 90 - (x[1] - 20) / 150, 0.005 * u - (x[2] - 20) / 120],
        lambda x, _: x[:2], [(20, 20)] * 3, 2, 1500, input_range=(0, 100), input_samples=90, is_input_held=True,
    ),
    "two_rc_cell": System(
        lambda x, u: [2e-5 * u, (0.002 * u - x[1]) / 8, (0.003 * u - x[2]) / 120],
        lambda x, u: [x[0] + x[1] + x[2] + 0.004 * u],
        [(3.6, 3.9), (0, 0), (0, 0)], 1, 4000, input_range=(-10, 8), input_samples=60, is_input_held=True,
    ),
    "glucose_insulin": System(
        lambda x, u: [-0.02 * (x[0] - 90) - x[1] * x[0], -0.03 * x[1] + 1.2e-5 * u],
        get_first, [(150, 280), (0, 0)], 2, 120, 3, input_range=(0, 100), input_samples=15,
    ),
    "fitzhugh_nagumo": System(
        lambda x, _: [x[0] - x[0] ** 3 / 3 - x[1] + 0.5, 0.08 * (x[0] + 0.7 - 0.8 * x[1])],
        get_first, [(-2, 2), (-0.5, 1.5)], 0.2, 600, 3,
    ),
    "two_compartments": System(
        lambda x, _: [x[2] - 0.7 * x[0] + 0.15 * x[1], 0.4 * x[0] - 0.15 * x[1], -2 * x[2]],
        get_first, [(0, 0), (0, 0), (5, 20)], 0.15, 160, 4,
    ),
    "seir": System(
        lambda x, _: [0.4 * x[1] - 0.25 * x[0], 0.9 * x[2] * x[0] - 0.4 * x[1], -0.9 * x[2] * x[0]],
        get_first, [(0.002, 0.02), (0, 0.02), (0.6, 1.2)], 0.4, 200, 4,
    ),
    "chemostat": System(
        lambda x, _: [x[0] * (x[1] / (0.5 + x[1]) - 0.3), 0.3 * (3 - x[1]) - 2 * x[0] * x[1] / (0.5 + x[1])],
        get_first, [(0.05, 2), (0.5, 6)], 0.1, 200, 5,
    ),
    "rossler_two_measured": System(
        lambda x, _: [-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 4)],
        lambda x, _: x[:2], [(-5, -3), (-1, 1), (0, 0.1)], 0.05, 1500,
    ),
}  # fmt: skip


def draw_input(system: System, rng: np.random.Generator) -> Array:
    """The input at every quarter of a sampling interval."""
    position = np.arange(4 * system.sample_count + 1) / (4 * system.input_samples)
    index, fraction = position.astype(int), position % 1
    low, high = system.input_range or (0, 0)
    levels = rng.uniform(low, high, index[-1] + 2)
    weight = 0 if system.is_input_held else fraction**3 * (10 - 15 * fraction + 6 * fraction**2)
    return levels[index] * (1 - weight) + levels[index + 1] * weight


def advance_state(system: System, x: Vector, inputs: Vector, step: float) -> Vector:
    a = system.rhs(x, inputs[0])
    b = system.rhs([v + step / 2 * r for v, r in zip(x, a, strict=True)], inputs[1])
    c = system.rhs([v + step / 2 * r for v, r in zip(x, b, strict=True)], inputs[1])
    d = system.rhs([v + step * r for v, r in zip(x, c, strict=True)], inputs[1 if system.is_input_held else 2])
    return [v + step / 6 * (p + 2 * q + 2 * r + s) for v, p, q, r, s in zip(x, a, b, c, d, strict=True)]


def write_record(path: Path, system: System, sample_count: int, rng: np.random.Generator) -> None:
    rows = []
    for run in range(system.run_count):
        inputs = draw_input(system, rng).tolist()
        x: Vector = [rng.uniform(*bounds) for bounds in system.initial_ranges]
        for i in range(sample_count):
            rows.append([run + 1, i * system.interval, inputs[4 * i], *system.outputs(x, inputs[4 * i])])
            for k in (4 * i, 4 * i + 2):
                x = advance_state(system, x, inputs[k : k + 3], system.interval / 2)
    table = np.array(rows)
    table[:, 3:] += system.noise * table[:, 3:].std(axis=0) * rng.standard_normal(table[:, 3:].shape)
    names = ["run", "t", "u", "p", "q"][: table.shape[1]]
    columns = [k for k, name in enumerate(names) if name != "u" or system.input_range]
    np.savetxt(path, table[:, columns], "%.8g", ",", header=",".join(names[k] for k in columns), comments="")


def score_system(tool: str, method: str, name: str, seed: int, output_directory: Path) -> bool:
    system, rng = SYSTEMS[name], np.random.default_rng(seed)
    training, test, model_path = (output_directory / f"{name}{end}" for end in (".csv", "_test.csv", ".json"))
    write_record(training, system, system.sample_count, rng)
    write_record(test, system, min(system.sample_count, 3000), rng)
    options = ["--json", "--threads", "1", *(["--input", "u"] if system.input_range else [])]
    start_time = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    text = subprocess.check_output(
        [tool, "discover", training, "--method", method, *options], text=True, timeout=TIMEOUT_SECONDS
    )
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_time
    model = json.loads(text)
    model_path.write_text(text)
    validation = subprocess.run(
        [tool, "validate", model_path, test, *options], capture_output=True, timeout=TIMEOUT_SECONDS, check=False
    )
    error = math.inf if validation.returncode else json.loads(validation.stdout)["error"]
    term_count = sum(len(equation["terms"]) for equation in model["equations"])
    is_right = error <= system.max_error
    print(
        f"{name:22} {'pass' if is_right else 'FAIL'} error {error:<7.3g} {term_count:2} terms",
        f"{model['verdict']:11} {model['method']:10} {seconds:.1f} s",
        flush=True,
    )
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SYSTEMS), help="default: every system")
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output-directory", type=Path, help="keeps the records and the models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.output_directory or Path(scratch)
        pass_count = sum(
            score_system(options.tool, options.method, name, options.seed, directory) for name in options.names
        )
    print(f"{pass_count} of {len(options.names)} pass")


if __name__ == "__main__":
    main()
