#!/usr/bin/python3
"""Error of `simulate --like` on noise-free PDE data, given only the initial condition and boundary values.

The data comes from the recovery suite's own spectral solver. All but the first snapshot and the boundary samples is
masked: left empty, or overwritten with 0.
"""

from __future__ import annotations

import argparse
import io
import resource
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(SCRIPT_DIRECTORY / "suite"))
from systems import Samples, simulate

CASES = [f"advection_diffusion_{n}d" for n in (1, 2, 3)] + [f"fitzhugh_nagumo_{n}d" for n in (1, 2)]
TARGET_ERROR = 1e-3


def mask_interior(samples: Samples, boundary_width: int, fill_value: float) -> str:
    mesh = np.meshgrid(*samples.axes.values(), indexing="ij")
    columns = {name: values.ravel() for name, values in zip(samples.axes, mesh, strict=True)}
    for name, runs in samples.fields.items():
        values = runs[0].copy()
        values[(slice(1, None), *[slice(boundary_width, -boundary_width)] * (values.ndim - 1))] = fill_value
        columns[name] = values.ravel()
    return pd.DataFrame(columns).to_csv(index=False)


def compute_error(tool: str, samples: Samples, table: str) -> float:
    equations = "; ".join(f"{lhs} = {rhs_forms[0]}" for lhs, rhs_forms in samples.truth.items())
    command = [tool, "simulate", equations, "--like", "-"]
    process = subprocess.run(command, input=table, stdout=subprocess.PIPE, text=True, check=True)
    simulated = pd.read_csv(io.StringIO(process.stdout))
    return max(
        float(np.sqrt(np.mean((simulated[name].to_numpy() - runs.ravel()) ** 2)) / runs.std())
        for name, runs in samples.fields.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default=str(SCRIPT_DIRECTORY.parent / "build" / "eqfind"))
    parser.add_argument("--case", nargs="+", default=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--strip", type=int, default=1, help="samples kept at each boundary")
    parser.add_argument("--filler", type=float, default=np.nan, help="value of the interior samples; empty by default")
    options = parser.parse_args()
    cases = yaml.safe_load((SCRIPT_DIRECTORY / "suite" / "cases.yaml").read_text())
    max_error = 0.0
    for name in options.case:
        for seed in options.seeds:
            samples = simulate(cases[name], np.random.default_rng([seed, zlib.crc32(name.encode())]))
            table = mask_interior(samples, options.strip, options.filler)
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            error = compute_error(options.tool, samples, table)
            seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
            print(f"{name:24} seed {seed}  error {error:.1e}  {seconds:.2f} s of CPU", flush=True)
            max_error = max(max_error, error)
    print(f"worst error {max_error:.1e}; the target is {TARGET_ERROR:.0e}")
    return int(max_error > TARGET_ERROR)


if __name__ == "__main__":
    sys.exit(main())
