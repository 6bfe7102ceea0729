"""Reference solvers for stochastic, delayed, discrete-time, impacting, graph and incompressible-flow cases."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp

Columns = dict[str, np.ndarray]


def draw_initial_state(case: dict, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
    return np.array([rng.uniform(case["start"][name][0], case["start"][name][1], size) for name in case["system"]])


def compile_rhs(formulas: list[sp.Expr], names: list[str]) -> Callable[..., np.ndarray]:
    function = sp.lambdify(sp.symbols(names), formulas)
    return lambda *values: np.array(function(*values), float)


def solve_sde(case: dict, system: dict, diffusion: dict, times: np.ndarray, rng: np.random.Generator) -> Columns:
    """Integrate dX = f dt + g dW (Ito) with a Heun drift step and `substeps` steps per sample."""
    drift = compile_rhs(list(system.values()), list(system))
    amplitude = compile_rhs([diffusion.get(name, sp.Integer(0)) for name in system], list(system))
    substep_count = case.get("substeps", 10)
    step, state, states = times[1] / substep_count, draw_initial_state(case, rng), []
    for _ in times:
        states.append(state)
        for increment in np.sqrt(step) * rng.standard_normal((substep_count, state.size)):
            rate, noise = drift(*state), amplitude(*state) * increment
            state = state + step * (rate + drift(*(state + step * rate + noise))) / 2 + noise
    return dict(zip(system, np.array(states).T, strict=False))


def solve_dde(case: dict, system: dict, lags: dict, times: np.ndarray, rng: np.random.Generator) -> Columns:
    """Integrate by the method of steps from a constant history. The first three lags are discarded as a transient."""
    names = list(system)
    rate = compile_rhs(list(system.values()), [*names, *(f"{name}_lag" for name in lags)])
    initial_state, interval = draw_initial_state(case, rng), min(lags.values())
    segments: list[Callable[[float], np.ndarray]] = []
    offset = 3 * max(lags.values())

    def get_state(time: float) -> np.ndarray:
        return (
            initial_state if time <= 0 or not segments else segments[min(int(time / interval), len(segments) - 1)](time)
        )

    def evaluate_rate(time: float, state: np.ndarray) -> np.ndarray:
        return rate(*state, *(get_state(time - lag)[names.index(name)] for name, lag in lags.items()))

    for begin in np.arange(0, times[-1] + offset + interval, interval):
        span = (begin, begin + interval)
        segments.append(
            solve_ivp(evaluate_rate, span, get_state(begin), "DOP853", dense_output=True, rtol=1e-10, atol=1e-12).sol
        )
    return dict(zip(names, np.array([get_state(time + offset) for time in times]).T, strict=False))


def iterate_map(case: dict, system: dict, times: np.ndarray, rng: np.random.Generator) -> Columns:
    update, states = compile_rhs(list(system.values()), list(system)), [draw_initial_state(case, rng)]
    for _ in times[1:]:
        states.append(update(*states[-1]))
    return dict(zip(system, np.array(states).T, strict=False))


def solve_impacting_ode(case: dict, system: dict, times: np.ndarray, rng: np.random.Generator) -> Columns:
    """When the first state falls to 0, the second is multiplied by -case["impact"], the coefficient of restitution."""
    rate, state, begin = compile_rhs(list(system.values()), list(system)), draw_initial_state(case, rng), 0.0
    states = np.empty((state.size, times.size))

    def get_position(_: float, y: np.ndarray) -> float:
        return y[0]

    get_position.terminal, get_position.direction = True, -1  # type: ignore[attr-defined]
    while begin < times[-1]:
        segment = solve_ivp(
            lambda _, y: rate(*y),
            (begin, times[-1]),
            state,
            "DOP853",
            dense_output=True,
            events=get_position,
            rtol=1e-11,
            atol=1e-12,
            max_step=times[1],
        )
        states[:, times >= begin] = segment.sol(np.minimum(times[times >= begin], segment.t[-1]))
        begin, state = segment.t[-1], np.array([1e-12, -case["impact"] * segment.y[1, -1]])
    return dict(zip(system, states, strict=False))


def draw_edges(node_count: int, mean_degree: int, rng: np.random.Generator) -> np.ndarray:
    """Return (source, target) rows of a connected undirected graph, with each edge listed in both directions."""
    pairs: set[tuple[int, ...]] = {(int(rng.integers(node)), node) for node in range(1, node_count)}
    while len(pairs) < node_count * mean_degree // 2:
        pairs.add(tuple(sorted(map(int, rng.choice(node_count, 2, replace=False)))))
    return np.array(sorted(pairs | {pair[::-1] for pair in pairs}))


def solve_graph_ode(
    case: dict, system: dict, edges: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> Columns:
    """Each right side is local + NEIGHBORS * coupling; the coupling is summed over a node's incoming edges."""
    names, node_count, marker = list(system), case["graph"]["nodes"], sp.Symbol("NEIGHBORS")
    local = [sp.lambdify(sp.symbols(names), rhs.subs(marker, 0)) for rhs in system.values()]
    coupling = [
        sp.lambdify(sp.symbols([*names, *(f"{n}_j" for n in names)]), rhs.diff(marker)) for rhs in system.values()
    ]
    source, target = edges.T

    def evaluate_rate(_: float, flat: np.ndarray) -> np.ndarray:
        state = flat.reshape(len(names), node_count)
        messages = [g(*state[:, target], *state[:, source]) + np.zeros(len(edges)) for g in coupling]
        return np.ravel([f(*state) + np.bincount(target, m, node_count) for f, m in zip(local, messages, strict=False)])

    initial_state = draw_initial_state(case, rng, node_count).ravel()
    states = solve_ivp(evaluate_rate, times[[0, -1]], initial_state, "DOP853", times, rtol=1e-10, atol=1e-12).y
    return dict(zip(names, states.reshape(len(names), node_count, -1).transpose(0, 2, 1), strict=False))


def solve_flow(case: dict, parameters: dict[str, float], axes: dict, rng: np.random.Generator) -> Columns:
    """2-D incompressible flow on a periodic square of side 2 pi: velocity u, v, pressure p, vorticity w and a tracer c."""
    size = axes["x"].size
    kx, ky = np.meshgrid(*[np.fft.fftfreq(size, 1 / size)] * 2, indexing="ij")
    k_squared, dx, dy = kx**2 + ky**2, 1j * kx, 1j * ky
    inverse = np.divide(1, k_squared, out=np.zeros_like(k_squared), where=k_squared > 0)
    damping = np.array(
        [
            parameters["viscosity"] * k_squared + parameters.get("drag", 0),
            parameters.get("diffusivity", 1e-1) * k_squared,
        ]
    )

    def to_grid(spectrum: np.ndarray) -> np.ndarray:
        return np.fft.ifft2(spectrum).real

    def evaluate_rate(state: np.ndarray) -> np.ndarray:
        u, v = to_grid(dy * inverse * state[0]), to_grid(-dx * inverse * state[0])
        return -np.fft.fft2(u * to_grid(dx * state) + v * to_grid(dy * state)) - damping * state

    initial = to_grid(np.fft.fft2(rng.standard_normal((2, size, size))) * ((k_squared <= 16) & (k_squared > 0)))
    state, frames = np.fft.fft2(2 * initial / initial.std()), []
    step = axes["t"][1] / case["substeps"]
    for _ in axes["t"]:
        u, v = dy * inverse * state[0], -dx * inverse * state[0]
        source = to_grid(dx * u) ** 2 + 2 * to_grid(dy * u) * to_grid(dx * v) + to_grid(dy * v) ** 2
        frames.append(to_grid(np.array([u, v, inverse * np.fft.fft2(source), *state])))
        for _ in range(case["substeps"]):
            k1 = evaluate_rate(state)
            k2 = evaluate_rate(state + step / 2 * k1)
            k3 = evaluate_rate(state + step / 2 * k2)
            state = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + evaluate_rate(state + step * k3))
    return dict(zip("uvpwc", np.array(frames).swapaxes(0, 1), strict=False))
