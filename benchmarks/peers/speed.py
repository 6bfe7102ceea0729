"""Wall time of the whole `eqfind discover` process beside one PySINDy weak fit on data that is already in memory.

Usage: python speed.py GROUP RATIO [CASES.yaml]
Run it from the project's root. It exits 1 below RATIO, and needs what pysindy_on_suite.py needs.
"""

import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
import pysindy as ps
import yaml
from pysindy_on_suite import SUITE, library, load
from score import run, trials

cases = yaml.safe_load(Path(sys.argv[3] if sys.argv[3:] else SUITE / "cases.yaml").read_text())
ours = theirs = 0.0
for trial in trials(cases, {sys.argv[1]: [{"noise": 0.05}]}, [1]):
    if not any(lhs.endswith("_tt") for lhs in trial.truth):
        space, axes, runs = load(trial)[1:]
        peer, own = [], []
        for _ in range(3):
            began = time.perf_counter()
            ps.SINDy(feature_library=library(trial, space, axes, 20)).fit(runs, t=[axes[0]] * len(runs))
            peer.append(time.perf_counter() - began)
            outcome = run(trial, "build/eqfind", [])
            own.append(
                outcome.seconds if outcome.verdict in ("identified", "ambiguous", "approximate") else float("inf")
            )
        theirs, ours = theirs + min(peer), ours + min(own)
        print(f"{trial.name}: PySINDy {min(peer):.3f} s, eqfind {min(own):.3f} s")
print(f"{theirs / ours:.1f} times as fast as PySINDy")
sys.exit(int(theirs / ours < float(sys.argv[2])))
