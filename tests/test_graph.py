"""Dynamics on a graph, in every command. The reference solutions come from SciPy."""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, TOOL
from scipy.integrate import solve_ivp

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools" / "python"))
import eqfind as library

NAMES = ["7", "07", "7.0", "NA", "a b", "x,y", *(f"n{i}" for i in range(8))]
TIMES = np.linspace(0, 4, 81)
RNG = np.random.default_rng(1)
WEIGHTS = RNG.uniform(0.5, 1.5, (len(NAMES),) * 2) * (RNG.random((len(NAMES),) * 2) < 0.25) * (1 - np.eye(len(NAMES)))
EDGES = [(NAMES[source], NAMES[target], WEIGHTS[target, source]) for target, source in np.argwhere(WEIGHTS)]
DIFFUSION = "u_t = u - u**3 + 0.3*neighbors(u_j - u)"
RATES = {
    "diffusion": lambda u: u - u**3 + 0.3 * (WEIGHTS @ u - WEIGHTS.sum(1) * u),
    "phases": lambda u: 1 + 0.4 * (WEIGHTS * np.sin(u[None] - u[:, None])).sum(1),
    "saturation": lambda u: -u + 0.7 * WEIGHTS @ (u**2 / (2.5 + u**2)),
}


def write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def solve_runs(name, noise):
    """Returns u as [run][node][time]."""
    rng = np.random.default_rng(2)
    starts = rng.uniform(-2, 2, (2, len(NAMES)))
    runs = np.array(
        [solve_ivp(lambda _, u: RATES[name](u), (0, 4), u, t_eval=TIMES, rtol=1e-10, atol=1e-12).y for u in starts]
    )
    return runs + noise * runs.std() * rng.standard_normal(runs.shape)


def list_rows(runs):
    return [
        (run + 1, TIMES[i], NAMES[node], runs[run, node, i]) for run, i, node in np.ndindex(2, len(TIMES), len(NAMES))
    ]


@pytest.fixture
def edges(tmp_path):
    return write_table(tmp_path / "edges.csv", ["source", "target", "weight"], EDGES)


@pytest.fixture
def write_samples(tmp_path):
    return lambda name, noise=0.01: write_table(
        tmp_path / "nodes.csv", ["run", "t", "node", "u"], list_rows(solve_runs(name, noise))
    )


def get_terms(model):
    return {term["term"]: term["coefficient"] for term in model["equations"][0]["terms"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("diffusion", {"u": 1, "u**3": -1, "neighbors(u_j)": 0.3, "u*neighbors(1)": -0.3}),
        ("phases", {"1": 1, "neighbors(sin(-u + u_j))": 0.4}),
    ],
)
def test_discovered_model_validates(eqfind, edges, write_samples, tmp_path, name, expected):
    samples, path = write_samples(name), tmp_path / "model.json"
    eqfind("discover", samples, "--graph", edges, "-o", path)
    model = json.loads(path.read_text())
    assert model["verdict"] == "identified" and not model.get("inputs")
    assert get_terms(model) == pytest.approx(expected, rel=0.03)
    validation = json.loads(eqfind("validate", path, samples, "--graph", edges, "--json").stdout)
    assert validation["error"] == pytest.approx(0.01, rel=0.2)


def test_validation_does_not_use_measured_neighbors(eqfind, edges, write_samples):
    """The error of a wrong coupling is that of the coupled simulation from the same initial state."""
    samples, model = write_samples("diffusion", 0), "u_t = u - u**3 + 0.1*neighbors(u_j)"
    rows = list(csv.DictReader(eqfind("simulate", model, "--like", samples, "--graph", edges).stdout.splitlines()))
    simulated = np.array(
        [[[float(r["u"]) for r in rows if (r["run"], r["node"]) == (run, n)] for n in NAMES] for run in "12"]
    )
    measured = solve_runs("diffusion", 0)
    validation = json.loads(eqfind("validate", model, samples, "--graph", edges, "--json", "--keep-start").stdout)
    assert validation["error"] == pytest.approx(
        np.sqrt(np.mean((simulated - measured) ** 2)) / measured.std(), rel=1e-3
    )


def test_simulation_matches_reference(eqfind, edges, write_samples):
    output = eqfind("simulate", DIFFUSION, "--like", write_samples("diffusion", 0), "--graph", edges).stdout
    actual = {(int(r["run"]), float(r["t"]), r["node"]): float(r["u"]) for r in csv.DictReader(output.splitlines())}
    expected = {row[:3]: row[3] for row in list_rows(solve_runs("diffusion", 0))}
    assert [actual[key] for key in sorted(actual)] == pytest.approx(
        [expected[key] for key in sorted(expected)], abs=1e-6
    )


@pytest.mark.parametrize("command", ["fit", "discover"])
def test_constant_inside_sum_is_estimated(eqfind, edges, write_samples, command):
    coupling = "u_t = b*neighbors(u_j**2/(k + u_j**2))"
    arguments = [f"{coupling} - a*u"] if command == "fit" else ["--known", f"{coupling} + ..."]
    model = json.loads(
        eqfind(command, *arguments, write_samples("saturation", 0.002), "--graph", edges, "--json").stdout
    )
    assert len(get_terms(model)) == 2 and get_terms(model)["u"] == pytest.approx(-1, rel=0.01)
    assert model["constants"]["k"]["value"] == pytest.approx(2.5, rel=0.05)


def test_exported_functions_give_the_rate(eqfind):
    namespace = {}
    exec(eqfind("export", "u_t = -u + 2*neighbors(u_j**2)", "--as", "python").stdout, namespace)  # noqa: S102
    assert list(namespace["model_edge_terms"](0, [1], 0, 3)) == [9]
    assert list(namespace["model"](0, [1], 9, 0)) == [17]


def test_sweep_recovers_model(eqfind, edges, tmp_path):
    system = {"model": DIFFUSION, "graph": edges.name, "domain": "t=0:4:161", "start": "u=-2:2", "runs": 2}
    (tmp_path / "plan.json").write_text(
        json.dumps({"systems": [system], "noise": [0.005], "sampling": [{"times": 0.7}]})
    )
    eqfind("sweep", tmp_path / "plan.json", "-o", tmp_path / "results")
    with open(tmp_path / "results" / "results.csv") as file:
        assert [row["right"] for row in csv.DictReader(file)] == ["1"]


def test_python_takes_edges_and_names_in_memory():
    table = library.simulate(DIFFUSION, graph=EDGES, domain="t=0:4:81", start="u=-2:2", runs=2, noise=0.005)
    assert set(table["node"]) == set(NAMES)
    assert library.discover(table, graph=EDGES).coefficient("u_t", "neighbors(u_j)") == pytest.approx(0.3, rel=0.03)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to\n7,07\n", "no column source"),
        ("source,target\n", "no edge"),
        ("source,target,weight\n7,07,heavy\n", "line 2: the weight 'heavy'"),
        ("source,target\n7\n", "line 2: 1 cells"),
        ("source,target\n7,absent\n", "node absent of the graph has no samples"),
    ],
)
def test_invalid_edge_list_is_reported(eqfind, write_samples, tmp_path, text, message):
    (tmp_path / "invalid.csv").write_text(text)
    assert (
        message in eqfind("discover", write_samples("diffusion"), "--graph", tmp_path / "invalid.csv", status=1).stderr
    )


def test_sum_requires_graph(eqfind):
    assert "--graph" in eqfind("simulate", DIFFUSION, "--domain", "t=0:1", "--start", "u=1", status=1).stderr
