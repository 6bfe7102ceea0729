#!/usr/bin/python3
"""Print the wall time of `eqfind discover` on one thread and on two, for the runs that take longest. Needs an idle machine.

usage: thread_scaling.py [--directory DIRECTORY] [--repeats 2] [--generate-only] [NAME_PREFIX ...]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parent / "suite"))

import numpy as np
import score
import yaml
from large_systems import CASES, TOOL, write_case

SUITE_GROUPS = {"pdae": [{"noise": 0.01}], "graph": [{"noise": 0.02}], "large": [{"noise": 0.02}]}
LARGE_CASES = ["lorenz96_100", "random_walks_30", "graph_kuramoto_1000", "graph_epidemic_1000", "graph_fitzhugh_1000"]
LONG_TABLES = {"rows_1e6": 10**6, "rows_1e7": 10**7}
MIN_SECONDS, MIN_SPEEDUP = 1.0, 1.7


def generate_runs(directory: Path, prefixes: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yields the name and the arguments of each run. Tables that exist in `directory` are reused."""
    cases = yaml.safe_load((score.HERE / "cases.yaml").read_text())
    for trial in score.trials({k: v for k, v in cases.items() if k.startswith(prefixes)}, SUITE_GROUPS, [1]):
        yield trial.name, [str(trial.csv), *trial.args]
    for name in (name for name in [*LARGE_CASES, *LONG_TABLES] if name.startswith(prefixes)):
        path = directory / f"{name}.csv"
        if name in LONG_TABLES and not path.exists():
            domain = f"t=0:{LONG_TABLES[name] // 1000}:{LONG_TABLES[name]}"
            subprocess.run([TOOL, "simulate", "lorenz", "--domain", domain, "--noise", "0.01", "-o", path], check=True)
        elif not path.exists():
            write_case(path, CASES[name], 0.01, np.random.default_rng([1, zlib.crc32(name.encode())]))
        edges_path = path.with_suffix(".edges.csv")
        yield name, [str(path), *["--graph", str(edges_path)] * edges_path.exists()]


def time_discovery(arguments: list[str], thread_count: int) -> tuple[float, list]:
    """Returns the wall time in seconds, and the equations."""
    command = [TOOL, "discover", *arguments, "--json", "--threads", str(thread_count)]
    start_time = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start_time, json.loads(output)["equations"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--directory", type=Path, help="keep the tables in this directory")
    parser.add_argument("--repeats", type=int, default=2, help="the shortest time counts")
    parser.add_argument("--generate-only", action="store_true", help="print each run's arguments")
    options = parser.parse_args()
    has_failure = False
    with tempfile.TemporaryDirectory() as directory:
        for name, arguments in generate_runs(options.directory or Path(directory), tuple(options.prefixes)):
            if options.generate_only:
                print(name, *arguments, flush=True)
                continue
            results = [[time_discovery(arguments, count) for _ in range(options.repeats)] for count in (1, 2)]
            serial_time, parallel_time = (min(seconds for seconds, _ in repeats) for repeats in results)
            speedup = serial_time / parallel_time
            remark = " below target" * (serial_time > MIN_SECONDS and speedup < MIN_SPEEDUP)
            remark += " RESULTS DIFFER" * (results[0][0][1] != results[1][0][1])
            has_failure |= bool(remark)
            print(
                f"{name:32} 1 thread {serial_time:6.2f} s, 2 threads {parallel_time:6.2f} s: {speedup:.2f}{remark}",
                flush=True,
            )
    return int(has_failure)


if __name__ == "__main__":
    sys.exit(main())
