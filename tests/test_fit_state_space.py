"""`fit` of state-space models with no starting values, on data from SciPy and from closed forms."""

import json
import re

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

TIMES = np.linspace(0, 20, 201)
NOISE_RATIO = 0.01
ABSORPTION = "gut_t = -ka*gut; c_t = ka*gut - ke*c"


def solve(rhs, initial_state, times=TIMES):
    return solve_ivp(rhs, times[[0, -1]], initial_state, "DOP853", times, rtol=1e-9, atol=1e-11).y


def add_noise(values, seed=1, ratio=NOISE_RATIO):
    return values + ratio * np.std(values) * np.random.default_rng(seed).standard_normal(np.shape(values))


def draw_binary_sequence(count, hold_count):
    return np.repeat(np.random.default_rng(2).integers(0, 2, count), hold_count)[:count].astype(float)


def solve_absorption(t, ka=1.5, ke=0.2):
    return ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


def solve_oscillator():
    return solve(lambda _, y: [y[1], -0.3 * y[1] - 4 * y[0]], [1, 0])[0]


@pytest.fixture
def write_table(tmp_path):
    def write_columns(columns):
        path = tmp_path / "table.csv"
        rows = np.column_stack([np.ravel(column) for column in np.broadcast_arrays(*columns.values())])
        np.savetxt(path, rows, delimiter=",", header=",".join(columns), comments="", fmt="%.12g")
        return path

    return write_columns


@pytest.fixture
def fit(eqfind, write_table, tmp_path):
    def run_fit(form, columns, *options):
        if isinstance(form, dict):
            (tmp_path / "form.json").write_text(json.dumps(form))
            form = tmp_path / "form.json"
        return json.loads(eqfind("fit", form, write_table(columns), "--json", *options).stdout)

    return run_fit


def assert_constants(model, expected_constants, max_relative_stderr=0.05):
    for name, expected in expected_constants.items():
        constant = model["constants"][name]
        assert abs(constant["value"] - expected) < 4 * constant["stderr"], (name, constant)
        assert constant["stderr"] < max_relative_stderr * abs(expected), (name, constant)


def create_hidden_state_case():
    return "p_t = v; v_t = a*v + b*p", {"a": -0.3, "b": -4}, {"t": TIMES, "p": add_noise(solve_oscillator())}


def create_observation_case():
    columns = {"t": TIMES, "v": add_noise(np.tanh(1.5 * solve_oscillator()) + 0.7)}
    return "p_tt = -a*p_t - b*p; v = tanh(p) + offset", {"a": 0.3, "b": 4, "offset": 0.7}, columns


def create_third_order_case():
    u = solve(lambda _, y: [y[1], y[2], -0.8 * y[2] - 4.2 * y[1] - 2 * y[0]], [1, 2, 0])[0]
    return "u_ttt = -a*u_tt - b*u_t - c*u", {"a": 0.8, "b": 4.2, "c": 2}, {"t": TIMES, "u": add_noise(u)}


def create_fourth_order_case():
    u = np.cos(TIMES) + 0.6 * np.sin(2.5 * TIMES)
    return "u_tttt = -a*u_tt - b*u", {"a": 7.25, "b": 6.25}, {"t": TIMES, "u": add_noise(u)}


def create_mass_matrix_case():
    def evaluate_rhs(_, y):
        coupling = 0.4 * np.cos(y[0] - y[1])
        return [*y[2:], *np.linalg.solve([[1, coupling], [coupling, 1]], [-2 * np.sin(y[0]), -3 * np.sin(y[1])])]

    p, q = add_noise(solve(evaluate_rhs, [0.5, -0.1, 0, 0])[:2])
    form = "p_tt + m*cos(p - q)*q_tt = -a*sin(p); q_tt + m*cos(p - q)*p_tt = -b*sin(q)"
    return form, {"m": 0.4, "a": 2, "b": 3}, {"t": TIMES, "p": p, "q": q}


def create_process_noise_case():
    decay = np.exp(-0.8 * 0.1)
    shocks = np.random.default_rng(3).normal(0, 0.5 * np.sqrt((1 - decay**2) / 1.6), 3000)
    columns = {"t": 0.1 * np.arange(3000), "q": add_noise(signal.lfilter([1], [1, -decay], shocks), ratio=0.2)}
    return "q_t = -k*q + noise(s)", {"k": 0.8, "s": 0.5}, columns


def create_state_delay_case():
    """Hutchinson's equation by the method of steps."""
    times, pieces = np.linspace(0, 24, 241), [lambda _: [0.4]]
    for k in range(20):
        piece = solve_ivp(
            lambda t, n: 1.4 * n * (1 - pieces[-1](t - 1.25)[0]),
            (1.25 * k, 1.25 * (k + 1)),
            pieces[-1](1.25 * k),
            dense_output=True,
            rtol=1e-8,
            atol=1e-10,
        )
        pieces.append(piece.sol)
    n = np.array([pieces[1 + int(t / 1.25)](t)[0] for t in times])
    return "n_t = r*n*(1 - n(t - tau))", {"r": 1.4, "tau": 1.25}, {"t": times, "n": add_noise(n)}


def create_input_delay_case():
    def evaluate_input(t):
        return np.sin(0.9 * t) + np.cos(2.3 * t)

    c = solve(lambda t, c: -0.6 * c + 2 * evaluate_input(t - 0.73), [0])[0]
    columns = {"t": TIMES, "valve": evaluate_input(TIMES), "c": add_noise(c)}
    return "c_t = -k*c + g*valve(t - tau)", {"k": 0.6, "g": 2, "tau": 0.73}, columns


def create_map_case():
    n = [0.05]
    for _ in range(119):
        n.append(n[-1] * np.exp(2.2 * (1 - n[-1] / 3)))
    return "n_next = n*exp(r*(1 - n/cap))", {"r": 2.2, "cap": 3}, {"t": np.arange(120), "n": add_noise(np.array(n))}


def create_saturation_case():
    h = solve(lambda t, h: np.clip(2 * np.sin(t), -0.5, 1.2) - 0.7 * h, [0])[0]
    columns = {"t": TIMES, "u": 2 * np.sin(TIMES), "h": add_noise(h)}
    return "h_t = Max(Min(u, high), -low) - k*h", {"high": 1.2, "low": 0.5, "k": 0.7}, columns


def create_switch_case():
    m = 6 * (1 - np.exp(-0.5 * TIMES)) - 4 * (1 - np.exp(-0.5 * np.maximum(TIMES - 12.34, 0)))
    return "m_t = j - h*sign(t - ts) - k*m", {"j": 2, "h": 1, "ts": 12.34, "k": 0.5}, {"t": TIMES, "m": add_noise(m)}


def create_zero_order_hold_case():
    times, u = 1e-5 * np.arange(400), 5 * draw_binary_sequence(400, 12)
    v = signal.lsim(([1], [1e-8, 4e-5, 1]), u, times, interp=False)[1]
    return "i_t = (u - R*i - v)/L; v_t = 1e6*i", {"R": 40, "L": 0.01}, {"t": times, "u": u, "v": add_noise(v)}


@pytest.mark.parametrize(
    "create_case",
    [
        create_hidden_state_case,
        create_observation_case,
        create_third_order_case,
        create_fourth_order_case,
        create_mass_matrix_case,
        create_process_noise_case,
        create_state_delay_case,
        create_input_delay_case,
        create_map_case,
        create_saturation_case,
        create_switch_case,
        create_zero_order_hold_case,
    ],
)
def test_feature_is_fitted_and_read_by_other_commands(eqfind, write_table, tmp_path, create_case):
    form, constants, columns = create_case()
    table, path, is_stochastic = write_table(columns), tmp_path / "fitted.json", "noise" in form
    eqfind("fit", form, table, "-o", path)
    model = json.loads(path.read_text())
    assert model["verdict"] == "identified"
    assert_constants(model, constants, 0.15 if is_stochastic else 0.05)
    assert ("hold" in model.get("interpolation", {}).values()) == (create_case is create_zero_order_hold_case)

    validation = json.loads(eqfind("validate", path, table, "--json").stdout)
    assert validation["noise_like"]
    assert is_stochastic or validation["error"] < 1.5 * NOISE_RATIO

    # --like supplies inputs and a history. Without it, the simulation starts from the fitted initial state.
    (name, measured), times = list(columns.items())[-1], columns["t"]
    options = (
        ["--like", table]
        if "u" in columns and name != "u" or "tau" in constants
        else ["--domain", f"t=0:{times[-1]}:{times.size}"]
    )
    simulated = np.array(json.loads(eqfind("simulate", path, *options, "--json").stdout)["columns"][name])
    if is_stochastic:
        assert np.std(simulated) == pytest.approx(np.std(measured), rel=0.25)
    else:
        assert np.std(simulated - measured) < 0.1 * np.std(measured)

    source = eqfind("export", path, "--as", "python").stdout
    compile(source, "model.py", "exec")
    exported = np.array([float(number) for number in re.findall(r"\d+\.\d+", source)])
    fitted = [term["coefficient"] for equation in model["equations"] for term in equation["terms"] if term["stderr"]]
    fitted += [constant["value"] for constant in model["constants"].values()]
    assert np.isclose(exported[:, None], np.abs(fitted), rtol=1e-9).any()


@pytest.mark.parametrize(("time_unit", "unit"), [(1, 1), (1e-6, 1e6), (1e6, 1e-6)])
def test_time_constant_and_capacity_in_any_units(fit, time_unit, unit):
    c = add_noise(1 / (1 + 30 * np.exp(-TIMES / 2)))
    model = fit("n_t = n*(1 - n/K)/tau; c = 2*n", {"t": time_unit * TIMES, "c": unit * c})
    assert model["verdict"] == "identified"
    assert_constants(model, {"tau": 2 * time_unit, "K": unit / 2})


@pytest.mark.parametrize("offset", [1e5, -1e5])
@pytest.mark.parametrize("form", ["p_t = v; v_t = -a*v - b*(p - p0)", "q_tt = -a*q_t - b*q; p = q + p0"])
def test_large_offset(fit, form, offset):
    model = fit(form, {"t": TIMES, "p": add_noise(solve_oscillator()) + offset})
    assert model["verdict"] == "identified"
    assert_constants(model, {"a": 0.3, "b": 4, "p0": offset})


def test_dead_time_from_a_step_at_rest(fit):
    t = np.arange(600.0)
    temperature = 21 + 35 * (1 - np.exp(-np.maximum(t - 47.3, 0) / 140))
    model = fit("T_t = (Ta - T + K*q(t - d))/tau", {"t": t, "q": 50.0 * (t >= 30), "T": add_noise(temperature)})
    assert model["verdict"] == "identified"
    assert_constants(model, {"Ta": 21, "K": 0.7, "d": 17.3, "tau": 140})


def test_absorption_and_elimination_rates_have_a_second_optimum(fit):
    columns = {"t": TIMES, "c": add_noise(solve_absorption(TIMES))}
    model = fit(ABSORPTION, columns)
    assert model["verdict"] == "ambiguous"
    assert any("second optimum" in note for note in model["notes"])
    assert sorted(c["value"] for c in model["constants"].values()) == pytest.approx([0.2, 1.5], rel=0.02)
    for bounds, expected in [("ka>0.6,0<ke<0.6", {"ka": 1.5, "ke": 0.2}), ("0<ka<0.6,ke>0.6", {"ka": 0.2, "ke": 1.5})]:
        model = fit(ABSORPTION, columns, "--bounds", bounds)
        assert model["verdict"] == "identified"
        assert_constants(model, expected)


def test_many_short_runs_pass_as_noise(fit):
    t, runs = np.array([0, 0.5, 1, 2, 4, 6, 9, 12]), np.arange(300)[:, None]
    c = add_noise((5 + runs / 20) * solve_absorption(t))
    model = fit(ABSORPTION, {"run": runs, "t": t, "c": c}, "--run", "run")
    assert model["verdict"] == "ambiguous"
    assert sorted(c["value"] for c in model["constants"].values()) == pytest.approx([0.2, 1.5], rel=0.003)


def test_runaway_capacity_has_a_profile_bound(fit):
    t = np.linspace(0, 4, 60)
    n = add_noise(np.exp(0.7 * t), seed=2)
    model = fit("n_t = r*n*(1 - n/K)", {"t": t, "n": n})
    capacity = model["constants"]["K"]
    assert model["verdict"] == "ambiguous"
    assert capacity["identifiable"] is False
    assert capacity["profile"][1] is None
    assert_constants(model, {"r": 0.7})

    def compute_deviance(capacity):
        solution = least_squares(lambda v: 1 / (1 / capacity + v[0] * np.exp(-v[1] * t)) - n, [1, 0.7])
        return t.size * np.log(solution.cost)

    increase = compute_deviance(capacity["profile"][0]) - min(map(compute_deviance, np.geomspace(100, 1e7, 30)))
    assert increase == pytest.approx(4.1, abs=0.5)


def test_only_a_ratio_is_identifiable_until_one_constant_is_fixed(fit):
    columns = {"t": TIMES, "p": add_noise(solve(lambda _, y: [y[1], -0.1 * y[1] - 4 * np.sin(y[0])], [1, 0])[0])}
    equation = "p_tt = -d*p_t - g/l*sin(p)"
    model = fit(equation, columns)
    g, length = model["constants"]["g"], model["constants"]["l"]
    assert (model["verdict"], g["identifiable"], length["identifiable"]) == ("ambiguous", False, False)
    assert g["value"] / length["value"] == pytest.approx(4, rel=1e-3)
    assert_constants(model, {"d": 0.1})
    model = fit({"equations": [equation], "constants": {"g": {"low": 9.81, "high": 9.81}}}, columns)
    assert (model["verdict"], model["constants"]["g"]["value"]) == ("identified", 9.81)
    assert_constants(model, {"l": 9.81 / 4})


def test_per_run_table(eqfind, fit, write_table):
    runs, rates = np.arange(3)[:, None], np.array([0.1, 0.2, 0.3])
    columns = {"run": runs, "t": TIMES, "c": add_noise(solve_absorption(TIMES, ke=rates[:, None]))}
    options = ["--run", "run", "--per-run", "--bounds", "ka>0.6"]
    model = fit(ABSORPTION, columns, *options)
    assert model["verdict"] == "approximate"
    text = eqfind("fit", ABSORPTION, write_table(columns), *options).stdout
    for run, rate in zip(model["runs"], rates, strict=True):
        assert_constants(run, {"ka": 1.5, "ke": rate})
        rows = [line for line in text.splitlines() if line.split()[:1] == [run["run"]] and line.count("±") == 2]
        assert len(rows) == 1, text


def test_imperfect_model_ends_at_the_output_error_optimum(fit):
    p = add_noise(solve(lambda _, y: [y[1], -0.2 * y[1] - 4 * np.sin(y[0])], [0.8, 0])[0], ratio=0.005)
    model = fit("p_t = v; v_t = -a*v - b*p", {"t": TIMES, "p": p})
    decay, frequency, *_ = least_squares(
        lambda v: v[2] * np.exp(-v[0] * TIMES) * np.cos(v[1] * TIMES + v[3]) - p, [0.1, 2, 0.8, 0]
    ).x
    assert model["verdict"] == "approximate"
    assert model["constants"]["a"]["value"] == pytest.approx(2 * decay, rel=2e-3)
    assert model["constants"]["b"]["value"] == pytest.approx(frequency**2 + decay**2, rel=2e-4)


@pytest.mark.parametrize(
    ("form", "verdict"),
    [
        ("p_t = v; v_t = -0.3*v - 4*p", "identified"),
        ("p_t = v; v_t = -0.3*v - 9*p", "none"),
        ("p_t = a*w; w_t = -b*w", "none"),
    ],
)
def test_verdict_of_a_right_and_a_wrong_form(fit, form, verdict):
    assert fit(form, {"t": TIMES, "p": add_noise(solve_oscillator())})["verdict"] == verdict


def test_conservation_law_with_a_constant(fit):
    a = 1 + 2 * np.exp(-0.9 * TIMES)
    model = fit(
        "a_t = kr*b - kf*a; b_t = kf*a - kr*b; 0 = a + b - total",
        {"t": TIMES, "a": add_noise(a), "b": add_noise(3 - a, seed=2)},
    )
    assert_constants(model, {"kf": 0.6, "kr": 0.3, "total": 3})


def test_interval_from_few_samples_is_students(fit):
    """For a straight line, the interval is that of linear regression with 2 degrees of freedom."""
    t, c = np.arange(4.0), np.array([0.1, 0.9, 2.15, 2.95])
    coefficients, covariance = np.polyfit(t, c, 1, cov=True)
    slope = fit("p_t = k; c = p", {"t": t, "c": c})["constants"]["k"]
    assert slope["value"] == pytest.approx(coefficients[0], rel=5e-3)
    assert 1.96 * slope["stderr"] == pytest.approx(4.303 * np.sqrt(covariance[0, 0]), rel=0.1)


@pytest.mark.parametrize(
    ("form", "message"),
    [(ABSORPTION, "3 measurements cannot determine 4"), ("C_t = -k*C", "no column C")],
)
def test_error_names_the_cause(eqfind, write_table, form, message):
    table = write_table({"t": np.arange(3), "c": np.array([1, 0.61, 0.36])})
    assert message in eqfind("fit", form, table, status=1).stderr


@pytest.mark.parametrize("create_case", [create_third_order_case, create_state_delay_case])
def test_thread_count_does_not_change_the_result(fit, create_case):
    form, _, columns = create_case()
    assert fit(form, columns, "--threads", 1) == fit(form, columns, "--threads", 2)


@pytest.mark.parametrize(
    ("form", "outflow", "initial_level"),
    [("sqrt(h)", np.sqrt, 0), ("h**n", lambda h: h**1.5, 0), ("log(h)", np.log, 0.01)],
)
def test_first_sample_outside_the_domain(eqfind, write_table, tmp_path, form, outflow, initial_level):
    levels = add_noise(solve(lambda _, h: 0.8 - 0.6 * outflow(h), [initial_level])[0], ratio=0.02)
    levels[0] = -0.005
    table, path = write_table({"t": TIMES, "h": levels}), tmp_path / "tank.json"
    eqfind("fit", f"h_t = q - a*{form}", table, "-o", path)
    constants = json.loads(path.read_text())["constants"]
    assert [constants[name]["value"] for name in "qa"] == pytest.approx([0.8, 0.6], rel=0.05)
    assert json.loads(eqfind("validate", path, table, "--json").stdout)["error"] < 0.025


def test_unstable_linear_model_is_not_chaotic(eqfind, write_table):
    times = np.linspace(0, 60, 601)
    table = write_table({"t": times, "x": add_noise(np.exp(0.08 * times) * np.cos(times))})
    validation = json.loads(eqfind("validate", "x_tt = -1.0064*x + 0.16*x_t", table, "--json").stdout)
    assert not validation["chaotic"] and validation["error"] < 1.2 * NOISE_RATIO


@pytest.mark.parametrize("outflow", ["sqrt(h)", "h**n"])
def test_tank_that_drains_within_the_record(eqfind, write_table, outflow):
    table = write_table({"t": TIMES, "h": add_noise(np.maximum(3 - 0.25 * TIMES, 0) ** 2)})
    model = json.loads(eqfind("fit", f"h_t = -a*{outflow}", table, "--json").stdout)
    assert model["verdict"] == "identified"
    assert [entry["value"] for entry in model["constants"].values()] == pytest.approx(
        [0.5] * len(model["constants"]), rel=0.02
    )


@pytest.mark.parametrize("exponent", [-1, 0.01])
def test_free_exponent_of_a_hidden_state_may_be_small_or_negative(eqfind, write_table, exponent):
    state = (1 + 0.5 * (1 - exponent) * TIMES) ** (1 / (1 - exponent))
    table = write_table({"t": TIMES, "y": add_noise(2 * state, ratio=0.001)})
    constants = json.loads(eqfind("fit", "h_t = a*h**n; y = 2*h", table, "--json").stdout)["constants"]
    assert [constants[name]["value"] for name in "an"] == pytest.approx([0.5, exponent], abs=0.005)
