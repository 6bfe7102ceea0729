"""Generates the tutorial's battery.csv and particle.csv, independently of eqfind's solvers."""

from pathlib import Path

import numpy as np


def save_table(name: str, header: str, formats: list[str], *columns: np.ndarray) -> None:
    np.savetxt(Path(__file__).with_name(name), np.column_stack(columns), formats, ",", header=header, comments="")


def generate_battery(random: np.random.Generator) -> None:
    """ocv' = slope I, v1' = (R1 I - v1)/tau, V = ocv + v1 + R0 I, solved exactly for a piecewise constant current."""
    slope, r0, r1, tau, step = 2e-4, 0.03, 0.02, 20, 2
    current = np.repeat([0, -2, 0, 1, -3, 0, 2, -1, 0, -4, 0, 3], [10, 30, 35, 20, 15, 40, 30, 25, 20, 20, 35, 20])
    ocv, v1, voltage = 3.9, 0.0, []
    for value in current:
        voltage.append(ocv + v1 + r0 * value + random.normal(0, 1e-3))
        ocv += slope * value * step
        v1 += (r1 * value - v1) * (1 - np.exp(-step / tau))
    save_table("battery.csv", "t,I,V", ["%d", "%d", "%.4f"], step * np.arange(current.size), current, np.array(voltage))


def generate_particle(random: np.random.Generator) -> None:
    """dq = (q - q^3) dt + 0.6 dW by the Euler-Maruyama method, with measurement noise of standard deviation 0.05."""
    sample_count, substep_count, step = 2000, 100, 0.002
    q, path = 1.0, []
    for increments in random.normal(0, np.sqrt(step), (sample_count, substep_count)):
        path.append(q + random.normal(0, 0.05))
        for increment in increments:
            q += (q - q**3) * step + 0.6 * increment
    save_table("particle.csv", "t,q", ["%.1f", "%.3f"], step * substep_count * np.arange(sample_count), np.array(path))


if __name__ == "__main__":
    generate_battery(np.random.default_rng(1))
    generate_particle(np.random.default_rng(1))
