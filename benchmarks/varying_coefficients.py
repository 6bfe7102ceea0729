#!/usr/bin/python3
"""Discovery of coefficients that vary in space or time, and of systems in which none does."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

Array = NDArray[np.float64]
Columns = dict[str, Array]
Generator = np.random.Generator


def create_rough_profile(rng: Generator, period: float = 2 * np.pi) -> Callable[[Array], Array]:
    """A positive periodic function with no short closed form."""
    amplitudes, phases = rng.uniform(0.15, 0.3, 3), rng.uniform(0, 2 * np.pi, 3)
    return lambda x: np.exp(
        sum(
            a * np.sin((k + 1) * 2 * np.pi / period * x + p)
            for k, (a, p) in enumerate(zip(amplitudes, phases, strict=True))
        )
    )


def differentiate(u: Array, axis: int = 0, order: int = 1) -> Array:
    shape = [-1 if a == axis else 1 for a in range(u.ndim)]
    wavenumbers = np.fft.fftfreq(u.shape[axis], 1 / u.shape[axis]).reshape(shape)
    return np.fft.ifft((1j * wavenumbers) ** order * np.fft.fft(u, axis=axis), axis=axis).real


def solve_pde(rhs: Callable[..., Array], rng: Generator, axis_count: int = 1, duration: float = 4) -> Columns:
    """Solves u_t = rhs(u, t, x[, y]) on a periodic square of side 2 pi."""
    point_count, time_count = (128, 101) if axis_count == 1 else (40, 41)
    axes = [np.arange(point_count) * 2 * np.pi / point_count] * axis_count
    grid, times = np.meshgrid(*axes, indexing="ij"), np.linspace(0, duration, time_count)
    initial = np.zeros(grid[0].shape)
    for mode in range(12):
        wavenumbers = rng.integers(-4, 5, axis_count) if axis_count > 1 else [mode % 6 + 1]
        initial += 0.3 * np.sin(sum(k * x for k, x in zip(wavenumbers, grid, strict=True)) + rng.uniform(0, 2 * np.pi))
    solution = solve_ivp(
        lambda t, u: rhs(u.reshape(initial.shape), t, *grid).ravel(),
        (0, duration),
        initial.ravel(),
        t_eval=times,
        rtol=1e-9,
        atol=1e-11,
    )
    coordinates = np.meshgrid(times, *axes, indexing="ij")
    return {name: values.ravel() for name, values in zip("txy", coordinates, strict=False)} | {
        "u": solution.y.T.ravel()
    }


def solve_ode(
    rhs: Callable[..., list[Array]], rng: Generator, duration: float, run_count: int = 1, names: str = "pq"
) -> Columns:
    times = np.linspace(0, duration, 1500 // run_count)
    runs = [
        solve_ivp(
            lambda t, y: rhs(t, *y),
            (0, duration),
            rng.uniform(0.3, 2, len(names)),
            t_eval=times,
            rtol=1e-10,
            atol=1e-12,
        ).y
        for _ in range(run_count)
    ]
    labels = {"run": np.repeat(np.arange(run_count, dtype=float), len(times))} if run_count > 1 else {}
    return labels | {"t": np.tile(times, run_count)} | dict(zip(names, np.hstack(runs), strict=True))


def create_smooth_noise(rng: Generator, mode_count: int) -> Columns:
    times = np.linspace(0, 10, 1000)
    return {"t": times} | {
        name: np.sum(
            [rng.normal() * np.sin(rng.uniform(0, 0.3 * mode_count) * times + rng.uniform(0, 7)) for _ in range(60)],
            axis=0,
        )
        for name in "pq"
    }


def create_case(name: str, rng: Generator) -> Columns:
    profile, slow, d = create_rough_profile(rng), create_rough_profile(rng, 150), differentiate
    cases: dict[str, Callable[[], Columns]] = {
        "closed_advection": lambda: solve_pde(
            lambda u, t, x: -(1 + 0.4 * np.cos(2 * x)) * d(u) + 0.03 * d(u, 0, 2), rng
        ),
        "closed_flux": lambda: solve_pde(lambda u, t, x: d((0.05 + 0.03 * np.sin(x)) * d(u)), rng),
        "closed_time": lambda: solve_pde(lambda u, t, x: -1.5 * np.exp(-0.6 * t) * d(u) + 0.03 * d(u, 0, 2), rng),
        "closed_surface": lambda: solve_pde(
            lambda u, t, x, y: (0.05 + 0.03 * np.sin(x) * np.cos(y)) * (d(u, 0, 2) + d(u, 1, 2)), rng, 2, 2
        ),
        "closed_frequency": lambda: solve_ode(
            lambda t, p, q: [q, -(2 + np.tanh(0.1 * t - 5)) * p - 0.02 * q], rng, 100
        ),
        "spline_advection": lambda: solve_pde(lambda u, t, x: -profile(x) * d(u) + 0.03 * d(u, 0, 2), rng),
        "spline_flux": lambda: solve_pde(lambda u, t, x: d(0.05 * profile(x) * d(u)) - 0.5 * d(u), rng),
        "spline_time": lambda: solve_pde(lambda u, t, x: -0.3 * profile(1.2 * t) * u * d(u) + 0.05 * d(u, 0, 2), rng),
        "spline_two": lambda: solve_pde(
            lambda u, t, x: -profile(x) * d(u) + 0.03 * d(u, 0, 2) + 0.3 * slow(25 * t) * u, rng
        ),
        "spline_surface": lambda: solve_pde(
            lambda u, t, x, y: 0.05 * (profile(x) * slow(12 * np.sin(y))) ** 0.5 * (d(u, 0, 2) + d(u, 1, 2)), rng, 2, 2
        ),
        "spline_frequency": lambda: solve_ode(lambda t, p, q: [q, -4 * slow(t) * p - 0.02 * q], rng, 100),
        "spline_growth": lambda: solve_ode(lambda t, n: [slow(12 * t) * n - 0.5 * n**2], rng, 10, 5, "n"),
        "constant_missing_ode": lambda: solve_ode(lambda t, p, q: [q, -p * profile(2 * p) - 0.05 * q], rng, 60),
        "constant_missing_pde": lambda: solve_pde(
            lambda u, t, x: 0.05 * d(u, 0, 2) - 0.5 * d(u) + 0.3 * profile(2 * u), rng
        ),
        "lawless_slow": lambda: create_smooth_noise(rng, 4),
        "lawless_fast": lambda: create_smooth_noise(rng, 30),
    }
    return cases[name]()


CASES = [
    "closed_advection",
    "closed_flux",
    "closed_time",
    "closed_surface",
    "closed_frequency",
    "spline_advection",
    "spline_flux",
    "spline_time",
    "spline_two",
    "spline_surface",
    "spline_frequency",
    "spline_growth",
    "constant_missing_ode",
    "constant_missing_pde",
    "lawless_slow",
    "lawless_fast",
]


def write_case(path: Path, name: str, seed: int, noise: float) -> None:
    rng = np.random.default_rng([seed, CASES.index(name)])
    columns = create_case(name, rng)
    for field in sorted(columns.keys() - {"run", "t", "x", "y"}):
        columns[field] = columns[field] + noise * columns[field].std() * rng.normal(size=len(columns[field]))
    np.savetxt(path, np.column_stack(list(columns.values())), "%.10g", ",", header=",".join(columns), comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--noise", type=float, default=0.01, help="relative to each field's standard deviation")
    parser.add_argument("--directory", type=Path, default=Path(tempfile.gettempdir()) / "eqfind-varying")
    options, extra = parser.parse_known_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.case:
        path = options.directory / f"{name}-{options.seed}-{options.noise}.csv"
        if not path.exists():
            write_case(path, name, options.seed, options.noise)
        start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        result = subprocess.run(
            [options.tool, "discover", str(path), "--json", *extra], stdout=subprocess.PIPE, timeout=300, check=True
        )
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start
        model = json.loads(result.stdout)
        print(f"{name}: {model['verdict']}, by {model.get('method')}, {seconds:.1f} s of CPU time", flush=True)
        for equation in model["equations"]:
            terms = " ".join(f"{term['coefficient']:+.3g} {term['term']}" for term in equation["terms"])
            print(f"    {equation['lhs']} = {terms}", flush=True)


if __name__ == "__main__":
    main()
