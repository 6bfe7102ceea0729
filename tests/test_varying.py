"""Coefficients that vary in space or time: their discovery, and splines in the model file."""

import json
import runpy

import numpy as np
import pytest
from scipy.interpolate import BSpline

COEFFICIENTS = [1.0, 1.3, 0.5, 1.6, 0.7, 0.6, 1.5, 1.2, 0.5, 1.4, 1.0]
PDE_SETUP = ["--domain", "t=0:3:61,x=0:2*pi:96", "--start", "u=sin(x)+cos(2*x+1)+sin(3*x+2)+0.5*cos(5*x)"]


def create_spline(coefficients, low, high):
    return BSpline(np.r_[[low] * 5, np.linspace(low, high, len(coefficients) - 4), [high] * 5], coefficients, 5)


def write_model(path, equations, axis="t", high=10.0, **changes):
    spline = {"axes": [{"name": axis, "range": [0, high], "spans": 6}], "coefficients": COEFFICIENTS} | changes
    path.write_text(json.dumps({"format": 2, "equations": equations, "splines": {"g": spline}}))
    return path


def discover(eqfind, path, *arguments):
    process = eqfind("discover", path, "--json", "--method", "varying", "--order", 1, *arguments)
    return json.loads(process.stdout)


def get_coefficients(equation):
    return {term["term"]: term["coefficient"] for term in equation["terms"]}


@pytest.fixture(scope="module")
def growth(eqfind, tmp_path_factory):
    """Five runs with a growth rate that varies in time, and the directory that holds them and their discovered model."""
    directory = tmp_path_factory.mktemp("growth")
    source = write_model(directory / "true.json", ["n_t = g(t)*n - 0.5*n**2"])
    eqfind(
        "simulate",
        source,
        "--domain",
        "t=0:10:121",
        "--start",
        "n=0.1:4",
        "--runs",
        5,
        "--noise",
        0.005,
        "-o",
        directory / "data.csv",
    )
    model = discover(eqfind, directory / "data.csv", "--report", directory / "report.html")
    (directory / "model.json").write_text(json.dumps(model))
    return directory, model


def test_band_covers_true_coefficient(growth):
    _, model = growth
    assert (model["format"], model["verdict"]) == (2, "ambiguous")
    assert get_coefficients(model["equations"][0]) == pytest.approx({"n*c1(t)": 1, "n**2": -0.5}, rel=0.02)
    spline, times = model["splines"]["c1"], np.linspace(0, 10, 50)
    count = len(spline["coefficients"])
    lower = np.array([row + [0] * (count - len(row)) for row in spline["covariance"]])
    basis = create_spline(np.eye(count), 0, 10)(times)
    standard_errors = np.sqrt(np.sum(basis @ (lower + np.tril(lower, -1).T) * basis, axis=1))
    errors = basis @ spline["coefficients"] - create_spline(COEFFICIENTS, 0, 10)(times)
    assert np.median(standard_errors) < 0.01
    assert np.all(abs(errors) < 4 * standard_errors)


def test_report_validate_and_fit_use_spline(eqfind, growth):
    directory, model = growth
    assert "Varying coefficients" in (directory / "report.html").read_text()
    assert (
        json.loads(eqfind("validate", directory / "model.json", directory / "data.csv", "--json").stdout)["error"]
        < 0.01
    )
    form = directory / "form.json"
    form.write_text(json.dumps({"equations": ["n_t = c1(t)*n - k*n**2"], "splines": model["splines"]}))
    fitted = json.loads(eqfind("fit", form, directory / "data.csv", "--json").stdout)
    assert fitted["constants"]["k"]["value"] == pytest.approx(0.5, rel=0.02)
    assert fitted["splines"] == model["splines"]
    assert "c1: a spline with" in eqfind("fit", form, directory / "data.csv").stdout


def test_pinn_rival_uses_spline(eqfind, growth):
    directory, _ = growth
    arguments = ["--equation", directory / "true.json", "--with", "pinn", "--json"]
    pinn = json.loads(eqfind("compare", directory / "data.csv", *arguments).stdout)["models"][-1]
    assert pinn["error"]["future"] < 0.1


def test_export_matches_spline_and_is_constant_beyond_range(eqfind, tmp_path):
    source = write_model(tmp_path / "model.json", ["n_t = g(t)*n"])
    eqfind("export", source, "--as", "python", "-o", tmp_path / "model.py")
    namespace = runpy.run_path(str(tmp_path / "model.py"))
    for time in (-1, 0, 3.3, 9.9, 12):
        assert namespace["model"](time, [2.0])[0] == pytest.approx(
            2 * create_spline(COEFFICIENTS, 0, 10)(np.clip(time, 0, 10))
        )
    assert r"g\left(t\right)" in eqfind("export", source, "--as", "latex").stdout


def test_closed_form_replaces_spline(eqfind, tmp_path):
    equation = "u_t = (0.05 + 0.03*cos(2*x))*u_xx - 0.06*sin(2*x)*u_x - 0.5*u_x"
    eqfind("simulate", equation, *PDE_SETUP, "--noise", 0.003, "-o", tmp_path / "data.csv")
    model = discover(eqfind, tmp_path / "data.csv")
    expected = {"u_xx": 0.05, "u_xx*cos(2*x)": 0.03, "u_x*sin(2*x)": -0.06, "u_x": -0.5}
    assert "splines" not in model
    assert get_coefficients(model["equations"][0]) == pytest.approx(expected, rel=0.03)


def test_surface_is_stored_as_spline(eqfind, tmp_path):
    axes = [{"name": name, "range": [0, 2 * np.pi], "spans": 1} for name in "xy"]
    coefficients = np.random.default_rng(1).uniform(-0.5, 0.5, 36).tolist()
    source = write_model(tmp_path / "true.json", ["u_t = g(x, y)*u + 0.05*u_xx"], axes=axes, coefficients=coefficients)
    setup = ["--domain", "t=0:1:21,x=0:2*pi:28,y=0:2*pi:28", "--start", "u=2+cos(x)*cos(y)+cos(2*x)"]
    boundary = ["--boundary", "neumann"]
    eqfind("simulate", source, *setup, *boundary, "--noise", 0.002, "-o", tmp_path / "data.csv")
    model = discover(eqfind, tmp_path / "data.csv")
    assert get_coefficients(model["equations"][0]) == pytest.approx({"u*c1(x, y)": 1, "u_xx": 0.05}, rel=0.1)
    assert [axis["name"] for axis in model["splines"]["c1"]["axes"]] == ["x", "y"]


def test_one_smooth_trajectory_gets_no_spline(eqfind, tmp_path):
    source = write_model(tmp_path / "model.json", ["n_t = g(t) - 1"])
    eqfind(
        "simulate", source, "--domain", "t=0:10:501", "--start", "n=1", "--noise", 0.005, "-o", tmp_path / "data.csv"
    )
    model = discover(eqfind, tmp_path / "data.csv")
    assert "splines" not in model
    assert model["verdict"] != "identified"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coefficients": [1, 2]}, "'coefficients' has 2 entries; expected 11"),
        ({"covariance": [[1]]}, "row 2"),
        ({"axes": [{"name": "t", "range": [3, 1]}]}, "'range' is [3, 1]"),
        ({"axes": [{"name": "w", "range": [0, 1]}]}, "the axis name is 'w'"),
        ({"axes": []}, "'axes' has 0 entries"),
    ],
)
def test_invalid_spline_is_rejected(eqfind, tmp_path, changes, message):
    source = write_model(tmp_path / "model.json", ["n_t = g(t)*n"], **changes)
    assert message in eqfind("export", source, "--as", "latex", status=1).stderr
