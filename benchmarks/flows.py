#!/usr/bin/python3
"""Discover and validate incompressible flows from a spectral solver: Boussinesq, drag, rotation, 2-D and 3-D."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Spectrum = NDArray[np.complex128]


@dataclass
class Flow:
    dimension: int
    point_count: int
    viscosity: float
    buoyancy: float = 0  # along the last axis, of a temperature T
    diffusivity: float = 0
    drag: float = 0
    rotation: float = 0  # about the z axis
    duration: float = 3
    time_count: int = 41


FLOWS = {
    "boussinesq": Flow(2, 64, 0.04, buoyancy=0.7, diffusivity=0.06),
    "drag": Flow(2, 64, 0.01, drag=0.15),
    "3d": Flow(3, 24, 0.08, duration=2, time_count=21),
    "rotating-3d": Flow(3, 24, 0.08, rotation=0.8, duration=2, time_count=21),
}


def solve_flow(flow: Flow, rng: np.random.Generator) -> dict[str, Array]:
    """The fields on a periodic box of side 2 pi, as [time][space]."""
    d, n = flow.dimension, flow.point_count
    axes = tuple(range(-d, 0))
    k = np.array(np.meshgrid(*[np.fft.fftfreq(n, 1 / n)] * (d - 1), np.arange(n // 2 + 1), indexing="ij"))
    k_squared = (k**2).sum(0)
    inverse = 1 / np.maximum(k_squared, 1)
    damping = np.array([flow.viscosity * k_squared + flow.drag] * d + [flow.diffusivity * k_squared])
    is_resolved = (abs(k) < n / 2).all(0)

    def compute_rate(state: Spectrum) -> tuple[Spectrum, Spectrum]:
        values = np.fft.irfftn(state, axes=axes)
        rate = -sum(1j * k[a] * np.fft.rfftn(values[a] * values, axes=axes) for a in range(d)) - damping * state
        rate[d - 1] += flow.buoyancy * state[d]
        rate[:2] += flow.rotation * np.array([state[1], -state[0]])
        pressure = -1j * (k * rate[:d]).sum(0) * inverse
        rate[:d] -= 1j * k * pressure
        return rate * is_resolved, pressure

    state = np.fft.rfftn(rng.standard_normal((d + 1, *[n] * d)), axes=axes)
    state *= (k_squared > 0) & (k_squared <= (12 if d == 2 else 4))
    state[:d] -= k * (k * state[:d]).sum(0) * inverse
    state *= 0.5 / np.fft.irfftn(state, axes=axes).std()
    frames, substep_count = [], 3
    step = flow.duration / (flow.time_count - 1) / substep_count
    for _ in range(flow.time_count):
        frames.append(np.fft.irfftn(np.array([*state, compute_rate(state)[1]]), axes=axes))
        for _ in range(substep_count):
            k1 = compute_rate(state)[0]
            k2 = compute_rate(state + step / 2 * k1)[0]
            k3 = compute_rate(state + step / 2 * k2)[0]
            state = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + compute_rate(state + step * k3)[0])
    fields = dict(zip([*"uvw"[:d], "T", "p"], np.array(frames).swapaxes(0, 1), strict=True))
    return {name: values for name, values in fields.items() if name != "T" or flow.buoyancy}


def write_table(path: Path, flow: Flow, fields: dict[str, Array], noise: float, rng: np.random.Generator) -> None:
    """Crops the box, so that the data is not periodic."""
    count = flow.point_count * 7 // 8
    positions = np.arange(count) * 2 * np.pi / flow.point_count
    grid = np.meshgrid(np.linspace(0, flow.duration, flow.time_count), *[positions] * flow.dimension, indexing="ij")
    cropped = [values[(slice(None), *[slice(count)] * flow.dimension)] for values in fields.values()]
    columns = [*grid, *(values + noise * values.std() * rng.standard_normal(values.shape) for values in cropped)]
    row_format = ",".join(["%.9g"] * len(columns)) + "\n"
    body = row_format * grid[0].size % tuple(np.stack(columns, -1).ravel().tolist())
    path.write_text(",".join([*"txyz"[: flow.dimension + 1], *fields]) + "\n" + body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--flow", nargs="+", choices=FLOWS, default=list(FLOWS))
    parser.add_argument("--noise", nargs="+", type=float, default=[0, 0.02])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--validate", action="store_true")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as directory:
        table, model = Path(directory, "flow.csv"), Path(directory, "model.json")
        for name in options.flow:
            fields = solve_flow(FLOWS[name], rng)
            for noise in options.noise:
                write_table(table, FLOWS[name], fields, noise, rng)
                for observed in (list(fields), list(fields)[:-1]):
                    arguments = [str(table), "--fields", ",".join(observed), "--threads", "1"]
                    start_time = time.perf_counter()
                    command = [options.tool, "discover", *arguments, "-o", str(model)]
                    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
                    print(f"{FLOWS[name]}, noise {noise}, fields {observed}: {time.perf_counter() - start_time:.2f} s")
                    print(text.split("\n\n")[1], json.loads(model.read_text())["verdict"], sep="\n", flush=True)
                    if options.validate:
                        command = [options.tool, "validate", str(model), *arguments, "--json"]
                        print("error", json.loads(subprocess.check_output(command))["error"], flush=True)


if __name__ == "__main__":
    main()
