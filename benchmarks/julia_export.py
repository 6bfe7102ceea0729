#!/usr/bin/python3
"""Runs the Julia export of each kind of model under Julia. Every exported function must agree with the Python export, and
a Runge-Kutta integration in Julia with `eqfind simulate`. It needs no Julia package."""

import argparse
import io
import json
import re
import subprocess
import sys
from typing import Any

import numpy as np

NAMES = ["end", "lambda", "θ", "x₁", "ϕ", "function", "pi_", "im", "state", "温度"]
MODELS: dict[str, dict[str, Any]] = {
    "ODE": {"equations": "x_t = 10*(y - x); y_t = x*(28 - z) - y; z_t = x*y - 8/3*z"},
    "fourth order": {"equations": "u_tttt = -u - 2*u_tt"},
    "implicit": {"equations": "p_tt = -0.5*cos(p - q)*q_tt - p; q_tt = -cos(p - q)*p_tt - q"},
    "functions": {
        "equations": "x_t = sin(x)*tan(y/9) + asin(x/9)*acos(y/9)/atan(2*x) + sinh(x)/cosh(y)*tanh(x) - 2**(-y)*x**y;"
        "y_t = exp(-x**2)*log(y) + abs(x - y)**1.5*sign(x - y) - 1/sqrt(x) + Min(x, 5)/Max(y, 0) - 1e-7/(1 + t)**3"
    },
    "names": {"equations": "; ".join(f"{name}_t = -{NAMES[k - 1]}" for k, name in enumerate(NAMES))},
    "input and constant": {"equations": "x_t = -k*x + force + force(t - 2)", "inputs": ["force"]},
    "DAE": {"equations": "x_t = -z + w; 0 = z + z**3 - x; 0 = w - x**2"},
    "delay": {"equations": "x_t = 0.2*x(t - 17)/(1 + x(t - 17)**10) - 0.1*x"},
    "map": {"equations": "n_next = 3.2*n*(1 - n); total_next = total + n"},
    "SDE": {"equations": "q_t = q - q**3 + noise(0.6); p_t = -p + noise(0.1*q); r_t = q"},
    "hidden states": {
        "equations": "gut_t = -ka*gut; c_t = ka*gut - c; V = 2*c",
        "hidden": ["gut", "c"],
        "start": {"gut": "Dose"},
    },
    "discontinuities": {
        "equations": "h_tt = -9.81; angle_t = 40 + 10*sign(t - 0.25)",
        "impacts": [{"position": "h", "velocity": "h_t", "min": 0.5, "restitution": 0.8}],
        "wrap": {"angle": [-1, 0.5]},
    },
    "PDE": {"equations": "u_t = -u*u_x + 0.1*u_yy + x; v_tt = v_xx"},
    "steady PDE": {"equations": "0 = u_xx + u_yy - sin(u)"},
    "algebraic": {"equations": "0 = a*t - b**2"},
}
# The models that are also integrated over 0 <= t <= 0.5, and their states.
INTEGRATED_STATES = {"ODE": "x y z", "fourth order": "u u_t u_tt u_ttt", "implicit": "p p_t q q_t", "functions": "x y"}
STATE = [0.7 + 0.3 * i for i in range(len(NAMES))]
# Each special argument in Julia and in Python. Any other is a number.
ARGUMENTS = {
    "t": ("0.5", "0.5"),
    "state": ("copy(STATE[1:N])", "np.array(STATE[:N])"),
    "history": ("s -> STATE .+ s/100", "lambda s: np.array(STATE) + s/100"),
    "force": ("cos", "np.cos"),
}
JULIA_PRELUDE = f"""const STATE = {STATE}
print_values(values) = println(join(permutedims(values), " "))
function integrate(f, y, h = 1e-3)
    for t in (0:499)*h
        a = f(t, y); b = f(t + h/2, y + h/2*a); c = f(t + h/2, y + h/2*b)
        y += h/6*(a + 2b + 2c + f(t + h, y + h*c))
    end
    y
end
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/eqfind")
    parser.add_argument("--julia", default="julia")
    options = parser.parse_args()

    def run_tool(command: str, model: dict[str, Any], *arguments: str) -> str:
        return subprocess.check_output([options.tool, command, "-", *arguments], input=json.dumps(model), text=True)

    script, checks = JULIA_PRELUDE, []
    for index, (kind, model) in enumerate(MODELS.items()):
        name = f"model{index}"
        source = run_tool("export", model, "--as", "julia", "--name", name)
        state_count = max(map(int, re.findall(r"state\[(\d+)\]", source)), default=0)
        scope: dict[str, Any] = {"STATE": STATE, "N": state_count}
        exec(run_tool("export", model, "--as", "python", "--name", name), scope)  # noqa: S102
        script += f"{source}N = {state_count}\n"
        for function, parameters in re.findall(r"^function (\w+)\((.*?)\)$", source, re.MULTILINE):
            pairs = [ARGUMENTS.get(p, (str(1.1 + k),) * 2) for k, p in enumerate(parameters.split(", "))]
            julia_call, python_call = (f"{function}({', '.join(arguments)})" for arguments in zip(*pairs, strict=True))
            script += f"print_values({julia_call})\n"
            checks.append((kind, function.replace(name, "model"), np.ravel(eval(python_call, scope)), 1e-13))
        if states := INTEGRATED_STATES.get(kind, "").split():
            start = ",".join(f"{state}={value}" for state, value in zip(states, STATE, strict=False))
            table = run_tool("simulate", model, "--domain", "t=0:0.5:2", "--start", start, "--tolerance", "1e-9")
            fields = [i + 1 for i, state in enumerate(states) if "_" not in state]
            script += f"print_values(integrate({name}, STATE[1:N])[{fields}])\n"
            checks.append(
                (kind, "integration", np.loadtxt(io.StringIO(table), delimiter=",", skiprows=1)[-1, 1:], 1e-6)
            )

    output = subprocess.check_output([options.julia, "--startup-file=no", "-O0", "--eval", script], text=True)
    failure_count = 0
    for (kind, function, expected, tolerance), line in zip(checks, output.splitlines(), strict=True):
        difference = np.abs(np.array(line.split(), float) - expected).max() / max(np.abs(expected).max(), 1)
        failure_count += not difference <= tolerance
        print(f"{kind:20} {function:24} {difference:8.1e} {'' if difference <= tolerance else 'FAILED'}")
    print(f"{len(checks) - failure_count} of {len(checks)} agree")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
