"""discover finds maps, delays and process noise unasked; validate and the report score a stochastic model's ensemble."""

import json
import re

import numpy as np
import pytest
from scipy.linalg import expm


def write_table(path, **columns):
    np.savetxt(path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments="")
    return path


def add_noise(values, fraction, seed=0):
    return values + np.random.default_rng(seed).normal(0, fraction * np.std(values), len(values))


def iterate(update, initial_values, count):
    """`update` takes the values so far."""
    values = list(initial_values)
    while len(values) < count:
        values.append(update(values))
    return np.array(values)


def simulate_sde(drift, diffusion, initial_value, count, interval, seed=1, substep_count=5):
    step = interval / substep_count
    increments = iter(np.random.default_rng(seed).normal(0, np.sqrt(step), count * substep_count))
    path = iterate(
        lambda z: z[-1] + step * drift(z[-1]) + diffusion(z[-1]) * next(increments),
        [initial_value],
        count * substep_count,
    )
    return interval * np.arange(count), path[::substep_count]


def discover(eqfind, table, *arguments):
    return json.loads(eqfind("discover", table, "--json", *arguments).stdout)


def get_coefficients(equation):
    """By term, with each inner constant or lag that is not an integer replaced by #."""
    return {re.sub(r"\d+\.\d+(e-\d+)?", "#", term["term"]): term["coefficient"] for term in equation["terms"]}


def test_chaotic_map_is_unbiased_under_measurement_noise(eqfind, tmp_path):
    n = iterate(lambda n: 3.9 * n[-1] * (1 - n[-1]), [0.3], 500)
    model = discover(eqfind, write_table(tmp_path / "map.csv", t=np.arange(500), n=add_noise(n, 0.05)))
    (equation,) = model["equations"]
    assert equation["lhs"] == "n_next" and model["verdict"] in ("identified", "ambiguous")
    assert get_coefficients(equation) == pytest.approx({"n": 3.9, "n**2": -3.9}, rel=0.005)
    assert "diffusion" not in equation
    assert any("discrete-time map" in note for note in model["notes"])


def write_orbits(path, update, max_initial_value, seed):
    """Five runs of 80 samples, with 1% noise."""
    rng = np.random.default_rng(seed)
    orbits = iterate(lambda n: update(n[-1]), [max_initial_value * rng.uniform(0.05, 1, 5)], 80).T.ravel()
    n = orbits + rng.normal(0, 0.01 * orbits.std(), orbits.size)
    return write_table(path, run=np.repeat(np.arange(5), 80), t=np.tile(np.arange(80), 5), n=n)


@pytest.mark.parametrize("seed", [3, 4, 16])
def test_steep_map_gains_no_term_that_fits_the_noise(eqfind, tmp_path, seed):
    table = write_orbits(tmp_path / "map.csv", lambda n: 19.6 * n * np.exp(-0.02 * n), 100, seed)
    (equation,) = discover(eqfind, table)["equations"]
    assert get_coefficients(equation) == pytest.approx({"n*exp(-#*n)": 19.6}, rel=0.005)


@pytest.mark.parametrize("seed", [1, 2, 6])
def test_clustered_orbit_gives_a_short_map(eqfind, tmp_path, seed):
    """The orbit visits few values, so another function with one constant may fit as well."""
    table = write_orbits(tmp_path / "map.csv", lambda n: np.exp(-6.9 * n * n) - 0.55, 0.4, seed)
    (equation,) = discover(eqfind, table)["equations"]
    assert len(equation["terms"]) == 2 and "".join(get_coefficients(equation)).count("#") == 1
    n = np.array([-0.3, 0, 0.27, 0.45])
    values = eval(equation["rhs"], {"n": n, "exp": np.exp, "cos": np.cos})
    assert values == pytest.approx(np.exp(-6.9 * n * n) - 0.55, abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_weakly_chaotic_map_is_fitted_down_to_the_noise(eqfind, tmp_path, seed):
    table = write_orbits(tmp_path / "map.csv", lambda n: 3.574 * n * (1 - n), 0.6, seed)
    model = json.loads(eqfind("fit", "n_next = r*n*(1 - n)", table, "--json").stdout)
    assert model["verdict"] == "identified"
    assert model["constants"]["r"]["value"] == pytest.approx(3.574, abs=5e-4)


def test_state_of_a_map_is_not_set_aside_as_a_finite_difference(eqfind, tmp_path):
    p = iterate(lambda p: 1.09 * p[-1] ** 2 - 0.37 * p[-1] - 1.25, [-0.3], 200)
    q = iterate(lambda q: 1.28 * p[len(q) - 1] ** 2 - 0.51 * q[-1] - 0.73, [0], 200)
    first, second = discover(eqfind, write_table(tmp_path / "map.csv", t=np.arange(200), p=p, q=q))["equations"]
    assert get_coefficients(first) == pytest.approx({"1": -1.25, "p": -0.37, "p**2": 1.09}, rel=1e-4)
    assert get_coefficients(second) == pytest.approx({"1": -0.73, "q": -0.51, "p**2": 1.28}, rel=1e-4)


def test_map_with_a_function_outside_the_dictionary(eqfind, tmp_path):
    z = iterate(lambda z: 0.95 * np.sin(3.2 * z[-1]), [0.3], 200)
    (equation,) = discover(eqfind, write_table(tmp_path / "map.csv", t=np.arange(200), z=add_noise(z, 0.005)))[
        "equations"
    ]
    assert get_coefficients(equation) == pytest.approx({"sin(#*z)": 0.95}, rel=0.005)


def test_map_with_a_delayed_input(eqfind, tmp_path):
    u = np.random.default_rng(2).uniform(-1, 1, 300)
    y = iterate(lambda y: -0.5 * y[-1] + 0.8 * u[len(y) - 3] + 0.3 * y[-1] * u[len(y) - 1], [0, 0, 0], 300)
    table = write_table(tmp_path / "map.csv", t=np.arange(300), y=add_noise(y, 0.01), u=u)
    (equation,) = discover(eqfind, table, "--input", "u")["equations"]
    assert equation["lhs"] == "y_next"
    assert get_coefficients(equation) == pytest.approx({"y": -0.5, "u(t - 2)": 0.8, "u*y": 0.3}, rel=0.02)


def test_noise_of_a_random_input_is_not_identified_as_process_noise(eqfind, tmp_path):
    u = np.random.default_rng(2).uniform(-1, 1, 400)
    y = iterate(lambda y: -0.6 * y[-1] + 0.6 * u[len(y) - 1] ** 2 + 0.2 * u[len(y) - 3], [0, 0, 0], 400)
    measured_input = u + 0.01 * np.random.default_rng(7).standard_normal(400)
    table = write_table(tmp_path / "map.csv", t=np.arange(400), y=add_noise(y, 0.01), u=measured_input)
    model = discover(eqfind, table, "--input", "u")
    assert get_coefficients(*model["equations"]) == pytest.approx({"y": -0.6, "u**2": 0.6, "u(t - 2)": 0.2}, rel=0.02)
    assert model["verdict"] == "ambiguous" and "measurement noise of an input" in model["reason"]


def test_map_with_process_noise(eqfind, tmp_path):
    noise = iter(np.random.default_rng(3).normal(0, 0.03, 600))
    z = iterate(lambda z: 1 - 1.5 * z[-1] ** 2 + next(noise), [0.1], 600)
    (equation,) = discover(eqfind, write_table(tmp_path / "map.csv", t=np.arange(600), z=z))["equations"]
    assert get_coefficients(equation) == pytest.approx({"1": 1, "z**2": -1.5}, rel=0.02)
    assert float(equation["diffusion"]) == pytest.approx(0.03, rel=0.15)


def test_dead_time_after_steps_has_an_interval_and_a_profile(eqfind, tmp_path):
    t = np.arange(500.0)
    steps = {20.0: 1.0, 130.0: -0.6, 210.0: 1.2, 340.0: -1.1}
    valve = sum(size * (t >= start) for start, size in steps.items())
    temp = sum(5 * size * (1 - np.exp(-0.04 * np.maximum(t - start - 12.4, 0))) for start, size in steps.items())
    table = write_table(tmp_path / "steps.csv", **{"t (s)": t, "temp": add_noise(temp, 0.01), "valve": valve})
    report = tmp_path / "report.html"
    model = discover(eqfind, table, "--input", "valve", "--report", report)
    assert get_coefficients(model["equations"][0]) == pytest.approx({"temp": -0.04, "valve(t - #)": 0.2}, rel=0.02)
    (delay,) = model["delays"]
    low, high = delay["interval"]
    assert delay["field"] == "valve" and 12.1 < low < 12.4 < high < 12.7
    assert any(re.match(r"valve acts after a dead time of 12\.\d+ s \(95% interval", note) for note in model["notes"])
    (profile,) = model["lag_profiles"]
    assert profile["lags"][profile["costs"].index(0)] == pytest.approx(12.4, abs=1)
    assert "Lag of valve" in report.read_text()


def test_delayed_state(eqfind, tmp_path):
    step, lag_count = 0.001, 1300
    z = iterate(lambda z: z[-1] + step * z[-1] * (1.4 - 0.7 * z[-1 - lag_count]), [1.7] * (lag_count + 1), 36000)[
        4000::80
    ]
    model = discover(eqfind, write_table(tmp_path / "delay.csv", t=0.08 * np.arange(len(z)), z=add_noise(z, 0.01)))
    assert get_coefficients(model["equations"][0]) == pytest.approx({"z": 1.4, "z*z(t - #)": -0.7}, rel=0.01)
    assert model["delays"][0]["lag"] == pytest.approx(1.3, rel=0.01)


@pytest.mark.parametrize("seed", [0, 2])
def test_error_of_a_scanned_lag_neither_hides_nor_replaces_a_linear_term(eqfind, tmp_path, seed):
    step, linear, cubic, gain, lag = 0.001, 0.24, 0.62, 1.95, 1.87
    lag_count = round(lag / step)
    z = iterate(
        lambda z: z[-1] - step * (linear * z[-1] + cubic * z[-1] ** 3 + gain * z[-1 - lag_count]),
        [0.8] * (lag_count + 1),
        4 * lag_count + 60000,
    )[4 * lag_count :: 50]
    table = write_table(tmp_path / "delay.csv", t=0.05 * np.arange(len(z)), z=add_noise(z, 0.02, seed))
    (equation,) = discover(eqfind, table)["equations"]
    assert get_coefficients(equation) == pytest.approx({"z": -linear, "z**3": -cubic, "z(t - #)": -gain}, abs=0.08)


@pytest.mark.parametrize("seed", [16, 32])
def test_a_lag_does_not_imitate_the_two_modes_of_coupled_masses(eqfind, tmp_path, seed):
    rng = np.random.default_rng(seed)
    a, b, coupling, damping = rng.uniform([2, 6, 1, 0.05], [6, 12, 4, 0.3])
    matrix = np.array(
        [[0, 1, 0, 0], [-a - coupling, -damping, coupling, 0], [0, 0, 0, 1], [coupling, 0, -b - coupling, 0]]
    )
    count = int(rng.integers(600, 1500))
    interval = rng.uniform(18, 40) / count
    transition = expm(matrix * interval)
    p = iterate(lambda z: transition @ z[-1], [rng.uniform(-1, 1, 4)], count)[:, 0]
    noise = rng.choice([0.005, 0.02, 0.05])
    p += noise * np.std(p) * rng.normal(size=count)
    model = discover(eqfind, write_table(tmp_path / "modes.csv", t=interval * np.arange(count), p=p))
    assert not model.get("delays")
    assert model["simulation_error"] < 1.2 * noise


def test_state_dependent_diffusion_under_measurement_noise(eqfind, tmp_path):
    t, n = simulate_sde(lambda n: n - 0.5 * n * n, lambda n: 0.5 * n, 1.0, 5000, 0.1)
    model = discover(
        eqfind, write_table(tmp_path / "sde.csv", t=t, n=n + np.random.default_rng(4).normal(0, 0.1, len(n)))
    )
    (equation,) = model["equations"]
    assert get_coefficients(equation) == pytest.approx({"n": 1, "n**2": -0.5}, rel=0.2)
    amplitude, factor = equation["diffusion"].split("*")
    assert (float(amplitude), factor) == (pytest.approx(0.5, rel=0.08), "n")
    assert any("state-dependent process noise" in note for note in model["notes"])


def test_measurement_noise_is_separated_from_additive_process_noise(eqfind, tmp_path):
    t, z = simulate_sde(lambda z: -z, lambda z: 1, 0.0, 3000, 0.1)
    model = discover(
        eqfind, write_table(tmp_path / "sde.csv", t=t, z=z + np.random.default_rng(5).normal(0, 0.3, len(z)))
    )
    (equation,) = model["equations"]
    assert get_coefficients(equation) == pytest.approx({"z": -1}, rel=0.25)
    assert (float(equation["diffusion"]), model["measurement_noise"]["z"]) == pytest.approx((1, 0.3), rel=0.12)


def test_short_record_does_not_identify_a_drift(eqfind, tmp_path):
    """The cubic term is a third of the drift, and is not significant in 150 relaxation times."""
    times, x = simulate_sde(lambda x: -0.5 * x - x**3, lambda _: 0.3, 0, 5000, 0.05)
    model = discover(eqfind, write_table(tmp_path / "sde.csv", t=times, q=x))
    assert model["verdict"] == "ambiguous" and "a further term could go unnoticed" in model["reason"]


def test_map_with_a_white_input_is_preferred_to_a_noisy_ode(eqfind, tmp_path):
    u = iterate(lambda u: np.cos(7.3 * u[-1] + 1), [0.3], 400)
    y = iterate(
        lambda y: (0.2 + 0.5 * u[len(y) - 1] ** 2) * y[-1] + 0.5 * u[len(y) - 1] + 0.2 * u[len(y) - 3], np.zeros(3), 400
    )
    table = write_table(tmp_path / "map.csv", t=np.arange(400), y=y, u=u)
    (equation,) = discover(eqfind, table, "--input", "u")["equations"]
    assert get_coefficients(equation) == pytest.approx({"y": 0.2, "u**2*y": 0.5, "u": 0.5, "u(t - 2)": 0.2}, rel=0.01)


def test_random_walk_has_no_drift(eqfind, tmp_path):
    t, z = simulate_sde(lambda z: 0, lambda z: 1, 0.0, 500, 0.1)
    assert discover(eqfind, write_table(tmp_path / "walk.csv", t=t, z=z), "--method", "sde")["verdict"] == "none"


def test_chaotic_misfit_does_not_pass_as_process_noise(eqfind, tmp_path):
    """The residual of the missing term is white, but a function of the state."""
    z = iterate(lambda z: 1 - 1.85 * z[-1] ** 2 + 0.02 * np.sin(40 * z[-1]), [0.1], 500)
    dictionary = tmp_path / "dictionary.yaml"
    dictionary.write_text("degree: 2\n")
    table = write_table(tmp_path / "map.csv", t=np.arange(500), z=z)
    assert discover(eqfind, table, "--dictionary", dictionary, "--method", "map")["verdict"] == "approximate"


def test_small_missing_term_does_not_pass_as_diffusion(eqfind, tmp_path):
    """The polynomial misses the kinks of a dead zone by less than the measurement noise."""
    table = tmp_path / "backlash.csv"
    equations = "q_t = v; v_t = -0.1*v - 6*(q - Max(Min(q, 0.4), -0.4))"
    eqfind(
        "simulate",
        equations,
        "--domain",
        "t=0:20:1001",
        "--start",
        "q=1:2,v=-1:1",
        "--runs",
        3,
        "--noise",
        0.05,
        "-o",
        table,
    )
    assert discover(eqfind, table, "--dictionary", "default", "--method", "sde")["verdict"] == "approximate"


def test_weak_process_noise_in_place_of_a_missing_term_is_not_identified(eqfind, tmp_path):
    table = tmp_path / "deterministic.csv"
    equations = (
        "p_t = 1.86*cos(2.11*p)*abs(p - 1.29) + 0.54*q*cos(1.3*p) + 0.62*sin(q**2)*tanh(2.19*q) - 0.28*p; q_t = -0.33*q"
    )
    options = ["--domain=t=0:6:151", "--start=p=-2:2,q=-2:2", "--runs=6", "--noise=0.01", "--seed=7"]
    eqfind("simulate", equations, *options, "-o", table)
    model = discover(eqfind, table)
    assert model["verdict"] != "identified" or not any("diffusion" in equation for equation in model["equations"])


@pytest.fixture(name="double_well")
def create_double_well(tmp_path):
    t, q = simulate_sde(lambda q: q - q**3, lambda q: 0.8, 1.0, 1500, 0.2)
    return write_table(tmp_path / "well.csv", t=t, q=q)


def test_distribution_separates_the_right_drift_from_a_wrong_one(eqfind, double_well, tmp_path):
    report = tmp_path / "report.html"
    (right,) = json.loads(
        eqfind("validate", "q_t = q - q**3 + noise(0.8)", double_well, "--json", "--report", report).stdout
    )["fields"]
    (wrong,) = json.loads(eqfind("validate", "q_t = -q + noise(0.8)", double_well, "--json").stdout)["fields"]
    assert right["distribution_distance"] < right["distribution_threshold"]
    assert wrong["distribution_distance"] > 2 * wrong["distribution_threshold"]
    assert all(title in report.read_text() for title in ("Sample paths of q", "Distribution of q"))


def test_like_draws_an_ensemble_only_of_a_stochastic_model(eqfind, double_well):
    arguments = ["simulate", "q_t = -q + noise(0.8)", "--like", double_well, "--runs", 4]
    text = eqfind(*arguments).stdout
    paths = np.loadtxt(text.splitlines()[1:], delimiter=",")[:, 2].reshape(4, -1)
    assert np.ptp(paths[:, 0]) == 0 and np.ptp(paths[:, 1]) > 0
    assert np.var(paths) == pytest.approx(0.8**2 / 2, rel=0.15)
    assert eqfind(*arguments).stdout == text
    process = eqfind("simulate", "q_t = -q", "--like", double_well, "--runs", 4, status=2)
    assert "--runs (4) requires a model with process noise" in process.stderr


def test_a_noise_driven_oscillator_is_found_from_its_position_alone(eqfind, tmp_path):
    step, substep_count, count = 0.01, 15, 1200
    position, velocity, positions = 1.0, 0.0, []
    for increment in np.random.default_rng(3).normal(0, np.sqrt(step), count * substep_count):
        velocity += (-4 * position - 0.5 * velocity) * step + 0.7 * increment
        position += velocity * step
        positions.append(position)
    times = step * substep_count * np.arange(count)
    model = discover(eqfind, write_table(tmp_path / "trap.csv", t=times, q=add_noise(positions[::substep_count], 0.02)))
    (equation,) = model["equations"]
    assert (equation["lhs"], model["verdict"]) == ("q_tt", "ambiguous")
    assert get_coefficients(equation) == {"q": pytest.approx(-4, rel=0.1), "q_t": pytest.approx(-0.5, rel=0.4)}
    assert abs(float(equation["diffusion"])) == pytest.approx(0.7, rel=0.1)


def test_a_known_part_of_a_map_is_completed(eqfind, tmp_path):
    values = iterate(lambda n: 3.8 * n[-1] * (1 - n[-1]), [0.3], 300)
    table = write_table(tmp_path / "map.csv", t=np.arange(300), n=add_noise(values, 0.01))
    model = discover(eqfind, table, "--known", "n_next = a*n + ...")
    assert get_coefficients(*model["equations"]) == {
        "n": pytest.approx(3.8, rel=0.01),
        "n**2": pytest.approx(-3.8, rel=0.01),
    }


def test_a_known_part_of_a_stochastic_equation_is_completed(eqfind, tmp_path):
    times, values = simulate_sde(lambda z: z - z**3, lambda _: 0.6, 1.0, 6000, 0.05)
    model = discover(eqfind, write_table(tmp_path / "well.csv", t=times, z=values), "--known", "z_t = noise(s) + ...")
    assert get_coefficients(*model["equations"]) == {"z": pytest.approx(1, rel=0.3), "z**3": pytest.approx(-1, rel=0.3)}
    assert abs(model["constants"]["s"]["value"]) == pytest.approx(0.6, rel=0.05)


def test_a_known_delayed_term_is_completed(eqfind, tmp_path):
    times, lag, rate = np.linspace(0, 200, 401), 4.0, 0.2
    frequencies = np.array([[0.13], [0.37], [0.71]])
    response = np.imag(0.5 * np.exp(1j * frequencies * (times - lag)) / (rate + 1j * frequencies)).sum(axis=0)
    table = write_table(
        tmp_path / "pipe.csv", t=times, valve=np.sin(frequencies * times).sum(axis=0), temp=add_noise(response, 0.01)
    )
    model = discover(eqfind, table, "--input", "valve", "--known", "temp_t = gain*valve(t - lag) + ...")
    assert model["constants"]["lag"]["value"] == pytest.approx(lag, rel=0.01)
    assert get_coefficients(*model["equations"])["temp"] == pytest.approx(-rate, rel=0.02)
    assert len(get_coefficients(*model["equations"])) == 2


def test_breakpoint_of_a_delay_equation_is_not_a_step_in_time(eqfind, tmp_path):
    lag, step = 2.68, 2.68 / 200
    paths = [
        iterate(lambda p: p[-1] - step * (0.05 * p[-1] + 0.26 * (p[-201] + p[-200])), [history] * 201, 3600)[200::7]
        for history in (1.7, -0.9, 1.2)
    ]
    runs, times = np.meshgrid([1, 2, 3], 7 * step * np.arange(len(paths[0])), indexing="ij")
    table = write_table(tmp_path / "p.csv", run=runs.ravel(), t=times.ravel(), p=add_noise(np.ravel(paths), 0.03))
    (equation,) = discover(eqfind, table)["equations"]
    (found_lag,) = re.findall(r"p\(t - ([\d.]+)\)", equation["rhs"])
    assert equation["lhs"] == "p_t" and float(found_lag) == pytest.approx(lag, rel=0.1)
