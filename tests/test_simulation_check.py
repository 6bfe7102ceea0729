"""discover simulates its answer: the reported error, the verdict, and selection where no model fits to the noise."""

import json

import numpy as np
import pytest


def write_table(path, **columns):
    values = np.column_stack([np.ravel(column) for column in columns.values()])
    np.savetxt(path, values, delimiter=",", header=",".join(columns), comments="")
    return path


def discover_and_validate(eqfind, table, *arguments):
    model_path = table.with_suffix(".json")
    model = json.loads(eqfind("discover", table, "--json", "-o", model_path, *arguments).stdout)
    return model, json.loads(eqfind("validate", model_path, table, "--json").stdout)


@pytest.mark.parametrize("system", ["lotka-volterra", "lorenz", "advection-diffusion-1d", "wave"])
def test_simulation_error_estimates_the_validation_error(eqfind, tmp_path, system):
    table = tmp_path / "table.csv"
    eqfind("simulate", system, "--noise", 0.02, "-o", table)
    model, validation = discover_and_validate(eqfind, table)
    assert model["verdict"] == "identified"
    assert model["simulation_error"] == pytest.approx(validation["error"], rel=0.3)


def test_approximate_verdict_states_the_simulation_error(eqfind, tmp_path):
    table = tmp_path / "table.csv"
    eqfind("simulate", "logistic", "--noise", 0.01, "-o", table)
    options = ["--max-terms", 1, "--order", 1, "--method", "subset"]
    model, validation = discover_and_validate(eqfind, table, *options)
    assert model["verdict"] == "approximate"
    assert model["simulation_error"] == pytest.approx(validation["error"], rel=0.01)
    text = eqfind("discover", table, *options).stdout
    assert f"Simulation error: {100 * validation['error']:.0f}%" in text


def test_a_model_that_predicts_nothing_is_not_approximate(eqfind, tmp_path):
    table = tmp_path / "table.csv"
    eqfind("simulate", "van-der-pol", "--noise", 0.01, "-o", table)
    process = eqfind("discover", table, "--json", "--max-terms", 2, "--order", 1, "--method", "subset")
    assert json.loads(process.stdout)["verdict"] == "none"


def test_backward_diffusion_is_not_accepted(eqfind, tmp_path):
    t, x = np.meshgrid(np.linspace(0, 1, 60), np.linspace(0, 6, 64), indexing="ij")
    u = sum(np.exp(0.1 * k**2 * (t - 1)) * np.sin(k * x + k**2) for k in (1, 2, 3, 4))
    u += np.random.default_rng(1).normal(0, 0.005, u.shape)
    process = eqfind("discover", write_table(tmp_path / "table.csv", t=t, x=x, u=u), "--json")
    model = json.loads(process.stdout)
    assert model["verdict"] == "none"
    assert "ill-posed" in model["reason"]


@pytest.mark.parametrize("seed", [2, 4, 6])
def test_model_is_selected_by_simulation_where_runs_differ(eqfind, tmp_path, seed):
    """Absorption and elimination rates vary between subjects, so no pooled model fits down to the noise."""
    generator = np.random.default_rng(seed)
    t, run = np.meshgrid([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], np.arange(12))
    absorption, elimination = np.array([1.5, 0.09])[:, None, None] * generator.lognormal(0, 0.5, (2, 12, 1))
    conc = 10 * (np.exp(-elimination * t) - np.exp(-absorption * t)) + generator.normal(0, 0.5, t.shape)
    model, validation = discover_and_validate(eqfind, write_table(tmp_path / "table.csv", run=run, t=t, conc=conc))
    assert model.get("hidden") or model["equations"][0]["lhs"].startswith("conc_tt")  # a state for the absorption
    assert validation["error"] < 0.55


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_walks_get_no_equation(eqfind, tmp_path, seed):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 500)).cumsum(axis=1)
    table = write_table(tmp_path / "table.csv", t=np.arange(500), a=a, b=b, c=c)
    assert json.loads(eqfind("discover", table, "--json").stdout)["verdict"] == "none"


def test_named_method_that_drops_a_small_term_is_not_identified(eqfind, tmp_path):
    """The damping is too weak for the residual test, but strong enough for the evidence."""
    t = np.linspace(0, 20, 400)
    x, v = np.exp(-0.001 * t) * [np.cos(t), -np.sin(t)] + np.random.default_rng(1).normal(0, 0.015, (2, 400))
    table = write_table(tmp_path / "table.csv", t=t, x=x, v=v)
    model = json.loads(eqfind("discover", table, "--json", "--threshold", 0.1, "--dictionary", "polynomial").stdout)
    assert [len(equation["terms"]) for equation in model["equations"]] == [1, 1]
    assert model["verdict"] == "ambiguous"
    assert model["probability"] < 0.05


def test_probability_is_split_between_equivalent_forms(eqfind, tmp_path):
    t, x = np.meshgrid(np.linspace(0, 1, 80), np.linspace(0, 10, 60), indexing="ij")
    u = np.exp(-2 * t) * np.sin(0.6 * x) + np.random.default_rng(1).normal(0, 0.002, t.shape)
    model = json.loads(eqfind("discover", write_table(tmp_path / "table.csv", t=t, x=x, u=u), "--json").stdout)
    assert model["verdict"] == "ambiguous"
    assert 0.3 < model["probability"] < 0.8


def test_runs_are_not_blamed_for_a_missing_term(eqfind, tmp_path):
    t, run = np.meshgrid(np.linspace(0, 10, 200), np.arange(4))
    n = 1 / (0.1 + (0.5 + run) * np.exp(-t)) + np.random.default_rng(1).normal(0, 0.01, t.shape)
    table = write_table(tmp_path / "table.csv", run=run, t=t, n=n)
    model = json.loads(eqfind("discover", table, "--json", "--known", "n_t = a - b*n").stdout)
    assert model["verdict"] == "approximate"
    assert "runs" not in model["reason"]


def test_no_sine_of_a_column_with_a_dimension(eqfind, tmp_path):
    t = np.linspace(0, 10, 100)
    table = write_table(tmp_path / "table.csv", **{"t": t, "current (A)": 3 * np.sin(t), "phase (rad)": 3 * np.cos(t)})
    terms = eqfind("terms", table).stdout
    assert "sin(phase)" in terms
    assert "sin(current)" not in terms


def test_a_drifting_sensor_adds_no_terms(eqfind, tmp_path):
    """The sensor's offset drifts by 0.5% of the signal, which is far above its noise."""
    t, rng = np.linspace(0, 30, 400), np.random.default_rng(1)
    position = np.exp(-0.05 * t) * np.cos(2 * t)
    drift = np.convolve(rng.standard_normal(t.size + 59), np.hanning(60), "valid")
    reading = position + 0.005 * position.std() * drift / drift.std() + rng.normal(0, 2e-4, t.size)
    model = json.loads(eqfind("discover", write_table(tmp_path / "table.csv", t=t, q=reading), "--json").stdout)
    (equation,) = model["equations"]
    coefficients = {term["term"]: term["coefficient"] for term in equation["terms"]}
    assert coefficients == {"q": pytest.approx(-4.0025, rel=0.005), "q_t": pytest.approx(-0.1, rel=0.05)}
    assert model["verdict"] == "approximate"
    assert model["probability"] <= 0.1


def test_a_rate_that_differs_between_runs_is_not_identified_as_a_further_state(eqfind, tmp_path):
    t, run = np.meshgrid(np.linspace(0, 12, 120), np.arange(3))
    rates, initial_values = np.array([[0.7, 0.8, 0.9], [0.05, 0.1, 0.02]])[:, :, None]
    n = 1 / (1 + (1 / initial_values - 1) * np.exp(-rates * t)) + np.random.default_rng(0).normal(0, 0.003, t.shape)
    table = write_table(tmp_path / "table.csv", run=run, t=t, n=n)
    model = json.loads(eqfind("discover", table, "--json", "--dictionary", "polynomial").stdout)
    assert model["verdict"] == "ambiguous"
    assert "differ between the runs" in model["reason"]
