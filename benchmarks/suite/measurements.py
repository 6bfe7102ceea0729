#!/usr/bin/python3
"""Score `discover` and `fit` on measured data by free-run simulation error. See ../README.md."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

TIMEOUT_SECONDS = 120


def run_tool(tool: str, *arguments: object) -> dict:
    process = subprocess.run(
        [tool, *map(str, arguments), "--json"], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if process.returncode:
        raise RuntimeError(f"{arguments[0]} failed: {process.stderr.strip()[-120:]}")
    return json.loads(process.stdout)


def check_job(tool: str, command: str, table: Path, case: dict, scratch_directory: Path) -> tuple[str, str, list[str]]:
    """Run one job; return its verdict, a summary, and the requirements that it fails."""
    job, arguments, model_path = case[command], case.get("args", []), scratch_directory / "model.json"
    model_path.write_text(json.dumps(job.get("model")))
    try:
        model = run_tool(tool, command, *[model_path] * (command == "fit"), table, *arguments)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return "error", "", [str(error)]
    model_path.write_text(json.dumps(model))
    term_count = sum(len(equation.get("terms", [])) for equation in model["equations"])
    failures, summary = [], f"{term_count} terms"
    if model["verdict"] in ["none", *job.get("wrong_verdicts", [])]:
        failures.append(f"verdict {model['verdict']}")
    if term_count > job.get("max_terms", term_count):
        failures.append(f"more than {job['max_terms']} terms")
    for name, expected in job.get("constants", {}).items():
        value = model["constants"][name]["value"]
        if not abs(value / expected - 1) <= job["within"]:
            failures.append(f"{name} is {value:.4g}, expected {expected:.4g}")
    try:
        validation = run_tool(tool, "validate", model_path, table.with_name(case.get("test", table.name)), *arguments)
        simulation_error = validation["error"] or float("inf")
        summary += f", error {simulation_error:.3g}"
        if not simulation_error <= job["max_error"]:
            failures.append(f"error above {job['max_error']}")
        if validation["horizon"] is not None and not case.get("chaotic"):
            failures.append("validate restarted the simulation within a run")
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        failures.append(str(error))
    return model["verdict"], summary, failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["discover", "fit"])
    parser.add_argument("prefixes", nargs="*", help="prefixes of file names; default: every file")
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--directory", type=Path, required=True, help="the files, with their measurements.yaml")
    parser.add_argument("--need", type=float, default=1.0, help="the fraction of jobs that must pass")
    options = parser.parse_args()
    cases = yaml.safe_load((options.directory / "measurements.yaml").read_text())
    job_count = pass_count = misled_count = 0
    for name, case in cases.items():
        if options.command in case and name.startswith(tuple(options.prefixes or [""])):
            start_time = time.perf_counter()
            with tempfile.TemporaryDirectory() as scratch:
                verdict, summary, failures = check_job(
                    options.tool, options.command, options.directory / name, case, Path(scratch)
                )
            job_count, pass_count = job_count + 1, pass_count + (not failures)
            misled_count += bool(failures) and verdict == "identified"
            print(
                f"{name}: {verdict}, {summary}, {time.perf_counter() - start_time:.1f} s:",
                "; ".join(failures) or "pass",
                flush=True,
            )
    print(f"{pass_count} of {job_count} pass; {misled_count} fail but are called identified")
    return 0 if job_count and pass_count >= options.need * job_count and not misled_count else 1


if __name__ == "__main__":
    sys.exit(main())
