#!/usr/bin/python3
"""Runs each command on a small example of each kind of model, and prints the table of docs/support.md.

A cell is "yes" if the command succeeds, and its message goes to standard error if not. It takes about a minute.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

TIMEOUT_SECONDS = 60
EDGES = "source,target\n" + "".join(f"{i},{(i + k) % 6}\n" for i in range(6) for k in (1, 3))


class Kind(NamedTuple):
    name: str
    equations: str  # in the constant k, which is 1
    start: str
    domain: str = "t=0:10:150"
    keys: dict[str, Any] | None = None  # further keys of the model file
    roles: tuple[str, ...] = ()  # options that describe the table
    network: str | None = None  # is trained on the table, and replaces the equations


LINE = "t=0:2:30,x=0:2*pi:32"
FLOW = (
    "u_t = -u*u_x - v*u_y - p_x + 0.1*k*(u_xx + u_yy); v_t = -u*v_x - v*v_y - p_y + 0.1*k*(v_xx + v_yy); 0 = u_x + v_y"
)
IMPACTS = [{"position": "h", "velocity": "v", "min": 0, "restitution": 0.9}]
KINDS = [
    Kind("ODE", "q_t = v; v_t = -k*q - 0.2*v", "q=1,v=0"),
    Kind(
        "ODE with inputs", "q_t = -k*q + f", "q=1", keys={"drive": {"f": "sin(t) + cos(2.3*t)"}}, roles=("--input", "f")
    ),
    Kind("Order three or four", "q_ttt = -k*q_t - 0.5*q_tt - 0.3*q", "q=1"),
    Kind("Hidden states", "g_t = -k*g; c_t = g - 0.3*c", "g=2,c=0", roles=("--fields", "c")),
    Kind("Algebraic equations", "q_t = -k*z; 0 = z + z**3 - q", "q=2,z=1", "t=0:4:150"),
    Kind("Process noise", "q_t = -k*q + noise(0.5)", "q=0", "t=0:100:500"),
    Kind("Delay", "q_t = -1.4*k*q(t - 1)", "q=1"),
    Kind("Map", "n_next = 3.7*k*n*(1 - n)", "n=0.3", "t=0:149:150"),
    Kind("Impacts", "h_t = v; v_t = -9.81*k", "h=2,v=0", "t=0:4:300", {"impacts": IMPACTS}),
    Kind("Wrapped angle", "a_t = 3*k + sin(a)", "a=1", "t=0:10:300", {"wrap": {"a": [0, 6.283185307179586]}}),
    Kind("Graph", "u_t = -k*u + 0.4*neighbors(u_j - u)", "u=-2:2", "t=0:2:40", roles=("--graph", "edges.csv")),
    Kind("PDE", "u_t = 0.1*u_xx - k*u_x", "u=exp(sin(x))", LINE),
    Kind(
        "PDE with a hidden field",
        "u_t = 0.2*u_xx + k*(v - u); v_t = u - v",
        "u=exp(sin(x)),v=0",
        "t=0:2:30,x=0:2*pi:10",
        roles=("--fields", "u"),
    ),
    Kind("Incompressible flow", FLOW, "u=sin(y) + cos(2*y),v=sin(x)", "t=0:1:16,x=0:2*pi:20,y=0:2*pi:20"),
    Kind(
        "Steady problem",
        "0 = u_xx + u_yy + 4*k*u",
        "u=0",
        "x=0:1:20,y=0:1:20",
        {"boundary": "dirichlet sin(6*x + 4*y)"},
        ("--space", "x,y"),
    ),
    Kind("Deterministic network", "q_t = v; v_t = -k*q - 0.2*v", "q=1,v=0", network="node"),
    Kind("Probabilistic network", "q_t = v; v_t = -k*q - 0.2*v", "q=1,v=0", network="bayesian-node"),
]
SMALL_NETWORK = "--width 4 --steps 2"
# The commands that read data.csv also get the kind's roles.
COMMANDS = {
    "`discover --known`": "discover data.csv --known MODEL --time-limit 2",
    "`fit`": "fit MODEL data.csv",
    "`simulate`": "simulate MODEL SETUP",
    "`--like`": "simulate MODEL --like data.csv",
    "`--interval`": "simulate MODEL --like data.csv --interval 0.9",
    "`--solver pinn`": "simulate MODEL --like data.csv --solver pinn --tolerance 0.1 --time-limit 2",
    "`validate`": "validate MODEL data.csv --report page.html",
    "`--states`": "validate MODEL data.csv --states states.csv",
    "`compare`": f"compare data.csv --with NETWORK --equation model.json {SMALL_NETWORK} --json --report page.html",
    "`sweep`": "sweep sweep.json -o sweep --json",
    "`export`": "export MODEL --as python",
}


def run_command(tool: Path, directory: Path, kind: Kind, command: str) -> str | None:
    """Returns the error message, or None on success."""
    graph = kind.roles if "--graph" in kind.roles else ()
    replacements = {
        "MODEL": ["network.json" if kind.network else kind.equations if "--known" in command else "model.json"],
        "NETWORK": [kind.network or ""],
        "SETUP": ["--start", kind.start, "--domain", kind.domain, *graph],
    }
    arguments = [part for word in command.split() for part in replacements.get(word, [word])]
    arguments += [*(kind.roles if "data.csv" in arguments and "SETUP" not in command else ()), "--threads", "1"]
    process = subprocess.run(
        [tool, *arguments], cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if process.returncode:
        return process.stderr.strip() or f"exit status {process.returncode}"
    if command.startswith("compare"):
        return json.loads(process.stdout)["models"][-1].get("failure")
    if command.startswith("sweep") and json.loads(process.stdout)["summary"][-1]["prediction_error"] is None:
        return (directory / "sweep/results.csv").read_text().splitlines()[-1]
    return None


def create_inputs(tool: Path, directory: Path, kind: Kind) -> None:
    model = {"equations": kind.equations, "constants": {"k": {"value": 1, "stderr": 0.01}}} | (kind.keys or {})
    system = {"model": "model.json", "start": kind.start, "domain": kind.domain}
    system |= {kind.roles[0][2:]: kind.roles[1]} if kind.roles[:1] in (("--fields",), ("--graph",)) else {}
    methods = {"methods": [], "neural": {"model": kind.network, "width": 4, "steps": 2}} if kind.network else {}
    (directory / "model.json").write_text(json.dumps(model))
    (directory / "sweep.json").write_text(json.dumps({"systems": [system], "noise": 0.005} | methods))
    (directory / "edges.csv").write_text(EDGES)
    commands = ["simulate model.json SETUP --noise 0.005 -o data.csv"]
    commands += [f"train data.csv --model NETWORK {SMALL_NETWORK} -o network.json"] if kind.network else []
    for command in commands:
        if message := run_command(tool, directory, kind, command):
            sys.exit(f"{kind.name}: {message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run the kinds whose name contains any of these")
    parser.add_argument("--tool", type=Path, default=Path("build/eqfind"))
    options = parser.parse_args()
    print("| Model |", " | ".join(COMMANDS), "|\n|---|" + "---|" * len(COMMANDS))
    for kind in KINDS:
        if not any(keyword in kind.name for keyword in options.keywords or [""]):
            continue
        with tempfile.TemporaryDirectory() as directory:
            create_inputs(options.tool.resolve(), Path(directory), kind)
            messages = {
                name: run_command(options.tool.resolve(), Path(directory), kind, c) for name, c in COMMANDS.items()
            }
        print(
            f"| {kind.name} |", " | ".join("no" if message else "yes" for message in messages.values()), "|", flush=True
        )
        for name, message in messages.items():
            if message:
                print(f"    {name}: {message}", file=sys.stderr)


if __name__ == "__main__":
    main()
