"""Runs exported code and compares its values with those of the equations."""

import json
import math
import re
import shutil
import subprocess

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

EVERY_FUNCTION = (
    "sin(x) - cos(y)*tan(x) + asin(x/3)*acos(y/3)/atan(2*x) + sinh(x)/(cosh(y)*tanh(x)**2) + exp(-x**2)*log(y)"
    " + abs(x - y)**1.5*sign(x - y) + erf(x) + sqrt(x*y) - 1/sqrt(x) + 2**(-y) + x**y + (x**y)**x - 1e-7/(1 + t)**3"
)
LONG_POLYNOMIAL = " + ".join(f"{(-1) ** k * 0.123456789012345 / (k + 1)}*x**{k}" for k in range(12))
CONFLICTING_NAMES = [
    "lambda",
    "end",
    "int",
    "θ",
    "theta",
    "température",
    "温度",
    "np",
    "state",
    "result",
    "_1",
    "pow",
    "model",
]


def evaluate_every_function(t, x, y):
    return float(sp.sympify(EVERY_FUNCTION).subs({"t": t, "x": x, "y": y}))


# The equations, the state, the extra arguments, and the expected rhs at t = 0.5.
CASES = {
    "functions": (f"x_t = {EVERY_FUNCTION}; y_t = 1/2", [0.7, 1.3], [], [evaluate_every_function(0.5, 0.7, 1.3), 0.5]),
    "long": (f"x_t = {LONG_POLYNOMIAL}", [0.7], [], [float(sp.sympify(LONG_POLYNOMIAL).subs("x", 0.7))]),
    "second order": ("q_tt = -k*sin(q) - 0.1*q_t; r_t = q", [0.7, 1.3, 2], [4], [1.3, -4 * math.sin(0.7) - 0.13, 0.7]),
    "closure": ("x_t = -z; 0 = z - x**2", [3], [], [-9]),
    "names": (
        "; ".join(f"{name}_t = {k + 1}*{CONFLICTING_NAMES[k - 1]}" for k, name in enumerate(CONFLICTING_NAMES)),
        list(range(1, len(CONFLICTING_NAMES) + 1)),
        [],
        [len(CONFLICTING_NAMES)] + [(k + 1) * k for k in range(1, len(CONFLICTING_NAMES))],
    ),
    "pde": ("u_t = -u*u_x + 0.1*u_yy + x; v_tt = v_xx", None, [2, 3, 5, 7, 11], [-15 + 0.7 + 2, 11]),
}
MODEL_WITH_INPUT = {"equations": ["x_t = -a*x + force"], "inputs": ["force"], "constants": {"a": 2}}
INJECTION_TEXT = 'coding: x """ */ ??/ \\\nraise SystemExit(1) #= %{ \u202e \\'


@pytest.fixture
def export(eqfind):
    def run_export(model, language, *options):
        if isinstance(model, str):
            return eqfind("export", model, "--as", language, *options).stdout
        return eqfind("export", "-", "--as", language, *options, input=json.dumps(model)).stdout

    return run_export


def execute_source(source):
    names = {}
    exec(compile(source.encode(), "exported", "exec"), names)  # noqa: S102
    return names


def add_injection_text(equations):
    return {
        "equations": equations,
        "data": INJECTION_TEXT,
        "verdict": "none",
        "reason": INJECTION_TEXT,
        "notes": [INJECTION_TEXT],
    }


@pytest.mark.parametrize("case", CASES)
def test_python_evaluates_rhs(export, case):
    equations, state, arguments, expected = CASES[case]
    model = execute_source(export(add_injection_text(equations), "python"))["model"]
    leading_arguments = [] if state is None else [0.5, np.array(state, float)]
    assert model(*leading_arguments, *arguments) == pytest.approx(expected, rel=1e-13)


def test_python_works_with_solve_ivp_and_input(export):
    model = execute_source(export(MODEL_WITH_INPUT, "python"))["model"]
    solution = solve_ivp(model, (0, 1), [0], args=(np.exp,), rtol=1e-10, atol=1e-12)
    assert solution.y[0, -1] == pytest.approx((math.e - math.exp(-2)) / 3)


def test_python_accepts_arrays(export):
    model = execute_source(export("u_t = u*u_x; v_t = 2", "python"))["model"]
    assert model(np.arange(3.0), np.full(3, 2.0)).tolist() == [[0, 2, 4], [2, 2, 2]]


def test_algebraic_equations_get_separate_functions(export):
    names = execute_source(export("x_t = -z; y_t = z; 0 = z - x**2; 0 = x + y - 5", "python", "--name", "tank"))
    assert names["tank"](0, [3, 1]).tolist() == [-9, 9]
    assert names["tank_closures"](0, [3, 1]).tolist() == [9]
    assert names["tank_constraints"](0, [3, 1]).tolist() == [-1]


def test_purely_algebraic_model(export):
    assert execute_source(export("0 = a*t - b**2", "python"))["model"](a=2, b=3, t=5).tolist() == [1]


def test_implicit_field_is_appended_to_state(export):
    names = execute_source(export("x_t = -z; 0 = z + z**3 - x", "python"))
    assert names["model"](0, [3, 2]).tolist() == [-2]
    assert names["model_constraints"](0, [3, 2]).tolist() == [7]


def test_c_compiles_without_warnings_and_evaluates_rhs(export, tmp_path):
    source, calls, expected = "#include <stdio.h>\n", "", []
    for k, (equations, state, arguments, expected_rhs) in enumerate(
        [*CASES.values(), (MODEL_WITH_INPUT, [3], [1], [-5])]
    ):
        source += export(
            add_injection_text(equations) if isinstance(equations, str) else equations, "c", "--name", f"f{k}"
        )
        leading_arguments = [] if state is None else ["0.5", f"(double[]){{{', '.join(map(str, state))}}}"]
        calls += f"f{k}(out, {', '.join(leading_arguments + list(map(str, arguments)))});\n"
        calls += f'for (int i = 0; i < {len(expected_rhs)}; i++) printf("%.17g ", out[i]);\n'
        expected += expected_rhs
    (tmp_path / "all.c").write_text(f"{source}int main(void) {{ double out[20];\n{calls}}}\n")
    subprocess.run(
        ["cc", "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "all.c", "-lm"], cwd=tmp_path, check=True
    )
    output = subprocess.run(tmp_path / "a.out", capture_output=True, check=True).stdout
    assert list(map(float, output.split())) == pytest.approx(expected, rel=1e-13)


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_matlab_evaluates_rhs_under_octave(export, tmp_path):
    script, expected = "", []
    for k, (equations, state, arguments, expected_rhs) in enumerate(
        [*CASES.values(), (MODEL_WITH_INPUT, [3], ["@(t) 2*t"], [-5])]
    ):
        export(
            add_injection_text(equations) if isinstance(equations, str) else equations,
            "matlab",
            "-o",
            tmp_path / f"f{k}.m",
        )
        call = f"f{k}({', '.join(map(str, arguments if state is None else [0.5, state, *arguments]))})"
        script += f"printf('%.17g ', {f'cell2mat({call})' if state is None else call});"
        expected += expected_rhs
    script += "[~, z] = f3(0, 3); printf('%g', z);"
    process = subprocess.run(["octave-cli", "--norc", "--eval", script], cwd=tmp_path, capture_output=True, check=True)
    assert list(map(float, process.stdout.split())) == pytest.approx([*expected, 9], rel=1e-13)


STATE_SPACE_MODEL = {
    "equations": [
        "gut_t = -ka*gut + noise(0.3)",
        "c_t = ka*gut - Min(c(t - tau), 3)*Max(gut, c) + pump(t - 2)*pump*sign(t - 0.6) + V(t - 1) + noise(0.1*c)",
        "2*q_tt + c_t = -q_t(t - 0.25)",
        "V = t*c(t - 0.5) + gut",
    ],
    "constants": {"ka": 2},
    "inputs": ["pump"],
    "interpolation": {"pump": "hold"},
    "hidden": ["gut", "c"],
    "start": {"gut": "Dose*ka", "q": 9},
}
# At t = 0.5, state = [0.7, 1.3, 2, 5], history(s)[i] = (i + 1)*s + 4, pump(s) = s**2, Dose = 6 and tau = 1.25.
C_DRIFT = 2 * 0.7 - 2.5 * 1.3 - 1.5**2 * 0.5**2 + (-0.5 * 2 + 3.5)
STATE_SPACE_RESULTS = {
    "": [-1.4, C_DRIFT, 5, (-5 - C_DRIFT) / 2],
    "_closures": [0.5 * 4 + 0.7],
    "_diffusion": [[0.3, 0], [0, 0.13], [0, 0], [0, -0.065]],
    "_observations": [2, 0.5 * 4 + 0.7],
    "_initial": [12, 1.3, 2, 5],
}
FLAT_STATE_SPACE_RESULTS = np.concatenate([np.ravel(values) for values in STATE_SPACE_RESULTS.values()])


def test_python_evaluates_state_space_routines(export):
    source = export(STATE_SPACE_MODEL, "python")
    names = execute_source(source)
    arguments = (0.5, [0.7, 1.3, 2, 5], lambda s: np.arange(1, 5) * s + 4, np.square)
    for suffix, expected in STATE_SPACE_RESULTS.items():
        assert names[f"model{suffix}"](*arguments, Dose=6, tau=1.25) == pytest.approx(np.array(expected), rel=1e-13)
    assert "pump: zero-order hold" in source


def run_and_parse_numbers(command, directory):
    return list(map(float, subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout.split()))


def test_c_evaluates_state_space_routines(export, tmp_path):
    calls = "".join(
        f"model{suffix}(out, 0.5, (double[]){{0.7, 1.3, 2, 5}}, get_history, 0.25, 6, 1.25, 2.25);\n"
        f'for (int i = 0; i < {np.size(expected)}; i++) printf("%.17g ", out[i]);\n'
        for suffix, expected in STATE_SPACE_RESULTS.items()
    )
    (tmp_path / "all.c").write_text(
        f"#include <stdio.h>\n{export(STATE_SPACE_MODEL, 'c')}"
        "static double get_history(double s, int i) { return (i + 1) * s + 4; }\n"
        f"int main(void) {{ double out[8];\n{calls}}}\n"
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "all.c", "-lm"], cwd=tmp_path, check=True)
    assert run_and_parse_numbers(["./a.out"], tmp_path) == pytest.approx(FLAT_STATE_SPACE_RESULTS, rel=1e-13)


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_matlab_evaluates_state_space_routines(export, tmp_path):
    export(STATE_SPACE_MODEL, "matlab", "-o", tmp_path / "model.m")
    script = "[f, z, G, y, x] = model(0.5, [0.7; 1.3; 2; 5], @(s) (1:4)'*s + 4, @(s) s^2, 6, 1.25);"
    script += "printf('%.17g ', f, z, G', y, x);"
    values = run_and_parse_numbers(["octave-cli", "--norc", "--eval", script], tmp_path)
    assert values == pytest.approx(FLAT_STATE_SPACE_RESULTS, rel=1e-13)


@pytest.mark.skipif(not shutil.which("julia"), reason="Julia is not installed")
def test_julia_evaluates_state_space_routines(export, tmp_path):
    script = export(STATE_SPACE_MODEL, "julia") + "".join(
        f"foreach(println, permutedims(model{suffix}(0.5, [0.7, 1.3, 2, 5], s -> (1:4)*s .+ 4, s -> s^2, 6, 1.25)))\n"
        for suffix in STATE_SPACE_RESULTS
    )
    values = run_and_parse_numbers(["julia", "--startup-file=no", "--eval", script], tmp_path)
    assert values == pytest.approx(FLAT_STATE_SPACE_RESULTS, rel=1e-13)


def test_python_fourth_order_matches_exact_solution(export):
    model = execute_source(export("u_tttt = u", "python"))["model"]
    solution = solve_ivp(model, (0, 1), [1, 0, 0, 0], rtol=1e-10, atol=1e-12)
    assert solution.y[0, -1] == pytest.approx((math.cosh(1) + math.cos(1)) / 2)


def test_python_inverts_mass_matrix(export):
    model = execute_source(export("p_tt = -0.5*cos(p - q)*q_tt - p; q_tt = -cos(p - q)*p_tt + q_t", "python"))["model"]
    p_tt, q_tt = np.linalg.solve([[1, 0.5 * math.cos(0.4)], [math.cos(0.4), 1]], [-0.7, 3])
    assert model(0, [0.7, 2, 0.3, 3]) == pytest.approx([2, p_tt, 3, q_tt], rel=1e-13)


def test_python_delay_equation_matches_method_of_steps(export):
    model = execute_source(export("x_t = -x(t - 1)", "python"))["model"]
    first = solve_ivp(model, (0, 1), [1], args=(lambda _: [1],), dense_output=True, rtol=1e-10)
    second = solve_ivp(model, (1, 2), first.y[:, -1], args=(first.sol,), rtol=1e-10)
    assert second.y[0, -1] == pytest.approx(-0.5)


def test_python_iterates_map(export):
    names = execute_source(export("n_next = 3*n*(1 - n) + noise(0.1*n); total_next = total + n_next", "python"))
    assert names["model"](1, names["model"](0, [0.5, 0])) == pytest.approx([0.5625, 1.3125])
    ensemble = np.array([[1.0, 2, 3], [0, 0, 0]])
    assert names["model_diffusion"](0, ensemble) == pytest.approx(np.full((2, 1, 3), [0.1, 0.2, 0.3]))


def test_sympy_has_delays_noise_maps_and_initial_conditions(export):
    t, ka, dose = sp.symbols("t ka Dose")
    n, gut, noise = sp.Function("n"), sp.Function("gut"), sp.Function("ξ_n")
    names = execute_source(export("n_next = Min(n(t - 2), 3) + noise(n)", "sympy"))
    assert names["equations"] == [sp.Eq(n(t + 1), sp.Min(n(t - 2), 3) + n(t) * noise(t))]
    names = execute_source(export(STATE_SPACE_MODEL, "sympy"))
    assert names["hidden"] == [gut(t), sp.Function("c")(t)]
    assert names["initial_conditions"] == {gut(t): dose * ka}


@pytest.mark.parametrize("case", CASES)
def test_julia_evaluates_rhs(export, case):
    """Julia's arithmetic syntax equals Python's except for ^, so the body is evaluated in Python."""
    equations, state, arguments, expected = CASES[case]
    source = export(add_injection_text(equations), "julia")
    parameters, body = re.search(r"^function model\((.*?)\)\n(.*?)^end$", source, re.MULTILINE | re.DOTALL).groups()
    assert not re.search(r"^    end =", body, re.MULTILINE)
    body = re.sub(r"\blambda\b", "lambda__", body).replace("^", "**")
    names = execute_source(f"from math import *\nsign = lambda x: copysign(1, x)\ndef model({parameters}):\n{body}")
    leading_arguments = [] if state is None else [0.5, [None, *state]]
    assert names["model"](*leading_arguments, *arguments) == pytest.approx(expected, rel=1e-13)


def test_sympy_keeps_names_derivatives_and_constants(export):
    model = add_injection_text("θ_tt = lambda*θ_xx - θ*温度_y; 温度_t = 0.1234567890123456*θ_t; 0 = θ + 温度")
    names = execute_source(export(model | {"constants": {"lambda": 2.5}}, "sympy"))
    t, x, y, k = sp.symbols("t x y lambda")
    a, b = sp.Function("θ")(t, x, y), sp.Function("温度")(t, x, y)
    assert names["equations"] == [
        sp.Eq(a.diff(t, 2), k * a.diff(x, 2) - a * b.diff(y)),
        sp.Eq(b.diff(t), 0.1234567890123456 * a.diff(t)),
        sp.Eq(0, a + b),
    ]
    assert names["constants"] == {k: 2.5}


def test_sympy_has_every_function(export):
    names = execute_source(export(CASES["functions"][0], "sympy"))
    value = names["equations"][0].rhs.subs({names["x"]: 0.7, names["y"]: 1.3}).subs("t", 0.5)
    assert float(value) == pytest.approx(evaluate_every_function(0.5, 0.7, 1.3), rel=1e-13)


@pytest.mark.parametrize(
    ("equations", "substrings"),
    [
        (
            "theta_tt = -2.5e-7*sin(theta)",
            [r"\frac{d^{2} \theta}{d t^{2}} &= -2.5 \times 10^{-7}\,\sin\left(\theta\right)"],
        ),
        ("u_t = u_xy + u_x**2", [r"\frac{\partial^{2} u}{\partial x\,\partial y}", r"\partial x}\right)^{2}"]),
        ("x1_t = k_on*x1/(1 + x1) + ...", [r"\frac{k_{\mathrm{on}}\,x_{1}}{1 + x_{1}} + ..."]),
        (
            "air_speed_t = é + Δp + 温_度",
            [r"\mathit{air\_speed}", r"\acute{e}", r"{\Delta}p", r"\text{温}_{\text{度}}"],
        ),
        ("c_t = -Max(c(t - tau), 0) + noise(2*c)", [r"-\max\left(c\left(t - \tau\right), 0\right) + 2\,c\,\xi_{c}"]),
        ("n_next = n/2; 0 = 3*n - V", [r"n_{\mathrm{next}} &= ", r"V &= 3\,n"]),
        (STATE_SPACE_MODEL, [r"\mathit{gut}(t_{0}) &= \mathit{Dose}\,\mathit{ka}", "% Hidden states: gut, c"]),
        ("x₁₂_t = ϕ*ϑ̇ + H₂O*ω₀", [r"\frac{d x_{12}}{d t}", r"\phi", r"\dot{{\vartheta}}", r"\omega_{0}"]),
        ("0 = x**2 + y**2 - 1", ["0 &= ", "x^{2}"]),
    ],
)
def test_latex(export, equations, substrings):
    latex = export(equations, "latex")
    assert all(substring in latex for substring in substrings), latex
    assert latex.count("{") == latex.count("}")


SCIENTIFIC_NAMES = "x₁ ϕ ϑ ϵ ϱ ϖ ϰ Α ο µ ∆T kₐ CO₂ H₂O Ca²⁺ x′ T∞ ℓ ħ ȳ θ̇ x̄₁ x₁_max ₁ ₁_a é_1 é øϕ größe Ω_β air_speed"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
def test_latex_compiles(export, tmp_path):
    unidentifiable = {"k": {"value": 2, "identifiable": False, "profile": [1e-7, None]}}
    models = [
        *(f"{name}_t = -{name}**2 + {name}_x*k_{name}" for name in SCIENTIFIC_NAMES.split()),
        *(add_injection_text(case[0]) for name, case in CASES.items() if name != "names"),
        STATE_SPACE_MODEL,
        "x₁_next = x₁**2",
        {"equations": ["x_t = -k*x"], "constants": unidentifiable},
    ]
    body = "".join(f"\\[{export(model, 'latex')}\\]\n" for model in models)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "models.tex").write_text(source)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "models.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-800:]


def test_latex_rounds_to_confidence_interval(export):
    term = {"term": "x", "coefficient": -0.80123456, "stderr": 0.001}
    assert r"-0.801\,x" in export({"equations": [{"lhs": "x_t", "rhs": "-0.80123456*x", "terms": [term]}]}, "latex")


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        (["x_t = -x"], 2, "--as"),
        (["x_t = -x", "--as", "cobol"], 2, "matlab"),
        (["x_t = -x", "--as", "c", "--name", "int"], 2, "--name"),
        (["x_t = -x", "--as", "python", "--name", "f():#"], 2, "--name"),
        (["x_t = noise(1); V = x_t", "--as", "c"], 1, "noise(x) is white noise"),
        (["0 = a(t - 1) + b", "--as", "c"], 1, "a(t - 1) requires an evolution equation"),
        (["x_t = -x + ...", "--as", "python"], 1, "'...'"),
    ],
)
def test_invalid_arguments_are_rejected(eqfind, arguments, status, expected_message):
    assert expected_message in eqfind("export", *arguments, status=status).stderr


def test_discontinuities_are_exported(export):
    model = {
        "equations": ["h_tt = -9.81", "angle_t = 40 + 10*sign(t - 0.25)"],
        "impacts": [
            {"position": "h", "velocity": "h_t", "min": 0.5, "restitution": 0.8},
            {"position": "h", "velocity": "h_t", "max": 3, "restitution": 0.5},
        ],
        "wrap": {"angle": [0, 360]},
    }
    functions, state = execute_source(export(model, "python")), [1, -2, 750]
    assert functions["model_impact_gaps"](0, state) == pytest.approx([0.5, 2])
    assert functions["model_impact_states"](0, state) == pytest.approx(np.array([[0.5, 1.6, 750], [3, 1, 750]]))
    assert functions["model_wrapped_angles"](0, state) == pytest.approx([30])
    assert functions["model_switch_times"](0, state) == pytest.approx([0.25])
    assert "h_t is multiplied by -0.8 when h falls to 0.5" in export(model, "sympy")
    assert r"\text{at } h = 3" in export(model, "latex")
