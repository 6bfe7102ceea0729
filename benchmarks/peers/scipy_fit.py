"""Fit an ODE by SciPy's least_squares around solve_ivp, from given values. ../fit_true_forms.py writes the job."""

import json
import math
import sys

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.sparse import block_diag, hstack

job = json.loads(sys.argv[1])
table = np.genfromtxt(job["table"], delimiter=",", names=True)
columns = table.dtype.names or ()
runs = [table[table["run"] == run] for run in np.unique(table["run"])] if "run" in columns else [table]
equations = dict(equation.split("_t = ") for equation in job["form"].split("; "))
outputs = [name for name in equations if name in columns]
inputs = [name for name in columns if name not in ["run", "t", *outputs]]
splines = [[CubicSpline(run["t"], run[name]) for name in inputs] for run in runs]
rhs = eval(
    f"lambda t, {', '.join([*equations, *job['constants'], *inputs])}: [{', '.join(equations.values())}]", vars(math)
)
constant_count = len(job["constants"])


def compute_residuals(values: np.ndarray) -> np.ndarray:
    constants, residuals = values[:constant_count].tolist(), []
    for run, signals, initial_state in zip(runs, splines, values[constant_count:].reshape(len(runs), -1), strict=True):
        solution = solve_ivp(
            lambda t, y, signals=signals: rhs(t, *y.tolist(), *constants, *(float(u(t)) for u in signals)),
            run["t"][[0, -1]],
            initial_state,
            job["method"],
            run["t"],
            rtol=1e-6,
            atol=1e-9,
        )
        states = dict(zip(equations, solution.y, strict=True))
        residuals += [(states[name] - run[name]) / table[name].std() for name in outputs]
    return np.concatenate(residuals)


# Each run's initial state affects that run alone, so one perturbed solve serves all runs.
blocks = block_diag([np.ones((len(run) * len(outputs), len(equations))) for run in runs])
sparsity = hstack([np.ones((blocks.shape[0], constant_count)), blocks]) if len(runs) > 1 else None
initial_guess = np.concatenate([list(job["constants"].values()), np.ravel(job["initial_states"])])
result = least_squares(
    compute_residuals, initial_guess, jac_sparsity=sparsity, x_scale="jac", diff_step=1e-5, ftol=1e-4
)
print(dict(zip(job["constants"], result.x.tolist(), strict=False)))
