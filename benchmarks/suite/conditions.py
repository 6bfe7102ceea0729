"""Turn clean samples into the table that an instrument would give."""

from __future__ import annotations

import numpy as np
import sympy as sp
from scipy.ndimage import map_coordinates
from scipy.signal import lfilter
from systems import Samples


def measure(clean: Samples, condition: dict, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], dict]:
    """Return the table's columns and the true equations in the table's units."""
    if "other_units" in condition:
        clean = in_other_units(clean, rng)
    axes, fields = dict(clean.axes), dict(clean.fields)
    if "dropped_times" in condition:
        kept = rng.random(axes["t"].size) >= condition["dropped_times"]
        axes["t"], fields = axes["t"][kept], {name: values[:, kept] for name, values in fields.items()}

    runs = len(next(iter(fields.values())))
    if "scattered_points" in condition:
        positions = np.array([rng.uniform(2, a.size - 3, condition["scattered_points"]) for a in axes.values()])
        columns = {
            name: np.interp(p, np.arange(a.size), a) for (name, a), p in zip(axes.items(), positions, strict=False)
        }
        fields = {name: map_coordinates(v[0], positions, order=5, mode="nearest")[None] for name, v in fields.items()}
    else:
        mesh = np.meshgrid(np.arange(1, runs + 1), *axes.values(), indexing="ij")
        columns = {name: m.ravel() for name, m in zip(["run", *axes], mesh, strict=False) if name != "run" or runs > 1}
    return columns | {name: apply_noise(v, condition, rng).ravel() for name, v in fields.items()}, clean.truth


def apply_noise(values: np.ndarray, condition: dict, rng: np.random.Generator) -> np.ndarray:
    spread, white = values.std(), rng.standard_normal(values.shape)
    out = values + white * (condition.get("noise", 0) * spread + condition.get("proportional_noise", 0) * abs(values))
    if "correlated_noise" in condition:  # first-order autoregressive in time, 0.7 from sample to sample
        out += condition["correlated_noise"] * spread * lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], white, axis=1)
    if "levels" in condition:
        step = np.ptp(values) / condition["levels"]
        out = np.round(out / step) * step
    hit = rng.random(values.shape) < condition.get("spikes", 0)
    out += hit * spread * rng.choice([-1, 1], values.shape) * rng.uniform(2, 10, values.shape)
    return np.where(rng.random(values.shape) < condition.get("empty_cells", 0), np.nan, out)


def in_other_units(clean: Samples, rng: np.random.Generator) -> Samples:
    """Multiply every column by its own power of ten, from 1e-6 to 1e6."""
    scale = {name: 10.0 ** rng.integers(-6, 7) for name in [*clean.axes, *clean.fields]}

    def factor(name: str) -> float:
        field, _, derivatives = name.partition("_")
        return scale[field] / np.prod([scale[axis] for axis in derivatives])

    def convert(lhs: str, rhs: sp.Expr) -> sp.Expr:
        return factor(lhs) * rhs.subs({s: s / factor(s.name) for s in rhs.free_symbols}, simultaneous=True)

    return Samples(
        {name: a * scale[name] for name, a in clean.axes.items()},
        {name: v * scale[name] for name, v in clean.fields.items()},
        {lhs: [convert(lhs, rhs) for rhs in accepted] for lhs, accepted in clean.truth.items()},
    )
