"""Index-2 PDAEs: discovery in textbook form, and simulation by projection."""

import io
import json

import numpy as np
import pytest
from scipy.integrate import odeint

VISCOSITY = 0.05
NAVIER_STOKES = (
    f"u_t = -u*u_x - v*u_y - p_x + {VISCOSITY}*(u_xx + u_yy); v_t = -u*v_x - v*v_y - p_y + {VISCOSITY}*(v_xx + v_yy); "
    "0 = u_x + v_y"
)
PERIODIC_BOX = f"x=0:{2 * np.pi}:24,y=0:{2 * np.pi}:24"


def read_table(text):
    return np.genfromtxt(io.StringIO(text), delimiter=",", names=True)


def compute_taylor_green_vortex(t, x, y):
    decay = np.exp(-2 * VISCOSITY * t)
    pressure = (np.cos(2 * x) + np.cos(2 * y)) / 4 * decay**2
    return {"u": np.sin(x) * np.cos(y) * decay, "v": -np.cos(x) * np.sin(y) * decay, "p": pressure}


def assert_taylor_green_vortex(table, tolerance):
    for name, expected in compute_taylor_green_vortex(table["t"], table["x"], table["y"]).items():
        offset = expected.mean() if name == "p" else 0
        assert np.abs(table[name] - expected + offset).mean() < tolerance, name


def test_periodic_flow_is_projected_from_a_compressible_start(eqfind):
    start = "u=sin(x)*cos(y) + sin(2*x),v=-cos(x)*sin(y)"
    output = eqfind("simulate", NAVIER_STOKES, "--domain", f"t=0:1:3,{PERIODIC_BOX}", "--start", start).stdout
    table = read_table(output)
    assert_taylor_green_vortex(table[table["t"] > 0], 1e-4)


def test_dirichlet_flow_needs_no_pressure_condition(eqfind):
    velocity = {"u": "sin(x)*cos(y)*exp(-0.1*t)", "v": "-cos(x)*sin(y)*exp(-0.1*t)"}
    boundary = "dirichlet 0; " + "; ".join(f"{name}: dirichlet {value}" for name, value in velocity.items())
    start = ",".join(f"{name}={value}" for name, value in velocity.items())
    arguments = ["--domain", "t=0:0.5:2,x=0.3:2.3:21,y=0:1.5:18", "--start", start, "--boundary", boundary]
    table = read_table(eqfind("simulate", NAVIER_STOKES, *arguments).stdout)
    assert_taylor_green_vortex(table[table["t"] > 0], 1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("- p_x", "- u*p_x", "p_x has the coefficient -u"), ("- p_y", "- p_y + p", "the equation of v has it")],
)
def test_unsupported_multiplier_term_is_named(eqfind, old, new, message):
    arguments = ["--domain", f"t=0:1:3,{PERIODIC_BOX}", "--start", "u=sin(y),v=0"]
    assert message in eqfind("simulate", NAVIER_STOKES.replace(old, new), *arguments, status=1).stderr


@pytest.fixture(scope="module")
def flow_path(tmp_path_factory):
    """A flow with a tracer c by a spectral method, cropped so that it is not periodic, with 0.5% noise."""
    count, step, rng = 40, 0.025, np.random.default_rng(1)
    kx, ky = np.meshgrid(*[np.fft.fftfreq(count, 1 / count)] * 2, indexing="ij")
    k_squared = kx**2 + ky**2
    inverse = 1 / np.maximum(k_squared, 1)

    def differentiate(spectrum, wavenumber):
        return np.fft.ifft2(1j * wavenumber * spectrum).real

    def compute_velocity(state):
        return differentiate(inverse * state[0], ky), -differentiate(inverse * state[0], kx)

    def compute_rate(state):
        u, v = compute_velocity(state)
        advection = np.fft.fft2(u * differentiate(state, kx) + v * differentiate(state, ky))
        return -advection - np.multiply.outer([VISCOSITY, 0.08], k_squared) * state

    state = np.fft.fft2(rng.standard_normal((2, count, count))) * ((k_squared > 0) & (k_squared <= 9))
    state *= 1.5 / np.fft.ifft2(state).real.std()
    frames = []
    for index in range(73):
        if index % 3 == 0:
            u, v = compute_velocity(state)
            source = kx**2 * np.fft.fft2(u * u) + 2 * kx * ky * np.fft.fft2(u * v) + ky**2 * np.fft.fft2(v * v)
            frames.append([u, v, np.fft.ifft2(-inverse * source).real, np.fft.ifft2(state[1]).real])
        state = state + step * compute_rate(state + step / 2 * compute_rate(state + step / 3 * compute_rate(state)))
    fields = np.array(frames).swapaxes(0, 1)[..., :32, :32]
    fields += 0.005 * fields.std((1, 2, 3), keepdims=True) * rng.standard_normal(fields.shape)
    grid = np.meshgrid(3 * step * np.arange(25), *[2 * np.pi / count * np.arange(32)] * 2, indexing="ij")
    path = tmp_path_factory.mktemp("pdae") / "flow.csv"
    np.savetxt(path, np.reshape([*grid, *fields], (7, -1)).T, "%.8g", ",", header="t,x,y,u,v,p,c", comments="")
    return path


def get_coefficients(model):
    return {e["lhs"]: {term["term"]: term["coefficient"] for term in e["terms"]} for e in model["equations"]}


@pytest.mark.parametrize(("fields", "pressure"), [("u,v,p", "p"), ("u,v", "h1")])
def test_navier_stokes_is_discovered_in_textbook_form(eqfind, flow_path, tmp_path, fields, pressure):
    model_path = tmp_path / "model.json"
    text = eqfind("discover", flow_path, "--fields", fields, "-o", model_path).stdout
    model = json.loads(model_path.read_text())
    assert model["verdict"] == "identified"
    assert model.get("hidden", []) == ["h1"] * (pressure == "h1") and not model.get("inputs")
    u_terms = {"u*u_x": -1, "u_y*v": -1, f"{pressure}_x": -1, "u_xx": VISCOSITY, "u_yy": VISCOSITY}
    v_terms = {"u*v_x": -1, "v*v_y": -1, f"{pressure}_y": -1, "v_xx": VISCOSITY, "v_yy": VISCOSITY}
    coefficients = get_coefficients(model)
    assert len(model["equations"]) == 3 and coefficients["0"] == {"u_x": 1, "v_y": 1}
    assert coefficients["u_t"] == pytest.approx(u_terms, rel=0.01)
    assert coefficients["v_t"] == pytest.approx(v_terms, rel=0.01)
    assert coefficients["u_t"]["u_xx"] == coefficients["u_t"]["u_yy"] == coefficients["v_t"]["v_xx"]
    assert "(u, v)·∇v" in text and "∇²u" in text and "0 = ∇·(u, v)" in text
    assert r"0 &= \nabla \cdot \left(u, v\right)" in eqfind("export", model_path, "--as", "latex").stdout
    assert json.loads(eqfind("validate", model_path, flow_path, "--fields", fields, "--json").stdout)["error"] < 0.01
    simulated = read_table(eqfind("simulate", model_path, "--like", flow_path, "--fields", fields).stdout)
    actual, expected = (
        values.reshape(25, -1) - values.reshape(25, -1).mean(1, keepdims=True)
        for values in (simulated[pressure], read_table(flow_path.read_text())["p"])
    )
    assert (actual - expected).std() < 0.15 * expected.std()


def test_pinn_forecasts_a_flow_whose_pressure_is_not_measured(eqfind, flow_path, tmp_path):
    """The forecast goes one frame beyond the training data, and needs no boundary values of the pressure."""
    lines, frame_size = flow_path.read_text().splitlines(keepends=True), 32 * 32
    training_path, test_path, network_path = tmp_path / "training.csv", tmp_path / "test.csv", tmp_path / "pinn.json"
    training_path.write_text("".join(lines[: 1 + 12 * frame_size]))
    test_path.write_text("".join(lines[: 1 + 13 * frame_size]))
    eqfind("train", training_path, "--fields", "u,v", "--model", "pinn", "--steps", 10, "-o", network_path)
    fields = json.loads(network_path.read_text())["body"]["fields"]
    assert [field["name"] for field in fields if field.get("multiplier")] == ["h1"]
    validation = eqfind("validate", network_path, test_path, "--fields", "u,v", "--tolerance", 0.3, "--json")
    assert json.loads(validation.stdout)["error"] < 0.5


def test_hidden_multiplier_search_uses_the_dictionary_and_forbidden_terms(eqfind, flow_path, tmp_path):
    def discover_u_terms(*options):
        arguments = ["discover", flow_path, "--fields", "u,v", "--order", 1, "--json", *options]
        return set(get_coefficients(json.loads(eqfind(*arguments).stdout))["u_t"])

    dictionary_path = tmp_path / "dictionary.yaml"
    terms = "u_x, v_y, u*u_x, v*u_y, u*v_x, v*v_y, u_xx, v_xx, sin(y)"
    dictionary_path.write_text(f"format: 1\ngroups:\n  - terms: [{terms}]\n")
    assert discover_u_terms("--dictionary", dictionary_path) - {"u_x", "sin(y)"} == {"u*u_x", "u_y*v", "h1_x", "u_xx"}
    u_terms = discover_u_terms("--forbid", "u_yy")
    assert "u_yy" not in u_terms and {"u*u_x", "h1_x", "u_xx"} <= u_terms


def test_pinn_solves_an_index_2_system(eqfind):
    velocity = {"u": "sin(x)*cos(y)*exp(-0.1*t)", "v": "-cos(x)*sin(y)*exp(-0.1*t)"}
    boundary = "dirichlet 0; " + "; ".join(f"{name}: dirichlet {value}" for name, value in velocity.items())
    start = ",".join(f"{name}={value}" for name, value in velocity.items())
    arguments = ["--domain", "t=0:0.5:3,x=0.3:1.5:9,y=0:1:9", "--start", start, "--boundary", boundary]
    table = read_table(eqfind("simulate", NAVIER_STOKES, *arguments, "--solver", "pinn").stdout)
    assert_taylor_green_vortex(table[table["t"] > 0], 1e-2)


def test_constraint_among_inputs_gives_the_advective_form(eqfind, flow_path):
    model = json.loads(eqfind("discover", flow_path, "--fields", "c", "--input", "u,v", "--json").stdout)
    assert get_coefficients(model) == {
        "c_t": pytest.approx({"c_x*u": -1, "c_y*v": -1, "c_xx": 0.08, "c_yy": 0.08}, rel=0.01),
        "0": {"u_x": 1, "v_y": 1},
    }


def test_fit_takes_a_measured_multiplier(eqfind, flow_path):
    form = NAVIER_STOKES.replace(str(VISCOSITY), "nu")
    model = json.loads(eqfind("fit", form, flow_path, "--fields", "u,v,p", "--json").stdout)
    assert get_coefficients(model)["u_t"]["u_xx"] == pytest.approx(VISCOSITY, rel=0.01)
    assert model["equations"][2]["lhs"] == "0" and not model.get("inputs")
    assert "Lagrange multiplier p" in eqfind("fit", form, flow_path, "--fields", "u,v", status=1).stderr


@pytest.mark.parametrize("seed", [7, 28, 45])
def test_closure_is_found_when_its_noise_varies_along_a_run(eqfind, tmp_path, seed):
    """The noise of a*b**2 peaks in the initial transient, where it imitates omitted terms."""
    rng, times, rows = np.random.default_rng(seed), np.linspace(0, 15, 301), []
    for run in range(4):
        start = [rng.uniform(0.2, 2.5), rng.uniform(0.1, 2)]
        a, b = odeint(lambda y, _: [0.4 - 1.2 * y[0] * y[1], (1.2 * y[0] - 0.9) * y[1]], start, times).T
        rows.append(np.column_stack([np.full(301, run), times, a, b, 2.5 * a * b**2]))
    table = np.vstack(rows)
    table[:, 2:] += 0.01 * table[:, 2:].std(0) * rng.standard_normal((len(table), 3))
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="run,t,a,b,c", comments="")
    model = json.loads(eqfind("discover", tmp_path / "table.csv", "--json").stdout)
    assert get_coefficients(model)["0"] == pytest.approx({"c": 1, "a*b**2": -2.5}, rel=0.01)


def test_unequal_coefficients_are_not_tied(eqfind, tmp_path):
    path = tmp_path / "table.csv"
    arguments = ["--domain", f"t=0:2:21,{PERIODIC_BOX}", "--start", "c=exp(sin(x) + cos(x + y))", "--noise", 0.01]
    eqfind("simulate", "c_t = 0.1*c_xx + 0.11*c_yy", *arguments, "-o", path)
    text = eqfind("discover", path).stdout
    assert " c_xx + " in text and "∇" not in text


def test_first_snapshot_is_the_projected_initial_condition(eqfind):
    setup = ["--domain", f"t=0:0.1:2,{PERIODIC_BOX}", "--start", "u=sin(y) + sin(x),v=0"]
    table = read_table(eqfind("simulate", NAVIER_STOKES, *setup).stdout)
    first = table[table["t"] == 0]
    assert first["u"] == pytest.approx(np.sin(first["y"]), abs=1e-3)


@pytest.mark.parametrize("fields", ["u,v,p", "u,v"])
@pytest.mark.parametrize(
    "known",
    [
        "0 = u_x + v_y",
        "u_t = -u*u_x - v*u_y - p_x + ...; v_t = -u*v_x - v*v_y - p_y + ...; 0 = u_x + v_y",
        NAVIER_STOKES.replace(str(VISCOSITY), "nu"),
    ],
    ids=["constraint", "open", "complete"],
)
def test_known_equations_may_have_a_constraint(eqfind, flow_path, fields, known):
    model = json.loads(eqfind("discover", flow_path, "--fields", fields, "--known", known, "--json").stdout)
    pressure = "p" if "p" in known + fields else "h1"
    coefficients = get_coefficients(model)
    assert model["verdict"] == "identified" and model.get("hidden", []) == [pressure] * ("p" not in fields)
    assert len(model["equations"]) == 3 and coefficients["0"] == {"u_x": 1, "v_y": 1}
    expected = {"u*v_x": -1, "v*v_y": -1, f"{pressure}_y": -1, "v_xx": VISCOSITY, "v_yy": VISCOSITY}
    assert coefficients["v_t"] == pytest.approx(expected, rel=0.01)


def test_unmeasured_multiplier_must_be_one_gradient(eqfind, flow_path):
    known = NAVIER_STOKES.replace("- p_y", "- 2*p_y")
    assert (
        "p_y has the coefficient -2"
        in eqfind("discover", flow_path, "--fields", "u,v", "--known", known, status=1).stderr
    )
