"""Bursts, unresolved frames, discontinuities and stiffness, from discover through validate, simulate and the report."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pytest

INPUTS = Path(__file__).resolve().parent / "inputs"
GRAVITY = 9.81


def write_table(path, noise=0.0, **columns):
    rng = np.random.default_rng(1)
    noisy = [
        v if k in ("t", "run") else v + noise * np.std(v) * rng.standard_normal(v.size) for k, v in columns.items()
    ]
    np.savetxt(path, np.column_stack(noisy), "%.10g", ",", header=",".join(columns), comments="")
    return path


def read_table(text):
    return np.genfromtxt(io.StringIO(text), delimiter=",", names=True)


def discover_model(eqfind, table, *arguments):
    return json.loads(eqfind("discover", table, "--json", *arguments).stdout)


def run_with_model(eqfind, command, model, table, *arguments):
    model_path = table.with_suffix(".json")
    model_path.write_text(json.dumps(model))
    return eqfind(command, model_path, *arguments, table).stdout


def get_validation_error(eqfind, model, table):
    return json.loads(run_with_model(eqfind, "validate", model, table, "--json"))["error"]


def get_terms(model):
    return {e["lhs"]: {term["term"]: term["coefficient"] for term in e["terms"]} for e in model["equations"]}


def assert_terms(model, tolerance, **expected):
    assert get_terms(model) == {lhs: pytest.approx(terms, rel=tolerance) for lhs, terms in expected.items()}


def get_change_times(model, kind):
    assert {point["kind"] for point in model["change_points"]} == {kind}
    return [point["time"] for point in model["change_points"]]


def solve_bounces(t, height, restitution):
    """Return the height, the velocity and the impact times of a ball that is dropped onto h = 0."""
    h, v, impact_times = np.zeros(t.size), np.zeros(t.size), []
    speed = math.sqrt(2 * GRAVITY * height)
    start = -speed / GRAVITY
    while start < t[-1] and speed > 1e-9:
        elapsed = t - start
        in_flight = (elapsed >= 0) & (elapsed < 2 * speed / GRAVITY)
        h[in_flight] = (speed * elapsed - GRAVITY * elapsed**2 / 2)[in_flight]
        v[in_flight] = (speed - GRAVITY * elapsed)[in_flight]
        start, speed = start + 2 * speed / GRAVITY, restitution * speed
        impact_times.append(start)
    return h, v, [time for time in impact_times if time < t[-1]]


def solve_relaxation(t, rate, knots, targets):
    """Solve x_t = rate*(target - x) from x = 0, with targets[k] from knots[k] on."""
    changes = np.diff(targets, prepend=0)
    return sum(c * -np.expm1(-rate * np.maximum(t - knot, 0)) for knot, c in zip(knots, changes, strict=True))


def test_bursts_are_not_outliers(eqfind):
    model = discover_model(eqfind, INPUTS / "rossler_bursts.csv")
    assert get_terms(model)["z_t"] == pytest.approx({"1": 0.2, "z": -5.7, "x*z": 1}, rel=0.03)
    assert not any("spike" in note for note in model["notes"])


def test_outlier_is_not_a_jump(eqfind, tmp_path):
    t = np.linspace(0, 10, 300)
    table = write_table(tmp_path / "table.csv", 0.005, t=t, x=np.exp(-0.4 * t) + 0.5 * (np.arange(t.size) == 120))
    model = discover_model(eqfind, table)
    assert_terms(model, 0.01, x_t={"x": -0.4})
    assert "change_points" not in model
    assert "1 spike in x was given no weight" in model["notes"]


@pytest.mark.parametrize("distance", range(1, 10))
def test_two_outliers_do_not_mask_each_other(eqfind, tmp_path, distance):
    t = np.linspace(0, 10, 300)
    x = np.exp(-0.4 * t)
    x[[120, 120 + distance]] += [0.5, 0.6]
    model = discover_model(eqfind, write_table(tmp_path / "table.csv", 0.005, t=t, x=x))
    assert_terms(model, 0.01, x_t={"x": -0.4})
    assert "2 spikes in x were given no weight" in model["notes"]


@pytest.mark.parametrize("name", ["point_release.csv", "diffusion_couple.csv"])
def test_unresolved_first_frames_are_omitted(eqfind, name):
    model = discover_model(eqfind, INPUTS / name)
    assert_terms(model, 0.01, c_t={"c_xx": 0.3})
    assert model["verdict"] == "identified"
    assert any("discretization error exceeds the noise" in note for note in model["notes"])


def test_flickering_constant_is_set_aside(eqfind, tmp_path):
    t = np.linspace(0, 10, 400)
    supply = 5 + 0.01 * np.round(0.22 * np.random.default_rng(2).standard_normal(t.size))
    model = discover_model(eqfind, write_table(tmp_path / "table.csv", t=t, x=np.exp(-0.4 * t), supply=supply))
    assert_terms(model, 1e-4, x_t={"x": -0.4})


@pytest.mark.parametrize(("low", "period"), [(-math.pi, 2 * math.pi), (0, 360)])
def test_wrapped_angle(eqfind, tmp_path, low, period):
    t = np.linspace(0, 6, 300)
    turns, speed = 0.1 + 4 * -np.expm1(-0.5 * t), 2 * period * np.exp(-0.5 * t)
    angle = low + period * (turns % 1)
    table = write_table(tmp_path / "table.csv", t=t, angle=angle, speed=speed)
    model = discover_model(eqfind, table, "--no-algebraic")
    assert get_terms(model)["speed_t"] == pytest.approx({"speed": -0.5}, rel=1e-4)
    assert model["wrap"] == {"angle": pytest.approx([low, low + period])}
    assert get_change_times(model, "wrap") == pytest.approx(-2 * np.log(1 - (np.arange(1, 4) - 0.1) / 4), abs=t[1])
    assert get_validation_error(eqfind, model, table) < 1e-4
    simulated = read_table(run_with_model(eqfind, "simulate", model, table, "--like"))
    assert simulated["angle"] == pytest.approx(angle, abs=1e-4 * period)


@pytest.mark.parametrize("has_velocity", [True, False])
def test_impacts(eqfind, tmp_path, has_velocity):
    t = np.linspace(0, 4, 400)
    h, v, impact_times = solve_bounces(t, 2, 0.8)
    table = write_table(tmp_path / "table.csv", 0.003, t=t, h=h + 1, **({"v": v} if has_velocity else {}))
    model = discover_model(eqfind, table, "--report", tmp_path / "report.html")
    expected = {"h_t": {"v": 1}, "v_t": {"1": -GRAVITY}} if has_velocity else {"h_tt": {"1": -GRAVITY}}
    assert_terms(model, 0.005, **expected)
    assert get_change_times(model, "impact") == pytest.approx(impact_times, abs=0.002)
    (impact,) = model["impacts"]
    assert impact["velocity"] == ("v" if has_velocity else "h_t")
    assert (impact["min"], impact["restitution"]) == pytest.approx((1, 0.8), abs=0.005)
    assert get_validation_error(eqfind, model, table) < 0.005
    assert json.loads(run_with_model(eqfind, "fit", model, table, "--json"))["verdict"] == "identified"
    page = (tmp_path / "report.html").read_text()
    assert "Change points" in page
    assert f"{model['change_points'][0]['time']:.6g}" in page


def test_simulated_ball_comes_to_rest(eqfind, tmp_path):
    path = tmp_path / "ball.yaml"
    path.write_text(
        f"equations: [h_t = v, v_t = -{GRAVITY}]\nimpacts: [{{position: h, velocity: v, min: 0, restitution: 0.7}}]\n"
    )
    table = read_table(eqfind("simulate", path, "--start", "h=2,v=0", "--domain", "t=0:5:101").stdout)
    h, v, _ = solve_bounces(table["t"], 2, 0.7)
    assert table["h"] == pytest.approx(h, abs=1e-6)
    assert table["v"] == pytest.approx(v, abs=1e-4)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("impacts: [{position: h, velocity: w, min: 0, restitution: 1}]", "names w, which is not a state"),
        ("impacts: [{position: h, velocity: v, restitution: 1}]", "one of 'min' and 'max'"),
        ("impacts: [{position: h, velocity: v, min: 0, restitution: -2}]", "nonnegative, not -2"),
        ("wrap: {h: [5, 1]}", "not [5, 1]"),
    ],
)
def test_invalid_discontinuity_is_named(eqfind, tmp_path, entry, message):
    path = tmp_path / "model.yaml"
    path.write_text(f"equations: [h_t = v, v_t = -1]\n{entry}\n")
    assert message in eqfind("simulate", path, "--start", "h=2,v=0", "--domain", "t=0:1:11", status=1).stderr


def test_doses_are_jumps(eqfind, tmp_path):
    t, dose_times = np.linspace(0, 20, 400), [5.03, 11.51, 15.2]
    c = sum((t >= time) * np.exp(-0.3 * (t - time)) for time in [0, *dose_times])
    table = write_table(tmp_path / "table.csv", 0.01, t=t, c=c)
    model = discover_model(eqfind, table)
    assert_terms(model, 0.01, c_t={"c": -0.3})
    assert get_change_times(model, "jump") == pytest.approx(dose_times, abs=t[1] / 2)
    assert get_validation_error(eqfind, model, table) < 0.012


def test_steps_in_a_parameter(eqfind, tmp_path):
    t = np.linspace(0, 30, 300)
    table = write_table(tmp_path / "table.csv", 0.005, t=t, x=solve_relaxation(t, 0.4, [0, 9.37, 21.12], [2, 5, 1]))
    model = discover_model(eqfind, table, "--method", "steps", "--order", 1)
    assert sorted(get_terms(model)["x_t"].values()) == pytest.approx([-0.8, -0.4, 0.6, 0.6], rel=0.01)
    assert sorted(get_change_times(model, "parameter")) == pytest.approx([9.37, 21.12], abs=0.02)
    assert get_validation_error(eqfind, model, table) < 0.006


@pytest.mark.parametrize(("offset", "interpolation"), [(0, "hold"), (0.1, "linear")])
def test_steps_in_an_input(eqfind, tmp_path, offset, interpolation):
    t, levels = np.arange(200) * 0.2, np.array([1, -0.5, 2, 0.3, -1])
    knots = t[::40] - np.array([0, offset, offset, offset, offset])
    u = levels[np.searchsorted(knots, t, "right") - 1]
    table = write_table(tmp_path / "table.csv", 0.002, t=t, u=u, x=solve_relaxation(t, 0.7, knots, 3 * levels))
    model = discover_model(eqfind, table, "--input", "u")
    assert_terms(model, 0.01, x_t={"u": 2.1, "x": -0.7})
    assert model["interpolation"] == {"u": interpolation}
    assert get_change_times(model, "input") == pytest.approx(t[40::40] - 0.1)


def discover_dimerization(eqfind, tmp_path, loss_rate):
    """A fast reversible reaction and a slow loss, on logarithmically spaced times."""
    times, runs = np.append(0, np.geomspace(1e-5, 20, 119)), []
    equations = f"m_t = -400*m**2 + 300*d - {loss_rate}*m; d_t = 200*m**2 - 150*d"
    for m, d in [(2, 0), (0.2, 1), (1, 0.1)]:
        like = write_table(tmp_path / "like.csv", t=times, m=m + 0 * times, d=d + times)
        runs.append(read_table(eqfind("simulate", equations, "--like", like, "--fields", "m,d").stdout))
    columns = {name: np.concatenate([run[name] for run in runs]) for name in ("t", "m", "d")}
    table = write_table(tmp_path / "table.csv", 0.005, run=np.repeat([1, 2, 3], times.size), **columns)
    return discover_model(eqfind, table)


def test_stiff_kinetics(eqfind, tmp_path):
    model = discover_dimerization(eqfind, tmp_path, 15)
    assert_terms(model, 0.03, m_t={"m**2": -400, "d": 300, "m": -15}, d_t={"m**2": 200, "d": -150})
    assert model["verdict"] == "identified"


def test_very_slow_term_fits_in_either_equation(eqfind, tmp_path):
    model = discover_dimerization(eqfind, tmp_path, 0.3)
    terms = get_terms(model)
    assert terms["m_t"].get("m", 0) + 2 * terms["d_t"].get("m", 0) == pytest.approx(-0.3, rel=0.03)
    assert model["verdict"] == "ambiguous"


def write_struck_oscillator(path, onset=3.0):
    """x_tt = -25.04 x - 0.4 x_t, at rest until it is struck."""
    times = np.arange(600) / 30
    elapsed = np.maximum(times - onset, 0)
    return write_table(path, 0.01, t=times, x=np.exp(-0.2 * elapsed) * np.sin(5 * elapsed))


def get_term_coefficients(equation):
    return {term["term"]: term["coefficient"] for term in equation["terms"]}


def test_rest_before_the_onset_is_omitted_by_every_command(eqfind, tmp_path):
    table, states = write_struck_oscillator(tmp_path / "struck.csv"), tmp_path / "states.csv"
    model = discover_model(eqfind, table, "--states", states)
    assert get_term_coefficients(*model["equations"]) == pytest.approx({"x": -25.04, "x_t": -0.4}, rel=0.02)
    (point,) = model["change_points"]
    assert model["onset"] and point["kind"] == "onset" and point["time"] == pytest.approx(3.03, abs=0.04)
    other = write_struck_oscillator(tmp_path / "other.csv", onset=5.0)
    assert get_validation_error(eqfind, model, other) < 0.015
    for text, onset in [(states.read_text(), 3), (run_with_model(eqfind, "simulate", model, other, "--like"), 5)]:
        rows = read_table(text)
        elapsed = rows["t"] - onset
        assert 0 < elapsed[0] < 0.07 and rows["t"][-1] == pytest.approx(599 / 30)
        assert rows["x"] == pytest.approx(np.exp(-0.2 * elapsed) * np.sin(5 * elapsed), abs=0.01)


@pytest.mark.parametrize(("damping", "verdict"), [(0.4, "identified"), (0.36, "approximate")])
def test_fit_omits_the_rest_before_the_onset(eqfind, tmp_path, damping, verdict):
    table = write_struck_oscillator(tmp_path / "struck.csv")
    model = json.loads(eqfind("fit", f"x_tt = -k*x - {damping}*x_t", table, "--json").stdout)
    assert model["onset"] and model["verdict"] == verdict
    assert model["constants"]["k"]["value"] == pytest.approx(25.04, rel=0.005)


def test_growth_from_below_the_noise_is_not_cropped(eqfind, tmp_path):
    times = np.linspace(0, 30, 301)
    model = discover_model(eqfind, write_table(tmp_path / "n.csv", 0.02, t=times, n=1 / (1 + np.exp(15 - times))))
    assert "onset" not in model
    assert get_term_coefficients(*model["equations"]) == pytest.approx({"n": 1, "n**2": -1}, rel=0.05)


def test_square_wave_of_nearly_a_turn_is_not_an_angle(eqfind, tmp_path):
    voltage, speed = 6.0 * (np.arange(1000) // 130 % 2), np.zeros(1000)
    for i in range(999):
        speed[i + 1] = 30 * voltage[i] + (speed[i] - 30 * voltage[i]) * math.exp(-0.04)
    speed += np.random.default_rng(0).normal(size=1000)
    model = discover_model(eqfind, write_table(tmp_path / "motor.csv", t=np.arange(1000) / 100, u=voltage, w=speed))
    assert "wrap" not in model
    assert get_term_coefficients(model["equations"][1]) == pytest.approx({"u": 120, "w": -4}, rel=0.02)


@pytest.mark.parametrize(
    ("equation", "start", "expected"), [("h_t = -sqrt(h)", 4, [4, 1, 0, 0, 0]), ("h_t = sqrt(h)", 0, [0] * 5)]
)
def test_a_state_under_a_root_rests_at_zero(eqfind, equation, start, expected):
    rows = read_table(eqfind("simulate", equation, "--start", f"h={start}", "--domain", "t=0:8:5").stdout)
    assert rows["h"] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("equation", "start"), [("h_t = -sqrt(h)", -1), ("h_t = -1 - sqrt(h)", 1)])
def test_a_negative_state_under_a_root_is_an_error(eqfind, equation, start):
    result = eqfind("simulate", equation, "--start", f"h={start}", "--domain", "t=0:8:5", status=1)
    assert "domain of the right-hand side" in result.stderr


def test_uniform_motion_does_not_stand_in_for_a_velocity(eqfind, tmp_path):
    times = np.arange(60) / 60
    table = write_table(tmp_path / "throw.csv", 0.005, t=times, x=3 * times, y=1 + 4 * times - GRAVITY / 2 * times**2)
    model = discover_model(eqfind, table)
    assert [equation["lhs"] for equation in model["equations"]] == ["x_tt", "y_tt"]
    ((term, coefficient),) = get_term_coefficients(model["equations"][1]).items()
    assert coefficient * {"1": 1, "x_t": 3}[term] == pytest.approx(-GRAVITY, rel=0.01)
    assert model["verdict"] == "ambiguous"  # one throw cannot tell gravity from a multiple of the constant x_t


def test_a_release_from_rest_is_not_a_step_in_the_stiffness(eqfind, tmp_path):
    times = np.arange(600) / 30
    elapsed = np.maximum(times - 2.71, 0)
    x = np.exp(-0.1 * elapsed) * (np.cos(3 * elapsed) + np.sin(3 * elapsed) / 30)
    model = discover_model(eqfind, write_table(tmp_path / "released.csv", 0.01, t=times, x=x))
    assert get_term_coefficients(*model["equations"]) == pytest.approx({"x": -9.01, "x_t": -0.2}, rel=0.02)
    assert [point["kind"] for point in model["change_points"]] == ["onset"]


def solve_ode(eqfind, equations, start, domain):
    rows = read_table(eqfind("simulate", equations, "--start", start, "--domain", domain).stdout)
    return {name: rows[name] for name in rows.dtype.names}


def write_relay_oscillator(eqfind, path, switch="sign(x - 0.4)"):
    columns = solve_ode(eqfind, f"x_t = v; v_t = -2*x - 0.1*v - 0.6*{switch}", "x=2.5,v=0", "t=0:30:1000")
    return write_table(path, 0.005, **columns)


def test_fit_estimates_the_threshold_of_a_switch(eqfind, tmp_path):
    table = write_relay_oscillator(eqfind, tmp_path / "relay.csv")
    model = json.loads(eqfind("fit", "x_t = v; v_t = -k*x - d*v - s*sign(x - c)", table, "--json").stdout)
    assert model["verdict"] == "identified"
    for name, expected in {"k": 2, "d": 0.1, "s": 0.6, "c": 0.4}.items():
        constant = model["constants"][name]
        assert abs(constant["value"] - expected) < 4 * constant["stderr"] < 0.01 * expected


@pytest.mark.parametrize("method", ["auto", "switches"])
@pytest.mark.parametrize(("switch", "function"), [("sign(x - 0.4)", "sign("), ("tanh(4*(x - 0.4))", "tanh(")])
def test_a_switch_is_told_from_a_sigmoid(eqfind, tmp_path, switch, function, method):
    model = discover_model(eqfind, write_relay_oscillator(eqfind, tmp_path / "relay.csv", switch), "--method", method)
    coefficients = get_term_coefficients(model["equations"][1])
    (term,) = coefficients.keys() - {"x", "v"}
    assert term.startswith(function)
    assert coefficients == pytest.approx({term: -0.6, "x": -2, "v": -0.1}, rel=0.01)


@pytest.mark.parametrize("exponent", [0.5, 0.3])
def test_a_tank_that_empties_has_a_root(eqfind, tmp_path, exponent):
    times = np.linspace(0, 15, 300)
    levels = np.maximum(9 ** (1 - exponent) - 0.6 * (1 - exponent) * times, 0) ** (1 / (1 - exponent))
    (equation,) = discover_model(eqfind, write_table(tmp_path / "tank.csv", 0.01, t=times, h=levels))["equations"]
    ((term, coefficient),) = get_term_coefficients(equation).items()
    assert coefficient == pytest.approx(-0.6, rel=0.02)
    assert (
        term == "sqrt(h)" if exponent == 0.5 else float(term.removeprefix("h**")) == pytest.approx(exponent, abs=0.02)
    )


def test_an_empty_tank_is_simulated_from_zero_despite_a_negative_sample(eqfind, tmp_path):
    times = np.arange(100) / 10
    inflow, levels = 1.0 * (times > 2), np.maximum(times - 2, 0) / 3 - 0.03 * (times < 0.5)
    table = write_table(tmp_path / "tank.csv", t=times, u=inflow, h=levels)
    rows = read_table(eqfind("simulate", "h_t = u - 0.5*sqrt(h)", "--like", table, "--input", "u").stdout)
    assert not rows["h"][:20].any() and rows["h"][-1] > 1


def test_a_rest_is_not_an_unstable_equilibrium(eqfind, tmp_path):
    times = np.arange(600) / 30
    table = write_table(tmp_path / "v.csv", 0.004, t=times, v=5 * np.exp(-np.maximum(times - 3, 0) / 4))
    model = discover_model(eqfind, table)
    assert model["onset"] and get_term_coefficients(*model["equations"]) == pytest.approx({"v": -0.25}, rel=0.01)


def test_dry_friction_has_no_viscous_term(eqfind, tmp_path):
    columns = solve_ode(eqfind, "x_tt = -9*x - 0.25*sign(x_t)", "x=1,x_t=0", "t=0:30:1501")
    model = discover_model(eqfind, write_table(tmp_path / "block.csv", 0.01, t=columns["t"], x=columns["x"]))
    assert get_term_coefficients(*model["equations"]) == pytest.approx({"x": -9, "sign(x_t)": -0.25}, rel=0.01)
