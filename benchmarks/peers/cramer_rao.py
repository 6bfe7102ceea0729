"""The limit for the suite's ode group: the `error` figure of an unbiased fit that is told the true terms.

Usage: /usr/bin/python3 cramer_rao.py SEED [CASES.yaml]   (cases with an input or a hidden state are left out)
"""

import sys
import zlib
from pathlib import Path

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent.parent / "suite"
sys.path.insert(0, str(SUITE))
import numpy as np
import sympy as sp
import yaml
from judge import coefficients
from scipy.integrate import solve_ivp
from systems import Samples, simulate


def relative_covariance(clean: Samples) -> np.ndarray:
    """Of the coefficients, at noise 1, with each run's start unknown too."""
    states, t = sp.symbols(list(clean.fields)), clean.axes["t"]
    rhs = sp.Matrix([clean.truth[f"{s}_t"][0] for s in states])
    n = len(rhs)
    terms = [sp.eye(n)[:, e] * c * term for e in range(n) for term, c in coefficients(rhs[e]).items()]
    parts = sp.lambdify(states, [rhs, rhs.jacobian(states), sp.Matrix.hstack(*terms)])

    def rate(_: float, y: np.ndarray) -> np.ndarray:
        y = y.reshape(n, -1)
        value, jacobian, by_term = parts(*y[:, 0])
        return np.c_[value, jacobian @ y[:, 1:] + np.c_[np.zeros((n, n)), by_term]].ravel()

    data, rows = np.array(list(clean.fields.values())), []
    for start in data[:, :, 0].T:
        y = solve_ivp(
            rate, t[[0, -1]], np.c_[start, np.eye(n, n + len(terms))].ravel(), "DOP853", t, rtol=1e-10, atol=1e-12
        ).y
        slopes = y.reshape(n, -1, t.size)[:, 1:] / data.std((1, 2))[:, None, None]
        rows.append(np.asarray(np.linalg.qr(slopes.transpose(0, 2, 1).reshape(n * t.size, -1), mode="r"))[n:, n:])
    return np.linalg.pinv(np.vstack(rows))


errors, rng = [], np.random.default_rng(0)
for name, case in yaml.safe_load(Path(sys.argv[2] if sys.argv[2:] else SUITE / "cases.yaml").read_text()).items():
    if "ode" in case["groups"] and "truth" not in case:
        root = relative_covariance(simulate(case, np.random.default_rng([int(sys.argv[1]), zlib.crc32(name.encode())])))
        worst = abs(root @ rng.standard_normal((root.shape[1], 1000))).max(0)
        errors += [noise * worst for noise in (0.01, 0.05, 0.1, 0.2)]
        print(f"{name}: {np.median(worst) / 100:.2g} at 1% noise")
print(f"median error {np.median(errors):.2g}")
