"""Simulate a case of cases.yaml into clean samples and its true equations."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import dynamics
import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter

FUNCTIONS = {
    "sin",
    "cos",
    "tan",
    "exp",
    "log",
    "sqrt",
    "tanh",
    "Abs",
    "abs",
    "sign",
    "erf",
    "pi",
    "atan",
    "sinh",
    "cosh",
}
# SymPy's Min and Max compile to amin and amax, which fail on an array beside a scalar. These compile to NumPy's elementwise functions.
EXTREMA = {name: sp.Function(f"{name[:3].lower()}imum") for name in ("Min", "min", "minimum", "Max", "max", "maximum")}
FUNCTIONS |= EXTREMA.keys()


@dataclass
class Samples:
    axes: dict[str, np.ndarray]  # t first, then space
    fields: dict[str, np.ndarray]  # each of shape (runs, *axes)
    truth: dict[str, list[sp.Expr]]  # left side -> accepted right sides; "0" for a constraint
    extras: dict = field(default_factory=dict)  # further expected values: diffusion, lags, edges, test_run


def parse(text: object) -> sp.Expr:
    """Read a formula in which every name but a known function is a plain symbol."""
    text = str(text).replace("^", "**")
    names = set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", text)) - FUNCTIONS
    neighbors = {"neighbors": lambda coupling: sp.Symbol("NEIGHBORS") * coupling}
    return sp.sympify(text, locals={name: sp.Symbol(name) for name in names} | neighbors | EXTREMA)


def simulate(case: dict, rng: np.random.Generator) -> Samples:
    axes = {"t": np.linspace(0, case["time"][0], case["time"][1])}
    if "first_time" in case:
        axes["t"] = np.append(0, np.geomspace(case["first_time"], case["time"][0], case["time"][1] - 1))
    for name, (length, points, *origin) in case.get("space", {}).items():
        axes[name] = sum(origin) + np.arange(points) * length / points
    if "lawless" in case:
        return Samples(axes, {name: lawless(case["lawless"], axes, rng) for name in case["observe"]}, {})

    constants = {sp.Symbol(k): v * rng.uniform(0.95, 1.05) for k, v in case.get("constants", {}).items()}

    def formulas(key: str) -> dict[str, sp.Expr]:
        return {name: parse(text).subs(constants) for name, text in case.get(key, {}).items()}

    system, derived = formulas("system"), formulas("derived")
    diffusion, lags = formulas("diffusion"), {name: float(lag) for name, lag in formulas("lags").items()}
    extras: dict = {"diffusion": {f"{name}_t": str(g) for name, g in diffusion.items()}, "lags": lags}
    if "graph" in case:
        axes["node"] = np.arange(case["graph"]["nodes"])
        extras["edges"] = dynamics.draw_edges(case["graph"]["nodes"], case["graph"]["degree"], rng).tolist()

    def solve_run(run_axes: dict) -> dict:
        if diffusion:
            return dynamics.solve_sde(case, system, diffusion, run_axes["t"], rng)
        if any(rhs.has(sp.Symbol(f"{name}_lag")) for rhs in system.values() for name in lags):
            return dynamics.solve_dde(case, system, lags, run_axes["t"], rng)
        if case.get("discrete"):
            return dynamics.iterate_map(case, system, run_axes["t"], rng)
        if "impact" in case:
            return dynamics.solve_impacting_ode(case, system, run_axes["t"], rng)
        if "graph" in case:
            return dynamics.solve_graph_ode(case, system, np.array(extras["edges"]), run_axes["t"], rng)
        if "flow" in case:
            return dynamics.solve_flow(
                case, {name: float(value) for name, value in formulas("flow").items()}, run_axes, rng
            )
        solve = tabulate if not system else solve_pde if len(axes) > 1 else solve_ode
        return solve(case, system, derived, run_axes, rng)

    runs = [solve_run(axes) for _ in range(case.get("runs", 1))]
    window = (slice(None), *(slice(int(case.get("keep", 1) * a.size)) for a in list(axes.values())[1:]))
    observed = [*case.get("observe", system), *derived]
    fields = {name: np.stack([run[name][window] for run in runs]) for name in observed}
    axes = {name: a[cut] for (name, a), cut in zip(axes.items(), window, strict=False)}
    suffix = "next" if case.get("discrete") else "t"
    truth = {lhs: [rhs] for lhs, rhs in (formulas("truth") or {f"{k}_{suffix}": v for k, v in system.items()}).items()}
    if case.get("judge") == "forecast":
        times = np.linspace(0, case.get("horizon", case["time"][0]), 600)
        run, inputs = solve_run({"t": times}), case.get("inputs", [])
        extras["test_run"] = {
            "times": times.tolist(),
            "outputs": {name: run[name].tolist() for name in observed if name not in inputs},
            "inputs": {name: run[name].tolist() for name in inputs},
        }
    extras |= {key: case[key] for key in ("hidden_fields", "exact_equations", "forecast_tolerance") if key in case}
    for lhs, others in case.get("also", {}).items():
        truth[lhs] += [parse(text).subs(constants) for text in others]
    return Samples(axes, fields, truth, extras)


def lawless(kind: str, axes: dict, rng: np.random.Generator) -> np.ndarray:
    white = rng.standard_normal([a.size for a in axes.values()])
    return {"white": white, "walk": white.cumsum(0), "smooth": gaussian_filter(white, 6, truncate=8)}[kind][None]


def tabulate(case: dict, system: dict, derived: dict, axes: dict, rng: np.random.Generator) -> dict:
    """A case with no system gives its solution in closed form."""
    mesh = np.meshgrid(*axes.values(), indexing="ij")
    return {name: sp.lambdify(sp.symbols(list(axes)), f, "scipy")(*mesh) for name, f in derived.items()}


def solve_ode(case: dict, system: dict, derived: dict, axes: dict, rng: np.random.Generator) -> dict:
    t, symbols = axes["t"], [sp.Symbol(name) for name in ("t", *system)]
    rate = sp.lambdify(symbols, list(system.values()))
    start = [rng.uniform(*case["start"][name]) for name in system]
    states = solve_ivp(
        lambda s, y: rate(s, *y), t[[0, -1]], start, case.get("method", "DOP853"), t, rtol=1e-11, atol=1e-12
    ).y
    for index, name in enumerate(system):
        if name in case.get("wrap", []):
            states[index] = (states[index] + np.pi) % (2 * np.pi) - np.pi
    return dict(zip(system, states, strict=False)) | {
        k: sp.lambdify(symbols, f)(t, *states) for k, f in derived.items()
    }


def solve_pde(case: dict, system: dict, derived: dict, axes: dict, rng: np.random.Generator) -> dict:
    """Fourier collocation, with fourth-order exponential time stepping for each field's linear part."""
    space = {name: a for name, a in axes.items() if name != "t"}
    grid = dict(zip(space, np.meshgrid(*space.values(), indexing="ij"), strict=False))
    waves = np.meshgrid(*(np.fft.fftfreq(a.size, 1 / a.size) for a in space.values()), indexing="ij")
    ik = {name: 2j * np.pi * w / case["space"][name][0] for name, w in zip(space, waves, strict=False)}
    names = list(system)

    def multiplier(symbol: sp.Symbol) -> np.ndarray:
        return np.prod([np.ones(waves[0].shape), *(ik[axis] for axis in symbol.name.partition("_")[2])], axis=0)

    def evaluator(formula: sp.Expr) -> Callable[[np.ndarray], np.ndarray]:
        symbols = sorted(formula.free_symbols, key=str)
        function = sp.lambdify(symbols, formula)
        factors = {s: (names.index(s.name.partition("_")[0]), multiplier(s)) for s in symbols if s.name not in grid}
        return lambda spectra: (
            np.zeros(waves[0].shape)
            + function(
                *(
                    np.fft.ifftn(factors[s][1] * spectra[factors[s][0]]).real if s in factors else grid[s.name]
                    for s in symbols
                )
            )
        )

    def field(most: int) -> np.ndarray:
        band = np.sum([w**2 for w in waves], axis=0)
        values = np.fft.ifftn(np.fft.fftn(rng.standard_normal(band.shape)) * ((band <= most**2) & (band > 0))).real
        return values / values.std()

    linear, rest = np.zeros((len(names), *waves[0].shape), complex), []
    for row, (name, rhs) in enumerate(system.items()):
        terms = sp.expand(rhs).as_coefficients_dict()
        own = [m for m in terms if m.is_Symbol and m.name.partition("_")[0] == name]
        linear[row] = sum(float(terms[m]) * multiplier(m) for m in own)
        rest.append(evaluator(sp.Add(*(c * m for m, c in terms.items() if m not in own))))

    def nonlinear(spectra: np.ndarray) -> np.ndarray:
        return np.array([np.fft.fftn(f(spectra)) for f in rest])

    substeps = case.get("substeps", 1)
    h = axes["t"][1] / substeps
    z = h * linear[..., None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    whole, half, q = np.exp(h * linear), np.exp(h * linear / 2), h * ((np.exp(z / 2) - 1) / z).mean(-1)
    f1 = h * ((-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3).mean(-1)
    f2 = h * ((2 + z + np.exp(z) * (z - 2)) / z**3).mean(-1)
    f3 = h * ((-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3).mean(-1)

    scope = {"field": field, "exp": np.exp, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, **grid}
    v = np.array([np.fft.fftn(eval(str(case["start"][name]), scope)) for name in names])
    readers = {name: evaluator(sp.Symbol(name)) for name in names} | {k: evaluator(f) for k, f in derived.items()}
    frames: dict[str, list] = {name: [] for name in readers}
    for _ in axes["t"]:
        for name, read in readers.items():
            frames[name].append(read(v))
        for _ in range(substeps):
            nv = nonlinear(v)
            a = half * v + q * nv
            na = nonlinear(a)
            nb = nonlinear(half * v + q * na)
            nc = nonlinear(half * a + q * (2 * nb - nv))
            v = whole * v + f1 * nv + 2 * f2 * (na + nb) + f3 * nc
    return {name: np.array(values) for name, values in frames.items()}
