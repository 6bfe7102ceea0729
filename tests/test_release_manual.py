"""The commands, files, C programs and Python examples in the manual of 0.1.0 still work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from conftest import ROOT, TOOL
from test_docs import extract_code_blocks, run_commands

MANUAL = "tests/release-0.1.0/manual.md"
BUILD_DIRECTORY = Path(TOOL).parent
DICTIONARY, MODEL, SIMULATION, STUDY, MIXED_STUDY = extract_code_blocks(MANUAL, "yaml")
# The tables that the manual mentions without making them: the model, and further options of simulate.
TABLES = {
    "snapshots": ["van-der-pol", "--domain", "t=0:0.5:3", "--runs", 30],
    "network": ["a_t = -a + b**2; b_t = -2*b + a*b", "--start", "a=-1:1,b=-1:1", "--domain", "t=0:0.1:2", "--runs", 60],
    "uptake": ["s_t = 0.5 - 2*s/(1 + s)", "--start", "s=5", "--domain", "t=0:10:101", "--noise", 0.01],
    "pendulums": ["q_tt = -9.81/l*sin(q)", "--start", "q=2,q_t=0", "--domain", "t=0:5:101", "--drive", "l=1"],
    "rig-1": ["speed_t = -0.8*speed + 3*voltage", "--start", "speed=0", "--domain", "t=0:9:91", "--drive", "voltage=sin(t)"],
}  # fmt: skip


@pytest.fixture(scope="module")
def directory(eqfind, tmp_path_factory):
    """The working directory after all commands of the manual have run."""
    path = tmp_path_factory.mktemp("manual")
    for name, arguments in TABLES.items():
        eqfind("simulate", *arguments, "-o", path / f"{name}.csv")
    rows = (path / "pendulums.csv").read_text().splitlines()[1:]
    (path / "pendulums.csv").write_text("t (s),q (rad),l (m),g (m/s^2)\n" + "".join(f"{row},9.81\n" for row in rows))
    (path / "study.yaml").write_text(STUDY)
    (path / "output.txt").write_text(run_commands(MANUAL, path))
    return path


def test_commands_find_the_documented_equations(directory):
    output = (directory / "output.txt").read_text()
    assert "c_t = -0.800" in output and "Angle_tt = -0.200" in output
    assert output.count("\nidentified") == 12


def test_yaml_files_are_accepted(eqfind, directory):
    (directory / "models").mkdir()
    (directory / "models" / "reactor.yaml").write_text(SIMULATION)
    (directory / "rig-2.csv").write_text((directory / "rig-1.csv").read_text())
    for name, text in {"dictionary": DICTIONARY, "model": MODEL, "mixed": MIXED_STUDY}.items():
        (directory / f"{name}.yaml").write_text(text)
    assert "x*c_x" in eqfind("terms", "plume.csv", "--dictionary", "dictionary.yaml", cwd=directory).stdout.replace(
        "c_x*x", "x*c_x"
    )
    assert "looks like noise" in eqfind("validate", "model.yaml", "plume.csv", cwd=directory).stdout
    table = eqfind("simulate", "models/reactor.yaml", "--domain", "t=0:0.01:2", cwd=directory).stdout
    assert len(table.splitlines()) == 1 + 3 * 2 * 128
    assert "decay" in eqfind("sweep", "mixed.yaml", "--dry-run", cwd=directory).stdout


@pytest.mark.parametrize("index", range(2))
def test_c_example_runs(directory, tmp_path, index):
    (tmp_path / "example.c").write_text(extract_code_blocks(MANUAL, "c")[index])
    flags = [f"-I{ROOT}/include", f"-L{BUILD_DIRECTORY}", f"-Wl,-rpath,{BUILD_DIRECTORY}", "-leqfind", "-lm"]
    subprocess.run(["cc", "-Wall", "-Werror", "example.c", *flags], cwd=tmp_path, check=True)
    assert "\nidentified" in subprocess.check_output([tmp_path / "a.out", directory / "plume.csv"], text=True)


def test_python_examples_run(directory):
    t, x, c = np.loadtxt(directory / "plume.csv", delimiter=",", skiprows=1).T.reshape(3, 101, 128)
    arrays = {"t": t[:, 0], "x": x[0], "c": c}
    np.savez(directory / "plume.npz", **arrays)
    scipy.io.savemat(directory / "plume.mat", arrays | {"usol": c.T + 0j})
    with scipy.io.netcdf_file(directory / "plume.nc", "w") as file:
        file.createDimension("t", 101), file.createDimension("x", 128)
        for name, values in arrays.items():
            file.createVariable(name, "d", ["t", "x"] if name == "c" else [name])[:] = values
    script = "".join(f"{code}assert model.verdict == 'identified'\n" for code in extract_code_blocks(MANUAL, "python"))
    variables = {"PYTHONPATH": str(ROOT / "tools/python"), "EQFIND_LIBRARY": str(BUILD_DIRECTORY / "libeqfind.so")}
    subprocess.run([sys.executable, "-B", "-c", script], cwd=directory, env=os.environ | variables, check=True)
