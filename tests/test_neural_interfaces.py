"""Every neural model in `train`, `validate`, `sweep` and Python, on a system that it accepts."""

import csv
import json
import math
import os
import sys
from pathlib import Path

import pytest
from conftest import ROOT, TOOL

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools" / "python"))
import eqfind as library

SYSTEMS = {
    "ode": {"model": "q_t = v; v_t = -q", "domain": "t=0:6:41", "start": "q=0.5:1.5,v=-1:1", "runs": 2},
    "input": {"model": "driven-oscillator", "domain": "t=0:6:61"},
    "line": {"model": "advection-diffusion-1d", "domain": "t=0:1:16,x=0:2*pi:32"},
    "plane": {"model": "c_t = 0.1*(c_xx + c_yy)", "domain": "t=0:1:12,x=0:2*pi:12,y=0:2*pi:12", "start": "c=waves1"},
    "graph": {"model": "u_t = neighbors(u_j - u)", "domain": "t=0:2:21", "start": "u=-1:1", "graph": "edges.csv"},
}
SYSTEM_NAMES = {
    "state-space": "input",
    "ncde": "input",
    "hidden": "line",
    "stencil": "line",
    "md-rnn": "line",
    "clifford": "plane",
    "graph": "graph",
}
SIZE = {"width": 3, "steps": 3}


@pytest.fixture(autouse=True)
def edge_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("source,target\n0,1\n1,2\n2,3\n3,0\n0,2\n")


@pytest.mark.parametrize("model", library.list_neural_models())
def test_python_and_command_line_train_the_same_network(eqfind, model):
    name = SYSTEM_NAMES.get(model, "ode")
    options = dict(SYSTEMS[name])
    eqfind("simulate", options.pop("model"), *(f"--{key}={value}" for key, value in options.items()), "-o", "data.csv")
    roles = {"input": {"input": "force"}, "graph": {"graph": "edges.csv"}}.get(name, {})
    settings = SIZE | roles | ({"equation": "q_t = v; v_t = -k*q"} if model == "hidden-quantity" else {})
    arguments = [f"--{key}={value}" for key, value in settings.items()]
    eqfind("train", "data.csv", "--model", model, *arguments, "--seed", 1, "-o", "command.json")
    library.train("data.csv", model, "python.json", seed=1, **settings)
    assert Path("command.json").read_text() == Path("python.json").read_text()
    role_arguments = [f"--{key}={value}" for key, value in roles.items()]
    expected = json.loads(eqfind("validate", "command.json", "data.csv", *role_arguments, "--json").stdout)["error"]
    assert library.validate("python.json", "data.csv", **roles).error == pytest.approx(expected, rel=1e-3)


def test_sweep_scores_every_model():
    models = [model for model in library.list_neural_models() if model != "hidden-quantity"]  # it needs a given form
    systems = [
        system | {"name": name, "neural": [{"model": m} | SIZE for m in models if SYSTEM_NAMES.get(m, "ode") == name]}
        for name, system in SYSTEMS.items()
    ]
    Path("study.yaml").write_text(json.dumps({"systems": systems, "noise": 0.01}))
    library.sweep("study.yaml", "study")
    with open("study/results.csv") as table:
        errors = {row["neural"]: row["between_error"] for row in csv.DictReader(table) if row["neural"]}
    assert {model for model, error in errors.items() if error and math.isfinite(float(error))} == set(models)
