import json

import numpy as np
import pytest

SMALL_NETWORK_OPTIONS = ["--width", 6, "--steps", 12]
OSCILLATOR = "q_t = v; v_t = -q - 0.1*v"


def parse_models(process):
    return {model["name"]: model for model in json.loads(process.stdout)["models"]}


@pytest.fixture(scope="module")
def oscillator_csv(eqfind, tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "swings.csv"
    setup = ["--domain", "t=0:12:91", "--start", "q=0.5:1.5,v=-1:1", "--runs", 4, "--noise", 0.01]
    eqfind("simulate", OSCILLATOR, *setup, "-o", path)
    return path


@pytest.fixture(scope="module")
def advection_diffusion_csv(eqfind, tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "plume.csv"
    setup = ["--domain", "t=0:3:31,x=0:2*pi:40", "--start", "c=exp(sin(x))+0.3*cos(2*x)", "--noise", 0.005]
    eqfind("simulate", "c_t = -0.8*c_x + 0.05*c_xx", *setup, "-o", path)
    return path


def test_json_has_every_score(eqfind, oscillator_csv):
    models = parse_models(
        eqfind("compare", oscillator_csv, "--with", "node,residual", "--json", *SMALL_NETWORK_OPTIONS)
    )
    assert list(models) == ["closed-form", "node", "residual"]
    assert models["closed-form"]["parameters"] == 3
    assert all(0.005 < error < 0.03 for error in models["closed-form"]["error"].values())
    assert all(models["node"]["error"][subset] < 0.1 for subset in ("between", "future", "unseen"))
    assert models["node"]["seconds"] > 0
    assert all(
        0 < models["node"]["rate"][region] < 0.02 for region in ("inside", "outside")
    )  # a linear rhs extrapolates
    assert "rate" not in models["residual"]


def test_held_out_data_does_not_leak_into_training(eqfind, oscillator_csv, tmp_path):
    table = np.genfromtxt(oscillator_csv, delimiter=",", names=True)
    table["q"] += 0.05 * np.maximum(table["t"] - 8.1, 0) ** 2
    perturbed = tmp_path / "changed.csv"
    np.savetxt(perturbed, table, delimiter=",", header=",".join(table.dtype.names), comments="")
    before, after = (
        parse_models(eqfind("compare", f, "--with", "node", "--json", *SMALL_NETWORK_OPTIONS))
        for f in (oscillator_csv, perturbed)
    )
    for name in before:
        assert after[name]["error"]["between"] == pytest.approx(before[name]["error"]["between"], rel=1e-3)
        assert after[name]["error"]["future"] > 0.1


def test_models_side_by_side_match_models_in_turn(eqfind, oscillator_csv):
    arguments = ["compare", oscillator_csv, "--with", "plain,node,bayesian-node,latent-node", "--steps", 5, "--json"]
    in_turn, side_by_side = (parse_models(eqfind(*arguments, "--threads", count)) for count in (1, 2))
    for name, model in in_turn.items():
        assert model["error"]["future"] > 0
        assert side_by_side[name] | {"seconds": 0} == model | {"seconds": 0}


def test_failed_model_keeps_its_row(eqfind, oscillator_csv):
    arguments = ["compare", oscillator_csv, "--with", "stencil", "--equation", "q_t = 5 + q**2; v_t = -v"]
    models = parse_models(eqfind(*arguments, "--json"))
    assert "no space axis" in models["stencil"]["failure"]
    assert models["closed-form"]["failure"] and models["closed-form"]["error"]["future"] is None
    assert "no space axis" in eqfind(*arguments).stdout
    assert "node" in eqfind("compare", oscillator_csv, "--with", "nod", status=2).stderr


def test_expensive_equation_fails_at_the_operation_limit(eqfind, oscillator_csv):
    """The frequency rises to 1e9 in the forecast span."""
    equation = "q_t = (1 + exp(7*(t - 9)))*v; v_t = -(1 + exp(7*(t - 9)))*q"
    models = parse_models(eqfind("compare", oscillator_csv, "--equation", equation, "--json"))
    assert "operations" in models["closed-form"]["failure"]
    assert models["node"]["error"]["future"] < 0.2


def test_pde_comparison_and_report(eqfind, advection_diffusion_csv, tmp_path):
    page, json_path = tmp_path / "page.html", tmp_path / "saved.json"
    text = eqfind(
        "compare", advection_diffusion_csv, "--with", "stencil", "--steps", 6, "--report", page, "-o", json_path
    ).stdout
    assert "closed-form" in text and "unseen" not in text
    closed_form, stencil = json.loads(json_path.read_text())["models"]
    assert closed_form["error"]["future"] < 0.02 and stencil["error"]["future"] < 0.1
    assert stencil["smaller"][0]["parameters"] < stencil["parameters"]
    assert all(
        substring in page.read_text() for substring in ("against horizon", "against size", "stencil beside the data")
    )


def test_saved_network_is_accepted_as_model(eqfind, oscillator_csv, tmp_path):
    network = tmp_path / "node.json"
    assert (
        "parameters" in eqfind("train", oscillator_csv, "--model", "node", "-o", network, *SMALL_NETWORK_OPTIONS).stdout
    )
    assert json.loads(eqfind("validate", network, oscillator_csv, "--json").stdout)["error"] < 0.03
    setup = ["--domain", "t=0:6:25", "--start", "q=1,v=0"]
    learned, exact = (
        np.loadtxt(eqfind("simulate", model, *setup).stdout.splitlines()[1:], delimiter=",")
        for model in (network, OSCILLATOR)
    )
    assert abs(learned - exact).max() < 0.05


def test_stencil_network_runs_on_periodic_grid(eqfind, advection_diffusion_csv, tmp_path):
    network = tmp_path / "stencil.json"
    eqfind("train", advection_diffusion_csv, "--model", "stencil", "-o", network, "--steps", 8)
    setup = ["--domain", "t=0:1:3,x=0:2*pi:64", "--start", "c=1.3+0.6*sin(x)"]
    t, x, c = np.loadtxt(eqfind("simulate", network, *setup).stdout.splitlines()[1:], delimiter=",").T
    assert abs(c - 1.3 - 0.6 * np.exp(-0.05 * t) * np.sin(x - 0.8 * t)).max() < 0.03
    assert "periodic" in eqfind("simulate", network, *setup, "--boundary", "neumann", status=1).stderr


def test_stencil_network_is_stable_on_incompressible_flow(eqfind, tmp_path):
    flow = "u_t = -u*u_x - v*u_y - p_x + 0.05*(u_xx + u_yy); v_t = -u*v_x - v*v_y - p_y + 0.05*(v_xx + v_yy); 0 = u_x + v_y"
    setup = ["--domain", "t=0:3:19,x=0:2*pi:16,y=0:2*pi:16", "--start", "u=waves2,v=waves2", "--noise", 0.01]
    eqfind("simulate", flow, *setup, "--tolerance", 0.01, "-o", tmp_path / "flow.csv")
    arguments = ["--with", "stencil", "--equation", flow, "--width", 8, "--steps", 3, "--json"]
    stencil = parse_models(eqfind("compare", tmp_path / "flow.csv", *arguments))["stencil"]
    assert any("artificial diffusion" in note for note in stencil["notes"])
    assert stencil["error"]["future"] < 0.5
    defaults = eqfind("compare", tmp_path / "flow.csv", "--equation", flow, "--time-limit", 1e-6, "--json")
    assert list(parse_models(defaults)) == ["closed-form", "plain", "pinn", "clifford"]


def test_time_limit_is_shared_by_all_models(eqfind, oscillator_csv):
    arguments = ["--with", "node,residual,plain", "--equation", OSCILLATOR, "--time-limit", 1e-6, "--json"]
    models = parse_models(eqfind("compare", oscillator_csv, *arguments))
    assert all("before its training" in models[name]["failure"] for name in ("node", "residual", "plain"))


@pytest.mark.parametrize(
    ("equation", "expected_rivals"),
    [
        (OSCILLATOR, set()),
        ("q_tt = -q - 0.1*q_t", {"latent-node", "ct-rnn", "deep-markov"}),
        ("q_t = v; v_t = -q + noise(0.1)", {"neural-sde", "deep-markov"}),
    ],
)
def test_default_rivals_follow_the_system(eqfind, oscillator_csv, equation, expected_rivals):
    models = parse_models(eqfind("compare", oscillator_csv, "--equation", equation, "--time-limit", 1e-6, "--json"))
    assert models.keys() & {"latent-node", "ct-rnn", "neural-sde", "graph", "md-rnn", "deep-markov"} == expected_rivals
    assert "node" in models and ("pinn" in models) == ("noise" not in equation)
