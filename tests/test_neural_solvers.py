"""The neural solvers against exact solutions, and the models that are trained on one solution."""

import io
import json

import numpy as np
import pytest
from numpy import cos, exp, sin
from scipy.integrate import solve_ivp

PERIODIC_DOMAIN = ["--domain", "t=0:1:11,x=0:2*pi:32"]
BOUNDED_DOMAIN = ["--domain", "t=0:1:11,x=0:pi:21"]
EXACT_SOLUTIONS = {
    "second order, driven": (
        ["u_tt = -u + f", "--domain", "t=0:10:51", "--start", "u=1,u_t=0", "--drive", "f=t"],
        {"u": lambda s: cos(s["t"]) + s["t"] - sin(s["t"])},
    ),
    "tiny units, from zero": (
        ["u_t = v; v_t = 1e-12 - 1e-2*u", "--domain", "t=0:40:21", "--start", "u=0,v=0"],
        {"u": lambda s: 1e-10 * (1 - cos(0.1 * s["t"]))},
    ),
    "implicit algebraic": (
        ["u_t = -w; 0 = w**3 + w - u**3 - u", "--domain", "t=0:2:21", "--start", "u=1"],
        {"u": lambda s: exp(-s["t"]), "w": lambda s: exp(-s["t"])},
    ),
    "periodic, with a closure": (
        ["c_t = -c_x - q_x; 0 = q + 0.1*c_x", *PERIODIC_DOMAIN, "--start", "c=sin(x)"],
        {
            "c": lambda s: exp(-0.1 * s["t"]) * sin(s["x"] - s["t"]),
            "q": lambda s: -0.1 * exp(-0.1 * s["t"]) * cos(s["x"] - s["t"]),
        },
    ),
    "wave, Neumann": (
        ["u_tt = u_xx", *BOUNDED_DOMAIN, "--start", "u=cos(x),u_t=0", "--boundary", "neumann"],
        {"u": lambda s: cos(s["t"]) * cos(s["x"])},
    ),
    "fourth order, Dirichlet": (
        ["u_t = -u_xxxx", *BOUNDED_DOMAIN, "--start", "u=sin(x)", "--boundary", "dirichlet 0"],
        {"u": lambda s: exp(-s["t"]) * sin(s["x"])},
    ),
    "two space axes": (
        ["u_t = 0.1*(u_xx + u_yy)", "--domain", "t=0:1:5,x=0:pi:9,y=0:pi:9", "--start", "u=sin(x)*sin(y)"]
        + ["--boundary", "dirichlet 0"],
        {"u": lambda s: exp(-0.2 * s["t"]) * sin(s["x"]) * sin(s["y"])},
    ),
}


def parse_table(process):
    return np.genfromtxt(io.StringIO(process.stdout), delimiter=",", names=True)


def compute_relative_error(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact - exact.mean())


def write_csv(path, **columns):
    np.savetxt(path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments="")
    return path


@pytest.mark.parametrize(
    ("case", "solver"),
    [(case, "pinn") for case in EXACT_SOLUTIONS]
    + [("periodic, with a closure", "dgm"), ("wave, Neumann", "dgm-penalty")],
)
def test_solver_matches_exact_solution(eqfind, case, solver):
    arguments, fields = EXACT_SOLUTIONS[case]
    solution = parse_table(eqfind("simulate", *arguments, "--solver", solver, "--tolerance", 1e-3))
    for name, exact in fields.items():
        assert compute_relative_error(solution[name], exact(solution)) < 5e-3


RANDOM_FEATURE_SOLUTIONS = {
    **{case: EXACT_SOLUTIONS[case] for case in list(EXACT_SOLUTIONS)[3:]},
    "steep moving front": (
        ["u_t = -u*u_x + 0.01*u_xx", "--domain", "t=0:0.2:5,x=-1:1:201", "--start", "u=1-tanh(50*x)"]
        + ["--boundary", "dirichlet 1-tanh(50*(x-t))"],
        {"u": lambda s: 1 - np.tanh(50 * (s["x"] - s["t"]))},
    ),
    "third order, driven": (
        ["u_t = -u_xxx + f", *PERIODIC_DOMAIN, "--start", "u=sin(x)", "--drive", "f=-exp(-t)*(sin(x)+cos(x))"],
        {"u": lambda s: exp(-s["t"]) * sin(s["x"])},
    ),
    "periodic Poisson equation": (
        ["u_t = -p_x; 0 = p_xx + u", *PERIODIC_DOMAIN, "--start", "u=sin(x)"],
        {name: lambda s: sin(s["x"] - s["t"]) for name in "up"},
    ),
    "two space axes, moving boundary values": (
        ["u_t = -u_x + 0.1*u_yy", "--domain", "t=0:1:5,x=0:2:9,y=0:2:9", "--start", "u=sin(x+y)", "--boundary"]
        + ["dirichlet exp(-0.1*t)*sin(x+y-t); u x high: outflow; u y low: neumann exp(-0.1*t)*cos(x-t)"],
        {"u": lambda s: exp(-0.1 * s["t"]) * sin(s["x"] + s["y"] - s["t"])},
    ),
}


@pytest.mark.parametrize("case", RANDOM_FEATURE_SOLUTIONS)
def test_random_features_match_exact_solution(eqfind, case):
    arguments, fields = RANDOM_FEATURE_SOLUTIONS[case]
    process = eqfind("simulate", *arguments, "--solver", "random-features", "--tolerance", 1e-4)
    assert not process.stderr
    for name, exact in fields.items():
        assert compute_relative_error(parse_table(process)[name], exact(parse_table(process))) < 1e-4


@pytest.mark.parametrize(("equation", "rate"), [("u_xx", -1), ("-u_x", -1j), ("-u_xxxx", -1)])
def test_random_features_take_measured_boundaries_and_inputs(eqfind, tmp_path, equation, rate):
    t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 21), np.linspace(0, 4, 61), indexing="ij"))
    u = exp(1j * x + rate * t).real + t**2
    data = write_csv(tmp_path / "wave.csv", t=t, x=x, u=u, f=2 * t)
    result = json.loads(
        eqfind("validate", f"u_t = {equation} + f", data, "--solver", "random-features", "--json").stdout
    )
    assert result["converged"] and result["error"] < 2e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lorenz"], "requires a space axis"),
        (["u_t = -u_xxx", *BOUNDED_DOMAIN, "--start", "u=cos(x)", "--boundary", "neumann"], "x to be periodic"),
        (["u_t = -u_xx", *PERIODIC_DOMAIN, "--start", "u=cos(x)"], "ill-posed"),
        (
            ["u_t = -p_x; v_t = -p_y; 0 = u_x + v_y", "--domain", "t=0:1:3,x=0:1:8,y=0:1:8", "--start", "u=1,v=1"],
            "Lagrange multiplier p",
        ),
    ],
)
def test_random_features_reject_unsupported_model(eqfind, arguments, message):
    assert message in eqfind("simulate", *arguments, "--solver", "random-features", status=1).stderr


@pytest.fixture(scope="module")
def advection_diffusion_csv(tmp_path_factory):
    t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1.5, 22), np.linspace(0, 5, 24), indexing="ij"))
    c = exp(-0.1 * t) * sin(x - t) + 0.5 * exp(-0.4 * t) * cos(2 * (x - t))
    return write_csv(tmp_path_factory.mktemp("plume") / "plume.csv", t=t, x=x, c=c)


def test_error_estimate_is_accurate_and_independent_of_thread_count(eqfind, advection_diffusion_csv):
    arguments = [
        "validate",
        "c_t = -c_x + 0.1*c_xx",
        advection_diffusion_csv,
        "--solver",
        "pinn",
        "--tolerance",
        1e-3,
        "--json",
    ]
    single_thread, two_threads = (
        json.loads(eqfind(*arguments, "--threads", thread_count).stdout) for thread_count in (1, 2)
    )
    assert single_thread["converged"] and single_thread["error"] < 2e-3
    assert single_thread["error"] / 5 < single_thread["solver_error"] < 5 * single_thread["error"]
    assert single_thread["error"] == two_threads["error"]


def test_chaotic_system_is_reported_as_not_converged(eqfind):
    """With no time limit, and beside the same equations at a value of rho for which they are stable."""
    arguments = ["simulate", "lorenz", "--domain", "t=0:6:41", "--solver", "pinn", "--tolerance", 0.02]
    assert "cannot be relied on" in eqfind(*arguments).stderr
    assert eqfind(*arguments, "--set", "rho=5").stderr == ""


@pytest.fixture(scope="module")
def oscillator_csv(tmp_path_factory):
    t = np.linspace(0, 12, 150)
    return write_csv(tmp_path_factory.mktemp("swing") / "swing.csv", t=t, q=sin(t), v=cos(t))


@pytest.mark.parametrize("model", ["plain", "autodiff", "pinn", "hidden"])
def test_saved_model_reproduces_data_and_corrupt_model_is_rejected(eqfind, oscillator_csv, tmp_path, model):
    network_path = tmp_path / "network.json"
    summary = eqfind("train", oscillator_csv, "--model", model, "-o", network_path).stdout
    assert json.loads(eqfind("validate", network_path, oscillator_csv, "--json").stdout)["error"] < 0.02
    assert ("v is the network's derivative of q" in summary) == (model == "autodiff")
    document = json.loads(network_path.read_text())
    document["body"]["fields"].append({"name": "extra", "order": 1})
    network_path.write_text(json.dumps(document))
    assert "damaged" in eqfind("validate", network_path, oscillator_csv, status=1).stderr


def test_pinn_extrapolates_beyond_training_window(eqfind, oscillator_csv, tmp_path):
    network_path = tmp_path / "network.json"
    eqfind(
        "train",
        oscillator_csv,
        "--window",
        "t=0:6",
        "--model",
        "pinn",
        "--equation",
        "q_t = v; v_t = -q",
        "-o",
        network_path,
    )
    assert json.loads(eqfind("validate", network_path, oscillator_csv, "--json").stdout)["error"] < 0.01


def test_network_too_large_for_gram_matrix_trains_with_gradient_method(eqfind, oscillator_csv, tmp_path):
    network_path = tmp_path / "network.json"
    eqfind("train", oscillator_csv, "--model", "plain", "--width", 72, "--depth", 2, "--steps", 700, "-o", network_path)
    assert json.loads(eqfind("validate", network_path, oscillator_csv, "--json").stdout)["error"] < 0.02


def test_time_varying_length_is_recovered_from_angle(eqfind, tmp_path):
    t = np.linspace(0, 6, 300)
    solution = solve_ivp(lambda s, y: [y[1], -9.81 / (2 + 0.2 * s) * sin(y[0])], (0, 6), [1, 0], t_eval=t, rtol=1e-10)
    data, network_path = write_csv(tmp_path / "arm.csv", t=t, theta=solution.y[0]), tmp_path / "network.json"
    eqfind(
        "train", data, "--model", "hidden-quantity", "--equation", "theta_tt = -9.81/l*sin(theta)", "-o", network_path
    )
    assert np.allclose(parse_table(eqfind("simulate", network_path, "--like", data))["l"], 2 + 0.2 * t, rtol=0.02)
