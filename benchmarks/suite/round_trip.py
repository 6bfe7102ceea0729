#!/usr/bin/python3
"""Check that `simulate --like` and `validate` accept every model that `discover` writes for the suite's cases.

usage: round_trip.py [--group NAME ...] [--case NAME ...] [--pair GROUP:CASE ...] [--seeds 1 2] [--condition INDEX]
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True

import yaml
from score import HERE, Trial, trials

TIMEOUT_SECONDS = 120


def find_failure(trial: Trial, tool: str, extra: list[str], directory: Path) -> str | None:
    """Returns the first error message, or None if every command succeeds with finite output."""
    model_path, table_path = directory / "model.json", directory / "simulated.csv"
    commands = {
        "discover": [trial.csv, "-o", model_path, "--force", *extra],
        "validate": [model_path, trial.csv, "--json"],
        "simulate": [model_path, "--like", trial.csv, "-o", table_path, "--force"],
    }
    verdict = ""
    for name, arguments in commands.items():
        command = [tool, name, *map(str, arguments), *trial.args]
        try:
            process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            return f"{verdict} {name} exceeded {TIMEOUT_SECONDS} s"
        if process.returncode:
            return f"{verdict} {name} exited with {process.returncode}: {process.stderr.strip()[-300:]}"
        if name == "discover":
            model = json.loads(model_path.read_text())
            verdict = model["verdict"]
            if not model["equations"]:
                return None
        if name == "validate":
            error = json.loads(process.stdout)["error"]
            if verdict == "identified" and (error is None or not math.isfinite(error)):
                return f"{verdict} validate reports the error {error}"
    return f"{verdict} simulate wrote a non-finite value" if "nan" in table_path.read_text() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--cases", type=Path, default=HERE / "cases.yaml")
    parser.add_argument("--group", nargs="+", help="default: every group")
    parser.add_argument("--case", nargs="+", help="default: every case")
    parser.add_argument("--pair", nargs="+", metavar="GROUP:CASE", help="only these cases, each in this group")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--condition", type=int, help="an index into each group's conditions; default: all")
    options, extra = parser.parse_known_args()
    cases = {k: v for k, v in yaml.safe_load(options.cases.read_text()).items() if k in (options.case or [k])}
    if options.pair:
        pairs = [pair.split(":") for pair in options.pair]
        cases = {name: cases[name] | {"groups": [g for g, other in pairs if other == name]} for _, name in pairs}
    groups = {
        name: conditions if options.condition is None else [conditions[options.condition % len(conditions)]]
        for name, conditions in yaml.safe_load((HERE / "groups.yaml").read_text()).items()
        if name in (options.group or [name])
    }
    trial_count = failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        for trial in trials(cases, groups, options.seeds):
            failure = find_failure(trial, options.tool, [word for word in extra if word != "--"], Path(directory))
            trial_count += 1
            if failure:
                failure_count += 1
                print(trial.group, trial.name, trial.condition, trial.csv, failure, flush=True)
    print(f"{failure_count} of {trial_count} round trips failed")
    return 1 if failure_count or not trial_count else 0


if __name__ == "__main__":
    sys.exit(main())
