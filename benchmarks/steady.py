#!/usr/bin/python3
"""Discover and validate steady problems, which finite differences or closed forms solve independently of eqfind."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import sympy as sp
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

Array = NDArray[np.float64]
Columns = dict[str, Array]
AXES = "xyz"


@dataclass
class Case:
    generate: Callable[[np.random.Generator], Columns]
    equation: str | None = None  # the expected right side of 0 = ...
    verdicts: tuple[str, ...] = ("identified",)
    scattered_count: int = 0


def create_grid(dimension: int, count: int, length: float = 1) -> Columns:
    return dict(
        zip(AXES[:dimension], np.meshgrid(*[np.linspace(0, length, count)] * dimension, indexing="ij"), strict=True)
    )


def draw_field(grid: Columns, rng: np.random.Generator, wavenumber: float, wave_count: int = 60) -> Array:
    """A Gaussian random field of unit variance, whose wave vectors have the standard deviation `wavenumber`."""
    waves = (
        np.cos(sum(rng.normal(0, wavenumber) * x for x in grid.values()) + rng.uniform(0, 2 * np.pi))
        for _ in range(wave_count)
    )
    return np.asarray(sum(waves)) * np.sqrt(2 / wave_count)


def solve_equation(equation: str, boundary: float, dimension: int, rng: np.random.Generator) -> Columns:
    """Newton's method on central differences, with random boundary values of size `boundary` and a random input f."""
    count, step = (1601, 8) if dimension == 1 else (129, 2)
    columns = create_grid(dimension, count)
    u = boundary * draw_field(columns, rng, 5).ravel()
    residual = sp.sympify(equation)
    if residual.has(sp.Symbol("f")):
        columns["f"] = 20 * draw_field(columns, rng, 8)
    stencils = [[0, 1, 0], np.array([-0.5, 0, 0.5]) * (count - 1), np.array([1, -2, 1]) * (count - 1) ** 2]
    matrices = [sparse.diags(np.array(stencil, float), [-1, 0, 1], (count, count)) for stencil in stencils]
    operators = {}
    for symbol in sorted((s for s in residual.free_symbols if s.name[0] == "u"), key=str):
        factors = [matrices[symbol.name.count(axis)] for axis in AXES[:dimension]]
        operators[symbol] = sparse.csr_matrix(sparse.kron(*factors) if dimension > 1 else factors[0])
    evaluate = sp.lambdify([*operators, *columns], [residual, *(residual.diff(s) for s in operators)])
    interior = np.flatnonzero(np.pad(np.ones((count - 2,) * dimension), 1))
    u[interior] = 0
    for _ in range(30):
        value, *partials = evaluate(*(m @ u for m in operators.values()), *(c.ravel() for c in columns.values()))
        jacobian = sum(sparse.diags(p + 0 * u) @ m for p, m in zip(partials, operators.values(), strict=True))
        correction = spsolve(sparse.csr_matrix(jacobian)[interior][:, interior].tocsc(), value[interior])
        u[interior] -= correction
        if abs(correction).max() < 1e-5 * abs(u).max():
            break
    columns["u"] = u.reshape((count,) * dimension)
    return {name: values[(slice(None, None, step),) * dimension] for name, values in columns.items()}


def sum_plane_waves(
    dimension: int, count: int, wavenumber: float, wave_count: int, rng: np.random.Generator
) -> Columns:
    grid = create_grid(dimension, count)
    u = np.zeros((count,) * dimension)
    for direction in rng.normal(size=(wave_count, dimension)):
        phase = sum(d * x for d, x in zip(direction / np.linalg.norm(direction), grid.values(), strict=True))
        u += rng.uniform(0.5, 1) * np.cos(wavenumber * phase + rng.uniform(0, 2 * np.pi))
    return grid | {"u": u}


def manufacture_poisson(dimension: int, count: int, rng: np.random.Generator) -> Columns:
    grid = create_grid(dimension, count)
    u, f = np.zeros((2,) + (count,) * dimension)
    for k in rng.normal(0, 4, (12, dimension)):
        wave = np.cos(sum(c * x for c, x in zip(k, grid.values(), strict=True)) + rng.uniform(0, 2 * np.pi))
        u, f = u + wave, f + k @ k * wave
    return grid | {"f": f, "u": u}


def tabulate_formula(formula: str, _: np.random.Generator) -> Columns:
    grid = create_grid(2, 48)
    return grid | {"u": sp.lambdify(list(grid), formula)(*grid.values())}


def draw_lawless_field(dimension: int, wavenumber: float, rng: np.random.Generator) -> Columns:
    """White noise if the wavenumber is 0."""
    grid = create_grid(dimension, {1: 300, 2: 64, 3: 20}[dimension])
    return grid | {"u": draw_field(grid, rng, wavenumber, 200) if wavenumber else rng.normal(size=grid["x"].shape)}


def create_case(equation: str, boundary: float = 1, dimension: int = 2, scattered_count: int = 0) -> Case:
    return Case(partial(solve_equation, equation, boundary, dimension), equation, scattered_count=scattered_count)


NOT_IDENTIFIED = ("ambiguous", "approximate", "none")
CASES = {
    "laplace": create_case("u_xx + u_yy"),
    "helmholtz": Case(partial(sum_plane_waves, 2, 64, 12, 8), "u_xx + u_yy + 144*u"),
    "helmholtz-short-waves": Case(partial(sum_plane_waves, 2, 128, 45, 12), "u_xx + u_yy + 2025*u"),
    "helmholtz-resonant": create_case("u_xx + u_yy + 48.5*u"),
    "helmholtz-forced": create_case("u_xx + u_yy + 65*u + f", 0),
    "poisson": create_case("u_xx + u_yy + f", 0),
    "poisson-manufactured": Case(partial(manufacture_poisson, 2, 50), "u_xx + u_yy + f"),
    "poisson-constant": create_case("u_xx + u_yy + 8", 0),
    "poisson-polynomial": create_case("u_xx + u_yy + 60*x*y", 0.3),
    "poisson-sine": create_case("u_xx + u_yy + 80*sin(5*x)*sin(7*y)", 0.5),
    "poisson-sum": create_case("u_xx + u_yy + 30*sin(6*x) + 20*y", 0.5),
    "poisson-gaussian": create_case("u_xx + u_yy + 100*exp(-30*((x - 0.4)**2 + (y - 0.6)**2))", 0.2),
    "anisotropic": create_case("u_xx + 0.3*u_yy + f", 0.3),
    "mixed": create_case("u_xx + 0.8*u_xy + u_yy"),
    "advection": create_case("u_xx + u_yy - 8*u_x + 4*u_y"),
    "parabolic": Case(
        partial(tabulate_formula, "exp(-y)*sin(3*x) + exp(-4*y)*cos(6*x) + exp(-9*y)*sin(9*x + 1) + x"), "u_xx - 9*u_y"
    ),
    "bratu": create_case("u_xx + u_yy + 4*exp(u)", 0.7),
    "allen-cahn": create_case("u_xx + u_yy + 18*u - 18*u**3", 1.5),
    "helmholtz-scattered": Case(partial(sum_plane_waves, 2, 400, 12, 8), "u_xx + u_yy + 144*u", scattered_count=3000),
    "poisson-scattered": Case(partial(manufacture_poisson, 2, 400), "u_xx + u_yy + f", scattered_count=3000),
    "helmholtz-3d": Case(partial(sum_plane_waves, 3, 24, 9, 16), "u_xx + u_yy + u_zz + 81*u"),
    "poisson-3d": Case(partial(manufacture_poisson, 3, 24), "u_xx + u_yy + u_zz + f"),
    "poisson-1d": create_case("u_xx + 10*f", 0.1, 1),
    "reaction-1d": create_case("u_xx - 6*u_x - 60*u + 10*f", 1, 1),
    "single-mode": Case(partial(tabulate_formula, "sin(pi*x)*sin(2*pi*y)"), verdicts=NOT_IDENTIFIED),
    "single-harmonic": Case(partial(tabulate_formula, "sin(pi*x)*sinh(pi*y)"), verdicts=NOT_IDENTIFIED),
    "plane-wave": Case(partial(sum_plane_waves, 2, 48, 12, 1), verdicts=NOT_IDENTIFIED),
    "noise": Case(partial(draw_lawless_field, 2, 0), verdicts=("none",)),
    **{f"random-{k}": Case(partial(draw_lawless_field, 2, k), verdicts=("none",)) for k in (2, 4, 10)},
    "random-1d": Case(partial(draw_lawless_field, 1, 20), verdicts=("none",)),
    "random-3d": Case(partial(draw_lawless_field, 3, 4), verdicts=("none",)),
}


def write_table(path: Path, case: Case, noise: float, seed: int) -> None:
    rng = np.random.default_rng(seed)
    columns = {name: values.ravel() for name, values in case.generate(rng).items()}
    columns["u"] = columns["u"] + noise * columns["u"].std() * rng.normal(size=columns["u"].size)
    table = np.column_stack(list(columns.values()))
    if case.scattered_count:
        table = table[rng.choice(len(table), case.scattered_count, replace=False)]
    np.savetxt(path, table, "%.10g", ",", header=",".join(columns), comments="")


def is_same_equation(found: str, expected: str) -> bool:
    """The same symbols, and each partial derivative and the source within 10% at random points."""
    a, b = sp.sympify(found), sp.sympify(expected)
    if a.free_symbols != b.free_symbols:
        return False
    symbols = sorted(b.free_symbols, key=str)
    points = np.random.default_rng(0).uniform(0, 1, (len(symbols), 300))
    fields = [s for s in symbols if s.name not in AXES]
    parts = [[e.subs(dict.fromkeys(fields, 0)), *(e.diff(s) for s in fields)] for e in (a, b)]
    values = [[v + 0 * points[0] for v in sp.lambdify(symbols, part)(*points)] for part in parts]
    return all(np.linalg.norm(p - q) <= 0.1 * np.linalg.norm(q) for p, q in zip(*values, strict=True))


def run_case(name: str, path: Path, tool: str) -> bool:
    case = CASES[name]
    with path.open() as stream:
        header = stream.readline().strip().split(",")
    options = ["--space", ",".join(c for c in header if c in AXES), "--json", *(["--input", "f"] * ("f" in header))]
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run([tool, "discover", str(path), *options], capture_output=True, text=True, check=False)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    model = json.loads(output.stdout)
    rhs = model["equations"][0]["rhs"]
    is_right = model["verdict"] in case.verdicts and (not case.equation or is_same_equation(rhs, case.equation))
    error = float("nan")
    if case.equation:
        command = [tool, "validate", "-", str(path), *options]
        validation = subprocess.run(command, input=output.stdout, capture_output=True, text=True, check=False)
        error = json.loads(validation.stdout or "{}").get("error", error)
    print(
        f"{'ok   ' if is_right else 'WRONG'} {path.stem:30} {model['verdict']:11} p={model.get('probability') or 0:.2f} "
        f"validate={error:.4f} {seconds:5.2f} s  {'' if is_right else sp.sympify(rhs).evalf(3)}",
        flush=True,
    )
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.01])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--directory", type=Path, help="keeps the tables, and reuses them")
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in options.cases:
            for noise in options.noise:
                for seed in options.seeds:
                    path = (options.directory or Path(temporary_directory)) / f"{name}_{noise:g}_{seed}.csv"
                    if not path.exists():
                        write_table(path, CASES[name], noise, seed)
                    results.append(run_case(name, path, options.tool))
    print(f"{sum(results)} of {len(results)} right")


if __name__ == "__main__":
    main()
