"""PySINDy on the suite's ode and pde groups: at its defaults, and with the best of a grid chosen by the truth.

Usage: python pysindy_on_suite.py GROUP SEED [CASES.yaml]   (needs pysindy, pandas, pyyaml)
It is told the left side and gets a library that just holds the truth: both favour it.
"""

import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
SUITE = Path(__file__).resolve().parent.parent / "suite"
sys.path.insert(0, str(SUITE))
import numpy as np
import pandas as pd
import pysindy as ps
import yaml
from judge import judge
from score import Trial, trials

warnings.simplefilter("ignore")


def load(trial: Trial) -> tuple[list[str], list[str], list[np.ndarray], list[np.ndarray]]:
    table = pd.read_csv(trial.csv)
    space = [a for a in "xyz" if a in table and table[a].nunique() < len(table) / 20]
    names = [c for c in table if c not in ("run", "t", *space)]
    axes = [np.unique(table[a]) for a in ("t", *space)]
    runs = [g for _, g in table.groupby("run")] if "run" in table else [table]
    shape = [a.size for a in axes] + [len(names)]
    return names, space, axes, [np.moveaxis(r[names].to_numpy().reshape(shape), 0, -2) for r in runs]


def library(trial: Trial, space: list[str], axes: list[np.ndarray], weak: int) -> Any:
    text = " ".join(rhs for accepted in trial.truth.values() for rhs in accepted)
    functions = ps.PolynomialLibrary(3, include_bias=not (space or weak))
    if "sin" in text:
        functions = ps.ConcatLibrary([functions, ps.FourierLibrary(1)])
    order = max([2, *map(len, re.findall(r"_([xyz]+)", text))]) if space else 0
    if weak:
        grid = np.stack(np.meshgrid(*axes[1:], axes[0], indexing="ij"), -1) if space else axes[0]
        return ps.WeakPDELibrary(
            function_library=functions,
            derivative_order=order,
            spatiotemporal_grid=grid,
            include_bias=True,
            K=500 if len(space) < 2 else 300,
            include_interaction=len(space) < 2,
            H_xt=[np.ptp(a) / weak for a in (*axes[1:], axes[0])] if space else np.ptp(axes[0]) / weak,
        )
    if not space:
        return functions
    grid = np.stack(np.meshgrid(*axes[1:], indexing="ij"), -1) if len(space) > 1 else axes[1]
    return ps.PDELibrary(
        function_library=functions,
        derivative_order=order,
        spatial_grid=grid,
        include_bias=True,
        include_interaction=len(space) < 2,
    )


def as_model(coefficients: np.ndarray, features: list[str], names: list[str], space: list[str], truth: dict) -> dict:
    def spell(feature: str) -> str:
        feature = re.sub(r"sin\(1 ", "sin(", re.sub(r"cos\(1 ", "cos(", feature))
        feature = re.sub(r"(F\d)_(\d+)", lambda m: f" {m[1]}_" + "".join(space[int(d) - 1] for d in m[2]), feature)
        return "*".join(re.sub(r"F(\d)", lambda m: names[int(m[1])], feature).split())

    rhs = [
        " + ".join(f"({c:.12g})*{spell(f)}" for c, f in zip(row, features, strict=False) if c) or "0"
        for row in coefficients
    ]
    return {
        "verdict": "identified",
        "equations": [{"lhs": f"{n}_t", "rhs": r} for n, r in zip(names, rhs, strict=False) if f"{n}_t" in truth],
    }


def attempt(trial: Trial) -> tuple[bool, float, float, float]:
    names, space, axes, runs = load(trial)
    found, seconds = [], []
    for weak in [0, 20, 8] + ([] if space else [60]):
        np.random.seed(0)
        began = time.process_time()
        model = ps.SINDy(feature_library=library(trial, space, axes, weak), optimizer=ps.STLSQ())
        model.fit(runs, t=[axes[0]] * len(runs), feature_names=[f"F{i}" for i in range(len(names))])
        seconds.append(time.process_time() - began)
        features, theta = model.get_feature_names(), np.asarray(model.optimizer.Theta_)
        rates = [
            model.feature_library.calc_trajectory(
                model.differentiation_method, ps.AxesArray(r, ps.utils.comprehend_axes(r)), axes[0]
            )[1]
            for r in runs
        ]
        target = np.concatenate([np.asarray(r).reshape(-1, len(names)) for r in rates])
        found.append(judge(as_model(model.coefficients(), features, names, space, trial.truth), trial.truth, None))
        r = np.asarray(np.linalg.qr(np.c_[theta, target], mode="r"))  # the same least squares, on fewer rows
        a, b = r[:, : theta.shape[1]], r[:, theta.shape[1] :]
        for normalize in (False, True):
            for threshold in np.logspace(-4, 0.5, 19) * (np.linalg.norm(b, axis=0).min() if normalize else 1):
                fit = ps.STLSQ(threshold=threshold, alpha=1e-10, normalize_columns=normalize).fit(a, b)
                if 0 < np.count_nonzero(fit.coef_) < 16:
                    found.append(judge(as_model(fit.coef_, features, names, space, trial.truth), trial.truth, None))
    return found[0].right, min([j.error for j in found if j.right], default=np.nan), seconds[0], seconds[1]


def main() -> None:
    group, seed = sys.argv[1], int(sys.argv[2])
    cases = yaml.safe_load(Path(sys.argv[3] if sys.argv[3:] else SUITE / "cases.yaml").read_text())
    rows = []
    for trial in trials(cases, {group: yaml.safe_load((SUITE / "groups.yaml").read_text())[group]}, [seed]):
        if not any(lhs.endswith("_tt") for lhs in trial.truth):  # it has no second-order left side
            rows.append((*attempt(trial), trial.condition["noise"]))
            line = "default {}, tuned error {:.1e}, fit {:.2f}s, weak fit {:.2f}s".format(*rows[-1][:4])
            print(trial.name, trial.condition, line, flush=True)
    default, error, strong, weak, noisy = np.array(rows, float).T
    print(
        f"{len(rows)} runs: default right {default.mean():.2f}, tuned right {np.isfinite(error).mean():.2f}, "
        f"median tuned error {np.nanmedian(error[noisy > 0]):.2g}, mean fit {strong.mean():.2f}s, mean weak fit {weak.mean():.2f}s"
    )


if __name__ == "__main__":
    main()
