#!/usr/bin/python3
"""Score `eqfind discover FILE --json` on systems with a known equation. See ../README.md."""

from __future__ import annotations

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.dont_write_bytecode = True

import numpy as np
import yaml
from conditions import measure
from judge import Judgement, judge
from systems import simulate

HERE = Path(__file__).resolve().parent
CACHE = Path(tempfile.gettempdir()) / "eqfind-suite"


@dataclass
class Trial:
    group: str
    name: str
    condition: dict
    csv: Path
    args: list[str]
    truth: dict[str, list[str]]
    ranges: dict[str, list[float]] | None
    extras: dict


@dataclass
class Outcome:
    trial: Trial
    verdict: str
    judgement: Judgement
    seconds: float


def trials(cases: dict, groups: dict, seeds: list[int]) -> Iterator[Trial]:
    CACHE.mkdir(exist_ok=True)
    code = b"".join((HERE / name).read_bytes() for name in ("systems.py", "dynamics.py", "conditions.py"))
    for name, case in cases.items():
        for seed in seeds:
            clean = None
            for group, condition in ((g, c) for g in case["groups"] for c in groups.get(g, [])):
                key = hashlib.sha256(code + repr((name, case, condition, seed)).encode()).hexdigest()[:16]
                csv, facts = CACHE / f"{key}.csv", CACHE / f"{key}.json"
                if not facts.exists():
                    clean = clean or simulate(case, np.random.default_rng([seed, zlib.crc32(name.encode())]))
                    rng = np.random.default_rng([seed, zlib.crc32(repr((name, condition)).encode())])
                    write(*measure(clean, condition, rng), clean.extras, csv, facts)
                truth, ranges, extras = json.loads(facts.read_text())
                args = case.get("args", []) + ["--graph", str(csv.with_suffix(".edges.csv"))] * ("edges" in extras)
                judged_ranges = ranges if case.get("judge") == "values" else None
                yield Trial(
                    group, f"{name}#{seed}", condition, csv, args, truth, judged_ranges, extras | {"ranges": ranges}
                )


def write(columns: dict[str, np.ndarray], truth: dict, extras: dict, csv: Path, facts: Path) -> None:
    row = ",".join(["%.10g"] * len(columns)) + "\n"
    body = "".join(row % values for values in zip(*(column.tolist() for column in columns.values()), strict=False))
    csv.write_text(",".join(columns) + "\n" + body.replace("nan", ""))
    ranges = {name: [float(np.nanmin(c)), float(np.nanmax(c))] for name, c in columns.items()}
    if "edges" in extras:
        csv.with_suffix(".edges.csv").write_text("source,target\n" + "".join(f"{a},{b}\n" for a, b in extras["edges"]))
    facts.write_text(
        json.dumps([{lhs: [str(rhs) for rhs in accepted] for lhs, accepted in truth.items()}, ranges, extras])
    )


def run(trial: Trial, tool: str, extra: list[str]) -> Outcome:
    command, began = [tool, "discover", str(trial.csv), "--json", *trial.args, *extra], time.perf_counter()
    try:
        model = json.loads(subprocess.run(command, capture_output=True, text=True, timeout=120, check=False).stdout)
        verdict, seconds = model["verdict"], time.perf_counter() - began
    except (subprocess.TimeoutExpired, ValueError, KeyError, TypeError) as failure:
        return Outcome(trial, type(failure).__name__, Judgement(False), time.perf_counter() - began)
    try:
        return Outcome(trial, verdict, judge(model, trial.truth, trial.ranges, trial.extras), seconds)
    except Exception as failure:  # noqa: BLE001 - the model counts as wrong, and toward `misled`
        print(f"{trial.name}: cannot evaluate the model: {failure!r}", file=sys.stderr)
        return Outcome(trial, verdict, Judgement(False), seconds)


def figures(outcomes: list[Outcome]) -> dict[str, float]:
    def mean(values: list) -> float:
        return float(np.mean(values)) if values else float("nan")

    lawful = [o for o in outcomes if o.trial.truth and o.judgement.right]
    noisy = [o.judgement for o in lawful if any(o.trial.condition.values())]
    return {
        "right": mean([o.judgement.right for o in outcomes]),
        "confirmed": mean([o.verdict == "identified" for o in lawful]),
        "misled": mean([o.verdict == "identified" and not o.judgement.right for o in outcomes]),
        "error": float(np.median([j.error for j in noisy])) if noisy else float("nan"),
        "coverage": mean([c for j in noisy for c in j.covered]),
        "seconds": mean([o.seconds for o in outcomes]),
    }


def report(outcomes: list[Outcome]) -> dict[str, float]:
    by_group: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_group.setdefault(outcome.trial.group, []).append(outcome)
    print(f"{'group':10} {'runs':>5}", *(f"{name:>10}" for name in figures(outcomes)))
    for group, members in (by_group | {"all": outcomes}).items():
        print(f"{group:10} {len(members):5}", *(f"{value:10.3g}" for value in figures(members).values()))
    return figures(outcomes)


def meets(need: str, totals: dict[str, float]) -> bool:
    name, comparison, bound = need.partition(">=") if ">=" in need else need.partition("<=")
    return totals[name] >= float(bound) if comparison == ">=" else totals[name] <= float(bound)


def existing(path: str) -> str:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=existing, default="build/eqfind")
    parser.add_argument("--cases", type=Path, default=HERE / "cases.yaml")
    parser.add_argument("--group", nargs="+", help="default: every group")
    parser.add_argument("--case", nargs="+", help="default: every case")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--need", action="append", default=[], help="such as right>=0.9; exit 1 if one is missed")
    parser.add_argument("--all", action="store_true", help="list the right runs too")
    options, extra = parser.parse_known_args()
    cases = {k: v for k, v in yaml.safe_load(options.cases.read_text()).items() if k in (options.case or [k])}
    groups = {
        k: v for k, v in yaml.safe_load((HERE / "groups.yaml").read_text()).items() if k in (options.group or [k])
    }

    outcomes = []
    for trial in trials(cases, groups, options.seeds):
        outcome = run(trial, options.tool, [word for word in extra if word != "--"])
        outcomes.append(outcome)
        if options.all or not outcome.judgement.right:
            mark = f"error {outcome.judgement.error:.1e}" if outcome.judgement.right else "WRONG"
            print(trial.name, trial.condition, mark, outcome.verdict, f"{outcome.seconds:.2f}s", trial.csv, flush=True)
    totals = report(outcomes)
    missed = [need for need in options.need if not meets(need, totals)]
    if missed:
        print("missed", *missed, "with", *(f"{name}={value:.3g}" for name, value in totals.items()))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
