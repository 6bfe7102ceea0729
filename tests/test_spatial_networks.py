"""The graph, md-rnn and clifford networks on nonlinear systems, in every command."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, TOOL

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools" / "python"))
import eqfind as library

PHASES = ["p_t = 1 + neighbors(sin(p_j - p))", "--domain", "t=0:3:31", "--start", "p=-2:2", "--runs", 3]
FISHER = ["u_t = 0.05*u_xx + u*(1 - u)", "--domain", "t=0:3:31,x=0:2*pi:48", "--start", "u=0.4+0.15*waves3"]
BURGERS = ["u_t = -u*u_x - v*u_y + 0.2*(u_xx + u_yy); v_t = -u*v_x - v*v_y + 0.2*(v_xx + v_yy)", "--tolerance", 0.01]
BURGERS += ["--domain", "t=0:1:11,x=0:2*pi:16,y=0:2*pi:16", "--start", "u=0.5*waves1,v=0.5*waves1"]
SIMULATIONS = {"graph": PHASES, "md-rnn": [*FISHER, "--runs", 2], "clifford": [*BURGERS, "--runs", 3]}


def write_graph(path, node_count):
    """A directed ring with chords of several weights; its last node has no incoming edge."""
    edges = [(node + 1, node, 0.5) for node in range(node_count - 1)]
    edges += [((3 * node + 4) % node_count, node, 0.2 + 0.1 * (node % 3)) for node in range(0, node_count - 1, 2)]
    path.write_text("source,target,weight\n" + "".join(f"{a},{b},{weight}\n" for a, b, weight in edges))
    return path


@pytest.fixture(scope="module")
def datasets(eqfind, tmp_path_factory):
    """The arguments that name each model's training data and its test data, whose graph has twice the size."""
    directory, arguments = tmp_path_factory.mktemp("spatial"), {}
    for model, simulation in SIMULATIONS.items():
        for seed in (1, 2):
            table = directory / f"{model}{seed}.csv"
            graph = ["--graph", write_graph(directory / f"edges{seed}.csv", 11 * seed)] if model == "graph" else []
            eqfind("simulate", *simulation, *graph, "--seed", seed, "-o", table)
            arguments.setdefault(model, []).append([table, *graph])
    return arguments


@pytest.fixture(scope="module")
def networks(eqfind, datasets, tmp_path_factory):
    paths = {model: tmp_path_factory.mktemp("networks") / f"{model}.json" for model in SIMULATIONS}
    for model, path in paths.items():
        eqfind("train", *datasets[model][0], "--model", model, "--steps", 120, "--threads", 1, "-o", path)
    return paths


@pytest.mark.parametrize("model", SIMULATIONS)
def test_saved_network_predicts_new_initial_conditions(eqfind, datasets, networks, model):
    result = json.loads(eqfind("validate", networks[model], *datasets[model][1], "--json").stdout)
    assert result["error"] < 0.1


@pytest.mark.parametrize("model", SIMULATIONS)
def test_simulation_without_table_agrees_with_equations(eqfind, datasets, networks, model):
    setup = [*SIMULATIONS[model][1:], *datasets[model][1][1:], "--seed", 2]
    actual = np.loadtxt(io.StringIO(eqfind("simulate", networks[model], *setup).stdout), delimiter=",", skiprows=1)
    expected = np.loadtxt(datasets[model][1][0], delimiter=",", skiprows=1)
    assert np.std(actual[:, -1] - expected[:, -1]) < 0.15 * np.std(expected[:, -1])


@pytest.mark.parametrize("model", SIMULATIONS)
def test_damaged_file_is_rejected(eqfind, datasets, networks, tmp_path, model):
    document = json.loads(networks[model].read_text())
    for change in [{"width": 5}, {"diffusion": -1}, {"axes": "tx" if model != "md-rnn" else "t"}]:
        body = document["body"] | change
        (tmp_path / "network.json").write_text(json.dumps(document | {"body": body}))
        assert "damaged" in eqfind("validate", tmp_path / "network.json", *datasets[model][0], status=1).stderr


def test_compare_runs_graph_network_under_measured_neighbors(eqfind, datasets):
    arguments = [
        "compare",
        *datasets["graph"][0],
        "--with",
        "graph",
        "--equation",
        PHASES[0],
        "--steps",
        60,
        "--json",
        "--threads",
        1,
    ]
    errors = json.loads(eqfind(*arguments).stdout)["models"][-1]["error"]
    assert max(errors["between"], errors["future"], errors["unseen"]) < 0.15


def test_python_trains_graph_network(datasets, tmp_path):
    table, _, edges = datasets["graph"][0]
    library.train(table, "graph", tmp_path / "network.json", graph=edges, steps=40)
    assert library.validate(tmp_path / "network.json", table, graph=edges).error < 0.2


def test_clifford_finds_vector_fields_by_name(eqfind, datasets, tmp_path):
    for names, note in (("Bx,By", "Vector fields: (Bx, By)"), ("a,b", "real-valued")):
        (tmp_path / "renamed.csv").write_text(datasets["clifford"][0][0].read_text().replace("u,v", names, 1))
        assert note in eqfind("train", tmp_path / "renamed.csv", "--model", "clifford", "--steps", 1).stdout


def test_unsuitable_data_is_refused(eqfind, datasets, networks, tmp_path):
    line, nodes = datasets["md-rnn"][0][0], datasets["graph"][0]
    assert "--graph" in eqfind("train", line, "--model", "graph", status=1).stderr
    assert "at least 2 space axes; got 1" in eqfind("train", line, "--model", "clifford", status=1).stderr
    assert "at least 1 space axis; got 0" in eqfind("train", *nodes, "--model", "md-rnn", status=1).stderr
    assert "--graph" in eqfind("simulate", networks["graph"], *PHASES[1:], status=1).stderr
    assert "periodic" in eqfind("simulate", networks["md-rnn"], *FISHER[1:], "--boundary", "neumann", status=1).stderr
    t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 12), np.linspace(1, 2, 20) ** 2, indexing="ij"))
    np.savetxt(
        tmp_path / "uneven.csv", np.column_stack([t, x, np.sin(x - t)]), delimiter=",", header="t,x,u", comments=""
    )
    assert "uniform spacing along x" in eqfind("train", tmp_path / "uneven.csv", "--model", "md-rnn", status=1).stderr
