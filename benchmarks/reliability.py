#!/usr/bin/python3
"""The reliability curve of `probability`: how often answers of each probability are right. Also prints score.py's table."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent / "suite"
sys.path.insert(0, str(SUITE))

import numpy as np
import yaml
from judge import Judgement, judge
from score import Outcome, Trial, report, trials

BIN_EDGES = [0, 0.2, 0.5, 0.8, 0.95, 0.99, 1]
PLOT_SIZE, MARGIN = 240, 44


def run_trial(trial: Trial, tool: str) -> tuple[Outcome, float]:
    start_time = time.perf_counter()
    process = subprocess.run([tool, "discover", trial.csv, "--json", *trial.args], capture_output=True, check=True)
    model, seconds = json.loads(process.stdout), time.perf_counter() - start_time
    try:
        judgement = judge(model, trial.truth, trial.ranges, trial.extras)
    except TypeError:  # a spline, which SymPy cannot evaluate
        judgement = Judgement(False)
    return Outcome(trial, model["verdict"], judgement, seconds), model["probability"]


def draw_curve(points: list[tuple[float, float]]) -> str:
    def to_pixels(x: float, y: float) -> tuple[int, int]:
        return round(MARGIN + x * PLOT_SIZE), round(10 + (1 - y) * PLOT_SIZE)

    (left, bottom), (right, top) = to_pixels(0, 0), to_pixels(1, 1)
    pixels = [to_pixels(*point) for point in points]
    elements = [
        f'<rect width="{right + 16}" height="{bottom + MARGIN}" fill="white"/>',
        f'<path d="M{left} {top}V{bottom}H{right}M{left} {bottom}L{right} {top}" fill="none" stroke="gray"/>',
        f'<polyline points="{" ".join(f"{x},{y}" for x, y in pixels)}" fill="none" stroke="steelblue"/>',
        *(f'<circle cx="{x}" cy="{y}" r="3" fill="steelblue"/>' for x, y in pixels),
        *(f'<text x="{to_pixels(tick, 0)[0]}" y="{bottom + 14}">{tick}</text>' for tick in (0, 0.5, 1)),
        *(f'<text x="{left - 12}" y="{to_pixels(0, tick)[1] + 4}">{tick}</text>' for tick in (0, 0.5, 1)),
        f'<text x="{(left + right) // 2}" y="{bottom + 32}">probability</text>',
        f'<text transform="translate(14 {(top + bottom) // 2}) rotate(-90)">fraction right</text>',
    ]
    size = f'width="{right + 16}" height="{bottom + MARGIN}"'
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" text-anchor="middle">'
    )
    return "\n".join([header, *elements, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="such as the output of suite/generate_cases.py")
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--plot", type=Path, help="write the curve to this SVG file")
    options = parser.parse_args()
    cases, groups = (yaml.safe_load(path.read_text()) for path in (options.cases, SUITE / "groups.yaml"))
    results = [run_trial(trial, options.tool) for trial in trials(cases, groups, options.seeds)]
    report([outcome for outcome, _ in results])
    probabilities = np.array([probability for _, probability in results])
    is_right = np.array([outcome.judgement.right for outcome, _ in results])
    bins, points = np.digitize(probabilities, BIN_EDGES[1:-1]), []
    print("\n| probability | Runs | Mean | Right |\n|---|--:|--:|--:|")
    for index in np.unique(bins):
        mean, fraction = float(probabilities[bins == index].mean()), float(is_right[bins == index].mean())
        points.append((mean, fraction))
        print(
            f"| {BIN_EDGES[index]} to {BIN_EDGES[index + 1]} | {np.sum(bins == index)} | {mean:.3f} | {fraction:.3f} |"
        )
    if options.plot:
        options.plot.write_text(draw_curve(points))


if __name__ == "__main__":
    main()
