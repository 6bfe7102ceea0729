"""Discovery and validation for many states, and for long tables."""

import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, TOOL

STATE_COUNT = 18


def get_terms(model):
    return {e["lhs"]: {term["term"]: term["coefficient"] for term in e["terms"]} for e in model["equations"]}


def simulate_system(eqfind, path, equations, start, domain, *options):
    model = "; ".join(f"{name}_t = {rhs}" for name, rhs in equations.items())
    starts = ",".join(f"{name}={start}" for name in equations)
    eqfind("simulate", model, "--start", starts, "--domain", domain, *options, "-o", path)
    return path


def create_lorenz96(state_count):
    """Returns the right-hand sides, and the coefficient of each of their terms."""
    names = [f"s{i:02}" for i in range(state_count)]
    factors = {name: (names[(i + 1) % state_count], names[i - 1], names[i - 2]) for i, name in enumerate(names)}
    equations = {name: f"({a} - {c})*{b} - {name} + 8" for name, (a, b, c) in factors.items()}
    terms = {
        f"{name}_t": {"1": 8, name: -1, "*".join(sorted((a, b))): 1, "*".join(sorted((b, c))): -1}
        for name, (a, b, c) in factors.items()
    }
    return equations, terms


def test_products_are_kept_and_thread_count_changes_nothing(eqfind, tmp_path):
    equations, expected = create_lorenz96(STATE_COUNT)
    path = simulate_system(eqfind, tmp_path / "lorenz96.csv", equations, "-3:8", "t=0:8:600", "--noise", 0.005)
    outputs = [eqfind("discover", path, "--json", "--threads", count).stdout for count in (1, 2)]
    assert outputs[0] == outputs[1]
    terms = get_terms(json.loads(outputs[0]))
    for lhs, expected_terms in expected.items():
        assert terms[lhs] == pytest.approx(expected_terms, rel=0.03)


@pytest.mark.parametrize("seed", [3, 6, 7, 8])
def test_short_record_of_many_chaotic_states_is_identified(eqfind, tmp_path, seed):
    """Some pairs of products nearly cancel, and chaos amplifies the error of the smoothed initial state."""
    equations, expected = create_lorenz96(40)
    options = ["--noise", 0.02, "--seed", seed]
    path = simulate_system(eqfind, tmp_path / "lorenz96.csv", equations, "-3:8", "t=0:8:800", *options)
    model = json.loads(eqfind("discover", path, "--json").stdout)
    terms = get_terms(model)
    for lhs, expected_terms in expected.items():
        assert terms[lhs] == pytest.approx(expected_terms, rel=0.05)
    assert model["verdict"] == "identified"


def test_pairwise_sines_are_found(eqfind, tmp_path):
    couplings = {f"p{i}": f"sin(p{(i + 5) % STATE_COUNT} - p{i})" for i in range(STATE_COUNT)}
    equations = {name: f"{1 + 0.13 * i} + 0.3*{coupling}" for i, (name, coupling) in enumerate(couplings.items())}
    path = simulate_system(
        eqfind, tmp_path / "phases.csv", equations, "-3:3", "t=0:6:150", "--runs", 4, "--noise", 0.005
    )
    for terms in get_terms(json.loads(eqfind("discover", path, "--json").stdout)).values():
        assert [value for term, value in terms.items() if term != "1"] == pytest.approx([0.3], rel=0.15)


def test_random_walks_get_no_equation(eqfind, tmp_path):
    table = np.column_stack([np.arange(300), np.random.default_rng(1).standard_normal((300, 20)).cumsum(0)])
    np.savetxt(
        tmp_path / "walks.csv", table, delimiter=",", header="t," + ",".join("abcdefghijklmnopqrsu"), comments=""
    )
    assert json.loads(eqfind("discover", tmp_path / "walks.csv", "--json").stdout)["verdict"] == "none"


def test_long_table_pools_all_blocks(eqfind, tmp_path):
    """Each run's amplitude is free, so the standard error falls with the square root of the sample count."""
    errors = []
    for run_count in (100, 600):
        path = tmp_path / f"decay{run_count}.csv"
        eqfind(
            "simulate",
            "u_t = -u",
            "--start",
            "u=1:2",
            "--domain",
            "t=0:3:1000",
            "--runs",
            run_count,
            "--noise",
            0.02,
            "-o",
            path,
        )
        (term,) = json.loads(eqfind("discover", path, "--json").stdout)["equations"][0]["terms"]
        assert term["coefficient"] == pytest.approx(-1, abs=4 * term["stderr"])
        errors.append(term["stderr"])
    assert errors[0] / errors[1] == pytest.approx(np.sqrt(6), rel=0.1)


def test_partitioned_runs_do_not_depend_on_thread_count(eqfind, tmp_path):
    """With 36,000 samples, the trajectory filter and the smoother split the runs into four parts."""
    path = tmp_path / "table.csv"
    settings = ["--start", "p=-2:2,q=-2:2", "--domain", "t=0:12:400", "--runs", 90, "--noise", 0.02]
    eqfind("simulate", "p_t = q; q_t = q - p - p**2*q", *settings, "-o", path)
    outputs = [eqfind("discover", path, "--json", "--threads", count).stdout for count in (1, 2)]
    assert outputs[0] == outputs[1]
    model = json.loads(outputs[0])
    coefficients = {term["term"]: term["coefficient"] for term in model["equations"][1]["terms"]}
    assert model["verdict"] == "identified"
    assert coefficients == pytest.approx({"q": 1, "p": -1, "p**2*q": -1}, rel=0.005)


@pytest.mark.parametrize(
    ("equation", "domain"),
    [
        ("{self}_t = ({next} - {second})*{previous} - {self} + 8*{factor}", "t=0:6:301"),
        ("{self}_tt = {next} + {previous} - 2*{self} - {factor}*sin({self})", "t=0:30:301"),
        ("{self}_next = 0.8*{factor}*cos(2.2*{self}) + 0.3*({next} - {previous})", "t=0:200:201"),
    ],
    ids=["lorenz96", "second_order", "map"],
)
def test_validation_fits_the_initial_state_of_many_states(eqfind, tmp_path, equation, domain):
    names = [f"s{i:02}" for i in range(STATE_COUNT + 6)]

    def create_model(factor):
        return "; ".join(
            equation.format(
                self=name, next=names[i + 1 - len(names)], previous=names[i - 1], second=names[i - 2], factor=factor
            )
            for i, name in enumerate(names)
        )

    path = tmp_path / "ring.csv"
    starts = ",".join(f"{name}=-1:1" for name in names)
    eqfind("simulate", create_model(1), "--start", starts, "--domain", domain, "--noise", 0.02, "--seed", 7, "-o", path)
    right, wrong = (
        json.loads(eqfind("validate", create_model(k), path, "--wide", "fields", "--json").stdout) for k in (1, 1.1)
    )
    assert right["noise_like"]
    assert right["error"] < 0.0205
    assert wrong["error"] > 0.03
    assert not wrong["noise_like"]


def test_validation_avoids_phase_slips_of_many_oscillators(eqfind, tmp_path):
    """A phase grows to many turns, so a slip is small against its variation and large against its noise."""
    count, path = 30, tmp_path / "phases.csv"
    model = ";".join(
        f"u{i}_t = {1 + 0.05 * i} + 0.4*sin(u{(i + 1) % count} - u{i}) + 0.4*sin(u{(i + 7) % count} - u{i})"
        for i in range(count)
    )
    starts = ",".join(f"u{i}=-1:1" for i in range(count))
    eqfind("simulate", model, "--start", starts, "--domain", "t=0:40:401", "--noise", 0.005, "--seed", 23, "-o", path)
    assert json.loads(eqfind("validate", model, path, "--wide", "fields", "--json").stdout)["error"] < 0.0052


def test_residual_test_allows_for_the_number_of_fields(eqfind, tmp_path):
    """On this seed, one of the 100 noise estimates is a third too low."""
    count, path = 100, tmp_path / "chain.csv"
    form = "; ".join(f"u{i}_t = a*u{(i + 1) % count} - sin(u{(i - 1) % count})" for i in range(count))
    starts, model = ",".join(f"u{i}=-1:1" for i in range(count)), form.replace("a*", "0.5*")
    eqfind("simulate", model, "--start", starts, "--domain", "t=0:4:101", "--noise", 0.02, "--seed", 6, "-o", path)
    assert json.loads(eqfind("fit", form, path, "--json").stdout)["verdict"] == "identified"
    for factor, is_expected in ((1, True), (0.7, False)):
        changed = model.replace("sin(u5)", f"{factor}*sin(u5)")
        assert json.loads(eqfind("validate", changed, path, "--json").stdout)["noise_like"] == is_expected


def test_budget_suffices_for_a_sparse_network_from_pairs_of_snapshots():
    command = [
        sys.executable,
        ROOT / "benchmarks" / "koopman_network.py",
        "--tool",
        TOOL,
        "--method",
        "auto",
        "--seeds",
        "1",
    ]
    assert "120 of 120 terms (100.0%), 0 false, identified" in subprocess.check_output(command, text=True)
