#!/usr/bin/python3
"""Measures the graph, md-rnn and clifford networks against their targets, and exits with 1 if one is not met.

graph     trained on one graph at 2% noise: the rollout error on another graph of twice the size, at most 0.1
md-rnn    the future error in `compare` at 1% noise, under half of plain's
clifford  the same on navier_stokes, beside the same architecture over the real numbers with as many parameters
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
SCRIPT_DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(SCRIPT_DIRECTORY / "suite"))
import numpy as np
import yaml
from score import trials

# The equations, the initial conditions, the time axis and the node count.
GRAPH_SYSTEMS = {
    "kuramoto": ("p_t = 1 + 0.25*neighbors(sin(p_j - p))", "p=-3:3", "t=0:8:161", 30),
    "epidemic": ("i_t = -0.8*i + 0.4*neighbors((1 - i)*i_j)", "i=0:1", "t=0:4:101", 40),
    "fitzhugh-nagumo": (
        "u_t = u - u**3/3 - v + 0.08*neighbors(u_j - u); v_t = 0.2*u - 0.1*v + 0.06",
        "u=-2:2,v=-1:1",
        "t=0:30:301",
        25,
    ),
    "gene regulation": ("g_t = -g + 0.6*neighbors(g_j**2/(1 + g_j**2))", "g=0:3", "t=0:5:101", 30),
    "neural rates": ("r_t = -r + tanh(0.5*neighbors(r_j))", "r=-1:2", "t=0:5:101", 30),
}
FIELD_CASES = {
    "md-rnn": ["advection_diffusion_1d", "fitzhugh_nagumo_1d", "advection_diffusion_2d", "fitzhugh_nagumo_2d"],
    "clifford": ["navier_stokes"],
}
MAX_GRAPH_ERROR = 0.1


def run_eqfind(options: argparse.Namespace, *arguments: object) -> tuple[str, float]:
    """The standard output and the CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    output = subprocess.check_output([options.tool, *map(str, arguments), "--threads", "1"], text=True)
    return output, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def write_random_graph(path: Path, node_count: int, rng: np.random.Generator) -> None:
    """A ring with random chords, undirected, of mean degree 4."""
    edges = {(node, (node + 1) % node_count) for node in range(node_count)}
    while len(edges) < 2 * node_count:
        source, target = (int(node) for node in rng.choice(node_count, 2, replace=False))
        if (target, source) not in edges:
            edges.add((source, target))
    path.write_text("source,target\n" + "".join(f"{a},{b}\n{b},{a}\n" for a, b in sorted(edges)))


def check_graph_transfer(options: argparse.Namespace, work_directory: Path) -> bool:
    rng, errors = np.random.default_rng(options.seed), []
    for name, (equations, start, domain, node_count) in GRAPH_SYSTEMS.items():
        data_arguments = []
        for size, noise in ((node_count, 0.02), (2 * node_count, 0)):
            edges, table = work_directory / f"{name}{size}.edges", work_directory / f"{name}{size}.csv"
            write_random_graph(edges, size, rng)
            setup = ["--start", start, "--domain", domain, "--runs", 2, "--seed", rng.integers(1000), "--noise", noise]
            run_eqfind(options, "simulate", equations, "--graph", edges, *setup, "-o", table)
            data_arguments.append([table, "--graph", edges])
        network = work_directory / f"{name}.json"
        seconds = run_eqfind(options, "train", *data_arguments[0], "--model", "graph", "-o", network)[1]
        errors.append(json.loads(run_eqfind(options, "validate", network, *data_arguments[1], "--json")[0])["error"])
        print(
            f"graph, {name:18}{2 * node_count} nodes: error {errors[-1]:.3f}  (trained in {seconds:.1f} s)", flush=True
        )
    return bool(max(errors) <= MAX_GRAPH_ERROR)


def measure_future_error(options: argparse.Namespace, label: str, table: Path, model: str, *arguments: object) -> float:
    with table.open() as file:
        fields = [column for column in file.readline().strip().split(",") if column not in ("t", "x", "y")]
    equations = ";".join(f"{field}_t = 0" for field in fields)  # skips discovery
    output, seconds = run_eqfind(
        options, "compare", table, "--with", model, "--equation", equations, "--json", *arguments
    )
    row: dict[str, Any] = json.loads(output)["models"][-1]
    error = float(row["error"]["future"] or np.inf)
    print(f"{label:44}future error {error:.3f} with {row['parameters']} parameters  ({seconds:.1f} s)", flush=True)
    return error


def check_forecast(options: argparse.Namespace, model: str, work_directory: Path) -> bool:
    cases, is_met = yaml.safe_load((SCRIPT_DIRECTORY / "suite" / "cases.yaml").read_text()), True
    for name in FIELD_CASES[model]:
        table = next(trials({name: cases[name]}, {cases[name]["groups"][0]: [{"noise": 0.01}]}, [options.seed])).csv
        error = measure_future_error(options, f"{name}, {model}", table, model)
        if model == "clifford":
            scalar_table = work_directory / "scalars.csv"  # without the names u and v, no field is a vector
            scalar_table.write_text(table.read_text().replace("u,v", "a,b", 1))
            measure_future_error(options, f"{name}, real-valued", scalar_table, model, "--width", 12)
        if not options.skip_plain:
            is_met &= error < measure_future_error(options, f"{name}, plain", table, "plain") / 2
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="graph, md-rnn or clifford; all by default")
    parser.add_argument("--seed", type=int, default=1, help="of the data")
    parser.add_argument("--skip-plain", action="store_true", help="omit the baseline, which takes most of the time")
    parser.add_argument("--tool", default=str(SCRIPT_DIRECTORY.parent / "build" / "eqfind"))
    options = parser.parse_args()
    if unknown := set(options.checks) - {"graph", *FIELD_CASES}:
        parser.error(f"unknown check {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as work_directory:
        results = [
            check_graph_transfer(options, Path(work_directory))
            if check == "graph"
            else check_forecast(options, check, Path(work_directory))
            for check in options.checks or ["graph", *FIELD_CASES]
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
