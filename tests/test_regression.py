"""A quick part of the recovery suite, and the files that release 0.1.0 stored."""

import subprocess
import sys

import pytest
import yaml
from conftest import ROOT, TOOL

SUITE_CASES = {
    "ode": ["lorenz", "pendulum", "duffing_position_only", "driven_oscillator"],
    "pde": ["burgers", "damped_wave"],
    "messy": ["van_der_pol"],
    "scattered": ["advection_diffusion_1d"],
    "algebraic": ["sir"],
    "beyond": ["michaelis_menten", "quadratic_drag"],
    "snapshots": ["van_der_pol_snapshots"],
    "reported": ["slow_decay", "one_heat_mode"],
    "lawless": ["white_noise", "random_walk"],
}
ROUND_TRIP_CASES = {
    "ode": "duffing_position_only",
    "pde": "fisher_kpp",
    "drowned": "burgers",
    "messy": "lotka_volterra",
    "scattered": "burgers",
    "algebraic": "fast_equilibrium",
    "beyond": "michaelis_menten",
    "snapshots": "van_der_pol_snapshots",
    "reported": "one_heat_mode",
    "lawless": "white_noise",
    "hidden": "epidemic_infected_only",
    "stochastic": "mean_reversion",
    "delay": "mackey_glass",
    "discrete": "logistic_map",
    "composite": "two_tanks",
    "pdae": "navier_stokes_velocity_only",
    "graph": "epidemic_network",
    "nonsmooth": "bouncing_ball",
    "stiff": "stiff_kinetics",
    "few_sensors": "one_thermal_wave",
    "large": "duffing_chain_24_states",
}


def run_script(path, *arguments):
    process = subprocess.run(
        [sys.executable, "-B", ROOT / path, *arguments], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("group", SUITE_CASES)
def test_suite_group_is_recovered(group):
    selection = ["--group", group, "--case", *SUITE_CASES[group]]
    output = run_script("benchmarks/suite/score.py", "--tool", TOOL, *selection, "--need", "right>=1")
    assert group in output


def test_term_that_a_biased_screening_keeps_is_pruned():
    """At 50% noise, the screening of this record ranks no subset of its best structure."""
    selection = ["--group", "pde", "--case", "kuramoto_sivashinsky", "--seeds", "172"]
    assert "pde" in run_script("benchmarks/suite/score.py", "--tool", TOOL, *selection, "--need", "right>=1")


def test_discovered_models_can_be_simulated_and_validated():
    """benchmarks/suite/round_trip.py without a selection checks every case."""
    selection = ["--condition", "1", "--pair", *(f"{group}:{case}" for group, case in ROUND_TRIP_CASES.items())]
    output = run_script("benchmarks/suite/round_trip.py", "--tool", TOOL, *selection)
    assert f"0 of {len(ROUND_TRIP_CASES)} round trips failed" in output


def test_a_density_that_noise_makes_negative_can_be_simulated():
    selection = ["--condition", "4", "--pair", "pde:fisher_kpp"]
    assert "0 of 1 round trips failed" in run_script("benchmarks/suite/round_trip.py", "--tool", TOOL, *selection)


def test_every_group_has_a_round_trip_case():
    cases = yaml.safe_load((ROOT / "benchmarks" / "suite" / "cases.yaml").read_text())
    assert {group for case in cases.values() for group in case["groups"]} == set(ROUND_TRIP_CASES)


def test_files_of_release_0_1_0_open():
    assert run_script("tests/release-0.1.0/check.py", TOOL).strip() == "every stored file opens"


def test_ordinary_files_are_read_correctly():
    input_directory = ROOT / "tests" / "inputs"
    # The last five entries test the verdict, not the reader.
    names = list(yaml.safe_load((input_directory / "expected.yaml").read_text()))[:-5]
    output = run_script("benchmarks/suite/files.py", "--tool", TOOL, "--folder", input_directory, *names)
    assert f"{len(names)} of {len(names)} files right" in output
