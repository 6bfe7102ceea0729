"""Steady problems: tables with space axes and no time column."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy
from conftest import ROOT, TOOL

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools/python"))
import eqfind as eq

X, Y = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 40), np.linspace(0, 1, 36), indexing="ij"))


def add_noise(values):
    return values + 0.01 * values.std() * np.random.default_rng(0).normal(size=values.size)


def sum_plane_waves(wavenumber, x=X, y=Y):
    return sum(np.cos(wavenumber * (np.cos(k) * x + np.sin(k) * y) + k**2) for k in range(8))


def create_poisson_columns(*coordinates):
    """u and f = -Laplacian(u), where u is a sum of random plane waves."""
    vectors = np.random.default_rng(1).normal(0, 7 / len(coordinates) ** 0.5, (10, len(coordinates)))
    waves = np.cos(vectors @ coordinates + np.arange(10)[:, None])
    return dict(zip("xyz", coordinates, strict=False)) | {
        "u": add_noise(waves.sum(0)),
        "f": (vectors**2).sum(1) @ waves,
    }


def write_table(path, columns):
    np.savetxt(path, np.column_stack(list(columns.values())), "%.10g", ",", header=",".join(columns), comments="")
    return path


def read_table(text):
    return np.genfromtxt(io.StringIO(text), delimiter=",", names=True)


def assert_equation(model, expected, tolerance=0.03):
    (equation,) = model["equations"]
    assert (equation["lhs"], model["verdict"]) == ("0", "identified")
    assert {t["term"]: t["coefficient"] for t in equation["terms"]} == pytest.approx(expected, rel=tolerance)
    assert model["probability"] > 0.95
    assert model["simulation_error"] < 0.015


@pytest.fixture
def discover(eqfind, tmp_path):
    def run_discovery(columns, *options):
        space = ",".join(name for name in columns if name in "xyz")
        path = write_table(tmp_path / "data.csv", columns)
        return json.loads(eqfind("discover", path, "--space", space, "--json", *options).stdout)

    return run_discovery


def test_helmholtz_is_discovered_fitted_and_validated_from_python():
    columns = {"x": X, "y": Y, "T": add_noise(sum_plane_waves(10))}
    model = eq.discover(columns, space="x,y")
    assert_equation(json.loads(model.to_json()), {"T_xx": 1, "T_yy": 1, "T": 100}, 0.005)
    assert eq.validate(model, columns, space="x,y").error == pytest.approx(model.simulation_error, rel=0.1)
    assert eq.validate("0 = T_xx + T_yy + 80*T", columns, space="x,y").error > 0.1
    fitted = eq.fit("T_xx + T_yy = -k**2*T", columns, space="x,y")
    assert fitted.constants["k"].value == pytest.approx(10, abs=0.02)
    assert 'sp.Function("T")(x, y)' in model.export("sympy")


@pytest.mark.parametrize("options", [["--input", "f"], [], ["--known", "0 = u_xx + u_yy + ..."]])
def test_poisson_source_is_an_input(discover, options):
    model = discover(create_poisson_columns(X, Y), *options)
    assert_equation(model, {"u_xx": 1, "u_yy": 1, "f": 1})
    assert model["inputs"] == ["f"]


@pytest.mark.parametrize(
    ("coordinates", "derivatives"),
    [
        ([np.linspace(0, 3, 200)], ["u_xx"]),
        (np.random.default_rng(2).uniform(0, 1, (2, 1500)), ["u_xx", "u_yy"]),
        (np.reshape(np.meshgrid(*[np.linspace(0, 0.6, 14)] * 3), (3, -1)), ["u_xx", "u_yy", "u_zz"]),
    ],
)
def test_poisson_on_a_line_on_scattered_points_and_in_a_box(discover, coordinates, derivatives):
    assert_equation(
        discover(create_poisson_columns(*coordinates), "--input", "f"), dict.fromkeys([*derivatives, "f"], 1)
    )


def test_source_has_a_closed_form(discover):
    harmonic = np.exp(3 * (X - 1)) * np.sin(3 * Y) + np.exp(-7 * Y) * np.cos(7 * X) + X * Y
    model = discover({"x": X, "y": Y, "u": add_noise(np.sin(5 * X) * np.sin(7 * Y) + harmonic)})
    source = sympy.sympify(model["equations"][0]["rhs"] + " - u_xx - u_yy")
    assert model["verdict"] == "identified"
    assert sympy.lambdify(["x", "y"], source)(X, Y) == pytest.approx(74 * np.sin(5 * X) * np.sin(7 * Y), abs=1.5)


@pytest.mark.parametrize(
    "expected",
    [
        {"u_xx": 1, "u_yy": 1},
        {"u_xx": 1, "u_yy": 0.4, "u_x": -5},
        {"u_xx": 1, "u_yy": 1, "exp(u)": 4},
        {"u_xx": 1, "u_yy": 1, "u": 18, "u**3": -18},
    ],
)
def test_simulated_problem_is_rediscovered(eqfind, tmp_path, expected):
    equation = "0 = " + " + ".join(f"({value})*{term}" for term, value in expected.items())
    setup = ["--domain", "x=0:1:56,y=0:1:56", "--boundary", "dirichlet sin(7*x + 4*y) + 0.6*cos(3*x - 9*y)"]
    eqfind("simulate", equation, *setup, "--noise", 0.01, "-o", tmp_path / "data.csv")
    output = eqfind("discover", tmp_path / "data.csv", "--space", "x,y", "--json", "--report", tmp_path / "report.html")
    assert_equation(json.loads(output.stdout), expected, 0.06)
    assert "data − simulation" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("field", [np.sin(np.pi * X) * np.sin(2 * np.pi * Y), np.sin(3 * X) * np.sinh(3 * Y)])
def test_single_mode_is_ambiguous(discover, field):
    model = discover({"x": X, "y": Y, "u": add_noise(field)})
    assert (model["verdict"], model["probability"] < 0.95) == ("ambiguous", True)


def test_noise_and_a_smooth_random_field_have_no_equation(discover):
    rng = np.random.default_rng(3)
    smooth = np.cos(rng.normal(0, 4, (100, 2)) @ [X, Y] + rng.uniform(0, 7, (100, 1))).sum(0)
    for field in (rng.normal(size=X.size), add_noise(smooth)):
        assert discover({"x": X, "y": Y, "u": field})["verdict"] == "none"


def test_validation_is_well_conditioned_at_a_resonance(eqfind, tmp_path):
    path = write_table(tmp_path / "data.csv", {"x": X, "y": Y, "u": add_noise(sum_plane_waves(5**0.5 * np.pi))})
    arguments = ["validate", "0 = u_xx + u_yy + 5*pi**2*u", path, "--space", "x,y"]
    validation = json.loads(eqfind(*arguments, "--json").stdout)
    assert (validation["error"] < 0.011, validation["noise_like"], validation["no_law"]) == (
        True,
        True,
        pytest.approx(1, abs=0.05),
    )
    assert "resonance" in eqfind(*arguments, "--keep-start", status=1).stderr


@pytest.mark.parametrize(
    ("equation", "domain", "boundary", "solution"),
    [
        ("0 = u_xxxx - 24", "x=0:1:9", "dirichlet 0", "x**4 - 2*x**3 + x"),
        ("0 = u_xx - u", "x=0:2:9", "x low: neumann 1; x high: dirichlet sinh(2)", "sinh(x)"),
        ("0 = u_xx + u_yy", "x=0:2*pi:8,y=0:1:5", "y: dirichlet exp(2*y)*sin(2*x + 1)", "exp(2*y)*sin(2*x + 1)"),
        ("0 = u_xx + u_yy + 25*u", "x=0:1:7,y=0:1:5", "dirichlet cos(3*x + 4*y)", "cos(3*x + 4*y)"),
        ("0 = q + u_x; 0 = u_xx - 2*u**3", "x=1:2:9", "dirichlet 1/x", "1/x"),
    ],
)
def test_solution_matches_closed_form(eqfind, equation, domain, boundary, solution):
    table = read_table(eqfind("simulate", equation, "--domain", domain, "--boundary", boundary).stdout)
    axes = [name for name in table.dtype.names if name in "txy"]
    assert "t" not in axes
    assert table["u"] == pytest.approx(sympy.lambdify(axes, solution)(*(table[a] for a in axes)), abs=1e-5)


def test_like_takes_only_the_boundary_from_the_table(eqfind, tmp_path):
    expected = np.exp(X) * np.sin(Y)
    path = write_table(tmp_path / "data.csv", {"x": X, "y": Y, "u": expected + np.sin(np.pi * X) * Y * (1 - Y)})
    table = read_table(eqfind("simulate", "0 = u_xx + u_yy", "--like", path, "--space", "x,y").stdout)
    assert table["u"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "0 = u_xx + 4*exp(u)", "--domain", "x=0:1", "--boundary", "dirichlet 0"], "no solution"),
        (["simulate", "0 = u_xx + 1", "--domain", "x=0:1", "--boundary", "neumann 0"], "no unique solution"),
        (["simulate", "0 = u_xx", "--domain", "t=0:1,x=0:1", "--boundary", "dirichlet x"], "the model is steady"),
        (["validate", "u_t = u_xx", "DATA", "--space", "x,y"], "no time column"),
        (["fit", "u_t = a*u_xx", "DATA", "--space", "x,y"], "no time column"),
        (["validate", "0 = u_xx + u_yy", "DATA"], "give --space"),
    ],
)
def test_unsolvable_problem_is_explained(eqfind, tmp_path, arguments, message):
    path = write_table(tmp_path / "data.csv", {"x": X, "y": Y, "u": X * Y})
    assert message in eqfind(*(path if a == "DATA" else a for a in arguments), status=1).stderr


@pytest.mark.parametrize(("names", "options"), [(["step", "x", "u"], ["--space", "x"]), (["x", "y", "u"], [])])
def test_increasing_column_is_still_time(eqfind, tmp_path, names, options):
    field = np.exp(-X) * np.sin(3 * Y) + np.exp(-4 * X) * np.sin(6 * Y)
    path = write_table(tmp_path / "data.csv", dict(zip(names, (X, Y, field), strict=True)))
    assert json.loads(eqfind("discover", path, "--json", *options).stdout)["equations"][0]["lhs"] == "u_t"
