#!/usr/bin/python3
"""Print random systems of each structure as suite cases: generate_structures.py SEED COUNT [KIND...] > cases.yaml.

generate_cases.py varies the functions of a fully measured ODE. Here the terms are polynomial, and the structure varies.
"""

from __future__ import annotations

import itertools
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import yaml
from generate_cases import MIN_TERM_FRACTION, NUMPY_SCOPE, draw_term
from systems import simulate

Case = dict
BOX = [-1.5, 1.5]
MAX_STATE, MIN_STDDEV, SCREENING_RUN_COUNT = 6, 0.2, 48
SCOPE = NUMPY_SCOPE | {"sign": np.sign}


@dataclass
class System:
    terms: dict[str, list[str]]  # by state
    duration: float
    sample_count: int
    run_count: int
    lags: dict[str, float] = field(default_factory=dict)
    diffusion: dict[str, float] = field(default_factory=dict)
    is_discrete: bool = False
    box: list[float] = field(default_factory=lambda: list(BOX))


def scale_term(term: str, rng: np.random.Generator) -> str:
    return f"{rng.choice([-1, 1]) * rng.uniform(0.4, 2):.2f}*{term}"


def draw_equation(state: str, variables: list[str], rng: np.random.Generator) -> list[str]:
    """Return linear damping and up to two other monomials."""
    terms = sorted({draw_term(variables, [], rng) for _ in range(rng.integers(1, 3))} - {state})
    return [*(scale_term(term, rng) for term in terms), f"{-rng.uniform(0.1, 0.8):.2f}*{state}"]


def draw_equations(min_count: int, max_count: int, rng: np.random.Generator) -> dict[str, list[str]]:
    states = list("pqr"[: rng.integers(min_count, max_count + 1)])
    return {state: draw_equation(state, states, rng) for state in states}


def draw_input(time: str, rng: np.random.Generator) -> str:
    slow, fast, modulation = rng.uniform([0.2, 1.2, 0.1], [0.6, 2.5, 0.4])
    return f"(sin({slow:.2f}*{time}) + cos({fast:.2f}*{time} + 2*sin({modulation:.2f}*{time})))"


def join_terms(terms: list[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ")


def is_well_excited(system: System, rng: np.random.Generator) -> bool:
    """Whether Euler runs stay bounded and resolved, every state varies, and every term contributes to its equation."""
    states = list(system.terms)
    step = system.duration / (system.sample_count - 1)
    code = [compile(", ".join(terms) + ",", "terms", "eval") for terms in system.terms.values()]
    skipped_count = round(3 * max(system.lags.values(), default=0) / step)  # as systems.simulate does
    corners = np.array(list(itertools.product(system.box, repeat=len(states))))
    history = [np.vstack([corners, rng.uniform(system.box[0], system.box[1], (SCREENING_RUN_COUNT, len(states)))]).T]
    squares = [np.zeros(len(terms) + 1) for terms in system.terms.values()]
    amplitudes = np.array([[system.diffusion.get(state, 0) * np.sqrt(step)] for state in states])
    for index in range(skipped_count + system.sample_count):
        scope = dict(zip(states, history[-1], strict=True)) | {"t": index * step}
        for name, lag in system.lags.items():
            scope[f"{name}_lag"] = history[max(index - round(lag / step), 0)][states.index(name)]
        values = [np.array(np.broadcast_arrays(history[0][0], *eval(terms, SCOPE, scope))[1:]) for terms in code]
        rates = np.array([terms.sum(0) for terms in values])
        for total, terms, rate in zip(squares, values, rates, strict=True):
            total += (np.vstack([terms, rate]) ** 2).sum(1) * (index >= skipped_count)
        noise = amplitudes * rng.standard_normal(rates.shape)
        history.append(rates if system.is_discrete else history[-1] + step * rates + noise)
        if not abs(history[-1]).max() < MAX_STATE or (not system.is_discrete and abs(step * rates).max() > 0.8):
            return False
    samples = np.array(history[skipped_count:])
    return bool(np.median(samples.std(0), axis=1).min() > MIN_STDDEV) and all(
        total[:-1].min() > MIN_TERM_FRACTION**2 * total[-1] for total in squares
    )


def create_case(system: System, group: str, rng: np.random.Generator) -> Case | None:
    if not is_well_excited(system, rng):
        return None
    case = {
        "groups": [group],
        "system": {state: join_terms(terms) for state, terms in system.terms.items()},
        "start": {state: list(system.box) for state in system.terms},
        "runs": system.run_count,
        "time": [system.duration, system.sample_count],
    }
    optional = {"lags": system.lags, "diffusion": system.diffusion, "discrete": system.is_discrete}
    return case | {key: value for key, value in optional.items() if value}


def is_nonlinear(terms: dict[str, list[str]]) -> bool:
    return any(term.count("*") > 1 for equation in terms.values() for term in equation)


def draw_delay(rng: np.random.Generator) -> Case | None:
    """After its transient, a linear delay equation has one mode, which does not determine it."""
    terms = draw_equations(1, 2, rng)
    source, target, factor = rng.choice(list(terms), 3).tolist()
    terms[target].append(scale_term(f"{source}_lag" + f"*{factor}" * (rng.random() < 0.3), rng))
    system = System(terms, 30, 601, 3, lags={source: round(rng.uniform(0.8, 3), 2)})
    return create_case(system, "delay", rng) if is_nonlinear({target: terms[target]}) else None


def draw_dead_time(rng: np.random.Generator) -> Case | None:
    terms, lag, gain = draw_equations(1, 1, rng), round(rng.uniform(0.5, 3), 2), f"{rng.uniform(0.4, 2):.2f}"
    signal, truth = draw_input("{time}", rng), join_terms([*terms["p"], f"{gain}*u_lag"])
    terms["p"].append(f"{gain}*{signal.format(time=f'(t - {lag})')}")
    case = create_case(System(terms, 60, 801, 1), "delay", rng)
    extras = {"derived": {"u": signal.format(time="t")}, "truth": {"p_t": truth}, "lags": {"u": lag}}
    return case and case | extras | {"args": ["--input", "u"]}


def draw_map(rng: np.random.Generator) -> Case | None:
    system = System(draw_equations(1, 2, rng), 99, 100, 4, is_discrete=True, box=[-0.4, 0.4])
    system.terms["p"].append(scale_term("p*p", rng))
    case = create_case(system, "discrete", rng)
    if case is None:
        return None
    values = simulate(case, rng).fields["p"]
    return case if np.unique(values[0, 50:].round(2)).size > 25 else None  # else the orbit is periodic


def draw_driven_map(rng: np.random.Generator) -> Case | None:
    """The input is a chaotic map with a flat spectrum, and the unmeasured states are its delay line."""
    lag = int(rng.integers(1, 4))
    line = ["u", *(f"u{index + 1}" for index in range(lag))]
    terms = [scale_term(term, rng) for term in sorted({draw_term(["p", "u"], [], rng) for _ in range(2)} - {"p"})]
    terms = [f"0.3*{term}" for term in terms] + [f"{rng.uniform(-0.7, 0.7):.2f}*p"]
    gain = f"{rng.uniform(0.15, 0.6):.2f}"
    equations = {"p": [*terms, f"{gain}*{line[-1]}"], "u": ["cos(7.3*u + 1)"]}
    equations |= {later: [earlier] for earlier, later in itertools.pairwise(line)}
    case = create_case(System(equations, 399, 400, 1, is_discrete=True, box=[-0.9, 0.9]), "discrete", rng)
    extras = {"observe": ["p", "u"], "truth": {"p_next": join_terms([*terms, f"{gain}*u_lag"])}, "lags": {"u": lag}}
    return case and case | extras | {"args": ["--input", "u"]}


def draw_sde(rng: np.random.Generator) -> Case | None:
    terms = draw_equations(1, 2, rng)
    diffusion = {state: round(rng.uniform(0.6, 1.1), 2) for state in terms}
    case = (
        create_case(System(terms, 1000, 20001, 1, diffusion=diffusion), "stochastic", rng)
        if is_nonlinear(terms)
        else None
    )
    return case and case | {"substeps": 4}


def draw_step(rng: np.random.Generator) -> Case | None:
    terms = draw_equations(1, 2, rng)
    factor = rng.choice(["", *(f"*{state}" for state in terms)])
    terms["p"].append(scale_term(f"0.5*sign(t - {rng.uniform(4, 11):.3f}){factor}", rng))
    case = create_case(System(terms, 15, 301, int(rng.integers(1, 4))), "nonsmooth", rng)
    return case and case | {"judge": "values"}


def draw_second_order(rng: np.random.Generator) -> Case | None:
    terms = [*draw_equation("v", ["q", "v"], rng), f"{-rng.uniform(0.5, 3):.2f}*q"]
    equations = {"q": ["v"], "v": terms}
    case = create_case(System(equations, 12, 601, 3), "reported", rng) if is_nonlinear(equations) else None
    return case and case | {"observe": ["q"], "truth": {"q_tt": join_terms(terms).replace("v", "q_t")}}


def draw_hidden(rng: np.random.Generator, is_driven: bool = False) -> Case | None:
    """The last state is not measured, and the first depends on it."""
    terms = draw_equations(2, 3, rng)
    *measured, hidden = terms
    terms["p"].append(scale_term(hidden, rng))
    extras = {"judge": "forecast", "observe": measured, "horizon": 8}
    if is_driven:
        signal = draw_input("t", rng)
        terms[hidden].append(scale_term(signal, rng))
        extras |= {"derived": {"u": signal}, "inputs": ["u"], "args": ["--input", "u"]}
    case = create_case(System(terms, *((40, 801, 2) if is_driven else (10, 251, 5))), "hidden", rng)
    return case and case | extras


def draw_pde(rng: np.random.Generator) -> Case | None:
    """A diffusion and two more terms, in an equation of first or second order in time."""
    pool = ["u", "u**2", "u**3", "u_x", "u*u_x", "u**2*u_x", "u_x**2", "u*u_x**2", "sin(u)", "u/(1 + u**2)"]
    terms = [f"0.3*{scale_term(term, rng)}" for term in rng.choice(pool, 2, replace=False)]
    case: Case = {"groups": ["beyond"], "space": {"x": [12, 128]}, "keep": 0.8, "time": [3, 81], "substeps": 4}
    if rng.random() < 0.75:
        case |= {
            "system": {"u": join_terms([f"{rng.uniform(0.05, 0.2):.3f}*u_xx", *terms])},
            "start": {"u": "field(4)"},
        }
    else:
        rhs = join_terms([f"{rng.uniform(0.5, 2):.2f}*u_xx", *terms])
        case |= {"system": {"u": "v", "v": rhs}, "start": {"u": "field(4)", "v": "0.5*field(4)"}}
        case |= {"observe": ["u"], "truth": {"u_tt": rhs}}
    for values in (simulate(case, rng).fields["u"] for _ in range(3)):
        if not abs(values).max() < MAX_STATE or abs(np.diff(values, 2)).max() > 0.4:  # it must stay resolved
            return None
    return case


KINDS: dict[str, Callable[[np.random.Generator], Case | None]] = {
    "delay": draw_delay,
    "dead_time": draw_dead_time,
    "map": draw_map,
    "driven_map": draw_driven_map,
    "sde": draw_sde,
    "step": draw_step,
    "second_order": draw_second_order,
    "hidden": draw_hidden,
    "driven_hidden": lambda rng: draw_hidden(rng, is_driven=True),
    "pde": draw_pde,
}


def draw_case(kind: str, seed: int, index: int) -> Case:
    rng = np.random.default_rng([seed, index, zlib.crc32(kind.encode())])
    with np.errstate(all="ignore"):
        while (case := KINDS[kind](rng)) is None:
            pass
    return case


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:3])
    kinds = sys.argv[3:] or KINDS
    cases = {f"{kind}_{seed}_{index}": draw_case(kind, seed, index) for kind in kinds for index in range(count)}
    print(yaml.safe_dump(cases, sort_keys=False, default_flow_style=None, width=200))
