import ctypes
import gc
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import sympy
from conftest import ROOT, TOOL

os.environ["EQFIND_LIBRARY"] = str(Path(TOOL).parent / "libeqfind.so")
sys.path.insert(0, str(ROOT / "tools/python"))
import eqfind as eq
from eqfind import _data, _library, _options

HEADERS = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text() for path in sorted(ROOT.glob("include/eqfind/*.h"))))
STRUCTS = [
    struct_type
    for struct_type in vars(_library).values()
    if isinstance(struct_type, type) and issubclass(struct_type, ctypes.Structure)
]

T, X = np.linspace(0, 2, 41), np.linspace(-4, 6, 64)
WIDTH = 1 + 0.2 * T[:, None]
CONCENTRATION = np.exp(-((X - 0.8 * T[:, None]) ** 2) / WIDTH) / np.sqrt(WIDTH)  # c_t = -0.8 c_x + 0.05 c_xx
CONCENTRATION += 0.002 * np.random.default_rng(1).standard_normal(CONCENTRATION.shape)
COLUMNS = {"t": np.repeat(T, X.size), "x": np.tile(X, T.size), "c": CONCENTRATION.ravel()}
OSCILLATOR = "q_t = v; v_t = -2*q - 0.3*v"


@pytest.fixture(scope="module")
def discovered_model():
    return eq.discover(COLUMNS)


@pytest.fixture(scope="module")
def oscillator_table():
    return eq.simulate(OSCILLATOR, domain={"t": (0, 12, 121)}, start={"q": 1.5, "v": 0}, noise=0.005)


def test_struct_layouts_match_headers(tmp_path):
    c_type_names = {"z": "char *", "P": "void *", "i": "int", "I": "unsigned", "d": "double", "?": "bool"}
    lines = [f"#include <eqfind/{path.name}>" for path in ROOT.glob("include/eqfind/*.h")]
    for struct_type in STRUCTS:
        name = struct_type.__name__
        body = re.search(r"typedef struct \{([^}]*)\} " + name + ";", HEADERS)[1]
        assert len(re.findall("[;,]", re.sub(r"\(.*\)", "", body))) == len(struct_type._fields_), name
        lines.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct_type)}, "{name}");')
        for member, member_type in struct_type._fields_:
            condition = f"offsetof({name}, {member}) == {getattr(struct_type, member).offset}"
            if (
                c_type := c_type_names.get(getattr(member_type, "_type_", None))
            ) and member_type is not ctypes.c_void_p:
                condition += (
                    f" && _Generic(({name}){{0}}.{member}, {'const ' * ('*' in c_type)}{c_type}: 1, default: 0)"
                )
            lines.append(f'_Static_assert({condition}, "{name}.{member}");')
    (tmp_path / "probe.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", tmp_path / "probe.c"], check=True)


def test_prototypes_match_headers():
    def get_type_code(declaration):
        if "*" in declaration:
            return "s" if re.fullmatch(r"const char \*\w*", declaration.strip()) else "p"
        type_codes = {"eqf_status": "e", "void": "v", "size_t": "z", "int": "i", "bool": "b", "double": "d"}
        type_codes["eqf_file_kind"] = "i"
        return type_codes[declaration.split()[0]]

    for name, type_codes in _library.PROTOTYPES.items():
        result, arguments = re.search(rf"EQF_API ([^;(]*?)eqf_{name}\(([^)]*)\);", HEADERS).groups()
        assert "".join(map(get_type_code, [result, *(a for a in arguments.split(",") if a != "void")])) == type_codes, (
            name
        )


@pytest.mark.parametrize("name", ["Search", "Simulate", "Validate", "Fit", "Train", "Compare"])
def test_keywords_cover_the_structs(name):
    def list_members(struct_type):
        for member, member_type in struct_type._fields_:
            yield from (
                list_members(member_type)
                if member_type in STRUCTS and member_type is not _library.Progress
                else [member]
            )

    def get_member_names(keywords):
        return {_options.MEMBER_BY_KEYWORD.get(keyword, keyword) for keyword in keywords.__annotations__}

    explicit_parameters = {"progress", "model", "source", "like", "equation", "with", "csv_path"}
    aliases = {"time_limit"} if name == "Train" else set()
    explicit_parameters.add("graph")  # simulate passes this layout keyword itself if there is no dataset
    assert (
        get_member_names(getattr(_options, name)) - get_member_names(_options.Layout) - aliases
        == set(list_members(getattr(_library, name))) - explicit_parameters
    )
    assert get_member_names(_options.Layout) - {"axes"} == set(list_members(_library.Read))


def test_every_data_format_matches_command_line_result(eqfind, discovered_model, tmp_path):
    frame = pd.DataFrame(COLUMNS)
    frame.to_csv(tmp_path / "plume.csv", index=False)
    expected = json.loads(eqfind("discover", tmp_path / "plume.csv", "--json").stdout)["equations"]
    assert discovered_model.verdict == "identified" and discovered_model.equations[0].terms.keys() == {"c_x", "c_xx"}
    assert discovered_model.coefficient("c_t", "c_x") == pytest.approx(-0.8, rel=0.01)
    for model in [
        discovered_model,
        eq.discover(frame),
        eq.discover(frame.set_index(["t", "x"])),
        eq.discover(frame.astype("Float64").sample(frac=1, random_state=1)),
        eq.discover(frame.to_records(index=False)),
        eq.discover(frame.to_numpy(), names=["t", "x", "c"]),
        eq.discover({"c": CONCENTRATION}, axes={"t": T, "x": X}),
        eq.discover(CONCENTRATION.T[..., None], axes={"x": X[:, None], "t": list(T)}, names=["c"]),
        eq.discover(tmp_path / "plume.csv"),
        eq.discover(eq.Dataset(COLUMNS, space=["x"])),
    ]:
        assert model.details["equations"] == expected


def test_contiguous_columns_are_neither_copied_nor_changed():
    field = CONCENTRATION.copy()
    field[3, 5], field[20, 20] = np.nan, 50
    before = field.copy()
    for data, layout in [(COLUMNS | {"c": field.ravel()}, {}), ({"c": field}, {"axes": {"t": T, "x": X}})]:
        assert np.shares_memory(_data._convert_to_columns(data, dict(layout))["c"], field)
        eq.discover(data, method="subset", **layout)
        np.testing.assert_array_equal(field, before)


@pytest.mark.parametrize(("step", "step_duration"), [("1D", 1), ("10min", 600)])
def test_dates_convert_as_in_csv_file(tmp_path, step, step_duration):
    frame = pd.DataFrame(
        {"date": pd.date_range("2020-01-01", periods=50, freq=step), "n": np.exp(-0.1 * np.arange(50))}
    )
    frame.to_csv(tmp_path / "dated.csv", index=False)
    for data in (frame, tmp_path / "dated.csv"):
        assert eq.discover(data).coefficient("n_t", "n") == pytest.approx(-0.1 / step_duration)


DECAY = np.exp(-0.1 * np.arange(50))
HOURS = pd.date_range("2021-03-27 12:00", periods=50, freq="60min", tz="Europe/Berlin")  # spans a change of offset
DAYS = pd.date_range("2021-03-01", periods=50, freq="D", tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("times", "step_duration"),
    [
        (HOURS, 3600),
        (DAYS, 1),
        (pd.Index(HOURS.to_pydatetime(), dtype=object), 3600),
        (pd.Index(DAYS.date), 1),
        (pd.period_range("2021-03-01", periods=50, freq="D"), 1),
        (HOURS - HOURS[0], 3600),
        (pd.Index((HOURS - HOURS[0]).to_pytimedelta(), dtype=object), 3600),
        (pd.Index(0.5 * np.arange(50)), 0.5),
        (pd.Index(1900 + 2 * np.arange(50)), 2),
    ],
)
def test_pandas_time_types_work_as_column_and_unnamed_index(times, step_duration):
    series = pd.Series(DECAY, times, name="n")
    two_fields = pd.DataFrame({"n": DECAY, "m": np.exp(-0.17 * np.arange(50))}, times)
    for data in (
        pd.DataFrame({"time": times, "n": DECAY}),
        series,
        series.to_frame(),
        [series, 2 * series],
        two_fields,
    ):
        assert eq.fit("n_t = -k*n", data).constants["k"].value == pytest.approx(0.1 / step_duration, rel=1e-4)


def test_row_numbers_are_not_time_and_ambiguous_index_is_an_error():
    frame = pd.DataFrame({"year": 0.5 * np.arange(50), "n": DECAY})
    assert eq.discover(frame[5:]).coefficient("n_t", "n") == pytest.approx(-0.2)
    assert eq.discover(pd.Series(DECAY)).coefficient("u_t", "u") == pytest.approx(-0.1)
    with pytest.raises(eq.InputError, match="either the index or s could be time"):
        eq.discover(frame[5:].rename(columns={"year": "s"}))


def test_outputs_do_not_replace_another_kind_of_file(discovered_model, oscillator_table, tmp_path):
    def fail_on_progress(*_):
        raise AssertionError("the work started")

    path = tmp_path / "trial.csv"
    path.write_text("t,u\n0,1\n")
    for write in (
        discovered_model.save,
        discovered_model.report,
        lambda path: eq.train(oscillator_table, "node", path, progress=fail_on_progress),
    ):
        with pytest.raises(eq.CallError, match="would be overwritten"):
            write(path)
    assert path.read_text() == "t,u\n0,1\n"
    discovered_model.save(path, force=True)
    discovered_model.save(path)
    with pytest.raises(eq.CallError, match="not an eqfind report"):
        discovered_model.report(path)


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(
        np.where(np.arange(CONCENTRATION.size).reshape(CONCENTRATION.shape) % 97, CONCENTRATION, 1e20), 1e19
    )
    expected = eq.discover({"c": masked.filled(np.nan)}, axes={"t": T, "x": X})
    assert eq.discover({"c": masked}, axes={"t": T, "x": X}).equations == expected.equations


def test_runs_are_accepted_as_list_label_or_axis():
    t = np.linspace(0, 4, 60)
    runs = [initial_value * np.exp(-0.5 * t) for initial_value in (1, 3)]
    labeled = pd.concat([pd.DataFrame({"t": t, "n": n, "pot": label}) for n, label in zip(runs, "ab", strict=True)])
    for data in [
        eq.Dataset(runs, axes={"t": t}, names=["n"]),
        eq.Dataset([{"t": t, "n": n} for n in runs]),
        eq.Dataset(labeled, run="pot"),
        eq.Dataset({"n": np.transpose(runs)}, axes={"t": t, "run": [1, 2]}),
    ]:
        assert "2 runs" in repr(data) and eq.discover(data).coefficient("n_t", "n") == pytest.approx(-0.5)


def test_model_prints_converts_and_serializes(discovered_model, tmp_path):
    assert "identified" in repr(discovered_model) and r"\partial^{2} c" in discovered_model._repr_latex_()
    assert discovered_model._repr_latex_().startswith("$")
    (equation,) = discovered_model.to_sympy()
    assert str(equation.lhs) == "c_t" and equation.rhs.coeff(sympy.Symbol("c_x")) == pytest.approx(-0.8, rel=0.01)
    discovered_model.save(tmp_path / "plume.json")
    assert (
        eq.Model(tmp_path / "plume.json").equations
        == pickle.loads(pickle.dumps(discovered_model)).equations
        == discovered_model.equations
    )
    discovered_model.report(tmp_path / "plume.html", COLUMNS)
    assert "<svg" in (tmp_path / "plume.html").read_text()


def test_sympy_preserves_reserved_names():
    model = eq.Model.from_json("equations: I_t = -k*I*S + 1e-3*sin(lambda)\nconstants: {k: 2}")
    i, s, angle = sympy.symbols("I S lambda")
    assert float(model.to_sympy()[0].rhs.subs({i: 1, s: 3, angle: 1})) == pytest.approx(-6 + 1e-3 * np.sin(1))


def test_columns_outlive_simulation():
    table = eq.simulate("n_t = -k*n", constants={"k": 0.5}, domain="t=0:2:21", start="n=1")
    t, n = table["t"], table["n"][:]
    del table
    gc.collect()
    eq.simulate("n_t = n", domain="t=0:1:21", start="n=7")
    np.testing.assert_allclose(n, np.exp(-0.5 * t), rtol=1e-5)


def test_simulate_validate_and_fit(discovered_model, oscillator_table):
    np.testing.assert_allclose(eq.simulate(discovered_model, like=COLUMNS)["c"], COLUMNS["c"], atol=0.02)
    assert (
        eq.validate(OSCILLATOR, oscillator_table).error
        < 0.01
        < eq.validate(OSCILLATOR.replace("2", "3"), oscillator_table).error
    )
    k = eq.fit("q_t = v; v_t = -k*q - d*v", oscillator_table).constants["k"]
    assert abs(k.value - 2) < 4 * k.stderr < 0.02
    assert "c_xx" in eq.terms(COLUMNS) and "c_xx" not in eq.terms(COLUMNS, forbid=["c_xx"])


def test_compare_train_and_sweep(oscillator_table, tmp_path):
    models = eq.compare(oscillator_table, ["node"], width=3, steps=3).models
    assert list(models) == ["closed-form", "node"] and models["closed-form"]["error"]["future"] < 0.1
    eq.train(oscillator_table, "node", tmp_path / "node.json", width=3, steps=3)
    assert 0.004 < eq.validate(tmp_path / "node.json", oscillator_table).error < 0.02  # the noise is 0.005
    (tmp_path / "s.yaml").write_text("systems: [lotka-volterra, van-der-pol]\nseeds: [1, 2]")
    eq.set_threads(2)  # the workers are forked after OpenMP's threads have started
    assert [row["right"] for row in eq.sweep(tmp_path / "s.yaml", tmp_path / "s")["summary"]] == [1, 1]
    assert eq.sweep(tmp_path / "s.yaml", tmp_path / "stopped", progress=lambda *_: False)["left"] == 4
    eq.set_threads(1)


@pytest.mark.parametrize(
    ("call", "exception_type", "pattern"),
    [
        (lambda: eq.discover("absent.csv"), OSError, "absent.csv"),
        (lambda: eq.discover(COLUMNS, method="sindy"), eq.CallError, "sindy"),
        (lambda: eq.discover(COLUMNS, metod="auto"), TypeError, "metod"),
        (lambda: eq.discover(COLUMNS, max_terms=2**32 + 1), ValueError, "max_terms"),
        (lambda: eq.discover({}), eq.InputError, "no samples"),
        (lambda: eq.discover(CONCENTRATION), TypeError, "names="),
        (lambda: eq.discover(COLUMNS | {"c": T}), eq.InputError, "one length"),
        (lambda: eq.discover({"c": CONCENTRATION}, axes={"x": X, "t": T}), eq.InputError, "shape"),
        (lambda: eq.discover({"t": T, "u": T + 1j}), eq.InputError, "complex"),
        (lambda: eq.discover({"t": T, "u": T, "site": ["a"] * T.size}), eq.InputError, "site"),
        (lambda: eq.discover(eq.Dataset(COLUMNS), time="x"), eq.CallError, "time"),
        (lambda: eq.Model("u_t = ("), eq.InputError, "."),
        (lambda: eq.simulate("u_t = u**2", domain="t=0:5:9", start="u=1"), ArithmeticError, "t = "),
    ],
)
def test_errors_are_exceptions(call, exception_type, pattern):
    with pytest.raises(exception_type, match=pattern):
        call()


def test_exception_or_sigint_cancels_call(oscillator_table):
    with pytest.raises(ZeroDivisionError):
        eq.compare(oscillator_table, "node", progress=lambda *_: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        eq.compare(oscillator_table, "node", progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_time_limit_is_not_divided_among_runs():
    """One run takes nearly all the work, far more than an equal share of the limit."""
    runs = [np.linspace(0, 50000, 5001)] + [np.linspace(0, 1, 8)] * 9999
    data = [{"t": t, "q": np.cos(t), "v": -np.sin(t)} for t in runs]
    assert np.isfinite(eq.validate("q_t = v; v_t = -q", data, keep_start=True, horizon=1e6, time_limit=200).error)


def test_cancelled_discovery_returns_best_model_without_further_callbacks(oscillator_table):
    stages = []
    model = eq.discover(oscillator_table, progress=lambda stage, _: stages.append(stage) or False)
    assert len(stages) == 1 and model.verdict == "ambiguous" and "stopped early" in repr(model)


def test_guide_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(COLUMNS).to_csv("plume.csv", index=False)
    scipy.io.savemat("plume.mat", {"t": T, "x": X, "usol": CONCENTRATION.T + 0j})
    np.savez("plume.npz", t=T, x=X, c=CONCENTRATION)
    with scipy.io.netcdf_file("plume.nc", "w") as file:
        file.createDimension("time", T.size), file.createDimension("x", X.size)
        for name, values, dimensions in [("time", T, ["time"]), ("x", X, ["x"]), ("c", CONCENTRATION, ["time", "x"])]:
            file.createVariable(name, "d", dimensions)[:] = values
    scope = {}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()):
        exec(example, scope)  # noqa: S102
        assert scope.pop("model").verdict == "identified", example


def test_pip_installs_offline(tmp_path):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "BUILD": os.path.relpath(Path(TOOL).parent, ROOT)}
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path, ROOT], env=environment, check=True)
    assert (tmp_path / "eqfind/py.typed").exists() and (tmp_path / f"eqfind-{eq.__version__}.dist-info").exists()
    assert eq.__version__ in subprocess.check_output([tmp_path / "bin/eqfind", "--version"], text=True)
    script = "import eqfind; print(eqfind.Model('lorenz').equations[0].lhs)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment) == b"x_t\n"


def test_results_write_their_files_and_can_be_pickled(oscillator_table, tmp_path):
    model = eq.discover(oscillator_table)
    simulation = eq.simulate(model, like=oscillator_table, interval=0.95)
    lower, upper = simulation.get_interval("q")
    assert np.mean((lower < oscillator_table["q"]) & (oscillator_table["q"] < upper)) > 0.9
    assert np.median(upper - lower) < 10 * model.measurement_noise["q"]
    results = {
        "Predictive intervals": simulation,
        "Data beside simulation": eq.validate(model, oscillator_table),
        "against horizon": eq.compare(oscillator_table, [], time_limit=60),
    }
    for index, (heading, result) in enumerate(results.items()):
        result.report(tmp_path / "page.html", plots=tmp_path / f"plots{index}")
        assert heading in (tmp_path / "page.html").read_text() and list(tmp_path.glob(f"plots{index}/*.svg"))
        for _ in range(2):  # the second call replaces a file of its own kind
            result.save(tmp_path / f"result{index}")
        with pytest.raises(eq.CallError, match="is a copy"):
            pickle.loads(pickle.dumps(result)).report(tmp_path / "page.html")
    assert pd.read_csv(tmp_path / "result0")["q_upper"].to_numpy() == pytest.approx(upper)
    assert results["against horizon"].equation.coefficient("v_t", "q") == pytest.approx(-2, rel=0.01)


def test_model_exposes_covariance_and_runs():
    table = eq.simulate("n_t = -0.5*n", domain={"t": (0, 5, 80)}, start={"n": (1, 2)}, runs=2, noise=0.01)
    model = eq.fit("n_t = -k*n + b", table, per_run=True)
    assert [run.coefficient("n_t", "n") for run in model.runs.values()] == pytest.approx([-0.5, -0.5], rel=0.05)
    assert np.sqrt(np.diag(model.covariance.matrix)) == pytest.approx([k.stderr for k in model.constants.values()])
    assert model.covariance.matrix[0, 1] == model.covariance.matrix[1, 0] != 0


def test_grid_without_time_is_a_steady_problem():
    axis = np.linspace(0, 1, 24)
    solution = np.sin(3 * axis[:, None]) * np.cos(4 * axis) + np.sin(5 * axis)
    model = eq.fit("0 = u_xx + u_yy + k*u", {"u": solution}, axes={"x": axis, "y": axis}, space=["x", "y"])
    assert model.constants["k"].value == pytest.approx(25, rel=1e-3)


def test_graph_simulation_has_intervals_for_each_node():
    model = eq.Model.from_json("{equations: u_t = k*neighbors(u_j), constants: {k: {value: 1, stderr: 0.1}}}")
    table = eq.simulate(model, graph=[("a", "b")], start={"u": 1}, domain={"t": (0, 1, 3)}, interval=0.95)
    lower, upper = table.get_interval("u")
    assert upper - lower == pytest.approx(2 * 1.96 * 0.1 * table["t"] * (table["node"] == "b"), rel=0.3, abs=1e-9)


def test_lists_match_the_command_line(eqfind):
    sweep_file = ROOT / "benchmarks/sweeps/quick.yaml"
    assert list(eq.list_catalogue()) == [line.split()[0] for line in eqfind("simulate", "--list").stdout.splitlines()]
    assert ", ".join(eq.list_neural_models()) in " ".join(eqfind("train", "--help").stdout.split())
    assert eq.list_trials(sweep_file) == json.loads(eqfind("sweep", sweep_file, "--dry-run", "--json").stdout)


def test_model_exposes_state_space_features(tmp_path):
    model = eq.Model(ROOT / "tests/fuzz/seeds/model/state-space.yaml")
    assert model.hidden == ["gut", "c"]
    assert model.interpolation == {"pump": "hold"}
    assert model.diffusion == {"c_t": "0.1*c", "q_ttt": "0.5"}
    assert model.unidentifiable == {"ka": (12.3, np.inf)}
    assert model.run_constants["a"]["ke"] == (0.21, 0.002)
    model.report(tmp_path / "report.html")
    text = re.sub(r"<.*?>|&#8201;", "", (tmp_path / "report.html").read_text())
    for expected in [
        "V = base",
        "Min(c(t − τ), 3)",
        "0.1cξc",
        "gut = Dose*F",
        "identifiable: &gt; 12.3",
        "0.210 ±0.004",
    ]:
        assert expected in text


def test_to_sympy_keeps_delays_and_noise():
    t, population, noise = sympy.symbols("t N ξ_N")
    (equation,) = eq.Model("N_t = max(N(t - 2), 1) + noise(3*N)").to_sympy()
    assert equation.rhs == sympy.Max(sympy.Function("N")(t - 2), 1) + 3 * population * noise


@pytest.mark.parametrize("source", ["file", "frame"])
def test_sensor_table_takes_positions_and_sample_interval(tmp_path, source):
    frame = pd.DataFrame(CONCENTRATION, columns=[f"c{k}" for k in range(X.size)])
    path = tmp_path / "sensors.csv"
    path.write_text("1,2\n" * 20 + frame.to_csv(index=False))
    data, options = (path, {"skip_rows": 20}) if source == "file" else (frame, {})
    (equation,) = json.loads(eq.discover(data, positions=list(X), sample_interval=0.05, **options).to_json())[
        "equations"
    ]
    assert {term["term"]: term["coefficient"] for term in equation["terms"]} == pytest.approx(
        {"c_x": -0.8, "c_xx": 0.05}, rel=0.02
    )
