"""Terms outside the dictionary, in short transients from several initial conditions."""

import json

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp


def discover_from_runs(eqfind, path, equations, box, noise, seed=1):
    rng = np.random.default_rng(seed)
    names, times = list(equations), np.linspace(0, 6, 151)
    rhs = sympy.lambdify([sympy.symbols(names)], [sympy.sympify(text) for text in equations.values()])
    starts = rng.uniform(*box, (6, len(names)))
    values = np.hstack(
        [solve_ivp(lambda _, y: rhs(y), (0, 6), s, t_eval=times, rtol=1e-10, atol=1e-12).y for s in starts]
    )
    values += noise * values.std(1, keepdims=True) * rng.standard_normal(values.shape)
    table = np.column_stack([np.repeat(np.arange(6), len(times)), np.tile(times, 6), *values])
    np.savetxt(path, table, "%.10g", ",", header=",".join(["run", "t", *names]), comments="")
    return json.loads(eqfind("discover", path, "--json").stdout)


def assert_same_functions(model, equations, box):
    points = np.random.default_rng(0).uniform(*box, (len(equations), 200))
    assert [e["lhs"] for e in model["equations"]] == [f"{name}_t" for name in equations]
    for equation, text in zip(model["equations"], equations.values(), strict=True):
        found, expected = (sympy.lambdify(list(equations), sympy.sympify(f))(*points) for f in (equation["rhs"], text))
        assert found == pytest.approx(expected, abs=0.05 * expected.std())


def test_a_term_that_acts_only_early_in_each_run_is_found(eqfind, tmp_path):
    equations = {"p": "0.5*q - 0.4*p - 1.5*exp(-2.2/p)", "q": "0.4 - 0.7*q"}
    model = discover_from_runs(eqfind, tmp_path / "runs.csv", equations, (0.2, 3), 0.002)
    assert_same_functions(model, equations, (0.1, 6))


def test_two_spellings_of_a_saturation_are_one_form(eqfind, tmp_path):
    equations = {"p": "p - 0.25*p**2 - 1.2*p*q/(1 + p)", "q": "0.9*p*q/(1 + p) - 0.45*q"}
    model = discover_from_runs(eqfind, tmp_path / "runs.csv", equations, (0.2, 3), 0.002)
    assert_same_functions(model, equations, (0.1, 6))
    assert model["verdict"] == "identified"


def test_a_gate_times_its_driving_force_is_spelled_with_the_logistic_function(eqfind, tmp_path):
    equations = {"v": "2*(1.4 - v)/(1 + 2.6*exp(-3.7*v)) - 1.2*v - 0.9*w", "w": "0.7*v - 0.4*w"}
    model = discover_from_runs(eqfind, tmp_path / "runs.csv", equations, (-2, 2), 0.002)
    assert_same_functions(model, equations, (-4, 4))
    assert "tanh" not in model["equations"][0]["rhs"]


def test_a_delay_does_not_win_by_omitting_the_transient(eqfind, tmp_path):
    equations = {"p": "0.6*p*q - 0.6*p - 1.7*q*Abs(q - 1.2) + 1.7*cos(2.1*q)", "q": "-1.3 - 0.8*q"}
    model = discover_from_runs(eqfind, tmp_path / "runs.csv", equations, (-2, 2), 0.01)
    assert model["method"] != "delay"
    assert model["simulation_error"] < 0.012
