"""Compare a discovered model with the true equations."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np
import sympy as sp
from forecast import compute_forecast_error
from systems import FUNCTIONS
from systems import parse as read


def parse(text: object) -> sp.Expr:
    """One spelling: u_yx is u_xy, and an exponent or a function's inner constant within 0.01 of an integer is that integer."""

    def snap(e: sp.Expr) -> sp.Expr:
        return e.xreplace({f: sp.Integer(round(f)) for f in e.atoms(sp.Float) if abs(f - round(f)) < 0.01})

    formula = read(re.sub(r"(?<=_)[txyz]+\b", lambda m: "".join(sorted(m[0])), str(text)))
    formula = formula.replace(lambda e: e.is_Pow, lambda e: e.base ** snap(e.exp))
    return formula.replace(lambda e: e.func in (sp.sin, sp.cos), lambda e: e.func(snap(e.args[0])))


@dataclass
class Judgement:
    right: bool  # the true terms and no others, in every equation
    error: float = float("nan")  # largest relative coefficient error
    covered: list[bool] = field(default_factory=list)  # per term: the 95% interval holds the true value


def judge(
    model: dict, truth: dict[str, list[str]], ranges: dict[str, list[float]] | None, extras: dict | None = None
) -> Judgement:
    """`ranges` is given for a case that is judged by values."""
    extras = extras or {}
    if not truth:
        return Judgement(model["verdict"] != "identified")
    if "test_run" in extras:
        return judge_forecast(model, truth, extras["test_run"], extras.get("forecast_tolerance", 0.1))
    model, lags = extract_lags(model)
    if extras.get("hidden_fields"):
        if not has_pressure_gradient(model):
            return Judgement(False)
        model = drop_hidden_terms(model)
    if lags.keys() != extras.get("lags", {}).keys() or any(
        abs(lag / extras["lags"][n] - 1) > 0.05 for n in lags for lag in lags[n]
    ):
        return Judgement(False)
    if extras.get("exact_equations") and any(equation["lhs"] not in truth for equation in model["equations"]):
        return Judgement(False)
    if not all(
        matches_diffusion(model, lhs, read(g), extras["ranges"]) for lhs, g in extras.get("diffusion", {}).items()
    ):
        return Judgement(False)
    if any(
        read(e.get("diffusion") or 0) != 0 and e["lhs"] not in extras.get("diffusion", {}) for e in model["equations"]
    ):
        return Judgement(False)
    if ranges:
        ranges = (
            ranges
            | {f"{name}_{suffix}": box for name, box in ranges.items() for suffix in ("lag", "j")}
            | {"NEIGHBORS": [1, 4]}
        )
    total = Judgement(True, 0.0)
    for lhs, accepted in truth.items():
        found = [equation for equation in model["equations"] if equation["lhs"] == lhs]
        tries = [
            by_values(equation, read(rhs), ranges) if ranges else by_terms(equation, parse(rhs))
            for equation in found
            for rhs in accepted
        ]
        best = next((t for t in tries if t.right and t.error < 0.5), None)
        if best is None or len(found) > 1:
            return Judgement(False)
        total.error, total.covered = max(total.error, best.error), total.covered + best.covered
    invented = "0" not in truth and any(equation["lhs"] not in truth for equation in model["equations"])
    return Judgement(False) if invented or model["verdict"] == "none" else total


def judge_forecast(model: dict, truth: dict[str, list[str]], test_run: dict, tolerance: float) -> Judgement:
    """Right if it forecasts an unseen run within `tolerance`, with at most three terms more than the true system."""
    term_count = sum(len(coefficients(read(equation["rhs"]))) for equation in model["equations"])
    term_count -= 2 * sum(
        equation["lhs"] == "0" for equation in model["equations"]
    )  # `0 = p - h1` only renames a state
    true_count = sum(len(coefficients(read(accepted[0]))) for accepted in truth.values())
    if model["verdict"] == "none" or term_count > true_count + 3:
        return Judgement(False)
    error = compute_forecast_error(model, **test_run)
    return Judgement(error < tolerance, error)


def extract_lags(model: dict) -> tuple[dict, dict[str, list[float]]]:
    """Rewrite each `name(t - 1.5)` as the symbol `name_lag`, and collect the lags by name."""
    lags: dict[str, list[float]] = {}

    def replace_call(match: re.Match) -> str:
        if match[1] in FUNCTIONS:
            return match[0]
        lags.setdefault(match[1], []).append(float(match[2]))
        return f"{match[1]}_lag"

    def rewrite_text(text: str) -> str:
        return re.sub(r"(\w+)\(t\s*-\s*([\d.]+(?:e[+-]?\d+)?)\)", replace_call, text)

    equations = [
        e
        | {"rhs": rewrite_text(e["rhs"]), "terms": [t | {"term": rewrite_text(t["term"])} for t in e.get("terms", [])]}
        for e in model["equations"]
    ]
    return model | {"equations": equations}, lags


def has_pressure_gradient(model: dict) -> bool:
    """The only hidden terms must be k*h_x in u_t and k*h_y in v_t, for one hidden field h, with k equal within 5%."""
    if len(model.get("hidden", [])) != 1:
        return False
    name, scales = model["hidden"][0], []
    for lhs, axis in (("u_t", "x"), ("v_t", "y")):
        terms = coefficients(next((read(e["rhs"]) for e in model["equations"] if e["lhs"] == lhs), sp.Integer(0)))
        hidden_terms = [term for term in terms if any(s.name.partition("_")[0] == name for s in term.free_symbols)]
        if hidden_terms != [sp.Symbol(f"{name}_{axis}")]:
            return False
        scales.append(terms[hidden_terms[0]])
    return abs(scales[0] / scales[1] - 1) < 0.05


def drop_hidden_terms(model: dict) -> dict:
    """A hidden field has an arbitrary name and scale, so its terms are left out of the comparison."""

    def remove_symbols(rhs: sp.Expr) -> str:
        return str(rhs.subs({s: 0 for s in rhs.free_symbols if s.name.partition("_")[0] in model.get("hidden", [])}))

    return model | {"equations": [e | {"rhs": remove_symbols(read(e["rhs"]))} for e in model["equations"]]}


def matches_diffusion(model: dict, lhs: str, expected: sp.Expr, ranges: dict[str, list[float]]) -> bool:
    """The noise amplitude g of dX = f dt + g dW must be within 25% over the range of the data."""
    found = next((read(e.get("diffusion") or 0) for e in model["equations"] if e["lhs"] == lhs), sp.Integer(0))
    rng = np.random.default_rng(0)
    points = [rng.uniform(low, high, 500) for low, high in ranges.values()]
    with np.errstate(all="ignore"):
        a, b = (abs(sp.lambdify(sp.symbols(list(ranges)), g)(*points)) + np.zeros(500) for g in (found, expected))
    return bool(np.sqrt(np.nansum((np.nan_to_num(a) - b) ** 2)) < 0.25 * np.sqrt(np.nansum(b**2)))


def coefficients(formula: sp.Expr) -> dict[sp.Expr, float]:
    return {term: float(c) for term, c in sp.expand(formula).as_coefficients_dict().items() if c != 0}


def by_terms(equation: dict, truth: sp.Expr) -> Judgement:
    formula = parse(equation["rhs"])
    found, true = (
        coefficients(sp.numer(sp.together(formula)) if equation["lhs"] == "0" else formula),
        coefficients(truth),
    )
    if found.keys() != true.keys():
        return Judgement(False)
    if equation["lhs"] == "0":  # a constraint has no scale of its own
        ratios = np.array([found[term] / true[term] for term in true])
        return Judgement(True, float(abs(ratios / np.median(ratios) - 1).max()))
    stderr = {parse(term["term"]): term.get("stderr") or 0.0 for term in equation.get("terms", [])}
    covered = [abs(found[term] - true[term]) <= 1.96 * stderr.get(term, 0.0) for term in true]
    return Judgement(True, max(abs(found[term] / true[term] - 1) for term in true), covered)


def by_values(equation: dict, truth: sp.Expr, ranges: dict[str, list[float]]) -> Judgement:
    """Right if it has the same variables and is within 2% on the data's box, and 5% on one three times its size."""
    found = read(equation["rhs"])
    if found.free_symbols != truth.free_symbols:
        return Judgement(False)
    symbols, rng = sorted(truth.free_symbols, key=str), np.random.default_rng(0)
    boxes = [ranges[symbol.name] for symbol in symbols]
    for grow, limit in ((1, 0.02), (3, 0.05)):
        points = [rng.uniform(low / grow if low > 0 else grow * low, grow * high, 2000) for low, high in boxes]
        with np.errstate(all="ignore"):
            a, b = (sp.lambdify(symbols, formula)(*points) + np.zeros(2000) for formula in (found, truth))
        residual = np.sort(abs(a - b)[np.isfinite(b)])
        if truth.has(sp.sign):  # a point between the true and the fitted switch differs by the whole jump
            residual = residual[:-6]
        error = float(np.linalg.norm(residual) / np.linalg.norm(b[np.isfinite(b)]))
        if not error < limit:
            return Judgement(False)
    return Judgement(True, error)
