"""eqfind's PINN on the table that torch_pinn.py uses, with the same measure of error.

Usage: python eqfind_pinn.py CASE [TOOL]   (from the project's root; needs pandas)
"""

import io
import os
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent.parent / "suite"
sys.path.insert(0, str(SUITE))
import numpy as np
import pandas as pd
import yaml
from score import trials

name, tool = sys.argv[1], sys.argv[2] if sys.argv[2:] else "build/eqfind"
trial = next(trials({name: yaml.safe_load((SUITE / "cases.yaml").read_text())[name]}, {"pde": [{"noise": 0}]}, [1]))
model = "; ".join(f"{lhs} = {accepted[0]}" for lhs, accepted in trial.truth.items())
before = os.times()
text = subprocess.check_output([tool, "simulate", model, "--like", trial.csv, "--solver", "pinn"], text=True)
seconds = sum(os.times()[2:4]) - sum(before[2:4])
solved, table = pd.read_csv(io.StringIO(text)), pd.read_csv(trial.csv)
fields = [column for column in table if column not in "tx"]
print(
    f"{seconds:.1f} cpu s  error {np.linalg.norm(solved[fields] - table[fields]) / np.linalg.norm(table[fields]):.2e}"
)
