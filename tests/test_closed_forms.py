"""Algebraic equations, Koopman lifting and units, through the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, TOOL
from scipy.integrate import solve_ivp


def write_csv(path, columns, noisy_columns=(), noise=0.01):
    rng = np.random.default_rng(1)
    table = [
        v.ravel() + (n in noisy_columns) * noise * v.std() * rng.standard_normal(v.size) for n, v in columns.items()
    ]
    np.savetxt(path, np.column_stack(table), "%.10g", ",", header=",".join(columns), comments="")
    return path


def discover(eqfind, *arguments):
    return json.loads(eqfind("discover", *arguments, "--json").stdout)


def get_equations(model):
    return [(e["lhs"], {t["term"]: t["coefficient"] for t in e["terms"]}) for e in model["equations"]]


def approximate_terms(**terms):
    return pytest.approx(terms, rel=0.03)


def compute_validation_error(eqfind, model, table):
    model_path = table.with_suffix(".json")
    model_path.write_text(json.dumps(model))
    return json.loads(eqfind("validate", model_path, table, "--json").stdout)["error"]


def test_measured_fluxes_are_closed_by_ficks_law(eqfind, tmp_path):
    t, x, y = np.meshgrid(np.linspace(0, 3, 25), np.linspace(0, 5, 36), np.linspace(0, 5, 36), indexing="ij")
    c, fx, fy = np.zeros((3, *t.shape))
    for k, m in [(1, 0), (0, 1), (1, 2), (2, -1), (3, 1), (-2, 3)]:
        amplitude, phase = np.exp(-(0.05 * k * k + 0.03 * m * m) * t), k * (x - 0.6 * t) + m * (y + 0.3 * t) + k * m
        c += amplitude * np.sin(phase)
        fx -= 0.05 * k * amplitude * np.cos(phase)
        fy -= 0.03 * m * amplitude * np.cos(phase)
    columns = {"t [s]": t, "x [m]": x, "y [m]": y, "c [g/m^3]": c, "fx [g/m^2/s]": fx, "fy [g/m^2/s]": fy}
    table = write_csv(tmp_path / "plume.csv", columns, list(columns)[3:])
    model = discover(eqfind, table)
    assert get_equations(model)[0] == ("c_t", approximate_terms(c_x=-0.6, c_y=0.3, c_xx=0.05, c_yy=0.03))
    assert sorted(get_equations(model)[1:], key=str) == [
        ("0", approximate_terms(fx=1, c_x=0.05)),
        ("0", approximate_terms(fy=1, c_y=0.03)),
    ]
    assert model["units"][1:] == [["1", "m^2/s"]] * 2
    assert compute_validation_error(eqfind, model, table) < 0.03


def test_dynamics_keep_algebraic_field_that_simplifies_them(eqfind, tmp_path):
    def compute_rhs(_, y):
        uptake = y[0] * y[1] / (1 + y[0])
        return 0.4 - 1.8 * uptake, 1.8 * uptake - 0.9 * y[1]

    t = np.linspace(0, 15, 201)
    initial_conditions = [(0.3, 1.8), (3, 0.2), (3.4, 1.5), (1.5, 1)]
    a, b = np.stack([solve_ivp(compute_rhs, (0, 15), s, t_eval=t, rtol=1e-9).y for s in initial_conditions], axis=1)
    run, t = np.meshgrid(np.arange(4), t, indexing="ij")
    table = write_csv(tmp_path / "uptake.csv", {"run": run, "t": t, "a": a, "b": b, "q": a * b / (1 + a)}, "abq", 0.002)
    model = discover(eqfind, table)
    assert dict(get_equations(model)) == {
        "a_t": approximate_terms(**{"1": 0.4, "q": -1.8}),
        "b_t": approximate_terms(b=-0.9, q=1.8),
        "0": approximate_terms(**{"q": 1, "a*q": 1, "a*b": -1}),
    }
    assert "inputs" not in model
    assert compute_validation_error(eqfind, model, table) < 0.01


@pytest.mark.parametrize("method", ["koopman", "auto"])
def test_three_snapshots_recover_pde_without_quadrature_error(eqfind, tmp_path, method):
    run, t, x = np.meshgrid(np.arange(4), [0, 0.3, 0.6], np.arange(96) * np.pi / 48, indexing="ij")
    c = sum(np.exp(-0.05 * k * k * t) * np.sin(k * (x - 0.8 * t) + k * k * run + k) / k for k in range(1, 5))
    table = write_csv(tmp_path / "frames.csv", {"run": run, "t": t, "x": x, "c": c}, "c", 0.003)
    model = discover(eqfind, table, "--method", method)
    assert get_equations(model) == [("c_t", pytest.approx({"c_x": -0.8, "c_xx": 0.05}, rel=0.01))]
    assert model["verdict"] == "identified"
    assert method == "auto" or model["koopman"]["form"] == "pde"


def test_dual_method_recovers_network():
    script = ROOT / "benchmarks" / "koopman_network.py"
    sizes = ["--states", "12", "--pairs", "150", "--links", "2", "--seeds", "1"]
    subprocess.run([sys.executable, script, "--tool", TOOL, *sizes], check=True)


@pytest.fixture
def pendulum_csv(tmp_path):
    t, lengths = np.linspace(0, 6, 201), np.array([0.5, 1.1, 2.3])
    solutions = [
        solve_ivp(lambda _, y, n=n: (y[1], -9.81 / n * np.sin(y[0])), (0, 6), (2, 0), t_eval=t, rtol=1e-9)
        for n in lengths
    ]
    angle, angular_velocity = np.stack([solution.y for solution in solutions], axis=1)
    length, t = np.meshgrid(lengths, t, indexing="ij")
    columns = {
        "run": 10 * length,
        "t [s]": t,
        "a [rad]": angle,
        "w [1/s]": angular_velocity,
        "n [m]": length,
        "g": 9.81 + 0 * t,
    }
    return write_csv(tmp_path / "pendulums.csv", columns, ["a [rad]", "w [1/s]"])


def test_dimensionless_groups_give_one_equation_for_all_lengths(eqfind, pendulum_csv):
    model = discover(eqfind, pendulum_csv, "--dimensionless", "--units", "g=m/s^2")
    assert get_equations(model) == [("a_t", approximate_terms(w=1)), ("w_t", approximate_terms(**{"g*sin(a)/n": -1}))]
    assert model["units"] == [["rad"], ["1"]]
    assert len(model["groups"]) == 2


def test_dimensionless_groups_require_all_units(eqfind, pendulum_csv):
    assert "needs the unit of g" in eqfind("discover", pendulum_csv, "--dimensionless", status=1).stderr
    message = eqfind("discover", pendulum_csv, "--dimensionless", "--units", "g=kg,w=K", status=1).stderr
    assert "no product of the columns" in message
