#!/usr/bin/python3
"""Time `compare` with its defaults on each case of the suite, at the second condition of its first group.

Exits with 1 if a case takes a minute or more, or if a default rival fails.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True

import yaml
from score import HERE, Trial, trials

MAX_SECONDS = 60


def check_comparison(trial: Trial, tool: str, extra: list[str]) -> bool:
    start_time = time.perf_counter()
    command = [tool, "compare", str(trial.csv), "--json", *trial.args, *extra]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start_time
    models = json.loads(process.stdout)["models"] if process.returncode == 0 else []
    errors = "  ".join(f"{model['name']} {model['error']['future'] or float('nan'):.2g}" for model in models)
    failures = [f"{model['name']} failed: {model['failure']}" for model in models[1:] if model.get("failure")]
    failures += [process.stderr.strip()] * (process.returncode != 0)
    print("\n    ".join([f"{trial.name:32} {seconds:5.1f} s  future: {errors}", *failures]), flush=True)
    return seconds < MAX_SECONDS and not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--cases", type=Path, default=HERE / "cases.yaml")
    parser.add_argument("--case", nargs="+", help="default: every case")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="comparisons at a time; above 1, each has one thread")
    options, extra = parser.parse_known_args()
    cases = {
        name: case | {"groups": case["groups"][:1]}
        for name, case in yaml.safe_load(options.cases.read_text()).items()
        if name in (options.case or [name])
    }
    groups = {name: conditions[1:2] for name, conditions in yaml.safe_load((HERE / "groups.yaml").read_text()).items()}
    extra += ["--threads", "1"] * (options.jobs > 1)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(
            pool.map(lambda trial: check_comparison(trial, options.tool, extra), trials(cases, groups, [options.seed]))
        )
    print(f"{sum(results)} of {len(results)} cases pass")
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
