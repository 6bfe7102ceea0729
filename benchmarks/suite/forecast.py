"""Forecast error of an ODE model on a run that it was not fitted to. It serves models whose hidden states have no unique form."""

from __future__ import annotations

import itertools
import warnings

import numpy as np
import sympy as sp
from scipy.integrate import odeint
from scipy.interpolate import make_interp_spline
from scipy.optimize import least_squares
from systems import parse

MAX_EVALUATIONS = 100_000  # of the right side, for each initial guess


class EvaluationLimitError(Exception):
    """One initial guess used more than MAX_EVALUATIONS evaluations."""


def build_first_order_system(model: dict, measured: list[str]) -> tuple[dict[str, sp.Expr], list[sp.Expr]]:
    """Return the rate of each state and the expression of each measured field. `0 = ...` may define a measured field."""
    rates: dict[str, sp.Expr] = {}
    constraints = []
    for equation in model["equations"]:
        if equation["lhs"] == "0":
            constraints.append(parse(equation["rhs"]))
            continue
        name, _, suffix = equation["lhs"].rpartition("_")
        chain = [name, *(f"{name}_{'t' * order}" for order in range(1, len(suffix)))]
        rates |= dict(zip(chain, [*map(sp.Symbol, chain[1:]), parse(equation["rhs"])], strict=False))
    derivatives = {sp.Symbol(e["lhs"]): parse(e["rhs"]) for e in model["equations"] if e["lhs"] != "0"}
    rates = {name: rate.subs(derivatives) for name, rate in rates.items()}
    constraints = [constraint.subs(derivatives) for constraint in constraints]
    outputs = [sp.Symbol(name) for name in measured if name not in rates]
    defining = [constraint for constraint in constraints if constraint.has(*outputs)]
    definitions = sp.solve(defining, outputs, dict=True, rational=False)[0] if outputs else {}
    return {name: rate.subs(definitions) for name, rate in rates.items()}, [
        sp.Symbol(name).subs(definitions) for name in measured
    ]


def compute_forecast_error(model: dict, times: list[float], outputs: dict[str, list], inputs: dict[str, list]) -> float:
    """Fit the initial state to the first third of the run; return the relative L2 error on the other two thirds."""
    t, expected = np.array(times), np.array(list(outputs.values()))
    rates, observations = build_first_order_system(model, list(outputs))
    splines = {
        name + suffix: make_interp_spline(t, values, 5).derivative(order) if order else make_interp_spline(t, values, 5)
        for name, values in inputs.items()
        for order, suffix in enumerate(["", "_t", "_tt", "_ttt"])
    }
    splines = {
        name: f for name, f in splines.items() if any(e.has(sp.Symbol(name)) for e in [*rates.values(), *observations])
    }
    symbols = sp.symbols(["t", *rates, *splines])
    rate, observe = sp.lambdify(symbols, list(rates.values())), sp.lambdify(symbols, observations)
    scale = expected[:, t.size // 3 :].std(axis=1, keepdims=True)

    def evaluate_rate(state: np.ndarray, time: float) -> list[float]:
        if next(evaluation_counter) > MAX_EVALUATIONS:
            raise EvaluationLimitError
        return rate(time, *state, *(f(time) for f in splines.values()))

    def compute_residual(initial_state: np.ndarray, sample_count: int) -> np.ndarray:
        grid = t[:sample_count]
        states = odeint(evaluate_rate, initial_state, grid, rtol=1e-9, atol=1e-11)
        predicted = np.array(observe(grid, *states.T, *(f(grid) for f in splines.values())))
        return np.clip(np.nan_to_num((predicted - expected[:, :sample_count]) / scale, nan=1e3), -1e3, 1e3)

    split, best = t.size // 3, (np.inf, np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for magnitude, sign in itertools.product([1, 0.03, 30, 1e-3, 1e3], [1, -1]):
            state = np.array([outputs[name][0] if name in outputs else sign * magnitude for name in rates], float)
            evaluation_counter = itertools.count()
            try:
                for sample_count in (split // 6, split):
                    state = least_squares(
                        lambda y, count=sample_count: compute_residual(y, count).ravel(),
                        state,
                        x_scale="jac",
                        diff_step=1e-5,
                        max_nfev=25,
                    ).x
                residual = compute_residual(state, t.size)
            except EvaluationLimitError:
                continue
            best = min(best, (np.sqrt(np.mean(residual[:, :split] ** 2)), np.sqrt(np.mean(residual[:, split:] ** 2))))
            if best[0] < 0.02:
                break
    return float(best[1])
