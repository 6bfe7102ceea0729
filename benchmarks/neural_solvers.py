#!/usr/bin/python3
"""Benchmarks the neural solvers: errors against independent solutions, with wall and CPU seconds.

Usage: neural_solvers.py [CHECK...] [--seed N] [--threads N] [--peer-python PATH]
"""

from __future__ import annotations

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.dont_write_bytecode = True
SCRIPT_DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(SCRIPT_DIRECTORY / "suite"))
import numpy as np
import yaml
from score import trials

NOISE = 0.05


class BenchmarkRunner:
    def __init__(self, options: argparse.Namespace, work_directory: Path) -> None:
        self.options, self.work_directory = options, work_directory
        self.cases = yaml.safe_load((SCRIPT_DIRECTORY / "suite" / "cases.yaml").read_text())
        self.wall_seconds = self.cpu_seconds = 0.0

    def load_case(self, name: str, noise: float = 0) -> tuple[Path, str]:
        """A table from the suite's spectral solver, and its true equations."""
        trial = next(trials({name: self.cases[name]}, {"pde": [{"noise": noise}]}, [self.options.seed]))
        return trial.csv, "; ".join(f"{lhs} = {forms[0]}" for lhs, forms in trial.truth.items())

    def run(self, *arguments: object) -> str:
        threads = ["--threads", str(self.options.threads)] if self.options.threads else []
        before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        output = subprocess.check_output([self.options.tool, *map(str, arguments), *threads], text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.wall_seconds = time.perf_counter() - start_time
        self.cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return output

    def report(self, label: str, result_text: str) -> None:
        print(
            f"{label:44}{result_text}  ({self.wall_seconds:.1f} s, {self.cpu_seconds:.1f} s of processor)", flush=True
        )

    def solve(self, label: str, table: Path, equations: str, solver: str, *extra_arguments: object) -> float:
        result = json.loads(self.run("validate", equations, table, "--solver", solver, "--json", *extra_arguments))
        self.report(f"{label}, {solver}", f"error {result['error']:.1e}, estimated {result['solver_error']:.1e}")
        return float(result["error"])


def create_solver_check(name: str, *solvers: str) -> Callable[[BenchmarkRunner], None]:
    def run_check(runner: BenchmarkRunner) -> None:
        for solver in solvers:
            runner.solve(name, *runner.load_case(name), solver)

    return run_check


def check_burgers(runner: BenchmarkRunner) -> None:
    """Raissi's shock on his grid, against the Cole-Hopf integral."""
    viscosity, x, nodes = 0.01 / np.pi, np.linspace(-1, 1, 256), np.linspace(-14, 14, 1501)
    snapshots = []
    for t in np.linspace(0, 0.99, 100):
        y = x[:, None] - np.sqrt(4 * viscosity * t) * nodes
        exponent = -(nodes**2) - np.cos(np.pi * y) / (2 * np.pi * viscosity)
        weights = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        snapshots.append(np.column_stack([np.full_like(x, t), x, -np.average(np.sin(np.pi * y), 1, weights)]))
    table = runner.work_directory / "shock.csv"
    np.savetxt(table, np.vstack(snapshots), delimiter=",", header="t,x,u", comments="")
    for solver in ("pinn", "random-features"):
        runner.solve("burgers, viscosity 0.01/pi", table, "u_t = -u*u_x + 0.01/pi*u_xx", solver)


def compare_with_pytorch(runner: BenchmarkRunner) -> None:
    """CPU time to reach an error of 1e-3, compared with PyTorch. The peer always takes the suite's first seed."""
    name, target_error = "advection_diffusion_1d", 1e-3
    is_target_reached = (
        runner.solve(f"{name} to {target_error:g}", *runner.load_case(name), "pinn", "--tolerance", target_error)
        <= target_error
    )
    command = [
        runner.options.peer_python,
        SCRIPT_DIRECTORY / "peers" / "torch_pinn.py",
        name,
        str(runner.options.peer_seconds),
    ]
    seconds, error = 0.0, 1.0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
        for line in peer.stdout or []:
            seconds, error = float(line.split()[0]), float(line.split()[-1])
            if error <= target_error:
                peer.terminate()
                break
    speedup_text = (
        f"{'' if error <= target_error else 'over '}{seconds / runner.cpu_seconds:.0f} times ours"
        if is_target_reached
        else "we missed"
    )
    print(f"{'PyTorch':44}error {error:.1e} after {seconds:.1f} s of processor: {speedup_text}")


def check_parameter_fit(runner: BenchmarkRunner) -> None:
    table, equations = runner.load_case("advection_diffusion_3d", NOISE)
    diffusion = re.compile(r"([\d.]+)\*c_([xyz])\2")
    truth = {f"d{axis}": float(value) for value, axis in diffusion.findall(equations)}
    for solver in ("pinn", "surrogate"):
        model = json.loads(
            runner.run("fit", diffusion.sub(r"d\2*c_\2\2", equations), table, "--solver", solver, "--json")
        )
        relative_errors = (
            f"{name} {model['constants'][name]['value'] / value - 1:+.1%}" for name, value in truth.items()
        )
        runner.report(f"three diffusivities, {solver}", ", ".join(relative_errors))


def check_discover_and_simulate(runner: BenchmarkRunner) -> None:
    """Discovers an equation from noisy data, and runs both solvers with the same initial and boundary values."""
    for name in ("advection_diffusion_1d", "fitzhugh_nagumo_1d"):
        table, model = runner.load_case(name, NOISE)[0], runner.work_directory / "model.json"
        model.write_text(runner.run("discover", table, "--json"))
        lines, pinn = (
            np.loadtxt(
                runner.run("simulate", model, "--like", table, "--solver", solver).splitlines()[1:], delimiter=","
            )
            for solver in ("lines", "pinn")
        )
        difference = np.sqrt(np.mean(np.mean((pinn - lines)[:, 2:] ** 2, axis=0) / lines[:, 2:].var(axis=0)))
        runner.report(f"{name}, pinn against lines", f"they differ by {difference:.1e}")


CHECKS: dict[str, Callable[[BenchmarkRunner], None]] = {
    "advection-1d": create_solver_check("advection_diffusion_1d", "pinn", "random-features"),
    "race": compare_with_pytorch,
    "fitzhugh-nagumo": create_solver_check("fitzhugh_nagumo_1d", "pinn", "random-features"),
    "advection-2d": create_solver_check("advection_diffusion_2d", "pinn", "dgm", "dgm-penalty", "random-features"),
    "advection-3d": create_solver_check("advection_diffusion_3d", "pinn", "dgm", "dgm-penalty", "random-features"),
    "burgers": check_burgers,
    "fit": check_parameter_fit,
    "loop": check_discover_and_simulate,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"out of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--seed", type=int, default=1, help="of the suite's tables")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tool", default=str(SCRIPT_DIRECTORY.parent / "build" / "eqfind"))
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch, for the race")
    parser.add_argument("--peer-seconds", type=float, default=200)
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown check {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as work_directory:
        runner = BenchmarkRunner(options, Path(work_directory))
        for name in options.checks or CHECKS:
            CHECKS[name](runner)


if __name__ == "__main__":
    main()
