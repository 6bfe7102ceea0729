#!/usr/bin/python3
"""Fit the true form of each suite case, with no starting values: convergence, interval coverage and time."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent / "suite"
sys.path.insert(0, str(SUITE))

import numpy as np
import yaml
from score import Trial, trials
from systems import simulate

GROUPS = ["hidden", "stochastic", "delay", "discrete", "stiff", "few_sensors"]
# A fit has converged if every identifiable constant is within this many standard errors, or this fraction, of the truth.
MAX_STANDARD_ERRORS, MAX_RELATIVE_ERROR = 5, 0.005


@dataclass
class Result:
    has_converged: bool
    covered: list[bool]
    seconds: float
    description: str


def write_true_form(case: dict) -> str:
    suffix = "next" if case.get("discrete") else "t"
    equations = dict(case.get("truth") or {f"{name}_{suffix}": rhs for name, rhs in case["system"].items()})
    for name, amplitude in case.get("diffusion", {}).items():
        equations[f"{name}_t"] += f" + noise({amplitude})"
    form = "; ".join(f"{lhs} = {rhs}" for lhs, rhs in equations.items())
    for name in case.get("inputs", []):
        form = form.replace(case["derived"][name], name)
    return re.sub(r"(\w+)_lag", lambda match: f"{match[1]}(t - {case['lags'][match[1]]})", form)


def draw_true_constants(name: str, case: dict, seed: int) -> dict[str, float]:
    """Repeat the first draws of systems.simulate."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return {key: value * rng.uniform(0.95, 1.05) for key, value in case["constants"].items()}


def run_fit(tool: str, trial: Trial, form: str, truth: dict[str, float]) -> Result:
    start_time = time.perf_counter()
    command = [tool, "fit", form, str(trial.csv), "--json", *trial.args]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        return Result(False, [], seconds, process.stderr.strip())
    model = json.loads(process.stdout)
    has_converged, covered, parts = model["verdict"] != "none", [], [model["verdict"]]
    for name, constant in model["constants"].items():
        if not constant.get("identifiable", True):
            parts.append(f"{name}:unidentifiable")
            continue
        error, standard_error = constant["value"] - truth[name], constant["stderr"]
        has_converged &= abs(error) <= max(MAX_STANDARD_ERRORS * standard_error, MAX_RELATIVE_ERROR * abs(truth[name]))
        covered.append(abs(error) <= 1.96 * standard_error)
        parts.append(f"{name}:{error / standard_error:+.1f}σ")
    # Where no constant is identifiable alone, a residual down to the noise is the only sign of convergence.
    return Result(
        has_converged and (bool(covered) or model["verdict"] == "ambiguous"), covered, seconds, " ".join(parts)
    )


def time_scipy(python: str, trial: Trial, case: dict, truth: dict[str, float]) -> float:
    """The wall time of peers/scipy_fit.py, started at the true constants and initial states."""
    name, seed = trial.name.split("#")
    rng = np.random.default_rng([int(seed), zlib.crc32(name.encode())])
    states = simulate(case | {"observe": list(case["system"]), "judge": None}, rng).fields
    initial_states = np.array([states[state][:, 0] for state in case["system"]]).T.tolist()
    job = {
        "form": write_true_form(case),
        "table": str(trial.csv),
        "constants": truth,
        "initial_states": initial_states,
        "method": case.get("method", "RK45"),
    }
    start_time = time.perf_counter()
    subprocess.run([python, SUITE.parent / "peers" / "scipy_fit.py", json.dumps(job)], check=True, capture_output=True)
    return time.perf_counter() - start_time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--cases", type=Path, default=SUITE / "cases.yaml")
    parser.add_argument("--group", nargs="+", default=GROUPS)
    parser.add_argument("--case", nargs="+", help="default: every case")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--all", action="store_true", help="list the converged runs too")
    parser.add_argument(
        "--scipy", action="store_true", help="also time SciPy on the noisy runs of the ODEs that it can fit"
    )
    options = parser.parse_args()
    cases = {
        name: case
        for name, case in yaml.safe_load(options.cases.read_text()).items()
        if name in (options.case or [name]) and ("system" in case or "truth" in case)
    }
    conditions = yaml.safe_load((SUITE / "groups.yaml").read_text())
    results: dict[str, list[Result]] = defaultdict(list)
    for trial in trials(cases, {group: conditions[group] for group in options.group}, options.seeds):
        name, seed = trial.name.split("#")
        case, truth = cases[name], draw_true_constants(name, cases[name], int(seed))
        result = run_fit(options.tool, trial, write_true_form(case), truth)
        if not trial.condition["noise"] and "diffusion" not in case:
            result.covered = []  # without any noise there is nothing to cover
        results[trial.group].append(result)
        if options.all or not result.has_converged:
            mark = "" if result.has_converged else f"FAILED {trial.csv}"
            print(trial.name, trial.condition, f"{result.seconds:.2f}s", result.description, mark, flush=True)
        # Single shooting cannot fit a chaotic run, whose forecast `horizon` is under a tenth of its length.
        if (
            options.scipy
            and trial.group in ("hidden", "stiff")
            and result.covered
            and case.get("horizon", np.inf) > case["time"][0] / 10
        ):
            seconds = time_scipy(sys.executable, trial, case, truth)
            print(
                f"{trial.name} {trial.condition}: SciPy {seconds:.2f} s, eqfind {result.seconds:.3f} s, ratio {seconds / result.seconds:.1f}",
                flush=True,
            )
    print(f"{'group':12} {'runs':>5} {'converged':>10} {'coverage':>10} {'seconds':>10} {'longest':>10}")
    for group, members in (results | {"all": [result for runs in results.values() for result in runs]}).items():
        converged = np.mean([result.has_converged for result in members])
        coverage = np.mean([value for result in members for value in result.covered])
        durations = [result.seconds for result in members]
        print(
            f"{group:12} {len(members):5} {converged:10.3f} {coverage:10.3f} {np.mean(durations):10.3f} {max(durations):10.3f}"
        )
    return 0 if converged >= 0.95 and 0.9 <= coverage <= 0.99 else 1


if __name__ == "__main__":
    sys.exit(main())
