import json
import os

import numpy as np
import pytest


@pytest.fixture(scope="module")
def oscillator_csv(tmp_path_factory):
    t = np.linspace(0, 20, 401)
    q = np.exp(-0.1 * t) * np.cos(2 * t) + 0.003 * np.random.default_rng(1).standard_normal(t.size)
    path = tmp_path_factory.mktemp("cli") / "spring.csv"
    np.savetxt(path, np.c_[t, q], delimiter=",", header="t,q", comments="")
    return path


def test_discover_prints_text_and_saves_json_model(eqfind, oscillator_csv, tmp_path):
    text = eqfind("discover", oscillator_csv, "-o", tmp_path / "model.json").stdout
    assert "q_tt = " in text and "identified: " in text
    model = json.loads(eqfind("discover", "-", "--json", input=oscillator_csv.read_text()).stdout)
    assert model["equations"] == json.loads((tmp_path / "model.json").read_text())["equations"]
    terms = {term["term"]: term["coefficient"] for term in model["equations"][0]["terms"]}
    assert terms == pytest.approx({"q": -4.01, "q_t": -0.2}, rel=0.01)


def test_fit_and_terms(eqfind, oscillator_csv):
    model = json.loads(eqfind("fit", "q_tt = -k*q - d*q_t", oscillator_csv, "--json").stdout)
    assert model["constants"]["k"]["value"] == pytest.approx(4.01, rel=0.002)
    assert "sign(q_t)" in eqfind("terms", oscillator_csv, "--dictionary", "mechanics", "--order", 2).stdout.split()


def test_exit_status_distinguishes_input_and_usage_errors(eqfind, oscillator_csv):
    assert "absent.csv" in eqfind("discover", "absent.csv", status=1).stderr
    assert "guess" in eqfind("discover", oscillator_csv, "--method", "guess", status=2).stderr
    assert "overwrite" in eqfind("discover", oscillator_csv, "-o", oscillator_csv, status=2).stderr
    assert "Usage" in eqfind(status=2).stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="kernels are chosen this way only on x86-64")
def test_blas_kernel_override_is_respected_and_default_is_not_fallback(eqfind):
    assert "Nehalem" in eqfind("--version", env=os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}).stdout
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    assert "Prescott" not in eqfind("--version", env=environment).stdout


def test_thread_count_defaults_to_omp_num_threads(eqfind):
    """A call of OpenMP before its constructor once fixed the statically linked program at one thread."""
    table = eqfind("simulate", "advection-diffusion-1d", "--noise", 0.05).stdout
    variables = {"OMP_NUM_THREADS": "3", "OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "team size %N"}
    process = eqfind("discover", "-", input=table, env=os.environ | variables)
    assert "team size 3" in process.stdout + process.stderr
