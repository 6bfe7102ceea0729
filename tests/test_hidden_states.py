"""Discovery of unmeasured states and of orders above 2, and the reconstruction of the states."""

import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp

NOISE = 0.01


def compute_input(t):
    return np.sin(0.9 * t) + np.cos(2.3 * t + 2 * np.sin(0.4 * t))


def write_runs(path, rhs, initial_states, times, get_columns, seed=1):
    """Writes the columns, with noise on `y`, and returns the true states as [state][row]."""
    runs = [solve_ivp(rhs, times[[0, -1]], x, "DOP853", times, rtol=1e-9, atol=1e-11).y for x in initial_states]
    states, t = np.hstack(runs), np.tile(times, len(runs))
    columns = {"run": np.repeat(np.arange(1, len(runs) + 1), times.size), "t": t} | get_columns(t, states)
    columns["y"] = columns["y"] + NOISE * columns["y"].std() * np.random.default_rng(seed).standard_normal(t.size)
    np.savetxt(path, np.column_stack(list(columns.values())), "%.9g", ",", header=",".join(columns), comments="")
    return states


def get_terms(model):
    return {e["lhs"]: {term["term"]: term["coefficient"] for term in e["terms"]} for e in model["equations"]}


@pytest.fixture(scope="module")
def doses(tmp_path_factory):
    """A drug that is absorbed from an unmeasured depot, which starts at twice the dose."""
    path = tmp_path_factory.mktemp("doses") / "doses.csv"
    times, amounts = np.linspace(0, 12, 60), [1.0, 2.0, 3.5, 5.0]
    states = write_runs(
        path,
        lambda _, x: [x[1] - 0.3 * x[0], -1.5 * x[1]],
        [[0, 2 * amount] for amount in amounts],
        times,
        lambda _, x: {"dose": np.repeat(amounts, times.size), "y": x[0]},
    )
    return path, states


@pytest.fixture(scope="module")
def third_order(tmp_path_factory):
    path = tmp_path_factory.mktemp("third_order") / "third_order.csv"
    write_runs(
        path,
        lambda t, x: [x[1], x[2], 2 * compute_input(t) - 3 * x[0] - 5 * x[1] - 1.5 * x[2]],
        [[1, 0, 0]],
        np.linspace(0, 30, 400),
        lambda t, x: {"u": compute_input(t), "y": x[0]},
    )
    return path


def test_multiplicative_hidden_state_is_found_without_options(eqfind, tmp_path):
    def compute_rates(_, x):
        return [x[0] * (1.2 - x[1]), x[1] * (0.5 * x[0] - 0.7)]

    def get_columns(_, x):
        return {"y": x[0]}

    training, test, path = tmp_path / "training.csv", tmp_path / "test.csv", tmp_path / "model.json"
    write_runs(training, compute_rates, [[4, 0.6], [2, 2.5]], np.linspace(0, 18, 120), get_columns)
    write_runs(test, compute_rates, [[6, 1.2]], np.linspace(0, 18, 150), get_columns, seed=2)
    text = eqfind("discover", training, "-o", path).stdout
    assert "One unmeasured state (h1) was inferred" in text
    assert "not unique" in text
    model = json.loads(path.read_text())
    assert model["hidden"] == ["h1"]
    assert sum(map(len, get_terms(model).values())) <= 5
    assert json.loads(eqfind("validate", path, test, "--json").stdout)["error"] < 2 * NOISE


def test_order_option_gives_third_order_equation(eqfind, third_order):
    model = json.loads(eqfind("discover", third_order, "--input", "u", "--order", 3, "--json").stdout)
    assert get_terms(model) == {"y_ttt": pytest.approx({"y": -3, "y_t": -5, "y_tt": -1.5, "u": 2}, rel=0.03)}
    assert model["verdict"] == "identified"


def test_result_does_not_depend_on_thread_count(eqfind, doses):
    serial, parallel = (eqfind("discover", doses[0], "--method", "hidden", "--json", "--threads", n) for n in (1, 2))
    assert serial.stdout == parallel.stdout


def test_feedthrough_enters_observation_equation(eqfind, tmp_path):
    path = tmp_path / "feedthrough.csv"
    write_runs(
        path,
        lambda t, x: [compute_input(t) - 0.4 * x[0]],
        [[2]],
        np.linspace(0, 30, 300),
        lambda t, x: {"u": compute_input(t), "y": x[0] + 0.7 * compute_input(t)},
    )
    terms = get_terms(json.loads(eqfind("discover", path, "--input", "u", "--method", "hidden", "--json").stdout))
    assert terms["h1_t"] == pytest.approx({"h1": -0.4, "u": 1}, rel=0.02)
    assert terms["0"] == pytest.approx({"y": 1, "h1": -1, "u": -0.7}, rel=0.02)


def test_sensor_saturation_enters_observation_equation(eqfind, tmp_path):
    path = tmp_path / "saturation.csv"
    write_runs(
        path,
        lambda t, x: [compute_input(t) - 0.4 * x[0]],
        [[0]],
        np.linspace(0, 40, 400),
        lambda t, x: {"u": compute_input(t), "y": np.minimum(x[0], 0.6)},
    )
    terms = get_terms(json.loads(eqfind("discover", path, "--input", "u", "--method", "hidden", "--json").stdout))
    assert terms["h1_t"] == pytest.approx({"h1": -0.4, "u": 1}, rel=0.03)
    (clipped,) = terms["0"].keys() - {"y"}
    assert clipped.startswith("Min(")
    assert float(clipped[4:-1].replace("h1", "").strip(", ")) == pytest.approx(0.6, rel=0.02)


def test_initial_value_follows_per_run_constant(eqfind, doses):
    model = json.loads(eqfind("discover", doses[0], "--method", "hidden", "--json").stdout)
    assert model["simulation_error"] < 1.5 * NOISE
    assert model["start"]["h1"].endswith("*dose")


def test_known_hidden_state_keeps_its_name(eqfind, doses):
    known = "gut_t = -ka*gut; y_t = gut + ..."
    model = json.loads(eqfind("discover", doses[0], "--known", known, "--bounds", "ka>1", "--json").stdout)
    assert model["hidden"] == ["gut"]
    assert model["constants"]["ka"]["value"] == pytest.approx(1.5, rel=0.03)
    assert get_terms(model)["y_t"] == pytest.approx({"gut": 1, "y": -0.3}, rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--order", "5"], "from 1 to 4, not 5"),
        (["--order", "3", "--method", "lasso"], "requires --method auto or hidden"),
        (["--known", "h_t = -h; u_t = h"], "u, which is an input"),
    ],
)
def test_unsupported_options_are_rejected(eqfind, third_order, options, message):
    status = 2 if options[0] == "--order" else 1
    assert message in eqfind("discover", third_order, "--input", "u", *options, status=status).stderr


def test_reconstructed_states_cover_true_states(eqfind, doses, tmp_path):
    path, states = doses
    table_path, page_path = tmp_path / "states.csv", tmp_path / "page.html"
    form = "gut_t = -ka*gut; y_t = gut - ke*y"
    eqfind("fit", form, path, "--bounds", "ka>1", "--states", table_path, "--report", page_path)
    table = np.genfromtxt(table_path, delimiter=",", names=True)
    assert table.dtype.names == ("t", "run", "gut", "gut_stderr", "y", "y_stderr")
    for name, expected in zip(["y", "gut"], states, strict=True):
        ratios = (table[name] - expected) / table[f"{name}_stderr"]
        assert 0.2 < np.sqrt(np.mean(ratios**2)) < 2.5
    assert "95% band" in page_path.read_text()


def test_standard_errors_match_linear_regression(eqfind, tmp_path):
    """With y_t = v and v_t = 0, the states are a straight line and its slope."""
    path, table_path, times = tmp_path / "line.csv", tmp_path / "states.csv", np.linspace(0, 5, 200)
    write_runs(path, lambda _, x: [x[1], 0], [[1, 2]], times, lambda _, x: {"y": x[0]})
    eqfind("validate", "y_t = v; v_t = 0", path, "--states", table_path)
    table = np.genfromtxt(table_path, delimiter=",", names=True)
    coefficients, covariance = np.polyfit(times, np.genfromtxt(path, delimiter=",", names=True)["y"], 1, cov=True)
    basis = np.vander(times, 2)
    assert table["v"] == pytest.approx(coefficients[0], rel=1e-3)
    assert table["v_stderr"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.03)
    assert table["y_stderr"] == pytest.approx(np.sqrt(np.sum(basis @ covariance * basis, axis=1)), rel=0.03)


def test_growth_from_a_tiny_value_is_not_chaos(eqfind, tmp_path):
    path = tmp_path / "outbreak.csv"
    write_runs(
        path,
        lambda _, x: [(x[1] - 0.5) * x[0], -0.5 * x[1]],
        [[1e-4, 9]],
        np.linspace(0, 13, 27),
        lambda _, x: {"y": x[0]},
    )
    validation = json.loads(eqfind("validate", "y_t = (h - 0.5)*y; h_t = -0.5*h", path, "--json").stdout)
    assert validation["horizon"] is None
    assert validation["error"] < 3 * NOISE


def test_rate_that_is_quadratic_in_the_hidden_state(eqfind, tmp_path):

    path = tmp_path / "quadratic.csv"
    write_runs(
        path,
        lambda t, x: [x[1] - 0.2 * x[0] - x[0] * x[1] ** 2, 0.4 - 0.6 * x[1] - 0.7 * compute_input(t)],
        [[1, -1], [-1, 0.5]],
        np.linspace(0, 30, 300),
        lambda t, x: {"u": compute_input(t), "y": x[0]},
    )
    terms = get_terms(json.loads(eqfind("discover", path, "--input", "u", "--method", "hidden", "--json").stdout))
    assert terms["y_t"] == pytest.approx({"h1": 1, "y": -0.2, "h1**2*y": -1}, rel=0.05)
    assert terms["h1_t"] == pytest.approx({"1": 0.4, "h1": -0.6, "u": -0.7}, rel=0.05)


def test_delay_whose_history_holds_the_transient_is_not_identified(eqfind, tmp_path):
    path = tmp_path / "transients.csv"
    write_runs(
        path,
        lambda _, x: [-0.29 * x[0] - 1.29 * x[1] - x[0] * x[1] * (0.52 + 1.07 * x[1]), -(0.43 + 1.02 * x[0]) * x[1]],
        np.random.default_rng(2).uniform(-1.5, 1.5, (5, 2)),
        np.linspace(0, 10, 251),
        lambda _, x: {"y": x[0]},
    )
    model = json.loads(eqfind("discover", path, "--json").stdout)
    assert model["verdict"] != "identified" or "delays" not in model
