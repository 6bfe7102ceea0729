"""Time every command through the command line, C and Python, and print Markdown tables. See README.md."""

import argparse
import importlib.util
import itertools
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
MIN_DURATION = 0.4  # seconds: a faster job is repeated for this duration, and its minimum time is reported
ALTERNATIONS = 8  # of C and Python, since the speed of a shared machine drifts
SCALE_FACTOR = 10


@dataclass
class Job:
    name: str
    command: str
    system: str = ""  # a key of SYSTEMS; its noisy table is the input
    settings: dict[str, str] = field(default_factory=dict)  # "model", or options; OUTPUT stands for a new path


@dataclass
class System:
    model: str
    options: dict[str, str]  # of simulate
    form: str = ""  # for fit
    read_options: dict[str, str] = field(default_factory=dict)
    edges: str = ""


OUTPUT = "OUTPUT"
LORENZ_FORM = "x_t = s*(y - x); y_t = x*(r - z) - y; z_t = x*y - b*z"


def create_chain(count: int, rate: object) -> str:
    return "; ".join(f"u{i}_t = {rate}*u{(i + 1) % count} - sin(u{(i - 1) % count})" for i in range(count))


def create_ring(count: int) -> str:
    return "source,target\n" + "".join(f"{i},{(i + step) % count}\n" for i in range(count) for step in (1, 3))


# Each takes the scale, 1 or SCALE_FACTOR. It multiplies the samples in time, or what the name says.
SYSTEMS: dict[str, Callable[[int], System]] = {
    "ODE": lambda k: System("lorenz", {"domain": f"t=0:20:{2000 * k + 1}"}, LORENZ_FORM),
    "1-D PDE": lambda k: System("burgers", {"domain": f"t=0:6:{120 * k + 1}"}, "u_t = -a*u*u_x + d*u_xx"),
    "2-D PDE": lambda k: System(
        "advection-diffusion-2d", {"domain": f"t=0:3:{50 * k + 1}"}, "c_t = -a*c_x - b*c_y + d*c_xx + e*c_yy"
    ),
    "3-D PDE": lambda k: System(
        "advection-diffusion-3d", {"domain": f"t=0:2:{10 * k + 1},x=0:2*pi:16,y=0:2*pi:16,z=0:2*pi:16"}
    ),
    "ODE by duration": lambda k: System("lorenz", {"domain": f"t=0:{20 * k}:{2000 * k + 1}"}, LORENZ_FORM),
    "ODE by runs": lambda k: System("lorenz", {"domain": "t=0:1:101", "runs": str(10 * k)}, LORENZ_FORM),
    "ODE by states": lambda k: System(
        create_chain(5 * k, 0.5),
        {"domain": "t=0:4:201", "start": ",".join(f"u{i}=-1:1" for i in range(5 * k))},
        create_chain(5 * k, "a"),
    ),
    "1-D PDE by points": lambda k: System(
        "advection-diffusion-1d", {"domain": f"x=0:2*pi:{128 * k}"}, "c_t = -a*c_x + d*c_xx"
    ),
    "hidden states": lambda k: System(
        "h1_t = 0.01*I; h2_t = I - h2; V = h1 + h2 + 0.5*I",
        {"domain": f"t=0:{50 * k}:{500 * k + 1}", "start": "h1=1,h2=0", "drive": "I=sin(t) + sin(0.23*t) + sin(3.1*t)"},
        "ocv_t = a*I; v1_t = b*I - c*v1; V = ocv + v1 + d*I",
        {"fields": "V", "input": "I"},
    ),
    "SDE": lambda k: System(
        "q_t = q - q**3 + noise(0.6)",
        {"domain": f"t=0:{200 * k}:{2000 * k + 1}", "start": "q=1"},
        "q_t = a*q - b*q**3 + noise(g)",
    ),
    "delay": lambda k: System(
        "n_t = n - n*n(t - 1.8)",
        {"domain": f"t=0:{50 * k}:{500 * k + 1}", "start": "n=0.5"},
        "n_t = r*n - r*n*n(t - tau)",
    ),
    "map": lambda k: System(
        "n_next = 3.8*n*(1 - n)", {"domain": f"t=0:{500 * k}:{500 * k + 1}", "start": "n=0.3"}, "n_next = r*n*(1 - n)"
    ),
    "graph by nodes": lambda k: System(
        "u_t = u - u**3 + 0.3*neighbors(u_j - u)",
        {"domain": "t=0:4:101", "start": "u=-2:2"},
        "u_t = u - a*u**3 + k*neighbors(u_j - u)",
        edges=create_ring(20 * k),
    ),
    "steady by points": lambda k: System(
        "0 = u_xx + u_yy + 2*exp(u)",
        {"domain": f"x=0:1:{32 * k},y=0:1:32", "boundary": "dirichlet sin(3*x + 2*y)"},
        "0 = u_xx + u_yy + a*exp(u)",
        {"space": "x,y"},
    ),
}
# bench.c and bench_call.py can make these calls too.
BASIC_SYSTEMS = ["ODE", "1-D PDE", "2-D PDE"]
COMMANDS = ["discover", "simulate", "fit", "validate"]
BASIC_JOBS = [
    *(Job(f"{command}, {system}", command, system) for command in COMMANDS for system in BASIC_SYSTEMS),
    Job("discover --method gmdh, ODE", "discover", "ODE", {"method": "gmdh"}),
    Job("discover --method koopman, ODE", "discover", "ODE", {"method": "koopman"}),
    Job("terms, 1-D PDE", "terms", "1-D PDE"),
    Job("train node, ODE", "train", "ODE", {"network": "node", "steps": "10"}),
    Job("compare --with plain, 1-D PDE", "compare", "1-D PDE", {"network": "plain", "steps": "10"}),
    Job("export --as c, 10 equations", "export", settings={"as": "c"}),
    Job("sweep, 24 trials", "sweep"),
]
NETWORKS = {
    "ODE": "plain pinn residual multistep latent-node deep-markov bayesian-node neural-sde ct-rnn",
    "1-D PDE": "stencil md-rnn",
    "2-D PDE": "clifford",
    "graph by nodes": "graph",
}
JOBS = [
    *BASIC_JOBS,
    *(
        Job(f"{command}, {name}", command, name)
        for command in COMMANDS
        for name, create_system in SYSTEMS.items()
        if name not in BASIC_SYSTEMS and (command != "fit" or create_system(1).form)
    ),
    *(
        Job(f"{command} --{option}{'' if value == OUTPUT else ' ' + value}, {system}", command, system, {option: value})
        for command, option, value, system in [
            ("discover", "method", "trees", "ODE"),
            ("discover", "method", "differentiable-graph", "ODE"),
            ("discover", "method", "varying", "1-D PDE"),
            ("fit", "states", OUTPUT, "hidden states"),
            ("simulate", "interval", "0.95", "SDE"),
            ("simulate", "solver", "random-features", "1-D PDE"),
            ("validate", "report", OUTPUT, "ODE"),
            ("validate", "report", OUTPUT, "SDE"),
            ("validate", "report", OUTPUT, "1-D PDE"),
        ]
    ),
    *(
        Job(f"train {network}, {system}", "train", system, {"network": network, "steps": "10"})
        for system, networks in NETWORKS.items()
        for network in networks.split()
    ),
    *(
        Job(f"export --as {language}, 10 equations", "export", settings={"as": language})
        for language in ("latex", "sympy", "python")
    ),
]


class ResourceUsage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


class BenchmarkRunner:
    def __init__(self, build: Path, work_directory: Path, cpu_limit: int) -> None:
        self.cpu_limit = cpu_limit
        self.build, self.work_directory, self.outputs = (
            build,
            work_directory,
            (work_directory / f"output-{i}" for i in itertools.count()),
        )

    def measure_process(
        self, command: Iterable[object], threads: int, capture_output: bool = False
    ) -> tuple[ResourceUsage, str]:
        environment = os.environ | {
            "OMP_NUM_THREADS": str(threads),
            "EQFIND_LIBRARY": str(self.build / "libeqfind.so"),
            "PYTHONPATH": str(SCRIPT_DIRECTORY.parent / "tools/python"),
        }
        process = subprocess.run(
            [self.build / "bench", "measure", *map(str, command)],
            stdout=subprocess.PIPE if capture_output else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (self.cpu_limit, self.cpu_limit)),
            check=False,
        )
        message, _, measurements = process.stderr.rstrip().rpartition("\n")
        if process.returncode:
            raise RuntimeError(" ".join((message or measurements).split())[-300:])
        wall, cpu, kibibytes = map(float, measurements.split())
        return ResourceUsage(wall, cpu, kibibytes / 1024), process.stdout

    def create_table(self, name: str, scale: int, system: System, options: dict[str, str]) -> Path:
        csv = self.work_directory / f"{name} {scale}.csv"
        if not csv.exists():
            arguments = [f"--{key}={value}" for key, value in options.items()]
            self.measure_process(
                [self.build / "eqfind", "simulate", system.model, *arguments, "--noise=0.02", "-o", csv], 1
            )
        return csv

    def create_system_settings(self, job: Job, scale: int) -> dict[str, str]:
        system = SYSTEMS[job.system](scale)
        graph = {}
        if system.edges:
            (path := self.work_directory / f"edges {scale}.csv").write_text(system.edges)
            graph = {"graph": str(path)}
        if job.command == "simulate":
            return {"model": system.model} | system.options | graph
        model = {"fit": {"model": system.form}, "validate": {"model": system.model}}.get(job.command, {})
        csv = self.create_table(job.system, scale, system, system.options | graph)
        return model | {"csv": str(csv)} | system.read_options | graph

    def create_settings(self, job: Job, scale: int) -> dict[str, str]:
        if job.system:
            return self.create_system_settings(job, scale) | job.settings
        if job.command == "export":
            text = f"equations: {create_chain(10 * scale, 0.5)}"
        else:
            text = f"systems: [lorenz, van-der-pol, burgers]\nnoise: [0.01, 0.1]\nseeds: {{from: 1, to: {4 * scale}}}"
        path = self.work_directory / f"{job.command}-{scale}.yaml"
        path.write_text(text)
        return {"model": str(path)} | job.settings

    def measure_command_line(self, job: Job, scale: int, threads: int = 1) -> ResourceUsage:
        settings = self.create_settings(job, scale)
        arguments = [settings[key] for key in ("model", "csv") if key in settings]
        flags = {"network": "--model" if job.command == "train" else "--with"}
        usages: list[ResourceUsage] = []
        if job.command in ("train", "sweep"):
            settings["output"] = OUTPUT
        while sum(usage.wall for usage in usages) < MIN_DURATION:
            options = [
                f"{flags.get(key, f'--{key}')}={next(self.outputs) if value == OUTPUT else value}"
                for key, value in settings.items()
                if key not in ("model", "csv")
            ]
            usages.append(self.measure_process([self.build / "eqfind", job.command, *arguments, *options], threads)[0])
        return min(usages)

    def measure_call(self, job: Job, scale: int, python: bool) -> float:
        settings = self.create_settings(job, scale) | {"min_duration": MIN_DURATION, "output": next(self.outputs)}
        if "csv" in settings:
            csv = Path(str(settings["csv"]))
            if not (columns := csv.with_suffix(".f64")).exists():
                np.loadtxt(csv, delimiter=",", skiprows=1).T.tofile(columns)
            with csv.open() as lines:
                settings |= {"columns": columns, "names": next(lines).strip()}
        program = [sys.executable, "-B", SCRIPT_DIRECTORY / "bench_call.py"] if python else [self.build / "bench"]
        return float(
            self.measure_process(
                [*program, job.command, *(f"{k}={v}" for k, v in settings.items())], 1, capture_output=True
            )[1]
        )


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def measure_scaling(runner: BenchmarkRunner, job: Job) -> list[str]:
    small, large = (runner.measure_command_line(job, scale) for scale in (1, SCALE_FACTOR))
    cells = [cell for usage in (small, large) for cell in (format_duration(usage.cpu), f"{usage.megabytes:.0f} MB")]
    return [*cells, f"{large.cpu / small.cpu:.1f}", f"{large.megabytes / small.megabytes:.1f}"]


def measure_speedup(runner: BenchmarkRunner, job: Job) -> list[str]:
    serial, parallel = (runner.measure_command_line(job, SCALE_FACTOR, threads).wall for threads in (1, 2))
    return [format_duration(serial), format_duration(parallel), f"{serial / parallel:.2f}"]


def measure_interfaces(runner: BenchmarkRunner, job: Job) -> list[str]:
    cells = []
    for scale in (1, SCALE_FACTOR):
        times = [[runner.measure_call(job, scale, python) for python in (False, True)] for _ in range(ALTERNATIONS)]
        c, python = np.min(times, axis=0)
        cells += [format_duration(c), format_duration(python), f"{python / c:.2f}"]
    return cells


def run_peer(runner: BenchmarkRunner, script: str, *arguments: object) -> str:
    return runner.measure_process(
        [sys.executable, "-B", SCRIPT_DIRECTORY / "peers" / script, *arguments], 1, capture_output=True
    )[1]


def compare_with_pysindy(runner: BenchmarkRunner, group: str) -> list[str]:
    pairs = re.findall(r"PySINDy (\S+) s, eqfind (\S+) s", output := run_peer(runner, "speed.py", group, 0))
    peer_result, eqfind_result = np.array(pairs, float).mean(0)
    return [format_duration(peer_result), format_duration(eqfind_result), re.findall(r"(\S+) times as fast", output)[0]]


def compare_with_pytorch(runner: BenchmarkRunner, case: str) -> list[str]:
    peer_result = re.findall(r"(\S+) cpu s  error (\S+)", run_peer(runner, "torch_pinn.py", case, 20))[-1]
    eqfind_result = re.findall(
        r"(\S+) cpu s  error (\S+)", run_peer(runner, "eqfind_pinn.py", case, runner.build / "eqfind")
    )[-1]
    return [*(f"error {error} in {seconds} s" for seconds, error in (peer_result, eqfind_result)), ""]


class Section(NamedTuple):
    name: str
    heading: str
    columns: list[str]
    rows: list[tuple]  # a name, a function that gives the cells, and its argument


def generate_sections() -> Iterator[Section]:
    yield Section(
        "growth",
        "CPU time and peak memory of the command line on one core, at the usual input and at ten times its size",
        ["Usual", "Peak", "Large", "Peak", "CPU time grows", "Memory grows"],
        [(job.name, measure_scaling, job) for job in JOBS],
    )
    yield Section(
        "threads",
        "Wall time of the command line on the large input",
        ["One core", "Two cores", "Speedup"],
        [(job.name, measure_speedup, job) for job in BASIC_JOBS],
    )
    yield Section(
        "interfaces",
        "Wall time of calls on columns in memory, on one core",
        ["C", "Python", "Python over C", "C, large", "Python, large", "Python over C"],
        [(job.name, measure_interfaces, job) for job in BASIC_JOBS],
    )
    peers = [
        *((f"PySINDy, a weak fit, {group} group", compare_with_pysindy, group, "pysindy") for group in ("ode", "pde")),
        ("PyTorch, a PINN, burgers", compare_with_pytorch, "burgers", "torch"),
    ]
    missing = sorted({module for *_, module in peers if not importlib.util.find_spec(module)})
    yield Section(
        "peers",
        "Beside the peers, on one core" + (f" ({sys.executable} lacks {' and '.join(missing)})" if missing else ""),
        ["Peer", "eqfind", "eqfind is faster by"],
        [row[:3] for row in peers if row[3] not in missing],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run the rows whose section and name contain all of these")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--exclude", nargs="+", default=[], help="skip the rows whose name contains one of these")
    parser.add_argument("--cpu-limit", type=int, default=600, help="CPU seconds after which a process fails")
    options = parser.parse_args()
    failure_count = 0
    with tempfile.TemporaryDirectory() as work_directory:
        runner = BenchmarkRunner(options.build.resolve(), Path(work_directory), options.cpu_limit)
        for section in generate_sections():
            keywords = [keyword.lower() for keyword in options.keywords if keyword != section.name]
            rows = [row for row in section.rows if all(keyword in row[0].lower() for keyword in keywords)]
            rows = [row for row in rows if not any(word in row[0] for word in options.exclude)]
            if rows or not keywords:
                print(f"\n### {section.heading}\n")
            if rows:
                print("| Job |", " | ".join(section.columns), "|\n|---|" + "--:|" * len(section.columns))
            for name, measure, argument in rows:
                try:
                    cells = measure(runner, argument)
                except RuntimeError as error:
                    cells, failure_count = [f"failed: {error}"], failure_count + 1
                print(f"| {name} |", " | ".join(cells), "|", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
