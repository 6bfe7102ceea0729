#!/usr/bin/python3
"""Print COUNT random ODE systems as suite cases: generate_cases.py SEED COUNT > cases.yaml.

Each seed gives new systems, so a method cannot be tuned to them. They form the group `generated`.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable

import numpy as np
import yaml

DURATION, SAMPLE_COUNT, RUN_COUNT = 6, 151, 6
MIN_TERM_FRACTION = 0.15  # of the RMS of the time derivative; smaller terms are not identifiable
NUMPY_SCOPE = {
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "Abs": np.abs,
}
POSITIVE_FACTORS = [
    "{u}/({b} + {u})",
    "{u}**2/({b} + {u}**2)",
    "1/(1 + {a}*{u}**3)",
    "{u}/({b} + {u} + {a}*{v})",
    "sqrt({u})",
    "log({u})",
    "exp(-{a}*{u})",
    "exp(-{a}*{u}*{v})",
    "exp(-{a}/{u})",
    "sqrt({b} + {u}*{v})",
    "1/({b} + {u}*{v})",
]
SIGNED_FACTORS = [
    "sin({u})",
    "cos({a}*{u})",
    "sin({u} + {a}*{v})",
    "sin({u}*{v})",
    "tanh({a}*{u})",
    "tanh({a}*{u} - {b}*{v} + 1)",
    "exp(-{a}*{u}**2)",
    "1/({b} + {u}**2)",
    "1/(1 + {b} + cos({u}))",
    "Abs({u} - {b})",
    "sqrt({b} + {u}**2 + {a}*{v}**2)",
]


def draw_term(states: list[str], factors: list[str], rng: np.random.Generator) -> str:
    factor_count = rng.choice([0, 1, 2], p=[0.55, 0.37, 0.08]) if factors else 0
    degree = rng.choice([0, 1]) if factor_count else rng.choice([0, 1, 2, 3], p=[0.1, 0.4, 0.35, 0.15])
    parts = sorted(rng.choice(states, degree))
    for _ in range(factor_count):
        u, v = rng.choice(states, 2)
        parts.append(
            rng.choice(factors).format(u=u, v=v, a=round(rng.uniform(0.6, 2.2), 2), b=round(rng.uniform(0.5, 1.5), 2))
        )
    return "*".join(parts) or "1"


def compile_formulas(states: list[str], formulas: list[str]) -> Callable[[np.ndarray], np.ndarray]:
    function = eval(
        f"lambda {', '.join(states)}: [{', '.join(f'{formula} + 0*{states[0]}' for formula in formulas)}]", NUMPY_SCOPE
    )
    return lambda state: np.array(function(*state))


def is_well_excited(states: list[str], equations: list[list[str]], box: list[float], rng: np.random.Generator) -> bool:
    """Every run stays bounded and resolved by the sampling, and every term contributes to its equation."""
    rate, step = compile_formulas(states, [" + ".join(terms) for terms in equations]), DURATION / (SAMPLE_COUNT - 1)
    history = [
        np.vstack([list(itertools.product(box, repeat=len(states))), rng.uniform(box[0], box[1], (32, len(states)))]).T
    ]
    for _ in range(SAMPLE_COUNT - 1):
        state = history[-1]
        k1 = rate(state)
        k2 = rate(state + step / 2 * k1)
        k3 = rate(state + step / 2 * k2)
        history.append(state + step / 6 * (k1 + 2 * k2 + 2 * k3 + rate(state + step * k3)))
        if not (abs(history[-1]).max() < 8 and abs(step * k1).max() < 0.8 and (box[0] < 0 or history[-1].min() > 0.02)):
            return False
    points = np.hstack([state[:, -32:] for state in history])
    for terms in equations:
        values = compile_formulas(states, terms)(points)
        if np.sqrt((values**2).mean(1)).min() < MIN_TERM_FRACTION * np.sqrt((values.sum(0) ** 2).mean()):
            return False
    return bool(points.std(1).min() > 0.3)


def draw_case(rng: np.random.Generator) -> dict:
    states = list("pqrs"[: rng.choice([1, 2, 3, 4], p=[0.1, 0.45, 0.35, 0.1])])
    box, factors = ([0.2, 3], POSITIVE_FACTORS) if rng.random() < 0.4 else ([-2.0, 2], SIGNED_FACTORS)
    factors = [] if rng.random() < 0.3 else factors
    while True:
        equations = []
        for state in states:
            terms = sorted({draw_term(states, factors, rng) for _ in range(rng.integers(1, 4))} - {state})
            scaled = [f"{rng.choice([-1, 1]) * rng.uniform(0.4, 2):.2f}*{term}" for term in terms]
            equations.append([*scaled, f"{-rng.uniform(0.2, 1):.2f}*{state}"])
        with np.errstate(all="ignore"):
            if is_well_excited(states, equations, box, rng):
                break
    system = {state: " + ".join(terms).replace("+ -", "- ") for state, terms in zip(states, equations, strict=False)}
    start = {state: list(box) for state in states}
    return {
        "groups": ["generated"],
        "judge": "values",
        "system": system,
        "start": start,
        "runs": RUN_COUNT,
        "time": [DURATION, SAMPLE_COUNT],
    }


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:])
    cases = {f"generated_{seed}_{index}": draw_case(np.random.default_rng([seed, index])) for index in range(count)}
    print(yaml.safe_dump(cases, sort_keys=False, default_flow_style=None, width=200))
