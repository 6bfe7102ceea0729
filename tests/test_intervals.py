"""Predictive intervals: `simulate --interval`, the stored covariance, and the scores of `compare`."""

import json

import numpy as np
import pytest
from scipy.integrate import odeint

Z = 1.959964  # the 97.5% point of the standard normal distribution


def write_model(path, **document):
    path.write_text(json.dumps(document))
    return path


def simulate_intervals(eqfind, model, *options):
    document = json.loads(eqfind("simulate", model, "--interval", 0.95, "--json", *options).stdout)
    return {name: np.array(values) for name, values in document["columns"].items()}, " ".join(document["notes"])


def compare_closed_form(eqfind, path, *options):
    return json.loads(eqfind("compare", path, "--with", "", "--json", *options).stdout)["models"][0]


def test_interval_of_an_sde_has_the_analytic_width(eqfind):
    table, notes = simulate_intervals(eqfind, "q_t = -q + noise(0.5)", "--start", "q=2", "--domain", "t=0:4:21")
    mean, stddev = 2 * np.exp(-table["t"]), 0.5 * np.sqrt((1 - np.exp(-2 * table["t"])) / 2)
    assert table["q_lower"] == pytest.approx(mean - Z * stddev, abs=0.1)
    assert table["q_upper"] == pytest.approx(mean + Z * stddev, abs=0.1)
    assert "no measurement_noise" in notes


@pytest.mark.parametrize("rate", [0.5, 30])
def test_interval_of_an_sde_has_the_stationary_width_at_coarse_times(eqfind, rate):
    equation = f"q_t = -{rate}*q + noise(sqrt({2 * rate}))"
    table, _ = simulate_intervals(eqfind, equation, "--start", "q=0", "--domain", f"t=0:{200 / rate}:21")
    half_widths = (table["q_upper"] - table["q_lower"])[1:] / 2
    assert half_widths == pytest.approx(Z, rel=0.1) and np.mean(half_widths) == pytest.approx(Z, rel=0.025)


@pytest.mark.parametrize(
    ("equation", "setup"),
    [
        ("u_t = -k*u", ["--domain", "t=0:2:5", "--start", "u=1"]),
        ("u_next = exp(-k)*u", ["--domain", "t=0:2:3", "--start", "u=1"]),
        ("u_t = k*u_xx", ["--domain", "t=0:2:5,x=0:2*pi:16", "--start", "u=cos(x)"]),
    ],
)
def test_interval_follows_the_standard_error_of_a_constant(eqfind, tmp_path, equation, setup):
    model = write_model(tmp_path / "model.json", equations=[equation], constants={"k": {"value": 1, "stderr": 0.02}})
    table, _ = simulate_intervals(eqfind, model, *setup)
    expected_width = 2 * np.sinh(Z * 0.02 * table["t"]) * abs(table["u"])
    assert table["u_upper"] - table["u_lower"] == pytest.approx(
        expected_width, rel=0.25, abs=1e-4
    )  # the solver tolerance


def test_interval_includes_the_measurement_noise(eqfind, tmp_path):
    model = write_model(tmp_path / "model.json", equations=["h_t = -h", "V = 2*h"], measurement_noise={"V": 0.1})
    table, notes = simulate_intervals(eqfind, model, "--start", "h=1", "--domain", "t=0:1:11")
    assert np.mean(table["V_upper"] - table["V_lower"]) == pytest.approx(2 * Z * 0.1, rel=0.05)
    assert table["h_upper"] == pytest.approx(table["h_lower"]) and not notes


def test_stored_correlation_applies_until_the_equation_is_edited(eqfind, tmp_path):
    """The errors of the two coefficients cancel at u = 1."""
    terms = [{"term": "1", "coefficient": 2, "stderr": 0.1}, {"term": "u", "coefficient": -2, "stderr": 0.1}]
    covariance = {"equations": [{"lhs": "u_t", "rhs": "coef1 + coef2*u"}], "matrix": [[0.01], [-0.01, 0.01]]}
    for values, expected_width in [([2, -2], 0), ([3, -3], 2 * Z * 0.1 * np.sqrt(2) / 2)]:
        equations = [{"lhs": "u_t", "rhs": "2 - 2*u", "terms": terms}]
        model = write_model(tmp_path / "model.json", equations=equations, covariance=covariance | {"values": values})
        table, notes = simulate_intervals(eqfind, model, "--start", "u=1", "--domain", "t=0:5:3")
        assert table["u_upper"][-1] - table["u_lower"][-1] == pytest.approx(expected_width, abs=0.03)
        assert ("independent" in notes) == (expected_width > 0)


def test_invalid_requests_name_the_value(eqfind, tmp_path):
    setup = ["--start", "u=1", "--domain", "t=0:1:3", "--interval"]
    assert "not 95" in eqfind("simulate", "u_t = -u", *setup, 95, status=2).stderr
    covariance = {"equations": [], "values": [1], "matrix": [[-1]]}
    model = write_model(tmp_path / "model.json", equations=["u_t = -u"], covariance=covariance)
    assert "covariance: parameter 1" in eqfind("simulate", model, *setup, 0.9, status=1).stderr


def test_divergent_samples_are_counted(eqfind, tmp_path):
    constants = {"k": {"value": 0.8, "stderr": 0.1}}
    model = write_model(tmp_path / "model.json", equations=["u_t = k*u**2"], constants=constants)
    table, notes = simulate_intervals(eqfind, model, "--start", "u=1", "--domain", "t=0:1:3")
    assert 10 < int(notes.split()[0]) < 40  # k > 1 in 2.3% of 1,024 draws
    assert table["u_lower"][-1] == pytest.approx(1 / (0.2 + Z * 0.1), rel=0.05)


def test_discovered_intervals_cover_a_new_run(eqfind, tmp_path):
    data, new_run, model = tmp_path / "data.csv", tmp_path / "new.csv", tmp_path / "model.json"
    for path, start in [(data, "q=2,v=0"), (new_run, "q=0,v=2")]:
        setup = ["--domain", "t=0:20:400", "--start", start, "--noise", 0.02]
        eqfind("simulate", "q_t = v; v_t = -q - 0.1*v", *setup, "-o", path)
    document = json.loads(eqfind("discover", data, "-o", model, "--json").stdout)
    variances = [row[-1] for row in document["covariance"]["matrix"]]
    standard_errors = [term["stderr"] for equation in document["equations"] for term in equation["terms"]]
    assert sorted(np.sqrt(variances)) == pytest.approx(sorted(standard_errors))
    table, notes = simulate_intervals(eqfind, model, "--start", "q=0,v=2", "--domain", "t=0:20:400")
    measured = np.genfromtxt(new_run, delimiter=",", names=True)["q"]
    assert 0.9 < np.mean((table["q_lower"] < measured) & (measured < table["q_upper"])) < 0.99 and not notes
    arguments = ["simulate", model, "--like", new_run, "--interval", 0.9]
    assert eqfind(*arguments, "--threads", 1).stdout == eqfind(*arguments, "--threads", 3).stdout


SYSTEMS = {
    "hidden": {"equations": ["q_tt = -q - 0.1*q_t"], "start": {"q": "1:2"}, "domain": {"t": "0:20:200"}, "runs": 3},
    "sde": {"equations": ["q_t = -q + noise(0.5)"], "start": {"q": 0}, "domain": {"t": "0:500:1000"}},
    "delay": {"equations": ["q_t = -1.5*q(t - 1)"], "start": {"q": 1}, "domain": {"t": "0:30:600"}},
    "pde": {
        "equations": ["u_t = 0.1*u_xx - u_x"],
        "start": {"u": "exp(sin(x))"},
        "domain": {"t": "0:3:40", "x": "0:2*pi:40"},
    },
    "wrap": {
        "equations": ["a_t = 3 + sin(a)"],
        "wrap": {"a": [0, 2 * np.pi]},
        "start": {"a": 1},
        "domain": {"t": "0:15:600"},
    },
    "impacts": {
        "equations": ["h_t = v", "v_t = -9.81"],
        "impacts": [{"position": "h", "velocity": "v", "min": 0, "restitution": 0.9}],
        "start": {"h": 2, "v": 0},
        "domain": {"t": "0:5:600"},
    },
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_closed_form_has_nominal_coverage(eqfind, tmp_path, name):
    model, data = write_model(tmp_path / "model.json", **SYSTEMS[name]), tmp_path / "data.csv"
    eqfind("simulate", model, "--noise", 0.005, "-o", data)
    scores = compare_closed_form(eqfind, data, "--equation", model)
    assert 0.88 < scores["coverage"] < 0.99
    # The CRPS of a calibrated normal forecast is its standard deviation over sqrt(pi).
    relative_stddev = 1 if name == "sde" else 0.005
    assert scores["crps"] == pytest.approx(relative_stddev / np.sqrt(np.pi), rel=0.4)


def test_prefix_of_an_unseen_run_may_be_mostly_history(eqfind, tmp_path):
    """The runs are cut from one solution, so their history is not constant. The prefix has 20 samples, the lag 15."""
    equation, data = "q_t = -q(t - 1.5)", tmp_path / "data.csv"
    table = json.loads(eqfind("simulate", equation, "--start", "q=1", "--domain", "t=0:49.9:500", "--json").stdout)
    values = np.array(table["columns"]["q"][100:]) + np.random.default_rng(1).normal(0, 0.002, 400)
    data.write_text("run,t,q\n" + "".join(f"{i // 200},{i % 200 / 10},{q}\n" for i, q in enumerate(values)))
    assert compare_closed_form(eqfind, data, "--equation", equation)["error"]["unseen"] < 0.03


def test_residuals_that_the_samples_explain_do_not_widen_the_noise(eqfind, tmp_path):
    """In this periodic window the map has chaotic transients, so the free runs of some training frames decorrelate.

    The coverage of one such record is sensitive to the last digits of the coefficients, so it is averaged."""
    coverages = []
    for seed in range(7, 31):
        data = tmp_path / f"data{seed}.csv"
        setup = ["--start", "n=0.1:0.4", "--runs", 5, "--domain", "t=0:99:100", "--noise", 0.01, "--seed", seed]
        eqfind("simulate", "n_next = 3.849*n*(1 - n)", *setup, "-o", data)
        scores = compare_closed_form(eqfind, data)
        if scores["error"]["between"] > 0.1:
            coverages.append(scores["coverage"])
    assert len(coverages) >= 4 and 0.88 < np.mean(coverages) < 0.99


def test_deterministic_network_has_crps_but_no_interval(eqfind, tmp_path):
    data, network, page = tmp_path / "data.csv", tmp_path / "network.json", tmp_path / "page.html"
    eqfind("simulate", "q_t = -q", "--start", "q=1", "--domain", "t=0:2:90", "--noise", 0.02, "-o", data)
    options = ["--width", 3, "--steps", 5]
    _, node = json.loads(eqfind("compare", data, "--with", "node", *options, "--json", "--report", page).stdout)[
        "models"
    ]
    assert node["coverage"] is None and 0.01 < node["crps"] < 0.1  # the mean absolute error, which noise bounds
    assert "q, closed-form" in page.read_text() and "q, node" not in page.read_text()
    eqfind("train", data, "--model", "node", *options, "-o", network)
    assert "not 'node'" in eqfind("simulate", network, "--like", data, "--interval", 0.95, status=2).stderr


@pytest.mark.parametrize("seed", [1, 3])
def test_interval_of_a_network_with_a_hidden_state_has_the_width_of_the_noise(eqfind, tmp_path, seed):
    """Training averages these samples, so the noise of single ones is estimated in a separate pass."""
    t, table, network = np.linspace(0, 30, 601), tmp_path / "prey.csv", tmp_path / "network.json"
    runs = [
        odeint(lambda y, _: [y[0] * (1 - 0.02 * y[0] - 0.5 * y[1]), y[1] * (0.3 * y[0] - 0.8)], initial_state, t)[:, 0]
        for initial_state in ([6, 0.9], [6.3, 1.8], [6.8, 1.9])
    ]
    noise = 0.02 * np.std(runs)
    prey = np.concatenate(runs) + np.random.default_rng(seed).normal(0, noise, 3 * len(t))
    rows = np.column_stack([np.repeat([1, 2, 3], len(t)), np.tile(t, 3), prey])
    np.savetxt(table, rows, delimiter=",", header="run,t,prey", comments="")
    eqfind("train", table, "--model", "latent-node", "-o", network)
    columns, _ = simulate_intervals(eqfind, network, "--like", table)
    assert np.median(columns["prey_upper"] - columns["prey_lower"]) == pytest.approx(2 * Z * noise, rel=0.2)
