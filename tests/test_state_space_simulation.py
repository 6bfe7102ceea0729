"""simulate, validate, compare and the report on hidden states, delays, maps, process noise and sampled inputs."""

import json
from pathlib import Path

import numpy as np
import pytest

INPUTS = Path(__file__).resolve().parent / "inputs"
HUTCHINSON = "n_t = 1.7*n*(1 - n(t - 1))"
ABSORPTION = "gut_t = -ka*gut; c_t = ka*gut - ke*c"


@pytest.fixture
def simulate(eqfind):
    def run_simulation(*arguments):
        columns = json.loads(eqfind("simulate", *arguments, "--json").stdout)["columns"]
        return {name: np.array(values) for name, values in columns.items()}

    return run_simulation


@pytest.fixture
def validate(eqfind):
    return lambda *arguments: json.loads(eqfind("validate", *arguments, "--json").stdout)


@pytest.fixture
def write_table(tmp_path):
    def write_columns(columns, names=None):
        names, path = names or list(columns), tmp_path / "table.csv"
        np.savetxt(
            path, np.column_stack([columns[n] for n in names]), delimiter=",", header=",".join(names), comments=""
        )
        return path

    return write_columns


@pytest.mark.parametrize(
    ("model", "options", "solution"),
    [
        ("u_tttt = u", ["--start", "u=1,u_t=1,u_tt=1,u_ttt=1"], np.exp),
        ("2*u_tt + v_tt = -3*u; u_tt + 2*v_tt = -3*v", ["--start", "u=1,v=1"], np.cos),
        ("a_t = -a; u = 2*a + f", ["--start", "a=1", "--drive", "f=sin(t)"], lambda t: 2 * np.exp(-t) + np.sin(t)),
        ("u_t = -u(t - 1)", ["--start", "u=1"], lambda t: 1 - t + np.maximum(t - 1, 0) ** 2 / 2),
        ("u_t = f(t - 0.5)", ["--start", "u=0", "--drive", "f=2*t"], lambda t: t**2 - t),
        ("u_t = sign(t - 0.73)", ["--start", "u=0.73"], lambda t: np.abs(t - 0.73)),
        ("u_t = -Min(u, 1)", ["--start", "u=2"], lambda t: np.where(t < 1, 2 - t, np.exp(1 - t))),
        ("u_next = 0.5*u", ["--start", "u=1"], lambda t: 0.5 ** (10 * t)),
    ],
)
def test_simulation_matches_exact_solution(simulate, model, options, solution):
    columns = simulate(model, "--domain", "t=0:2:21", *options)
    np.testing.assert_allclose(columns["u"], solution(columns["t"]), atol=1e-6)


def test_third_order_pde_matches_exact_solution(simulate):
    columns = simulate(
        "u_ttt = -3*u_tt + 3*u_txx + u_xx",
        *["--domain", "t=0:1:11,x=0:2:41", "--boundary", "dirichlet exp(-t)*sin(x)"],
        *["--start", "u=sin(x),u_t=-sin(x),u_tt=sin(x)"],
    )
    np.testing.assert_allclose(columns["u"], np.exp(-columns["t"]) * np.sin(columns["x"]), atol=1e-4)


def test_sample_paths_are_seeded_and_have_ito_moments(simulate):
    options = ["q_t = -q + noise(s*q)", "--set", "s=0.5", "--domain", "t=0:1:11", "--start", "q=1", "--runs", 4000]
    final_values = simulate(*options, "--seed", 1)["q"][10::11]
    assert final_values.mean() == pytest.approx(np.exp(-1), rel=0.03)
    assert np.mean(final_values**2) == pytest.approx(np.exp(-1.75), rel=0.07)
    assert np.array_equal(final_values, simulate(*options, "--seed", 1)["q"][10::11])
    assert not np.array_equal(final_values, simulate(*options, "--seed", 2)["q"][10::11])


def test_initial_formula_uses_constants_and_inputs(simulate, validate, write_table, tmp_path):
    path = tmp_path / "model.json"
    equations = ["gut_t = -2*gut", "c_t = 2*gut - 0.3*c"]
    path.write_text(json.dumps({"equations": equations, "hidden": ["gut"], "start": {"gut": "F*Dose"}}))
    columns = simulate(path, "--set", "F=0.5", "--drive", "Dose=8", "--start", "c=0", "--domain", "t=0:10:101")
    assert columns["gut"][0] == 4
    table = write_table(columns, ["t", "c", "Dose"])
    assert validate(path, table, "--set", "F=0.5")["error"] < 1e-4
    assert validate(path, table, "--set", "F=0.25")["error"] > 0.2


def test_other_commands_read_a_fitted_model(eqfind, simulate, validate, write_table, tmp_path):
    options = ["--domain", "t=0:10:201", "--start", "gut=4,c=0", "--set", "ka=2,ke=0.3"]
    expected = simulate(ABSORPTION, *options)
    table, path = write_table(simulate(ABSORPTION, *options, "--noise", 0.01), ["t", "c"]), tmp_path / "model.json"
    eqfind("fit", ABSORPTION, table, "--bounds", "ka>1", "-o", path, "--report", tmp_path / "fit.html")
    assert "gut (hidden)" in (tmp_path / "fit.html").read_text()
    for columns in simulate(path, "--domain", "t=0:10:201"), simulate(path, "--like", table):
        np.testing.assert_allclose(columns["gut"], expected["gut"], atol=0.08)
        np.testing.assert_allclose(columns["c"], expected["c"], atol=0.03)
    validation = validate(path, table)
    assert validation["noise_like"]
    assert validation["error"] == pytest.approx(0.01, rel=0.15)


def test_like_uses_the_stored_interpolation(simulate, write_table, tmp_path):
    t, path = np.arange(20.0), tmp_path / "model.json"
    table = write_table({"t": t, "u": np.sin(t), "f": 0.3 * t**2})
    for interpolation, expected in ("hold", t * (t - 1) * (2 * t - 1) / 20), ("linear", 0.1 * t**3 + 0.05 * t):
        path.write_text(json.dumps({"equations": ["u_t = f"], "interpolation": {"f": interpolation}}))
        np.testing.assert_allclose(simulate(path, "--like", table)["u"], expected, atol=1e-6)


def test_delay_history_comes_from_the_table(simulate, validate, write_table):
    options = [HUTCHINSON, "--domain", "t=0:40:801", "--start", "n=0.5"]
    expected = {name: values[205:] for name, values in simulate(*options).items()}
    np.testing.assert_allclose(simulate(HUTCHINSON, "--like", write_table(expected))["n"], expected["n"], atol=1e-4)
    table = write_table(simulate(*options, "--noise", 0.02))
    assert validate(HUTCHINSON, table)["noise_like"]
    assert not validate(HUTCHINSON.replace("1.7", "1.72"), table)["noise_like"]


@pytest.mark.parametrize(
    ("model", "domain", "start", "constants"),
    [
        ("n_next = r*n*(1 - n)", "t=0:499:500", "n=0.3", (3.9, 3.7)),
        ("n_t = r*n(t - 17)/(1 + n(t - 17)**10) - 0.1*n", "t=0:3000:3001", "n=1.2", (0.2, 0.21)),
        ("n_ttt = -r*n_tt - n_t + abs(n) - 1", "t=0:300:3001", "n=0", (0.6, 0.58)),
    ],
)
def test_chaotic_models_are_validated_in_segments(simulate, validate, write_table, model, domain, start, constants):
    correct, wrong = (["--set", f"r={value}"] for value in constants)
    table = write_table(simulate(model, "--domain", domain, "--start", start, "--noise", 0.02, *correct))
    validation = validate(model, table, *correct)
    assert validation["chaotic"]
    assert validation["noise_like"]
    assert validation["error"] < 0.03
    assert not validate(model, table, *wrong)["noise_like"]


def test_sde_is_scored_by_drift_and_innovations(simulate, validate, write_table):
    model = "q_t = -q + noise(s)"
    table = write_table(
        simulate(model, "--set", "s=0.5", "--domain", "t=0:200:2001", "--start", "q=2", "--noise", 0.05)
    )
    validation = validate(model, table, "--set", "s=0.5")
    assert validation["error"] == pytest.approx(validate("q_t = -q", table)["error"], rel=1e-3)
    assert validation["innovation_error"] < 0.5 * validation["error"]
    assert validation["innovation_ratio"] == pytest.approx(1, abs=0.05)
    assert validation["noise_like"]
    assert not validate(model, table, "--set", "s=1")["noise_like"]
    assert not validate(model, table, "--set", "s=0.1")["noise_like"]


def test_step_input_is_validated_down_to_its_noise(validate):
    validation = validate("c_t = -2*c + 3*heater", INPUTS / "step_input.csv")
    assert validation["error"] < 0.0022
    assert validation["noise_like"]


def test_misfit_of_coarse_clean_data_is_not_noise(validate):
    assert not validate("x_t = 2*y - 0.005*x; y_t = -2*x - 0.005*y", INPUTS / "coarse_clean.csv")["noise_like"]


def test_absent_species_stays_zero(simulate, validate, write_table):
    model, options = "a_t = a*(1 - a) - a*b; b_t = b*(2 - b)", ["--domain", "t=0:30:301", "--noise", 0.02]
    runs = [simulate(model, "--start", start, *options) for start in ("a=0.1,b=0", "a=0.5,b=0.1")]
    columns = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    table = write_table(columns | {"run": np.repeat([1, 2], 301)})
    validation = validate(model, table)
    assert validation["error"] < 0.02
    assert validation["horizon"] is None
    assert not simulate(model, "--like", table)["b"][:301].any()


def test_many_short_runs_leave_noise(eqfind, validate, tmp_path):
    table = tmp_path / "runs.csv"
    eqfind("simulate", "van-der-pol", "--domain", "t=0:2:20", "--runs", 300, "--noise", 0.05, "-o", table)
    assert validate("van-der-pol", table)["noise_like"]


def test_initial_state_fit_does_not_cross_a_separatrix(eqfind, validate, tmp_path):
    eqfind("simulate", "lorenz", "--noise", 0.05, "-o", tmp_path / "lorenz.csv")
    assert validate("lorenz", tmp_path / "lorenz.csv", "--set", "sigma=11.5", "--horizon", 2.5)["error"] < 0.085


def test_compare_predicts_with_hidden_states(eqfind, simulate, write_table):
    model = "a_t = f - a; b_t = a - 0.3*b; V = 2*b + 0.1*f"
    columns = simulate(model, "--domain", "t=0:20:201", "--start", "a=3,b=0", "--drive", "f=sin(t)")
    process = eqfind("compare", write_table(columns, ["t", "V", "f"]), "--with", "", "--equation", model, "--json")
    assert json.loads(process.stdout)["models"][0]["error"]["future"] < 1e-3


def test_per_run_discovery_recovers_each_run(eqfind, tmp_path):
    rates, paths = [0.7, 0.8, 0.9], [tmp_path / f"run{i}.csv" for i in range(3)]
    for seed, (rate, path) in enumerate(zip(rates, paths, strict=True), 1):
        eqfind("simulate", "logistic", "--set", f"r={rate}", "--noise", 0.005, "--seed", seed, "-o", path)
    runs = json.loads(eqfind("discover", *paths, "--per-run", "--order", 1, "--max-terms", 2, "--json").stdout)["runs"]
    for rate, run in zip(rates, runs, strict=True):
        terms = {term["term"]: term["coefficient"] for term in run["equations"][0]["terms"]}
        assert (terms["n"], terms["n**2"]) == pytest.approx((rate, -rate / 5000), rel=0.03)


def test_simulate_reads_a_model_with_per_run_results(eqfind, tmp_path):
    table, model = tmp_path / "table.csv", tmp_path / "model.json"
    eqfind("simulate", "logistic", "--runs", 3, "--noise", 0.01, "-o", table)
    eqfind("discover", table, "--per-run", "-o", model)
    assert eqfind("simulate", model, "--start", "n=1", "--domain", "t=0:1:5").stdout.splitlines()[:2] == ["t,n", "0,1"]
