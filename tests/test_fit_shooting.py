"""`fit`, `validate` and `simulate --like` of PDEs by shooting, on exact solutions sampled at a few sensors."""

import json

import numpy as np
import pytest

POSITIONS = np.array([0, 0.15, 0.4, 0.55, 0.8, 1])
TIMES = np.linspace(0, 12, 81)
DIFFUSIVITY = 0.15


def superpose_waves(compute_wavenumber, t, x):
    """Waves that enter at both ends of the unit interval, each exp(i*w*t - k*x) with k = compute_wavenumber(i*w)."""
    return sum(
        np.exp(1j * frequency * t - compute_wavenumber(1j * frequency) * distance).real
        for frequency, distance in [(0.7, x), (2.3, x), (1.4, 1 - x)]
    )


def solve_diffusion(t, x):
    return superpose_waves(lambda s: np.sqrt(s / DIFFUSIVITY), t, x)


def write_table(path, solve, *, seed=1, times=TIMES, positions=POSITIONS, run_count=1, missing_fraction=0.0):
    rng = np.random.default_rng(seed)
    run, t, x = (axis.ravel() for axis in np.meshgrid(np.arange(run_count), times, positions, indexing="ij"))
    u = solve(t + 5 * run, x) + 0.01 * rng.standard_normal(t.size)
    u[rng.random(t.size) < missing_fraction] = np.nan
    np.savetxt(path, np.column_stack([run, t, x, u]), delimiter=",", header="run,t,x,u", comments="", fmt="%.8g")
    return path


@pytest.fixture
def fit(eqfind):
    return lambda *arguments: json.loads(eqfind("fit", *arguments, "--json").stdout)


def assert_constants(model, expected_constants, max_relative_stderr=0.05):
    assert model["verdict"] == "identified"
    assert any("shooting" in note for note in model["notes"])
    for name, expected in expected_constants.items():
        constant = model["constants"][name]
        assert abs(constant["value"] - expected) < 3.5 * constant["stderr"], name
        assert constant["stderr"] < max_relative_stderr * expected, name


def test_standard_error_matches_scatter_under_boundary_noise(fit, tmp_path):
    """The single inner sensor is near a boundary, whose noise therefore makes up about half of the variance."""
    z_scores = []
    for seed in range(40):
        path = write_table(tmp_path / "rod.csv", solve_diffusion, seed=seed, positions=[0, 0.1, 1])
        constant = fit("u_t = d*u_xx", path, "--space", "x")["constants"]["d"]
        z_scores.append((constant["value"] - DIFFUSIVITY) / constant["stderr"])
    assert 0.7 < np.sqrt(np.mean(np.square(z_scores))) < 1.3


def test_several_runs_with_missing_cells(fit, tmp_path):
    path = write_table(tmp_path / "rod.csv", solve_diffusion, run_count=3, missing_fraction=0.1)
    model = fit("u_t = d*u_xx", path, "--per-run")
    assert_constants(model, {"d": DIFFUSIVITY}, max_relative_stderr=0.003)
    assert len(model["runs"]) == 3


def test_long_run_with_more_periods_than_boundary_nodes(fit, tmp_path):
    path = write_table(tmp_path / "rod.csv", solve_diffusion, times=np.arange(1200) / 4)
    assert_constants(fit("u_t = d*u_xx", path), {"d": DIFFUSIVITY})


def test_bound_is_active(fit, tmp_path):
    model = fit("u_t = d*u_xx", write_table(tmp_path / "rod.csv", solve_diffusion), "--bounds", "d>0.2")
    assert model["constants"]["d"]["value"] == pytest.approx(0.2)
    assert model["verdict"] == "approximate"


def test_product_of_constants_is_not_identifiable(fit, tmp_path):
    model = fit("u_t = a*b*u_xx", write_table(tmp_path / "rod.csv", solve_diffusion))
    assert model["verdict"] == "ambiguous"
    assert not model["constants"]["a"]["identifiable"]


def test_reaction_diffusion_front(fit, tmp_path):
    """The Ablowitz-Zeppetella front of Fisher's equation."""
    d, r = 0.01, 0.8
    path = write_table(
        tmp_path / "front.csv", lambda t, x: (1 + np.exp(np.sqrt(r / (6 * d)) * x - 5 * r * t / 6 + 2)) ** -2
    )
    assert_constants(fit("u_t = d*u_xx + r*u*(1 - u)", path), {"d": d, "r": r}, max_relative_stderr=0.5)


def test_damped_wave(fit, tmp_path):
    path = write_table(
        tmp_path / "string.csv", lambda t, x: superpose_waves(lambda s: np.sqrt((s * s + 0.3 * s) / 0.4), t, x)
    )
    assert_constants(fit("u_tt = c*u_xx - g*u_t", path), {"c": 0.4, "g": 0.3})


def test_third_order_in_time(fit, tmp_path):
    path = write_table(
        tmp_path / "acoustic.csv",
        lambda t, x: superpose_waves(lambda s: np.sqrt((s**3 + 2 * s * s) / (0.3 + 0.5 * s)), t, x),
    )
    assert_constants(fit("u_ttt = -a*u_tt + b*u_xx + c*u_txx", path), {"a": 2, "b": 0.3, "c": 0.5}, 0.1)


def test_hidden_field(fit, tmp_path):
    path = write_table(
        tmp_path / "exchange.csv",
        lambda t, x: superpose_waves(lambda s: np.sqrt((s + 1.5 * s / (s + 0.8)) / DIFFUSIVITY), t, x),
    )
    model = fit("u_t = d*u_xx - k*(u - v); v_t = m*(u - v)", path)
    assert_constants(model, {"d": DIFFUSIVITY, "k": 1.5, "m": 0.8}, max_relative_stderr=0.1)


def test_observation_equation(fit, tmp_path):
    path = write_table(tmp_path / "optical.csv", lambda t, x: np.exp(0.4 * solve_diffusion(t, x)))
    assert_constants(fit("c_t = d*c_xx; u = exp(c)", path), {"d": DIFFUSIVITY})


def test_two_space_axes(fit, tmp_path):
    t, x, y = (axis.ravel() for axis in np.meshgrid(TIMES[:25], *[np.linspace(0, 0.5, 4)] * 2, indexing="ij"))
    phase = np.sqrt(1j / DIFFUSIVITY) * (0.6 * x + 0.8 * y)
    u = np.exp(1j * t - phase).real + 0.01 * np.random.default_rng(1).standard_normal(t.size)
    np.savetxt(tmp_path / "plate.csv", np.column_stack([t, x, y, u]), delimiter=",", header="t,x,y,u", comments="")
    assert_constants(fit("u_t = d*(u_xx + u_yy)", tmp_path / "plate.csv"), {"d": DIFFUSIVITY})


def test_dense_grid_keeps_the_weak_form(fit, tmp_path):
    model = fit("u_t = d*u_xx", write_table(tmp_path / "rod.csv", solve_diffusion, positions=np.linspace(0, 1, 40)))
    assert model["verdict"] == "identified"
    assert not any("shooting" in note for note in model.get("notes", []))


def solve_exchange(t, x):
    return superpose_waves(lambda s: np.sqrt((s + 1.5 * s / (s + 0.8)) / DIFFUSIVITY), t, x)


def solve_damped_wave(t, x):
    return superpose_waves(lambda s: np.sqrt((s * s + 0.3 * s) / 0.1), t, x)


EXCHANGE_MODEL = "u_t = 0.15*u_xx - 1.5*(u - v); v_t = 0.8*(u - v)"


@pytest.fixture
def validate(eqfind):
    return lambda *arguments: json.loads(eqfind("validate", *arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("solve", "true_model", "wrong_model"),
    [
        (solve_exchange, EXCHANGE_MODEL, EXCHANGE_MODEL.replace("0.15", "0.18")),
        (solve_damped_wave, "u_tt = 0.1*u_xx - 0.3*u_t", "u_tt = 0.11*u_xx - 0.3*u_t"),
    ],
)
def test_validate_reaches_the_noise_only_with_the_true_constants(validate, tmp_path, solve, true_model, wrong_model):
    path = write_table(tmp_path / "sensors.csv", solve)
    result = validate(true_model, path)
    assert result["noise_like"]
    assert result["horizon"] is None
    assert result["fields"][0]["residual"] < 0.0125
    assert not validate(wrong_model, path)["noise_like"]


def test_validate_of_a_fast_wave_on_a_slow_one(validate, tmp_path):
    """The correlation time is that of the slow wave, and says nothing of the initial rate in each segment."""

    def solve(t, x):
        return 3 * np.cos(0.3 * (t - x / 0.5)) + np.cos(4 * (t + x / 0.5))

    assert validate("u_tt = 0.25*u_xx", write_table(tmp_path / "string.csv", solve, times=np.arange(200) / 8))[
        "noise_like"
    ]


def test_validate_restarts_at_the_horizon(validate, tmp_path):
    result = validate(EXCHANGE_MODEL, write_table(tmp_path / "sensors.csv", solve_exchange), "--horizon", "6")
    assert result["runs"][0]["starts"] == 2
    assert result["noise_like"]


def test_validate_refuses_backward_diffusion(eqfind, tmp_path):
    process = eqfind("validate", "u_t = -0.15*u_xx", write_table(tmp_path / "rod.csv", solve_diffusion), status=1)
    assert "u_xx" in process.stderr


def test_simulate_like_reconstructs_the_hidden_field(eqfind, tmp_path):
    path = write_table(tmp_path / "sensors.csv", solve_exchange)
    columns = json.loads(eqfind("simulate", EXCHANGE_MODEL, "--like", path, "--json").stdout)["columns"]
    t, x, u, v = (np.array(columns[name]) for name in "txuv")
    assert np.sqrt(np.mean((u - solve_exchange(t, x)) ** 2)) < 0.006
    v_rate = (v[2 * POSITIONS.size :] - v[: -2 * POSITIONS.size]) / (2 * TIMES[1])
    assert v_rate == pytest.approx(0.8 * (u - v)[POSITIONS.size : -POSITIONS.size], abs=0.1)


def test_compare_forecasts_without_the_held_out_samples(eqfind, tmp_path):
    def solve_with_late_offset(t, x):
        return solve_exchange(t, x) + 0.3 * (t > 8) * (x > 0.3) * (x < 0.7)

    forecast_errors = []
    for solve in (solve_exchange, solve_with_late_offset):
        path = write_table(tmp_path / "sensors.csv", solve)
        process = eqfind("compare", path, "--equation", EXCHANGE_MODEL, "--with", "stencil", "--steps", "1", "--json")
        errors = json.loads(process.stdout)["models"][0]["error"]
        forecast_errors.append(errors["future"])
    central_values = solve_exchange(TIMES[TIMES > 8, None], POSITIONS[2:4])
    assert forecast_errors[0] < 1.3 * 0.01 / central_values.std()
    assert forecast_errors[1] > 0.9 * 0.3 / central_values.std()
