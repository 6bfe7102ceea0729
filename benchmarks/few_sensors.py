#!/usr/bin/python3
"""Score `eqfind discover` on PDEs with random constants and initial conditions, sampled at 5 to 10 uneven positions."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
import sympy
from scipy.integrate import solve_ivp

POINT_COUNT = 96
POSITIONS = np.arange(POINT_COUNT) * 2 * np.pi / POINT_COUNT
WAVENUMBERS = np.fft.rfftfreq(POINT_COUNT, 1 / POINT_COUNT)
# Equations with typical constants, the duration, and the mean and amplitude of the initial condition.
SYSTEMS: dict[str, tuple[dict[str, dict[str, float]], float, float, float]] = {
    "advection_reaction": ({"u_t": {"u_xx": 0.04, "u_x": -0.8, "u": -0.15}}, 8, 0, 1),
    "fisher": ({"u_t": {"u_xx": 0.1, "u": 1.0, "u**2": -0.6}}, 4, 0.5, 0.2),
    "allen_cahn": ({"u_t": {"u_xx": 0.08, "u": 1.0, "u**3": -1.0}}, 5, 0, 0.4),
    "burgers": ({"u_t": {"u_xx": 0.12, "u*u_x": -1.0}}, 6, 0.7, 0.6),
    "damped_wave": ({"u_tt": {"u_xx": 1.0, "u_t": -0.15}}, 12, 0, 1),
    "klein_gordon": ({"u_tt": {"u_xx": 0.6, "u": -2.0}}, 10, 0, 1),
    "exchange": (
        {"u_t": {"u_xx": 0.05, "u_x": -0.7, "u": -1.0, "v": 0.8}, "v_t": {"u": 0.6, "v": -0.5}},
        8,
        0,
        1,
    ),
    "predator_prey": (
        {"u_t": {"u_xx": 0.08, "u": 1.0, "u*v": -1.0}, "v_t": {"v_xx": 0.04, "v": -0.8, "u*v": 0.8}},
        8,
        1,
        0.35,
    ),
}


def differentiate(values: np.ndarray, order: int) -> np.ndarray:
    return np.fft.irfft((1j * WAVENUMBERS) ** order * np.fft.rfft(values), POINT_COUNT)


def write_case(path: Path, name: str, seed: int, noise: float) -> dict[str, dict[str, float]]:
    """Writes a table from part of a periodic domain, and returns the true coefficients."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    typical, duration, mean, amplitude = SYSTEMS[name]
    truth = {lhs: {term: c * rng.uniform(0.8, 1.25) for term, c in rhs.items()} for lhs, rhs in typical.items()}
    states = [state for lhs in truth for state in [lhs[0], lhs[:3]][: len(lhs) - 2]]
    formulas = {
        lhs: compile("+".join(f"{c}*{term}" for term, c in rhs.items()), lhs, "eval") for lhs, rhs in truth.items()
    }

    def compute_rates(_: float, vector: np.ndarray) -> np.ndarray:
        jets = dict(zip(states, vector.reshape(-1, POINT_COUNT), strict=True))
        jets |= {f"{lhs[0]}_{'x' * order}": differentiate(jets[lhs[0]], order) for lhs in truth for order in (1, 2)}
        jets |= {lhs: eval(formula, {}, jets) for lhs, formula in formulas.items()}
        return np.concatenate([jets[state + ("t" if "_" in state else "_t")] for state in states])

    def draw_profile() -> np.ndarray:
        waves = sum(rng.uniform(0.5, 1) * np.cos(k * POSITIONS + rng.uniform(0, 7)) for k in range(1, 5))
        return np.asarray(mean + amplitude * waves / np.sqrt(2))

    times = np.linspace(0, duration, 121)
    initial_state = np.concatenate([draw_profile() for _ in states])
    solution = solve_ivp(compute_rates, (0, duration), initial_state, t_eval=times, rtol=1e-7, atol=1e-9).y
    sensor_count = int(rng.integers(5, 11))
    sensors = np.round(np.linspace(3, 45, sensor_count) + rng.uniform(-1.5, 1.5, sensor_count)).astype(int)
    columns = {"t": np.repeat(times, sensor_count), "x": np.tile(POSITIONS[sensors], times.size)}
    for lhs in truth:
        values = solution[states.index(lhs[0]) * POINT_COUNT + sensors].T.ravel()
        columns[lhs[0]] = values + noise * values.std() * rng.standard_normal(values.size)
    np.savetxt(path, np.column_stack(list(columns.values())), "%.8g", ",", header=",".join(columns), comments="")
    return truth


def has_true_terms(model: dict, truth: dict[str, dict[str, float]]) -> bool:
    found = {e["lhs"]: set(sympy.expand(e["rhs"]).as_coefficients_dict()) for e in model["equations"]}
    return found == {lhs: set(map(sympy.sympify, rhs)) for lhs, rhs in truth.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--system", nargs="+", default=list(SYSTEMS), choices=list(SYSTEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--noise", type=float, default=0.01)
    parser.add_argument("--output-directory", type=Path, default=Path(tempfile.gettempdir()) / "eqfind-few-sensors")
    options = parser.parse_args()
    options.output_directory.mkdir(exist_ok=True)
    outcomes = []
    for name in options.system:
        for seed in options.seeds:
            path = options.output_directory / f"{name}_{seed}_{options.noise}.csv"
            truth = write_case(path, name, seed, options.noise)
            start_time = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            command = [options.tool, "discover", str(path), "--json", "--threads", "1"]
            model = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_time
            is_right, is_identified = has_true_terms(model, truth), model["verdict"] == "identified"
            outcomes.append((is_right, is_right and is_identified, is_identified and not is_right, seconds))
            print(path.name, "right" if is_right else "WRONG", model["verdict"], f"{seconds:.2f} s", flush=True)
    print("right {:.2f}, confirmed {:.2f}, misled {:.2f}, CPU seconds {:.2f}".format(*np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    main()
