"""The weak form and the neural solvers accept Min and Max, and reject the model features that they cannot handle."""

import json

import numpy as np
import pytest

UNSUPPORTED_EQUATIONS = [
    ("u_t = -k*u(t - 1)", "delays"),
    ("u_t = -k*u + noise(0.1)", "process noise"),
    ("u_next = k*u", "discrete-time maps"),
    ("u_ttt = -k*u", "order"),
]


def solve_saturated_decay(t):
    """u_t = -0.5*Min(u, 1) with u(0) = 2."""
    return np.where(t < 2, 2 - 0.5 * t, np.exp(1 - 0.5 * t))


@pytest.fixture
def data_path(tmp_path):
    t = np.linspace(0, 8, 201)
    u = solve_saturated_decay(t) + 0.001 * np.random.default_rng(1).standard_normal(t.size)
    np.savetxt(tmp_path / "decay.csv", np.column_stack([t, u]), delimiter=",", header="t,u", comments="")
    return tmp_path / "decay.csv"


def write_dictionary(directory, terms):
    (directory / "terms.yaml").write_text(json.dumps({"terms": terms}))
    return directory / "terms.yaml"


@pytest.mark.parametrize(("equation", "feature"), UNSUPPORTED_EQUATIONS)
def test_neural_solvers_reject_equations_that_discover_takes(eqfind, data_path, equation, feature):
    assert f"{equation.split()[0]} = " in eqfind("discover", data_path, "--known", equation).stdout
    assert feature in eqfind("fit", equation, data_path, "--solver", "pinn", status=1).stderr
    options = ["--solver", "pinn", "--set", "k=1", "--domain", "t=0:2:11", "--start", "u=1"]
    assert feature in eqfind("simulate", equation, *options, status=1).stderr
    options = ["--model", "hidden-quantity", "--equation", equation]
    assert feature in eqfind("train", data_path, *options, "-o", data_path.with_suffix(".json"), status=1).stderr


@pytest.mark.parametrize(
    ("term", "feature"),
    [("u(t - 1)", "delays"), ("noise(u)", "process noise"), ("u_next", "discrete-time maps"), ("u_ttt", "order 2")],
)
def test_unsupported_terms_are_rejected(eqfind, data_path, tmp_path, term, feature):
    assert feature in eqfind("discover", data_path, "--forbid", term, status=1).stderr
    assert feature in eqfind("discover", data_path, "--dictionary", write_dictionary(tmp_path, [term]), status=1).stderr


def test_discover_accepts_extrema(eqfind, data_path, tmp_path):
    model = json.loads(eqfind("discover", data_path, "--known", "u_t = -k*min(u, limit)", "--json").stdout)
    assert [model["constants"][name]["value"] for name in ("k", "limit")] == pytest.approx([0.5, 1], rel=0.01)
    dictionary = write_dictionary(tmp_path, ["u", "u**2", "Min(u, 1)", "Min(u, 1.01)"])
    options = ["--dictionary", dictionary, "--forbid", "Min(u, 1.01)", "--json"]
    (term,) = json.loads(eqfind("discover", data_path, *options).stdout)["equations"][0]["terms"]
    assert (term["term"], term["coefficient"]) == ("Min(u, 1)", pytest.approx(-0.5, rel=0.01))


def test_pinn_solves_equation_with_extremum(eqfind):
    options = ["--solver", "pinn", "--domain", "t=0:4:21", "--start", "u=2"]
    t, u = np.loadtxt(eqfind("simulate", "u_t = -0.5*Min(u, 1)", *options).stdout.splitlines()[1:], delimiter=",").T
    assert u == pytest.approx(solve_saturated_decay(t), abs=2e-3)
