#!/usr/bin/python3
"""Score the sequence models on the suite's `hidden` and `stochastic` cases.

forecast   the error on the last two thirds of an unseen run, from its first third, and that of `validate` on all of it
sde        the errors of neural-sde's drift and diffusion at the samples
coverage   the held-out samples inside the 95% predictive interval of `compare`. The model may be `closed-form`,
           or `true-sde`, the generating equation, whose scatter at noise 0 is the sampling error alone
"""

from __future__ import annotations

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "suite"))

import numpy as np
import sympy as sp
import yaml
from score import HERE, Trial, trials
from systems import parse

TOOL = str(HERE.parents[1] / "build" / "eqfind")
CHAOTIC_CASES = {"lorenz_two_measured"}
DEFAULTS = {
    "forecast": ("hidden", "latent-node,ct-rnn,deep-markov"),
    "sde": ("stochastic", "neural-sde"),
    "coverage": ("hidden,stochastic", "bayesian-node,deep-markov,neural-sde"),
}
Figures = dict[str, float]


def run_eqfind(*arguments: object, table: str | None = None) -> str:
    command = [TOOL, *map(str, arguments), "--threads", "1"]
    return subprocess.run(command, input=table, stdout=subprocess.PIPE, text=True, check=True).stdout


def get_child_cpu_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train_network(trial: Trial, model: str, path: Path) -> Figures:
    start = get_child_cpu_time()
    run_eqfind("train", trial.csv, "--model", model, "-o", path, *trial.args)
    return {"cpu": get_child_cpu_time() - start, "hidden": json.loads(path.read_text())["body"]["hidden"]}


def format_test_run(test_run: dict, measured_count: int) -> str:
    """The table of the unseen run, whose outputs are empty after `measured_count` rows. A spare column keeps them."""
    columns = {"t": test_run["times"], "spare": np.sin(np.arange(len(test_run["times"])) / 50), **test_run["inputs"]}
    for name, values in test_run["outputs"].items():
        columns[name] = [value if i < measured_count else "" for i, value in enumerate(values)]
    return "".join(",".join(map(str, row)) + "\n" for row in [list(columns), *zip(*columns.values(), strict=True)])


def compute_forecast_error(predicted: np.ndarray, expected: np.ndarray) -> float:
    """The suite's measure, for arrays [field][time]."""
    split = expected.shape[1] // 3
    return float(np.sqrt(np.mean(((predicted - expected)[:, split:] / expected[:, split:].std(1, keepdims=True)) ** 2)))


def score_network(trial: Trial, path: Path) -> float:
    test_run = trial.extras["test_run"]
    table = format_test_run(test_run, len(test_run["times"]) // 3)
    output = run_eqfind("simulate", path, "--like", "-", *trial.args, table=table)
    columns = np.genfromtxt(io.StringIO(output), delimiter=",", names=True)
    predicted = np.array([columns[name] for name in test_run["outputs"]])
    return compute_forecast_error(predicted, np.array(list(test_run["outputs"].values())))


def score_forecast(trial: Trial, model: str, path: Path) -> Figures:
    figures = train_network(trial, model, path)
    table = format_test_run(trial.extras["test_run"], sys.maxsize)
    validation = json.loads(run_eqfind("validate", path, "-", "--json", *trial.args, table=table))
    return figures | {"forecast": score_network(trial, path), "validate": validation["error"]}


def evaluate_sde(body: dict, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The drift and the diffusion of a neural-sde of depth 1 without inputs, from its file's weights."""
    weights, scales = iter(body["weights"]), np.array(body["scales"])
    states, size = (samples - body["centres"]) / scales, len(scales)

    def apply_layer(x: np.ndarray, output_count: int) -> np.ndarray:
        matrix = np.fromiter(weights, float, (x.shape[1] + 1) * output_count).reshape(-1, output_count)
        return x @ matrix[:-1] + matrix[-1]

    linear, hidden = apply_layer(states, size), apply_layer(states, body["width"])
    drift = linear + apply_layer(hidden / (1 + np.exp(-hidden)), size)
    log_diffusion = np.fromiter(weights, float, 2 * size)[size:]
    log_diffusion = log_diffusion + apply_layer(np.tanh(apply_layer(states, 6)), size)
    return drift * scales / body["time_scale"], np.exp(log_diffusion) * scales / np.sqrt(body["time_scale"])


def score_sde(trial: Trial, model: str, path: Path) -> Figures:
    figures, body = train_network(trial, model, path), json.loads(path.read_text())["body"]
    table, names = np.genfromtxt(trial.csv, delimiter=",", names=True), body["fields"]
    samples = np.column_stack([table[name] for name in names])
    drifts = [trial.truth[f"{name}_t"][0] for name in names]
    diffusions = [trial.extras["diffusion"].get(f"{name}_t", "0") for name in names]
    for key, learned, formulas in zip(
        ("drift", "diffusion"), evaluate_sde(body, samples), (drifts, diffusions), strict=True
    ):
        values = sp.lambdify(sp.symbols(names), [parse(formula) for formula in formulas])(*samples.T)
        expected = np.column_stack([np.broadcast_to(value, len(samples)) for value in values])
        norms = np.linalg.norm(expected, axis=0)
        figures[key] = max(np.linalg.norm(learned - expected, axis=0) / np.where(norms > 0, norms, norms.max()))
    return figures


def score_coverage(trial: Trial, model: str, _: Path) -> Figures:
    """Beside a network, a trivial equation replaces the discovery."""
    header = trial.csv.read_text().partition("\n")[0].split(",")
    equation = "; ".join(f"{name}_t = -{name}" for name in header if name not in ("t", "run", *trial.args))
    options = ["--with", ""] if model == "closed-form" else ["--with", model, "--equation", equation]
    if model == "true-sde":
        noise = {lhs: f" + noise({formula})" for lhs, formula in trial.extras["diffusion"].items()}
        equation = "; ".join(f"{lhs} = {rhs[0]}{noise.get(lhs, '')}" for lhs, rhs in trial.truth.items())
        options = ["--with", "", "--equation", equation]
    start = get_child_cpu_time()
    row = json.loads(run_eqfind("compare", trial.csv, *options, "--json", *trial.args))["models"][-1]
    subsets = {name: scores["coverage"] for name, scores in row["by_subset"].items()}
    figures = {
        "cpu": get_child_cpu_time() - start,
        "coverage": row["coverage"],
        **subsets,
        "error": row["error"]["future"],
    }
    return {key: value for key, value in figures.items() if value is not None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=DEFAULTS)
    parser.add_argument("--models")
    parser.add_argument("--groups")
    parser.add_argument("--case", nargs="+")
    parser.add_argument("--cases", type=Path, default=HERE / "cases.yaml")
    parser.add_argument("--noise", type=float, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    group_names, models = DEFAULTS[options.check]
    group_names = options.groups or group_names
    groups = {
        k: v for k, v in yaml.safe_load((HERE / "groups.yaml").read_text()).items() if k in group_names.split(",")
    }
    cases = yaml.safe_load(options.cases.read_text())
    cases = {name: cases[name] for name in options.case or cases if name not in CHAOTIC_CASES}
    selected = [
        t for t in trials(cases, groups, options.seeds) if not options.noise or t.condition["noise"] in options.noise
    ]
    score = {"forecast": score_forecast, "sde": score_sde, "coverage": score_coverage}[options.check]
    with tempfile.TemporaryDirectory() as output_directory:
        for model in (options.models or models).split(","):
            rows = []
            for trial in selected:
                try:
                    rows.append(score(trial, model, Path(output_directory) / "network.json"))
                except subprocess.CalledProcessError:
                    rows.append({})
                figures = "  ".join(f"{key} {value:.3g}" for key, value in rows[-1].items())
                print(f"{model:14}{trial.name:28}noise {trial.condition['noise']:<7}{figures or 'failed'}", flush=True)
            medians = {key: np.median([row.get(key, np.inf) for row in rows]) for key in max(rows, key=len)}
            print(f"{model:14}{'median':41}" + "  ".join(f"{key} {value:.3g}" for key, value in medians.items()))


if __name__ == "__main__":
    main()
