#!/usr/bin/env python3
"""Compare `eqfind discover` with gplearn on generated systems at 0.2% noise, by the suite's judge.

Needs gplearn, SciPy, SymPy and PyYAML. gplearn is given smoothed states and derivatives, and every function that the
generator uses. It has no optimizer for constants, so its formulas are also judged after a least-squares refit.
Its formulas are cached, so that it runs once.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent / "suite"))

import numpy as np
import sympy as sp
from generate_cases import draw_case
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor
from judge import judge
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares
from score import Trial, run, trials

NOISE = 0.002
TRIMMED_SAMPLE_COUNT = 3  # at each end of a run, where the derivative of a smoothing spline is biased
FUNCTION_SET = [
    *("add", "sub", "mul", "div", "sqrt", "log", "abs", "sin", "cos"),
    make_function(function=lambda x: np.exp(np.minimum(x, 50)), name="exp", arity=1, wrap=False),
    make_function(function=lambda x: np.tanh(x), name="tanh", arity=1, wrap=False),
]
FUNCTION_FORMATS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({}*{})",
    "div": "({}/{})",
    "sqrt": "sqrt(Abs({}))",
    "log": "log(Abs({}))",
    "abs": "Abs({})",
}


def smooth_samples(csv: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The state names, states and time derivatives, from a cubic smoothing spline with generalized cross-validation."""
    table = np.genfromtxt(csv, delimiter=",", names=True)
    names = [name for name in table.dtype.names or () if name not in ("run", "t")]
    states, derivatives = [], []
    for index in np.unique(table["run"]):
        rows = table[table["run"] == index]
        splines = [make_smoothing_spline(rows["t"], rows[name]) for name in names]
        times = rows["t"][TRIMMED_SAMPLE_COUNT:-TRIMMED_SAMPLE_COUNT]
        states.append(np.column_stack([spline(times) for spline in splines]))
        derivatives.append(np.column_stack([spline(times, 1) for spline in splines]))
    return names, np.vstack(states), np.vstack(derivatives)


def format_program(nodes: list[Any], names: list[str]) -> str:
    """Consume one subtree of a gplearn program in prefix order."""
    node = nodes.pop(0)
    if isinstance(node, (int, np.integer)):
        return names[node]
    if isinstance(node, float):
        return f"({node:.17g})"
    arguments = [format_program(nodes, names) for _ in range(node.arity)]
    return FUNCTION_FORMATS.get(node.name, node.name + "({})").format(*arguments)


def evolve_formula(names: list[str], states: np.ndarray, derivative: np.ndarray, cpu_seconds: float) -> str:
    """The program with the best penalized fitness of all generations that start within `cpu_seconds`."""
    regressor = SymbolicRegressor(
        population_size=1000,
        generations=0,
        function_set=FUNCTION_SET,
        const_range=(-2.5, 2.5),
        parsimony_coefficient=0.002 * float(np.abs(derivative).mean()),
        p_crossover=0.7,
        p_subtree_mutation=0.1,
        p_hoist_mutation=0.05,
        p_point_mutation=0.1,
        warm_start=True,
        low_memory=True,
        random_state=0,
    )
    champions, deadline = [], time.process_time() + cpu_seconds
    while time.process_time() < deadline:
        with np.errstate(all="ignore"):
            regressor.set_params(generations=regressor.generations + 1).fit(states, derivative)
        champions.append(min(regressor._programs[-1], key=lambda program: program.fitness_))
    return format_program(list(min(champions, key=lambda program: program.fitness_).program), names)


def refit_constants(formula: str, names: list[str], states: np.ndarray, derivative: np.ndarray) -> str:
    """Scale each additive term, and fit the scales and the inner constants by least squares."""
    variables = sp.symbols(names, real=True)
    terms = sp.Add.make_args(sp.sympify(formula, dict(zip(names, variables, strict=True))))
    expression = sp.Add(*(sp.Float(1 + 1e-9 * (index + 1)) * term for index, term in enumerate(terms)))
    values = sorted(expression.atoms(sp.Float))
    symbols = sp.symbols(f"c:{len(values)}")
    template = expression.xreplace(dict(zip(values, symbols, strict=True)))
    function = sp.lambdify([variables, symbols], template)
    with np.errstate(all="ignore"):
        fit = least_squares(
            lambda c: np.nan_to_num(function(states.T, c) - derivative, nan=1e3).clip(-1e3, 1e3),
            np.array(values, float),
        )
    return str(template.xreplace(dict(zip(symbols, map(sp.Float, fit.x), strict=True))))


def run_gplearn(trial: Trial, cpu_seconds: float) -> dict[str, Any]:
    names, states, derivatives = smooth_samples(trial.csv)
    start_time = time.process_time()
    formulas = [evolve_formula(names, states, derivative, cpu_seconds) for derivative in derivatives.T]
    return {"seconds": time.process_time() - start_time, "formulas": dict(zip(names, formulas, strict=True))}


def judge_formulas(trial: Trial, formulas: dict[str, str], refit: bool) -> list[bool]:
    """Whether each equation is right."""
    names, states, derivatives = smooth_samples(trial.csv)
    judgements = []
    for name, derivative in zip(names, derivatives.T, strict=True):
        try:
            rhs = refit_constants(formulas[name], names, states, derivative) if refit else formulas[name]
            model = {"verdict": "identified", "equations": [{"lhs": f"{name}_t", "rhs": rhs}]}
            judgements.append(judge(model, {f"{name}_t": trial.truth[f"{name}_t"]}, trial.ranges).right)
        except (TypeError, ValueError, KeyError, NameError) as failure:
            print(f"{trial.name}: cannot evaluate the formula for {name}: {failure!r}", file=sys.stderr)
            judgements.append(False)
    return judgements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--seed", type=int, default=202)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=30, help="gplearn's CPU time for each equation")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "eqfind-gplearn.json")
    parser.add_argument("--peer-only", action="store_true", help="fill the cache and exit")
    options = parser.parse_args()
    cases = {
        f"generated_{options.seed}_{index}": draw_case(np.random.default_rng([options.seed, index]))
        for index in range(options.count)
    }
    cache = json.loads(options.cache.read_text()) if options.cache.exists() else {}
    results: dict[str, list[tuple[bool, float]]] = {"eqfind": [], "gplearn": [], "gplearn, refitted": []}
    for trial in trials(cases, {"generated": [{"noise": NOISE}]}, [1]):
        key = f"{trial.name} {options.seconds:g}"
        if key not in cache:
            cache[key] = run_gplearn(trial, options.seconds)
            options.cache.write_text(json.dumps(cache, indent=1))
        if options.peer_only:
            continue
        outcome = run(trial, options.tool, ["--threads", "1"])
        results["eqfind"].append((outcome.judgement.right, outcome.seconds))
        print(trial.name, "eqfind", outcome.judgement.right, end="")
        for method, refit in (("gplearn", False), ("gplearn, refitted", True)):
            judgements = judge_formulas(trial, cache[key]["formulas"], refit)
            results[method].append((all(judgements), cache[key]["seconds"]))
            print(f"; {method} {sum(judgements)}/{len(judgements)} equations", end="")
        print(flush=True)
    for method, rows in results.items():
        if rows:
            right, seconds = np.mean(rows, axis=0)
            print(f"{method:18} right {right:.3f}, {seconds:.2f} s a system")


if __name__ == "__main__":
    main()
