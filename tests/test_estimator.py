"""The scikit-learn style estimator of the Python module."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, TOOL
from scipy.integrate import solve_ivp

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools/python"))
import eqfind as eq

TIMES = np.linspace(0, 20, 401)
MATRIX = np.array([[-0.1, 2], [-2, -0.1]])


def compute_force(t):
    return np.sin(0.9 * t) + np.cos(2.9 * t)


def solve_oscillator(start, gain=0, times=TIMES, noise=0.002):
    def evaluate_rhs(t, state):
        return MATRIX @ state + [0, gain * compute_force(t)]

    states = solve_ivp(evaluate_rhs, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-9).y.T
    return states + noise * np.random.default_rng(1).standard_normal(states.shape)


@pytest.fixture(scope="module")
def estimator():
    return eq.Estimator().fit(solve_oscillator([2, 0]), t=0.05)


def test_fit_gives_equations_and_coefficients(estimator, capsys):
    assert estimator.get_feature_names() == ["x0", "x1"]
    assert estimator.coefficients() == pytest.approx(MATRIX, abs=0.002)
    assert estimator.equations(2) == ["-0.1*x0 + 2*x1", "-2*x0 - 0.1*x1"]
    estimator.print(2)
    assert capsys.readouterr().out == "x0_t = -0.1*x0 + 2*x1\nx1_t = -2*x0 - 0.1*x1\n"


def test_predict_score_and_simulate_on_new_data(estimator):
    times = 10 * np.linspace(0, 1, 60) ** 2
    expected = solve_oscillator([0, 1], times=times, noise=0)
    assert estimator.predict(expected) == pytest.approx(expected @ MATRIX.T, abs=0.002)
    assert estimator.predict(expected[:1]).shape == (1, 2)
    assert estimator.simulate([0, 1], times) == pytest.approx(expected, abs=0.002)
    assert estimator.score(expected, times) > 0.9999 and estimator.score(expected, 2 * times) < 0.5
    assert estimator.score(expected, x_dot=2 * expected @ MATRIX.T) == pytest.approx(0.75, abs=0.05)
    lower, upper = estimator.simulate_interval([0, 1], times)
    assert np.all((lower < expected) & (expected < upper)) and np.median(upper - lower) == pytest.approx(0.008, rel=0.2)


@pytest.mark.parametrize("layout", ["arrays", "frames"])
def test_trajectories_with_inputs(layout):
    X, force = [solve_oscillator(start, 1.5) for start in ([2, 0], [0, -1])], compute_force(TIMES)
    estimator, arguments = eq.Estimator(feature_names=["p", "q", "force"]), {"t": TIMES, "u": [force, force]}
    if layout == "frames":
        X = [pd.DataFrame({"force": force, "p": x[:, 0], "q": x[:, 1]}, index=TIMES) for x in X]
        estimator, arguments = eq.Estimator(inputs=["force"]), {}
    assert estimator.fit(X, **arguments).model_.coefficient("q_t", "force") == pytest.approx(1.5, rel=0.002)
    assert estimator.score(X, **arguments) > 0.9999
    clean = solve_oscillator([0, -1], 1.5, noise=0)
    assert estimator.predict(X, **arguments)[1] == pytest.approx(clean @ MATRIX.T + np.outer(force, [0, 1.5]), abs=0.03)
    for u in (force, compute_force):
        assert estimator.simulate({"q": -1, "p": 0}, TIMES, u) == pytest.approx(clean, abs=0.01)


def test_unmeasured_states_are_estimated_and_can_be_set():
    clean, force = solve_oscillator([2, 0], 1.5, noise=0), compute_force(TIMES)
    form = "x0_t = -a*x0 + 2*h; h_t = -b*x0 - a*h + c*u0"
    estimator = eq.Estimator(form=form).fit(solve_oscillator([2, 0], 1.5)[:, 0], TIMES, u=force)
    assert estimator.predict(clean[:, 0], TIMES, u=force)[:, 0] == pytest.approx(clean @ MATRIX[0], abs=0.02)
    assert estimator.simulate([2], TIMES, force) == pytest.approx(clean[:, :1], abs=0.01)
    expected = solve_oscillator([0, 3], 1.5, noise=0)[:, :1]
    assert estimator.simulate({"x0": 0, "h": 3}, TIMES, force) == pytest.approx(expected, abs=0.01)
    with pytest.raises(eq.Error, match="--start.*'g'"):
        estimator.simulate({"x0": 0, "g": 3}, TIMES, force)


def test_discrete_time_predicts_the_next_state():
    population = eq.simulate("n_next = 3.7*n*(1 - n)", start={"n": 0.3}, domain={"t": (0, 199, 200)})["n"]
    estimator = eq.Estimator(discrete_time=True).fit(population)
    assert estimator.predict(population)[:-1, 0] == pytest.approx(population[1:], abs=1e-5)
    assert estimator.simulate([0.3], 8)[:, 0] == pytest.approx(population[:8], abs=1e-4)


def test_parameters_follow_the_protocol_of_scikit_learn(estimator):
    original = eq.Estimator(forbid=["x0"], max_terms=3)
    clone = type(original)(**original.get_params(deep=False))
    assert all(value is original.get_params()[name] for name, value in clone.get_params().items())
    assert repr(clone.set_params(max_terms=2)) == "Estimator(forbid=['x0'], max_terms=2)"
    assert pickle.loads(pickle.dumps(estimator)).equations() == estimator.equations()
    with pytest.raises(eq.NotFittedError):
        clone.predict(np.ones((3, 2)))
    with pytest.raises(eq.CallError, match="'depth'"):
        clone.set_params(depth=1)
    with pytest.raises(eq.InputError, match=r"\(4, 3\)"):
        estimator.predict(np.ones((4, 3)))
    with pytest.raises(eq.InputError, match="t has 3 samples, but X has 4"):
        clone.fit(np.ones((4, 2)), [0, 1, 2])


def solve_advection_diffusion(t, x, y=0.0):
    """c_t = -0.8 c_x + 0.05 c_xx + 0.1 c_yy, and its time derivative."""
    modes = [(1, 1), (2, 0), (3, -2)] if np.ndim(y) else [(1, 0), (2, 0), (3, 0)]
    rates = [-0.8j * k - 0.05 * k**2 - 0.1 * m**2 for k, m in modes]
    waves = [np.exp(1j * (k * x + m * y + k * k) + rate * t) for (k, m), rate in zip(modes, rates, strict=True)]
    return sum(waves).real[..., None], sum(r * wave for r, wave in zip(rates, waves, strict=True)).real[..., None]


@pytest.mark.parametrize("dimension", [1, 2])
def test_pde_on_a_spatial_grid(dimension):
    axes, times = [np.linspace(0, 5, 40), np.linspace(0, 3, 24)][:dimension], np.linspace(0, 2, 31)
    *space, t = np.meshgrid(*axes, times, indexing="ij")
    clean, rates = solve_advection_diffusion(t, *space)
    X = clean + 0.003 * np.random.default_rng(1).standard_normal(clean.shape)
    grid = axes[0] if dimension == 1 else np.stack(space, -1)[:, :, 0]
    estimator = eq.Estimator(spatial_grid=grid, feature_names=["c"]).fit(X, times)
    expected = {"c_x": -0.8, "c_xx": 0.05} | ({"c_yy": 0.1} if dimension == 2 else {})
    assert dict(zip(estimator.get_feature_names(), estimator.coefficients()[0], strict=True)) == pytest.approx(
        expected, rel=0.01
    )
    assert estimator.predict(clean, times) == pytest.approx(rates, abs=0.05)
    assert estimator.score(clean, times, x_dot=rates) > 0.9999
    assert estimator.score(X, times) > 0.999 and estimator.score(X, 2 * times) < 0.9
    conditions = clean.copy()
    conditions[(slice(1, -1),) * dimension + (slice(1, None),)] = np.nan
    assert np.abs(estimator.set_params(spatial_grid=axes).simulate(conditions, times) - clean).max() < 0.02


def test_pde_trajectories_with_an_input():
    positions, times = np.linspace(0, 5, 40), np.linspace(0, 2, 31)
    x, t = np.meshgrid(positions, times, indexing="ij")
    response = np.sin(2.5 * x) * np.sin(3 * t)
    source = 3 * np.sin(2.5 * x) * np.cos(3 * t) + 2 * np.cos(2.5 * x) * np.sin(3 * t) + 0.3125 * response
    X = [solve_advection_diffusion(t, x)[0][..., 0] + gain * response for gain in (1, -2)]
    estimator = eq.Estimator(spatial_grid=positions, form="x0_t = -a*x0_x + d*x0_xx + g*u0")
    constants = estimator.fit(X, times, u=[source, -2 * source]).model_.constants
    assert [constants[name].value for name in "adg"] == pytest.approx([0.8, 0.05, 1], rel=0.002)
    lower, upper = estimator.simulate_interval(X[0], times, source)
    assert lower.shape == (40, 31, 1) and np.abs((lower + upper)[..., 0] / 2 - X[0]).max() < 0.01
    with pytest.raises(eq.InputError, match=r"\(31, 40, 1\); expected \(40, samples, 1\)"):
        estimator.predict(X[0].T, u=source)
    with pytest.raises(eq.InputError, match="no mesh"):
        estimator.set_params(spatial_grid=np.stack(np.meshgrid(positions, times), -1)).fit(X[0])


def test_predicted_velocity_is_zero_before_an_onset():
    elapsed = np.maximum(TIMES - 3, 0)
    position = np.exp(-0.2 * elapsed) * np.sin(3 * elapsed) + 0.002 * np.random.default_rng(0).standard_normal(401)
    velocity = np.exp(-0.2 * elapsed) * (3 * np.cos(3 * elapsed) - 0.2 * np.sin(3 * elapsed))
    predicted = eq.Estimator().fit(position, TIMES).predict(position, TIMES).ravel()
    assert not predicted[TIMES < 3].any()
    assert predicted[TIMES > 3.2] == pytest.approx(velocity[TIMES > 3.2], abs=0.02)
