"""`discover` of PDEs by shooting, on exact solutions sampled at a few uneven sensors."""

import json

import numpy as np
import pytest
from test_fit_shooting import (
    DIFFUSIVITY,
    POSITIONS,
    TIMES,
    solve_diffusion,
    solve_exchange,
    superpose_waves,
    write_table,
)


@pytest.fixture
def discover(eqfind):
    return lambda *arguments: json.loads(eqfind("discover", *arguments, "--json").stdout)


def solve_heat_loss(t, x):
    return superpose_waves(lambda s: np.sqrt((s + 0.5) / DIFFUSIVITY), t, x)


def solve_thermal_wave(t, x):
    return np.exp(1j * t - np.sqrt(1j / DIFFUSIVITY) * x).real


def assert_identified(model, expected_equations):
    assert (model["method"], model["verdict"]) == ("shooting", "identified")
    assert [equation["lhs"] for equation in model["equations"]] == list(expected_equations)
    for equation, expected_terms in zip(model["equations"], expected_equations.values(), strict=True):
        assert {term["term"] for term in equation["terms"]} == set(expected_terms)
        for term in equation["terms"]:
            assert abs(term["coefficient"] - expected_terms[term["term"]]) <= 3.5 * term["stderr"]


def test_diffusion_with_heat_loss(discover, tmp_path):
    model = discover(write_table(tmp_path / "rod.csv", solve_heat_loss))
    assert_identified(model, {"u_t": {"u_xx": DIFFUSIVITY, "u": -0.5}})


def test_known_term_is_not_proposed_again(discover, tmp_path):
    model = discover(write_table(tmp_path / "rod.csv", solve_heat_loss), "--known", "u_t = d*u_xx + ...")
    assert_identified(model, {"u_t": {"u_xx": DIFFUSIVITY, "u": -0.5}})


def test_damped_wave(discover, tmp_path):
    path = write_table(
        tmp_path / "string.csv", lambda t, x: superpose_waves(lambda s: np.sqrt((s * s + 0.3 * s) / 0.1), t, x)
    )
    assert_identified(discover(path), {"u_tt": {"u_xx": 0.1, "u_t": -0.3}})


def test_two_fields_of_which_one_is_immobile(discover, tmp_path):
    t, x = (axis.ravel() for axis in np.meshgrid(TIMES, POSITIONS, indexing="ij"))
    u, v = 0.01 * np.random.default_rng(1).standard_normal((2, t.size))
    for s, distance in [(0.7j, x), (2.3j, x), (1.4j, 1 - x)]:
        wave = np.exp(s * t - np.sqrt((s + 1.5 * s / (s + 0.8)) / DIFFUSIVITY) * distance)
        u, v = u + wave.real, v + (0.8 / (s + 0.8) * wave).real
    np.savetxt(tmp_path / "column.csv", np.column_stack([t, x, u, v]), delimiter=",", header="t,x,u,v", comments="")
    assert_identified(
        discover(tmp_path / "column.csv"),
        {"u_t": {"u_xx": DIFFUSIVITY, "u": -1.5, "v": 1.5}, "v_t": {"u": 0.8, "v": -0.8}},
    )


@pytest.mark.parametrize("times", [TIMES, np.arange(1100) / 20], ids=["short", "long"])
def test_single_wave_splits_the_probability(discover, tmp_path, times):
    model = discover(write_table(tmp_path / "soil.csv", solve_thermal_wave, times=times))
    assert model["verdict"] == "ambiguous"
    assert model["probability"] < 0.9


def test_weak_form_is_not_identified(discover, tmp_path):
    assert discover(write_table(tmp_path / "rod.csv", solve_heat_loss), "--method", "stlsq")["verdict"] == "ambiguous"


def test_dispersive_model_of_the_weak_form_is_kept(discover, tmp_path):
    def solve_beam(t, x):
        return sum(np.sin(k * x) * np.cos(0.7 * k * k * t + 2 * k) for k in (0.5, 1, 1.5))

    path = write_table(
        tmp_path / "beam.csv", solve_beam, times=np.arange(60) / 4, positions=np.linspace(0, 2 * np.pi, 14)
    )
    model = discover(path)
    coefficients = {term["term"]: term["coefficient"] for term in model["equations"][0]["terms"]}
    assert coefficients["u_xxxx"] == pytest.approx(-0.49, rel=0.05)
    assert model["verdict"] != "identified"


def test_per_run_estimates(discover, tmp_path):
    model = discover(write_table(tmp_path / "rod.csv", solve_diffusion, run_count=2), "--per-run")
    coefficients = [run["equations"][0]["terms"][0]["coefficient"] for run in model["runs"]]
    assert coefficients == pytest.approx([DIFFUSIVITY] * 2, rel=0.02)


def test_method_requires_one_space_axis(eqfind, tmp_path):
    np.savetxt(
        tmp_path / "decay.csv", np.column_stack([TIMES, np.exp(-TIMES / 4)]), delimiter=",", header="t,u", comments=""
    )
    assert (
        "requires one space axis" in eqfind("discover", tmp_path / "decay.csv", "--method", "shooting", status=1).stderr
    )


@pytest.mark.parametrize("open_terms", ["d*u_xx", "..."])
def test_known_equations_may_have_a_hidden_field(discover, tmp_path, open_terms):
    path = write_table(tmp_path / "exchange.csv", solve_exchange)
    model = discover(path, "--known", f"u_t = k*(v - u) + {open_terms}; v_t = m*(u - v)")
    assert model["hidden"] == ["v"]
    assert_identified(model, {"u_t": {"u": -1.5, "v": 1.5, "u_xx": DIFFUSIVITY}, "v_t": {"u": 0.8, "v": -0.8}})


def test_term_is_found_beside_a_hidden_field(discover, tmp_path):
    def solve_exchange_with_loss(t, x):
        return superpose_waves(lambda s: np.sqrt((s + 0.6 + 1.5 * s / (s + 0.8)) / DIFFUSIVITY), t, x)

    path = write_table(tmp_path / "loss.csv", solve_exchange_with_loss)
    model = discover(path, "--known", "u_t = 1.5*v + ...; v_t = m*(u - v)")
    assert_identified(model, {"u_t": {"u": -2.1, "v": 1.5, "u_xx": DIFFUSIVITY}, "v_t": {"u": 0.8, "v": -0.8}})
