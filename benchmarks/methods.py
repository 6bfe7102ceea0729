#!/usr/bin/python3
"""Print the table of docs/growers.md: the fraction of each group's trials that each method recovers."""

import argparse
import sys
from itertools import chain
from pathlib import Path

import yaml

SUITE = Path(__file__).resolve().parent / "suite"
sys.dont_write_bytecode = True
sys.path.insert(0, str(SUITE))

from score import figures, run, trials

METHODS = [
    "auto",
    "subset",
    "trees",
    "forms",
    "polynomial",
    "gmdh",
    "combi",
    "pnn",
    "dpnn",
    "dpnn-sigmoid",
    "koopman",
]
# One noise level for each group keeps the table to a few minutes.
NOISE = {"ode": 0.05, "pde": 0.05, "beyond": 0.01, "reported": 0.002, "snapshots": 0.01, "algebraic": 0.01}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--methods", nargs="+", default=METHODS)
    options = parser.parse_args()
    cases = yaml.safe_load((SUITE / "cases.yaml").read_text())
    groups = {name: list(trials(cases, {name: [{"noise": noise}]}, options.seeds)) for name, noise in NOISE.items()}
    print("| Method |", " | ".join(f"{name} ({len(members)})" for name, members in groups.items()), "| misled |")
    print("|---" * (len(groups) + 2) + "|")
    for method in options.methods:
        outcomes = [[run(trial, options.tool, ["--method", method]) for trial in group] for group in groups.values()]
        fractions = [figures(group)["right"] for group in outcomes] + [figures(list(chain(*outcomes)))["misled"]]
        print(f"| {method} |", " | ".join(f"{fraction:.2f}" for fraction in fractions), "|", flush=True)


if __name__ == "__main__":
    main()
