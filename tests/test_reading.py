"""Every table dialect and layout gives the equation of the canonical table, or an actionable error message."""

import datetime
import gzip
import itertools
import json
import math
import random
import re
import resource
import signal

import pytest
from conftest import ROOT

rng = random.Random(1)
STEP = 0.25
TIMES = [STEP * i for i in range(80)]
POSITIONS = [0.125 * i for i in range(32)]


def sample_spiral(t, phase=0.0):
    amplitude = math.exp(-0.1 * t)
    return [round(amplitude * f(t + phase) + rng.gauss(0, 0.002), 5) for f in (math.cos, math.sin)]


def sample_advection_diffusion(t, x):
    mode_sum = sum(math.exp(-0.0125 * k * k * t) * math.sin(k * (x - 0.2 * t) + k * k) for k in (1, 2, 3))
    return round(mode_sum + rng.gauss(0, 0.002), 5)


TRIALS = [[[t, *sample_spiral(t, phase)] for t in TIMES] for phase in (0, 1, 2)]
SNAPSHOTS = [[sample_advection_diffusion(t, x) for x in POSITIONS] for t in TIMES[:30]]
ODE = ["t", "p", "q"], TRIALS[0]
PDE = (
    ["t", "x", "u"],
    [
        [t, x, u]
        for t, snapshot in zip(TIMES, SNAPSHOTS, strict=False)
        for x, u in zip(POSITIONS, snapshot, strict=False)
    ],
)
RUNS = ["run", "t", "p", "q"], [[k + 1, *row] for k, trial in enumerate(TRIALS) for row in trial]


def format_table(header, rows, separator=",", format_cell=str, end="\n"):
    lines = [header] if header else []
    return "".join(separator.join(line) + end for line in lines + [[format_cell(v) for v in row] for row in rows])


def map_time_column(rows, convert_time):
    return [[convert_time(row[0]), *row[1:]] for row in rows]


def format_timestamp(t, pattern):
    return (datetime.datetime(2024, 2, 28, 23, 59, 55, tzinfo=datetime.UTC) + datetime.timedelta(seconds=t)).strftime(
        pattern
    )


def format_decimal_comma(value):
    return str(value).replace(".", ",")


def insert_line(header, rows, line, line_index):
    lines = format_table(header, rows).splitlines(keepends=True)
    return "".join([*lines[:line_index], line + "\n", *lines[line_index:]])


DIALECTS = {
    "semicolons": lambda h, r: format_table(h, r, ";"),
    "tabs": lambda h, r: format_table(h, r, "\t"),
    "pipes": lambda h, r: format_table(h, r, " | "),
    "aligned": lambda h, r: format_table(h, r, " \t", lambda v: f"{v:10.5f}"),
    "decimal commas": lambda h, r: format_table(h, r, ";", format_decimal_comma),
    "decimal commas and spaces": lambda h, r: format_table(h, r, " ", format_decimal_comma),
    "quoted decimal commas": lambda h, r: format_table(h, r, format_cell=lambda v: f'"{format_decimal_comma(v)}"'),
    "quotes": lambda h, r: format_table([f'"{n}"' for n in h], r, format_cell=lambda v: f'"{v}"'),
    "BOM and CRLF": lambda h, r: "\ufeff" + format_table(h, r, end="\r\n"),
    "CR": lambda h, r: format_table(h, r, end="\r").rstrip(),
    "titles": lambda h, r: 'Lab 3, bench 2\nDate,2024-01-05\nRate,4\n\n# 5" pipe\n' + format_table(h, r),
    "padded title": lambda h, r: "Results,,\n,,\n" + format_table(h, r),
    "units row": lambda h, r: insert_line(h, r, "s,m,m", 1),
    "units in the header": lambda h, r: format_table(["Time (s)", h[1] + " [m]", f'"{h[2]}\n(m)"'], r),
    "units among spaces": lambda h, r: format_table([n + " (s)" for n in h], r, " "),
    "groups above the names": lambda h, r: "Clock,Probe,Probe\n" + format_table(h, r),
    "header in a comment": lambda h, r: "# " + format_table(h, r, " "),
    "no header": lambda h, r: format_table(None, r),
    "empty rows": lambda h, r: insert_line(h, r, "\n,,\n   ", 9) + ",,\n\n",
    "empty columns": lambda h, r: format_table(
        ["", h[0], "", *h[1:], ""], [["", row[0], "", *row[1:], ""] for row in r]
    ),
    "trailing separators": lambda h, r: ",".join(h) + "\n" + format_table(None, r, end=",\n"),
    "Fortran": lambda h, r: format_table(h, r, " ", lambda v: f"{v:+.6E}".replace("E", "D")),
    "typographic minus": lambda h, r: format_table(h, r, format_cell=lambda v: str(v).replace("-", "\u2212")),
    "remarks": lambda h, r: format_table(
        [*h, "note"], [[*row, '"ok, so far"' * (i % 7 == 1)] for i, row in enumerate(r)]
    ),
    "row numbers": lambda h, r: format_table(["", *h], [[i, *row] for i, row in enumerate(r)]),
    "row names": lambda h, r: format_table(h, [[f'"{i + 1}"', *row] for i, row in enumerate(r)], " "),
    "totals": lambda h, r: format_table(h, r) + "Total,3.5,4.5\n",
    "footer": lambda h, r: format_table(h, r) + "End of data\n",
    "truncated last line": lambda h, r: format_table(h, r) + "99,0.",
    "epoch": lambda h, r: format_table(h, map_time_column(r, lambda t: 1.7e9 + t)),
    "ISO timestamps": lambda h, r: format_table(
        h, map_time_column(r, lambda t: format_timestamp(t, "%Y-%m-%dT%H:%M:%S.%f+02:00"))
    ),
    "slashed timestamps": lambda h, r: format_table(
        h, map_time_column(r, lambda t: format_timestamp(t, "%m/%d/%Y %I:%M:%S.%f %p"))
    ),
    "clock past midnight": lambda h, r: format_table(
        h, map_time_column(r, lambda t: format_timestamp(t, "%H:%M:%S.%f"))
    ),
    "date beside clock": lambda h, r: format_table(
        ["Date", *h], map_time_column(r, lambda t: format_timestamp(t, "%d.%m.%Y,%H:%M:%S.%f"))
    ),
    "descending axes": lambda h, r: format_table(h, r[::-1]),
    "shuffled": lambda h, r: format_table(h, random.Random(2).sample(r, len(r))),
    "duplicate rows": lambda h, r: format_table(h, [row for row in r for _ in range(2)]),
    "columns reversed": lambda h, r: format_table(h[::-1], [row[::-1] for row in r]),
    "names in other scripts": lambda h, r: format_table([*h[:2], "Température 温度 °C"], r),
    "metadata as wide as the data": lambda h, r: "rig,a,b\ngain,1,2\n0,1,2\n\n" + format_table(h, r),
    "aligned names with spaces": lambda h, r: "% " + format_table(["Elapsed time", h[1], "Second one"], r, "   "),
    "row counter of any name": lambda h, r: format_table(["nummer", *h], [[i + 7, *row] for i, row in enumerate(r)]),
    "time known by its unit": lambda h, r: format_table(["t (°c)", "Age (s)", h[1]], [[row[2], *row[:2]] for row in r]),
    "time twice": lambda h, r: format_table([*h, "t"], [[*row, row[0]] for row in r]),
    "date in six columns": lambda h, r: format_table(
        ["Year", "Month", "Day", "Hour", "Minute", "Second", *h[1:]],
        map_time_column(r, lambda t: format_timestamp(t, "%Y,%b,%d,%H,%M,%S.%f")),
    ),
    "constant column": lambda h, r: format_table([*h, "volts"], [[*row, 12] for row in r]),
}


def format_wide_table(format_name, corner="t", separator=","):
    return format_table(
        [corner, *map(format_name, POSITIONS)],
        [[t, *snapshot] for t, snapshot in zip(TIMES, SNAPSHOTS, strict=False)],
        separator,
    )


def format_runs_as_columns(header, has_time_per_run):
    rows = [[v for row in rows for v in row[0 if has_time_per_run else 1 :]] for rows in zip(*TRIALS, strict=False)]
    return format_table(header, rows if has_time_per_run else [[t, *row] for t, row in zip(TIMES, rows, strict=False)])


LAYOUTS = {
    "positions as names": (PDE, format_wide_table(str)),
    "positions assigned": (PDE, format_wide_table(lambda x: f"u(x={x})", "Time (s)")),
    "positions as suffixes": (PDE, format_wide_table(lambda x: f"T_{x}m", separator="\t")),
    "matrix": (PDE, format_wide_table(str, "")),
    "matrix with a count": (PDE, format_wide_table(str, "32", " ")),
    "matrix with a corner": (PDE, format_wide_table(str, "t\\x")),
    "transposed matrix": (PDE, format_table(["x\\t", *map(str, TIMES[:30])], zip(POSITIONS, *SNAPSHOTS, strict=False))),
    "space slowest": (PDE, format_table(PDE[0], sorted(PDE[1], key=lambda row: row[1]))),
    "axis of another name": (PDE, format_table(["t", "along", "u"], PDE[1])),
    "a row for each field": (
        ODE,
        format_table(None, [[n, *column] for n, column in zip(ODE[0], zip(*ODE[1], strict=False), strict=False)]),
    ),
    "fields stacked": (
        ODE,
        format_table(
            ["t", "variable", "value"], [[r[0], n, v] for r in ODE[1] for n, v in zip("pq", r[1:], strict=False)]
        ),
    ),
    "coarse timestamps": (ODE, format_table(ODE[0], map_time_column(ODE[1], math.floor))),
    "trials in columns": (RUNS, format_runs_as_columns(["t", *(f"{n} trial {k}" for k in "123" for n in "pq")], False)),
    "blocks side by side": (RUNS, format_runs_as_columns(ODE[0] * 3, True)),
    "numbered blocks": (RUNS, format_runs_as_columns([f"{n}{k}" for k in "123" for n in "tpq"], True)),
    "labeled blocks": (
        RUNS,
        format_runs_as_columns([f"{k}: {n}" for k in ("Run 1", "Run 2", "Latest") for n in "tpq"], True),
    ),
    "suffixed blocks": (RUNS, format_runs_as_columns([f"{n}_{k}" for k in ("a", "b", "c") for n in "tpq"], True)),
    "units under channel numbers": (ODE, insert_line(["axis", "p", "1"], ODE[1], "second,Volt,Volt", 1)),
    "times in a blank-separated header": (
        PDE,
        "% x " + format_table([f"u (K) @ t={t}" for t in TIMES[:30]], zip(POSITIONS, *SNAPSHOTS, strict=False), " "),
    ),
    "time resets": (RUNS, format_table(ODE[0], [row[1:] for row in RUNS[1]])),
    "repeated header": (RUNS, "".join(f"Trial {k}\n" + format_table(ODE[0], trial) for k, trial in enumerate(TRIALS))),
    "label only once": (RUNS, format_table(RUNS[0], [[row[0] if row[1] == 0 else "", *row[1:]] for row in RUNS[1]])),
    "labels under another name": (
        RUNS,
        format_table(["mouse", *ODE[0]], sorted(([f"m{row[0]}", *row[1:]] for row in RUNS[1]), key=lambda row: row[1])),
    ),
}


@pytest.fixture(scope="module")
def discover(eqfind):
    def run_discover(table, *options):
        return json.loads(eqfind("discover", "-", "--json", *options, input=table).stdout)

    return run_discover


def get_coefficients(model):
    return sorted(term["coefficient"] for equation in model["equations"] for term in equation["terms"])


@pytest.fixture(scope="module")
def expected_coefficients(discover):
    reference = {id(table): get_coefficients(discover(format_table(*table))) for table in (ODE, PDE, RUNS)}
    assert reference[id(ODE)] == pytest.approx([-1, -0.1, -0.1, 1], rel=0.02)
    assert reference[id(PDE)] == pytest.approx([-0.2, 0.0125], rel=0.02)
    return lambda table: pytest.approx(reference[id(table)], rel=1e-4)


@pytest.mark.parametrize("table", [ODE, PDE], ids=["ode", "pde"])
@pytest.mark.parametrize("case", DIALECTS)
def test_result_is_invariant_to_dialect(discover, expected_coefficients, case, table):
    assert get_coefficients(discover(DIALECTS[case](*table))) == expected_coefficients(table)


@pytest.mark.parametrize("case", LAYOUTS)
def test_result_is_invariant_to_layout(discover, expected_coefficients, case):
    table, csv_text = LAYOUTS[case]
    assert get_coefficients(discover(csv_text)) == expected_coefficients(table)


def test_one_file_per_run(eqfind, expected_coefficients, tmp_path):
    paths = [tmp_path / f"{k}.csv" for k in range(3)]
    for path, trial, case in zip(paths, TRIALS, ["tabs", "columns reversed", "titles"], strict=False):
        path.write_text(DIALECTS[case](ODE[0], trial))
    assert get_coefficients(json.loads(eqfind("discover", "--json", *paths).stdout)) == expected_coefficients(RUNS)


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "null", "#N/A", "#DIV/0!", "-", "****", "-9999"])
def test_missing_value_has_zero_weight(discover, marker):
    model = discover(format_table(ODE[0], [[*row[:2], marker] if i == 20 else row for i, row in enumerate(ODE[1])]))
    assert get_coefficients(model) == pytest.approx([-1, -0.1, -0.1, 1], rel=0.02)
    assert any("1 of the 80 values of q is missing" in note for note in model["notes"])


def test_column_constant_per_run_is_parameter(discover):
    rows = [[t, k, math.exp(-k * t) * (2 - k)] for k in (0.1, 0.2, 0.35, 0.5) for t in TIMES]
    (equation,) = discover(format_table(["t", "k", "n"], rows))["equations"]
    assert [(term["term"], round(term["coefficient"], 3)) for term in equation["terms"]] == [("k*n", -1)]


@pytest.mark.parametrize("names", [["lambda", "pi"], ["v", "v_t"], ["T (in)", "T (out)"], ["2nd $", "sin"], ["$", "%"]])
def test_column_names_give_distinct_parsable_symbols(eqfind, discover, names):
    model = discover(format_table(["t", *names], ODE[1]))
    symbols = [equation["lhs"][:-2] for equation in model["equations"]]
    assert len(set(symbols)) == 2
    for equation in model["equations"]:
        assert eval(equation["rhs"], dict.fromkeys(symbols, 1.0)) != 0
    eqfind("export", "-", "--as", "c", input=json.dumps(model))


def test_columns_can_be_named(discover):
    assert [e["lhs"] for e in discover(format_table(None, PDE[1]), "--names", "t,x,heat")["equations"]] == ["heat_t"]


def test_thousands_point_gives_the_growth_rate(discover):
    assert get_coefficients(discover(AMBIGUOUS["point"][0], "--decimal", "comma")) == pytest.approx(
        [math.log(1.05)], rel=1e-3
    )


@pytest.mark.parametrize(
    ("pattern", "step_seconds", "unit_seconds"),
    [
        ("%Y%m%d", 86400, 86400),
        ("%Y%j", 86400, 86400),
        ("%Y-%j", 86400, 86400),
        ("%G-W%V-%u", 86400, 86400),
        ("%GW%V%u", 86400, 86400),
        ("%G-W%V", 7 * 86400, 86400),
        ("%Y-%m-%dT%H", 3600, 1),
        ("%Y-%m-%dT%H.5Z", 3600, 1),
        ("%Y-%m-%dT%H:%M.5", 60, 1),
        ("%Y%m%d%H", 3600, 1),
        ("%Y%m%d%H%M", 600, 1),
        ("%Y%m%dT%H%M%S+0100", 7, 1),
        ("%Y%m%d_%H%M%S", 7, 1),
        ("%Y%m%d,%H%M%S", 7, 1),
        ("%Y-%m-%d,%H%M", 600, 1),
    ],
)
def test_date_format_gives_the_decay_rate(discover, pattern, step_seconds, unit_seconds):
    start = datetime.datetime(2020, 12, 31, 23, 55, tzinfo=datetime.UTC) - 20 * datetime.timedelta(seconds=step_seconds)
    rows = [
        [(start + datetime.timedelta(seconds=i * step_seconds)).strftime(pattern), math.exp(-0.03 * i)]
        for i in range(80)
    ]
    expected_rate = -0.03 * unit_seconds / step_seconds
    assert get_coefficients(
        discover(format_table(["date", "time", "u"] if "," in pattern else ["stamp", "u"], rows))
    ) == pytest.approx([expected_rate], rel=1e-3)


def test_date_in_truncated_line_does_not_hide_number_among_dates(eqfind, tmp_path):
    rows = [[f"2024-01-{day:02}" if day != 6 else 17, math.exp(-day / 9), day % 3] for day in range(1, 29)]
    (tmp_path / "dates.csv").write_text(format_table(["t", "u", "v"], rows) + "2024-01-29,0.0")
    assert "mixed with numbers" in eqfind("discover", tmp_path / "dates.csv", status=1).stderr


def test_counter_that_resembles_dates_is_number(discover):
    rows = [[190001 + 100 * i, math.exp(-0.03 * i)] for i in range(80)]
    assert get_coefficients(discover(format_table(["millis", "u"], rows))) == pytest.approx([-3e-4], rel=1e-3)


def append_column(table, name, values):
    return format_table([*table[0], name], [[*row, value] for row, value in zip(table[1], values, strict=False)])


@pytest.mark.parametrize(("table", "name"), [(ODE, "y"), (ODE, "battery"), (RUNS, "battery"), (PDE, "battery")])
def test_noise_column_is_set_aside(discover, expected_coefficients, table, name):
    noise = random.Random(3)
    model = discover(append_column(table, name, (round(noise.gauss(12.6, 0.01), 3) for _ in itertools.count())))
    assert get_coefficients(model) == expected_coefficients(table)
    assert any(f"{name} is only noise" in note for note in model["notes"])


@pytest.mark.parametrize("sample_count", [300, 2000])
def test_scattered_positions_are_axes_under_a_strong_trend(eqfind, sample_count):
    positions = random.Random(6)
    points = sorted([positions.uniform(0, limit) for limit in (2, 6.28, 6.28)] for _ in range(sample_count))
    rows = [[t, x, y, math.exp(-2 * t) * (2 + math.sin(x) * math.sin(y))] for t, x, y in points]
    assert {"u_xx", "u_yy"} <= set(eqfind("terms", "-", input=format_table(["t", "x", "y", "u"], rows)).stdout.split())


def test_noisy_level_per_run_is_parameter(discover):
    noise = random.Random(4)
    rows = [
        [t, noise.gauss(k, 0.002), math.exp(-k * t) * (2 - k) + noise.gauss(0, 0.002)]
        for k in (0.1, 0.2, 0.35, 0.5)
        for t in TIMES
    ]
    (equation,) = discover(format_table(["t", "k", "n"], rows))["equations"]
    assert [(term["term"], round(term["coefficient"], 1)) for term in equation["terms"]] == [("k*n", -1)]


def test_random_input_is_not_set_aside(eqfind):
    noise = random.Random(5)
    inputs = [noise.choice([-1, 1]) for _ in range(200)]
    states = itertools.accumulate(inputs, lambda x, u: 0.9 * x + 0.1 * u, initial=0)
    table = format_table(["t", "u", "p"], zip(range(200), inputs, states, strict=False))
    assert "u" in eqfind("terms", "-", input=table).stdout.split()


@pytest.mark.parametrize(
    "stencil", [(0, 0, -1, 1, 0), (0, -0.5, 0, 0.5, 0), (-0.2, -0.1, 0, 0.1, 0.2), (0, 1, -2, 1, 0)]
)
def test_finite_difference_column_is_set_aside(discover, expected_coefficients, stencil):
    p = [row[1] for row in ODE[1]]
    differences = [round(sum(w * v for w, v in zip(stencil, p[i:], strict=False)) / STEP, 5) for i in range(len(p) - 4)]
    model = discover(append_column(ODE, "rate", ["", "", *differences, "", ""]))
    assert get_coefficients(model) == expected_coefficients(ODE)
    assert any("rate is a finite difference of p" in note for note in model["notes"])


SENSORS = [f"probe {a}{b}" for a in "abcd" for b in "abcdefgh"]
READ_OPTIONS = {
    "skip rows": (ODE, "t,a,b\n" + "1,2,3\n" * 100_000 + format_table(*ODE), ["--skip-rows", 100_001]),
    "sample interval": (
        ODE,
        insert_line(ODE[0][1:], [row[1:] for row in ODE[1]], "\n# pause", 9),
        ["--sample-interval", STEP],
    ),
    "sample interval in interleaved runs": (
        RUNS,
        format_table(["run", "p", "q"], [[row[0], *row[2:]] for row in sorted(RUNS[1], key=lambda row: row[1])]),
        ["--sample-interval", STEP],
    ),
    "sample interval after repeated headers": (
        RUNS,
        "".join(format_table(["p", "q"], [row[1:] for row in trial]) for trial in TRIALS),
        ["--sample-interval", STEP],
    ),
    "sample interval on a grid": (
        PDE,
        format_table(["x", "u"], [row[1:] for row in PDE[1]]),
        ["--sample-interval", STEP, "--space", "x"],
    ),
    "positions in column order": (
        PDE,
        format_wide_table(lambda x: f"TC{40 - int(8 * x)}"),
        ["--positions", ",".join(map(str, POSITIONS))],
    ),
    "positions by name": (
        PDE,
        format_table(SENSORS, SNAPSHOTS),
        [
            "--sample-interval",
            STEP,
            "--positions",
            ",".join([f"{n}={x}" for n, x in zip(SENSORS, POSITIONS, strict=True)][::-1]),
        ],
    ),
}


@pytest.mark.parametrize("case", READ_OPTIONS)
def test_read_option_gives_canonical_result(discover, expected_coefficients, case):
    table, csv_text, options = READ_OPTIONS[case]
    assert get_coefficients(discover(csv_text, *options)) == expected_coefficients(table)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--skip-rows 81", 1, "--skip-rows 81 leaves none of the 81 lines"),
        ("--sample-interval -1", 2, "positive and finite, not -1"),
        ("--sample-interval 1", 1, "conflicts with the time column t"),
        ("--positions 1,2,3", 1, "3 values for 2 sensor columns"),
        ("--positions 1,1", 1, "distinct coordinates"),
        ("--positions 1,far", 2, "'far' is not a number"),
        ("--positions p=1,r=2", 1, "no column 'r'"),
    ],
)
def test_invalid_read_option_is_named(eqfind, options, status, message):
    assert message in eqfind("discover", "-", *options.split(), input=format_table(*ODE), status=status).stderr


def test_gzip_is_decompressed_and_truncation_is_error(eqfind, expected_coefficients, tmp_path):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(format_table(*PDE).encode()))
    assert get_coefficients(json.loads(eqfind("discover", "--json", path).stdout)) == expected_coefficients(PDE)
    path.write_bytes(path.read_bytes()[:-100])
    assert "invalid gzip data: unexpected end of file" in eqfind("discover", path, status=1).stderr


def test_json_surrogate_pair_is_decoded(eqfind):
    model = json.dumps({"equations": [{"lhs": "x_t", "rhs": "-2*x"}], "notes": ["rig \U0001f642"]})
    assert "-2*x" in eqfind("export", "-", "--as", "sympy", input=model).stdout


def test_quoted_yaml_number_is_number(eqfind):
    model = "format: '1'\nequations: [{lhs: x_t, rhs: -k*x}]\nconstants: {k: %s}\n"
    command = "simulate", "-", "--start", "x=1", "--domain", "t=0:4:5"
    last_row = eqfind(*command, input=model % "'2.5e-1'").stdout.split()[-1]
    assert float(last_row.split(",")[1]) == pytest.approx(math.exp(-1), rel=1e-4)
    assert "'fast' is not a finite number" in eqfind(*command, input=model % "'fast'", status=1).stderr


def test_yaml_boolean_may_be_capitalized(eqfind, tmp_path):
    path = tmp_path / "dictionary.yaml"
    outputs = []
    for value in ("true", "True", "FALSE"):
        path.write_text(re.sub("adapt: true", f"adapt: {value}", (ROOT / "dictionaries" / "default.yaml").read_text()))
        outputs.append(eqfind("terms", "-", "--dictionary", path, input=format_table(*ODE)).stdout)
    assert outputs[0] == outputs[1]


def format_date(t):
    return f"{int(t / STEP) % 10 + 1:02}/{int(t / STEP) // 10 + 1:02}/2024"


AMBIGUOUS = {
    "dates": (format_table(ODE[0], map_time_column(ODE[1], format_date)), "--dates dmy"),
    "comma": (
        format_table(["t", "n"], [[i, f'"{1 + i // 10},{100 + i * i % 900}"'] for i in range(40)]),
        "--decimal comma",
    ),
    "point": (
        format_table(["t", "n"], [[i, f"{round(800 * 1.05**i):,}".replace(",", ".")] for i in range(40)]),
        "--decimal comma",
    ),
    "duplicate column names": (format_table(["t", "p", "p"], ODE[1]), "--wide runs"),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_suggested_option_resolves_ambiguity(eqfind, discover, case):
    csv_text, suggested_option = AMBIGUOUS[case]
    assert suggested_option in eqfind("discover", "-", input=csv_text, status=1).stderr
    assert discover(csv_text, *suggested_option.split())["equations"]


INVALID_TABLES = {
    "empty": ("", "no samples"),
    "header only": ("t,p\n", "no samples"),
    "word in the first row": (insert_line(*ODE, "-1,abc,2", 1), "line 2: 'abc' in column p"),
    "word in a later row": (insert_line(*ODE, "1.1,2,abc", 9), "line 10: 'abc' in column q"),
    "word for a time": (insert_line(*ODE, "soon,2,3", 9), "line 10: 'soon' in column t"),
    "line of words": (insert_line(*ODE, "sensor fell off", 9), "line 10: 'sensor fell off'"),
    "short row": (insert_line(*ODE, "1.1,2", 9), "line 10: 2 cells"),
    "long row": (insert_line(*ODE, "1.1,2,3,4", 9), "line 10: 4 cells"),
    "unquoted decimal commas": (format_table(*ODE, format_cell=format_decimal_comma), "line 2: 6 cells"),
    "infinity": (insert_line(*ODE, "1.1,2,inf", 9), "line 10: 'inf'"),
    "unit in each cell": (format_table(ODE[0], [[t, p, f"{q} V"] for t, p, q in ODE[1]]), "line 2: .* in column q"),
    "interleaved runs": (format_table(ODE[0], sorted(row[1:] for row in RUNS[1])), "--run"),
    "one sample": ("t,p\n0,1\n", "too few samples.* needed"),
    "UTF-16": ("\0".join(format_table(*ODE)), "UTF-8"),
    "binary": ("MATLAB 5.0 MAT-file".ljust(116) + "\0" * 8, "scipy.io.loadmat"),
    "two clocks": (
        format_table(["time a", "time b", "p"], [[t, t * t, p] for t, p, _ in ODE[1]]),
        "time a and time b.*--time",
    ),
    "T beside an increasing column": (
        format_table(["n", "T"], [[t, 2 - math.exp(-t / 9)] for t in TIMES]),
        "n and T.*--time",
    ),
    "no time": (format_table(ODE[0][1:], [row[1:] for row in ODE[1]]), "--sample-interval"),
    "invalid split date": ("year,month,day,n\n2023,2,28,1\n2023,2,29,2\n", "line 3: .*year-month-day"),
    "words in an early row": (insert_line(*ODE, "err,bad,off", 3), "line 4: 'err'"),
    "long line": ("t,p\n0,1\n" + "1" * 3_000_000, "line 3 .*limit"),
    "many columns": ("1," * 150_000 + "1\n", "limit of 100000"),
    "many cells": ("1," * 50_000 + "1\n" + "\n" * 400_000, "limit of .* cells"),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_error_message_names_cause(eqfind, case):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    csv_text, pattern = INVALID_TABLES[case]
    assert re.search(pattern, eqfind("discover", "-", input=csv_text, status=1, preexec_fn=limit_memory).stderr)


def test_output_never_overwrites_input(eqfind, tmp_path):
    path, link = tmp_path / "in.csv", tmp_path / "link"
    path.write_text(format_table(*ODE))
    link.symlink_to(path)
    for option in ("-o", "--report"):
        assert "overwrite an input" in eqfind("discover", path, option, link, status=2).stderr
    assert path.read_text() == format_table(*ODE)


def test_failed_write_is_error_and_preserves_existing_file(eqfind, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    path = tmp_path / "model.json"
    path.write_text("old")
    eqfind("discover", "-", "-o", path, "--force", input=format_table(*ODE), status=1, preexec_fn=limit_file_size)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
