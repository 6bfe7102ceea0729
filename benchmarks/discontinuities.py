#!/usr/bin/python3
"""Score `eqfind discover` on generated systems with bursts, stiffness or discontinuities.

usage: discontinuities.py [--seeds 1 2] [--noise 0 0.01] [NAME_PREFIX ...]
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

Columns = dict[str, np.ndarray]
Rate = Callable[..., list]


@dataclass
class Case:
    """`terms` lists the expected terms of each equation, with S for a step in time."""

    generate: Callable[[np.random.Generator], Columns]
    terms: str
    change_point_kind: str = ""
    inputs: str = ""
    spike_fraction: float = 0


def solve(rate: Rate, names: str, start: list, times: np.ndarray, method: str = "DOP853", **options: float) -> Columns:
    states = solve_ivp(
        lambda t, y: rate(t, *y), times[[0, -1]], start, method, times, rtol=1e-10, atol=1e-13, **options
    ).y
    return {"t": times} | {name: values for name, values in zip(names.split(), states, strict=True) if name != "-"}


def solve_runs(rate: Rate, names: str, starts: np.ndarray, times: np.ndarray) -> Columns:
    runs = [
        {"run": np.full(times.size, k)} | solve(rate, names, list(start), times, "LSODA")
        for k, start in enumerate(starts)
    ]
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}


def solve_with_resets(
    rate: Rate, names: str, start: list, times: np.ndarray, guard: Callable, reset: Callable
) -> Columns:
    """Apply `reset` to the state whenever `guard` falls through 0."""
    guard.terminal, guard.direction = True, -1  # type: ignore[attr-defined]
    states, begin = np.empty((len(start), times.size)), 0.0
    while begin < times[-1]:
        piece = solve_ivp(
            lambda t, y: rate(t, *y),
            (begin, times[-1]),
            start,
            "DOP853",
            dense_output=True,
            events=guard,
            rtol=1e-10,
            atol=1e-12,
            max_step=times[1],
        )
        states[:, times >= begin] = piece.sol(np.minimum(times[times >= begin], piece.t[-1]))
        begin, start = piece.t[-1], reset(*piece.y[:, -1])
        if piece.status == 1 and piece.t[-1] - piece.t[0] < times[1] / 100:  # at rest on the wall
            states[:, times >= begin] = np.array([start[0], 0])[:, None]
            break
    return {"t": times} | {name: values for name, values in zip(names.split(), states, strict=True) if name != "-"}


def solve_with_input(
    rate: Rate, names: str, start: list, times: np.ndarray, knots: np.ndarray, levels: np.ndarray
) -> Columns:
    """The input u takes levels[k] from knots[k] on."""
    states = np.empty((len(start), times.size))
    for begin, end, level in zip(knots, [*knots[1:], times[-1] + 1e-9], levels, strict=True):
        piece = solve_ivp(
            lambda t, y, u=level: rate(u, *y), (begin, end), start, "DOP853", dense_output=True, rtol=1e-10, atol=1e-12
        )
        states[:, times >= begin], start = piece.sol(np.minimum(times[times >= begin], end)), piece.y[:, -1]
    columns = {name: values for name, values in zip(names.split(), states, strict=True) if name != "-"}
    return {"t": times, "u": levels[np.searchsorted(knots, times, "right") - 1]} | columns


def wrap(columns: Columns, name: str, low: float, period: float) -> Columns:
    return columns | {name: (columns[name] - low) % period + low}


def sample_times(duration: float, count: int) -> np.ndarray:
    return np.linspace(0, duration, count)


def sample_log_times(first: float, duration: float, count: int) -> np.ndarray:
    return np.append(0, np.geomspace(first, duration, count - 1))


def generate_rossler(rng: np.random.Generator, c: float, interval: float) -> Columns:
    return solve(
        lambda t, x, y, z: [-y - z, x + 0.2 * y, 0.2 + z * (x - c)],
        "x y z",
        [rng.uniform(1, 3), -6, 0.02],
        np.arange(700) * interval,
    )


def generate_ball(rng: np.random.Generator, names: str, duration: float, drag: float = 0) -> Columns:
    restitution = rng.uniform(0.72, 0.8)
    return solve_with_resets(
        lambda t, h, v: [v, -9.81 - drag * v],
        names,
        [rng.uniform(2, 3), 0],
        sample_times(duration, 600),
        lambda t, y: y[0] - 0.3,
        lambda h, v: [0.3 + 1e-12, -restitution * v],
    )


def generate_step(rng: np.random.Generator, rate: Rate, names: str, start: list, duration: float) -> Columns:
    """The second argument of `rate` steps from -1 to 1 at a random time."""
    step_time = rng.uniform(0.25, 0.6) * duration
    return solve(
        lambda t, *y: rate(t, np.sign(t - step_time), *y), names, start, sample_times(duration, 600), max_step=0.05
    )


def generate_held_input(rng: np.random.Generator, rate: Rate, names: str, hold_count: int) -> Columns:
    times = sample_times(60, 600)
    knots = times[:-1:hold_count]
    return solve_with_input(rate, names, [0.2] * len(names.split()), times, knots, rng.uniform(-1, 1, knots.size))


ROSSLER_TERMS = "x_t: y z; y_t: x y; z_t: 1 z x*z"
CASES = {
    "bursts_rossler": Case(lambda rng: generate_rossler(rng, 9, 0.3), ROSSLER_TERMS),
    "bursts_and_spikes": Case(lambda rng: generate_rossler(rng, 5.7, 0.4), ROSSLER_TERMS, spike_fraction=0.003),
    "bursts_laser": Case(
        lambda rng: solve(
            lambda t, n, p: [0.5 - 0.02 * n - 0.2 * n * p, n * p - 5 * p + 0.01],
            "n p",
            [rng.uniform(1, 2), 0.01],
            sample_times(150, 300),
        ),
        "n_t: 1 n n*p; p_t: 1 p n*p",
    ),
    "stiff_robertson": Case(
        lambda rng: solve_runs(
            lambda t, a, b, c: [-0.04 * a + 100 * b * c, 0.04 * a - 100 * b * c - 3e4 * b * b, 3e4 * b * b],
            "a b c",
            rng.uniform([0.3, 0, 0], [1.5, 0.004, 1], (5, 3)),
            sample_log_times(1e-4, 1e3, 200),
        ),
        "a_t: a b*c; b_t: a b*c b**2; c_t: b**2",
    ),
    "stiff_dimer": Case(
        lambda rng: solve_runs(
            lambda t, m, d: [-400 * m * m + 300 * d - 0.3 * m, 200 * m * m - 150 * d - 0.05 * d],
            "m d",
            rng.uniform([0.1, 0], [2, 1], (4, 2)),
            sample_log_times(1e-5, 40, 180),
        ),
        "m_t: m d m**2; d_t: d m**2",
    ),
    "stiff_chain": Case(
        lambda rng: solve_runs(
            lambda t, a, b, c: [-900 * a + 500 * b, 900 * a - 503 * b, 3 * b - 0.02 * c],
            "a b c",
            rng.uniform(0, 1, (4, 3)),
            sample_log_times(1e-5, 200, 150),
        ),
        "a_t: a b; b_t: a b; c_t: b c",
    ),
    "stiff_uniform": Case(
        lambda rng: solve_runs(
            lambda t, x, y: [-30 * x + 30 * y * y, -0.2 * x - 0.1 * y],
            "x y",
            rng.uniform([0, 0.5], [3, 2], (6, 2)),
            sample_times(10, 500),
        ),
        "x_t: x y**2; y_t: x y",
    ),
    "wrap_degrees": Case(
        lambda rng: wrap(
            solve(
                lambda t, a, w: [w, 400 - 0.8 * w], "angle speed", [20, rng.uniform(-900, -600)], sample_times(8, 400)
            ),
            "angle",
            0,
            360,
        ),
        "angle_t: speed; speed_t: 1 speed",
        "wrap",
    ),
    "wrap_angle_only": Case(
        lambda rng: wrap(
            solve(
                lambda t, a, w: [w, -4 * np.sin(a) - 0.1 * w], "theta -", [0, rng.uniform(6, 7)], sample_times(25, 1000)
            ),
            "theta",
            0,
            2 * np.pi,
        ),
        "theta_tt: sin(theta) theta_t",
        "wrap",
    ),
    "wrap_pendulum_degrees": Case(
        lambda rng: wrap(
            solve(
                lambda t, a, w: [w, -300 * np.sin(np.radians(a)) - 0.1 * w],
                "angle speed",
                [0, rng.uniform(450, 500)],
                sample_times(20, 900),
            ),
            "angle",
            -180,
            360,
        ),
        "angle_t: speed; speed_t: sin(angle) speed",
        "wrap",
    ),
    "wrap_many_turns": Case(
        lambda rng: wrap(
            solve(
                lambda t, a, w: [w, 2 - 5 * np.sin(a) - 0.3 * w],
                "angle speed",
                [0, rng.uniform(10, 12)],
                sample_times(40, 1500),
            ),
            "angle",
            0,
            2 * np.pi,
        ),
        "angle_t: speed; speed_t: 1 sin(angle) speed",
        "wrap",
    ),
    "wrap_phase_slips": Case(
        lambda rng: wrap(
            solve(lambda t, p: [1.2 - np.sin(p)], "phi", [rng.uniform(0, 1)], sample_times(50, 500)),
            "phi",
            -np.pi,
            2 * np.pi,
        ),
        "phi_t: 1 sin(phi)",
        "wrap",
    ),
    "impact_drag": Case(lambda rng: generate_ball(rng, "h v", 3, 0.3), "h_t: v; v_t: 1 v", "impact"),
    "impact_height_only": Case(lambda rng: generate_ball(rng, "h -", 3), "h_tt: 1", "impact"),
    "impact_to_rest": Case(lambda rng: generate_ball(rng, "h v", 8), "h_t: v; v_t: 1", "impact"),
    "impact_oscillator": Case(
        lambda rng: solve_with_resets(
            lambda t, x, v: [v, -9 * x - 0.1 * v],
            "x v",
            [rng.uniform(-2.2, -1.8), 0],
            sample_times(12, 900),
            lambda t, y: 0.5 - y[0],
            lambda x, v: [0.5 - 1e-12, -0.8 * v],
        ),
        "x_t: v; v_t: x v",
        "impact",
    ),
    "jump_doses": Case(
        lambda rng: solve_with_resets(
            lambda t, c, p: [-0.6 * c, 0.6 * c - 0.25 * p],
            "c p",
            [rng.uniform(1, 2), 0],
            sample_times(20, 400),
            lambda t, y: y[0] - 0.1,
            lambda c, p: [c + rng.uniform(1, 2), p],
        ),
        "c_t: c; p_t: c p",
        "jump",
    ),
    "parameter_stiffness": Case(
        lambda rng: generate_step(rng, lambda t, s, x, v: [v, -(4 + s) * x - 0.1 * v], "x -", [1, 0], 25),
        "x_tt: x S*x x_t",
        "parameter",
    ),
    "parameter_harvest": Case(
        lambda rng: generate_step(
            rng, lambda t, s, x, y: [x - 0.5 * x * y, 0.3 * x * y - (0.8 + 0.15 * s) * y], "x y", [4, 1], 30
        ),
        "x_t: x x*y; y_t: y S*y x*y",
        "parameter",
    ),
    "parameter_on_off": Case(
        lambda rng: generate_step(rng, lambda t, s, q: [6 + s - np.sign(t - 30.3) - 0.3 * q], "q", [25], 40),
        "q_t: 1 q S S",
        "parameter",
    ),
    "input_every_sample": Case(
        lambda rng: generate_held_input(rng, lambda u, x: [2 * u - 0.8 * x - 0.5 * x**3], "x", 1),
        "x_t: u x x**3",
        inputs="u",
    ),
    "input_staircase": Case(
        lambda rng: generate_held_input(rng, lambda u, x, v: [v, 3 * u - 5 * x - 0.6 * v], "x -", 12),
        "x_tt: u x x_t",
        "input",
        "u",
    ),
    "input_between_samples": Case(
        lambda rng: solve_with_input(
            lambda u, x, y: [4 * u - 1.5 * x, x - 0.4 * y - 0.3 * x * y],
            "x y",
            [0, 0],
            sample_times(40, 400),
            np.arange(6) * 6.5 + np.append(0, rng.uniform(-1, 1, 5)),
            rng.uniform(0, 1, 6),
        ),
        "x_t: u x; y_t: x y x*y",
        "input",
        "u",
    ),
}


def write_table(path: Path, case: Case, noise: float, rng: np.random.Generator) -> None:
    columns = case.generate(rng)
    for name in [name for name in columns if name not in ("t", "run")]:
        values = columns[name]
        spikes = (
            (rng.random(values.size) < case.spike_fraction)
            * rng.choice([-1, 1], values.size)
            * rng.uniform(2, 6, values.size)
        )
        columns[name] = values + values.std() * (noise * rng.standard_normal(values.size) + spikes)
    np.savetxt(path, np.column_stack(list(columns.values())), "%.10g", ",", header=",".join(columns), comments="")


def sort_factors(terms: list[str]) -> list[list[str]]:
    terms = [re.sub(r"sin\(0\.01745\d*\*", "sin(", term) for term in terms]  # of an angle in degrees
    return sorted(
        sorted(re.split(r"(?<!\*)\*(?!\*)", re.sub(r"sign\([^()]*\bt\b[^()]*\)", "S", term))) for term in terms
    )


def is_right(model: dict, case: Case) -> bool:
    expected = {
        lhs.strip(): sort_factors(terms.split()) for lhs, terms in (part.split(":") for part in case.terms.split(";"))
    }
    found = {
        equation["lhs"]: sort_factors([term["term"] for term in equation["terms"]]) for equation in model["equations"]
    }
    kinds = {point["kind"] for point in model.get("change_points", [])}
    return found == expected and kinds == set(case.change_point_kind.split()) and model["verdict"] != "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--noise", nargs="+", type=float, default=[0, 0.01])
    options = parser.parse_args()
    output_directory = Path(tempfile.gettempdir()) / "eqfind-discontinuities"
    output_directory.mkdir(exist_ok=True)
    results = []
    for name in [name for name in CASES if name.startswith(tuple(options.names))]:
        for seed, noise in [(seed, noise) for seed in options.seeds for noise in options.noise]:
            case, path = CASES[name], output_directory / f"{name}_{seed}_{noise:g}.csv"
            write_table(path, case, noise, np.random.default_rng([seed, zlib.crc32(name.encode())]))
            command = [
                options.tool,
                "discover",
                str(path),
                "--json",
                "--threads",
                "1",
                *["--input", case.inputs] * bool(case.inputs),
            ]
            start_time = time.perf_counter()
            model = json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
            right, seconds = is_right(model, case), time.perf_counter() - start_time
            results.append((right, model["verdict"] == "identified" and not right, seconds))
            print(path.stem, "right" if right else "WRONG", model["verdict"], f"{seconds:.2f}s", flush=True)
    print("right {:.2f}, misled {:.2f}, seconds {:.2f}".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
