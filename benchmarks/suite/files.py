#!/usr/bin/python3
"""Score `eqfind discover FILE --json` on files that other people made. See ../README.md."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = True

import yaml
from judge import coefficients, parse
from score import existing


def faults(model: dict, expected: dict) -> list[str]:
    found = {equation["lhs"]: coefficients(parse(equation["rhs"])) for equation in model["equations"]}
    problems = [f"the verdict is {model['verdict']}"] * (
        (model["verdict"] == "none") != expected.get("no_equation", False)
    )
    if expected.get("or_unidentified") and model["verdict"] != "identified":
        return []
    problems += [f"{lhs} has an equation" for lhs in found if lhs.rpartition("_")[0] in expected.get("not_states", [])]
    if expected.get("doubtful") and model["verdict"] == "identified":
        problems.append("the verdict is identified, though rivals fit as well")
    if "uses" in expected and not any(term.has(parse(expected["uses"])) for terms in found.values() for term in terms):
        problems.append(f"no term uses {expected['uses']}")
    for lhs, terms in ((k, v) for k, v in expected.items() if isinstance(v, dict)):
        rest = dict(found.get(lhs, {}))
        for term, value in terms.items():
            got = rest.pop(parse(term), 0.0)
            if not abs(got / value - 1) <= expected["within"]:
                problems.append(f"{lhs}: {term} has {got:.4g}, not {value:.4g}")
        if len(rest) > expected["extra"]:
            problems.append(f"{lhs}: other terms {list(rest)}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="beginnings of file names; default: every file")
    parser.add_argument("--tool", type=existing, default="build/eqfind")
    parser.add_argument("--folder", type=Path, required=True, help="the files, with their expected.yaml")
    parser.add_argument("--need", type=float, default=1.0, help="the share of files that must be right")
    options = parser.parse_args()
    right = []
    for name, expected in yaml.safe_load((options.folder / "expected.yaml").read_text()).items():
        if name.startswith(tuple(options.names or [""])):
            command = [options.tool, "discover", options.folder / name, "--json", *expected.get("args", [])]
            done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
            problems = faults(json.loads(done.stdout), expected) if done.stdout else [done.stderr.strip()[-200:]]
            if done.returncode == 1 and "or_error" in expected and re.search(expected["or_error"], done.stderr):
                problems = []
            right.append(not problems)
            print(name, "; ".join(problems) or "right", flush=True)
    print(f"{sum(right)} of {len(right)} files right")
    return 0 if right and sum(right) >= options.need * len(right) else 1


if __name__ == "__main__":
    sys.exit(main())
