"""An output never replaces a file of another kind."""

import os
import subprocess

import pytest
from conftest import ROOT, TOOL

DATA, MODEL = ROOT / "tests/release-0.1.0/pendulum.csv", ROOT / "tests/release-0.1.0/pendulum.json"
MEASUREMENTS = "t,voltage\n0,1.5\n1,2.5\n"
SIMULATE = ["simulate", "u_t = -u", "--domain", "t=0:1:11", "--start", "u=1"]
NETWORK_SIZE = ["--width", 2, "--steps", 1]
COMMANDS = {
    "model": ["discover", DATA, "-o"],
    "report": ["discover", DATA, "--report"],
    "validation": ["validate", MODEL, DATA, "-o"],
    "network": ["train", DATA, "--model", "node", *NETWORK_SIZE, "-o"],
    "comparison": ["compare", DATA, "--with", "node", *NETWORK_SIZE, "-o"],
    "table": [*SIMULATE, "-o"],
    "simulation": [*SIMULATE, "--json", "-o"],
    "terms": ["terms", DATA, "-o"],
    "terms-json": ["terms", DATA, "--json", "-o"],
} | {language: ["export", MODEL, "--as", language, "-o"] for language in ("latex", "python", "c", "matlab")}


@pytest.fixture
def measurement_path(tmp_path):
    path = tmp_path / "trial1.csv"
    path.write_text(MEASUREMENTS)
    return path


@pytest.mark.parametrize("kind", COMMANDS)
def test_output_replaces_only_its_own_kind(eqfind, measurement_path, kind):
    refusal = eqfind(*COMMANDS[kind], measurement_path, status=2)
    assert "trial1.csv" in refusal.stderr and "--force" in refusal.stderr and not refusal.stdout
    assert measurement_path.read_text() == MEASUREMENTS
    eqfind(*COMMANDS[kind], measurement_path, "--force")
    assert measurement_path.read_text() != MEASUREMENTS
    eqfind(*COMMANDS[kind], measurement_path)
    eqfind(*COMMANDS["validation" if kind == "model" else "model"], measurement_path, status=2)


def test_refusal_precedes_the_work(eqfind, measurement_path):
    assert "--force" in eqfind("discover", "absent.csv", "--report", measurement_path, status=2).stderr
    assert "missing/m.json" in eqfind("discover", "absent.csv", "-o", "missing/m.json", status=1).stderr
    assert "missing/plots" in eqfind("discover", "absent.csv", "--plots", "missing/plots", status=1).stderr
    blow_up = ["simulate", "u_t = u**2", "--domain", "t=0:5:9", "--start", "u=1"]
    assert "header 't,u'" in eqfind(*blow_up, "-o", measurement_path, status=2).stderr


def test_plots_replace_only_figures(eqfind, tmp_path):
    for _ in range(2):
        eqfind(*SIMULATE, "--plots", f"{tmp_path}/plots/")
    for path in sorted(tmp_path.glob("plots/*")):
        path.write_text(MEASUREMENTS)
        assert path.name in eqfind(*SIMULATE, "--plots", path.parent, status=2).stderr
        assert path.read_text() == MEASUREMENTS
        eqfind(*SIMULATE, "--plots", path.parent, "--force")
        assert path.read_text() != MEASUREMENTS


@pytest.mark.parametrize("name", ["results.csv", "summary.csv", "report.html", "trials/index.json"])
def test_sweep_keeps_foreign_file_in_its_own_directory(eqfind, tmp_path, name):
    (tmp_path / "s.yaml").write_text("systems: [logistic]\npredict: none")
    command, path = ["sweep", tmp_path / "s.yaml", "-o", tmp_path / "out"], tmp_path / "out" / name
    eqfind(*command)
    path.write_text(MEASUREMENTS)
    assert "--force" in eqfind(*command, status=2).stderr and path.read_text() == MEASUREMENTS
    eqfind(*command, "--force")
    assert path.read_text() != MEASUREMENTS


@pytest.mark.parametrize("device", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_device_appends(measurement_path, device):
    with measurement_path.open("a") as log:
        subprocess.run([TOOL, *SIMULATE, "-o", device], stdout=log, check=True)
    assert measurement_path.read_text().startswith(MEASUREMENTS + "t,u\n0,1\n")


def test_read_only_file_is_never_replaced(eqfind, measurement_path):
    measurement_path.chmod(0o444)
    assert "read-only" in eqfind(*SIMULATE, "-o", measurement_path, "--force", status=1).stderr
    assert measurement_path.read_text() == MEASUREMENTS


def test_dangling_link_is_followed_and_loop_is_an_error(eqfind, tmp_path):
    (tmp_path / "link").symlink_to("target.csv")
    eqfind(*SIMULATE, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target.csv").read_text().startswith("t,u\n")
    (tmp_path / "loop").symlink_to("loop")
    assert "symbolic links" in eqfind(*SIMULATE, "-o", tmp_path / "loop", status=1).stderr


def test_longest_name_and_empty_file_are_accepted(eqfind, tmp_path):
    path = tmp_path / ("n" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    path.touch(0o600)
    eqfind(*SIMULATE, "-o", path)
    assert path.read_text().startswith("t,u\n") and path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]
