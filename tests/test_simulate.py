"""simulate and validate on the command line, and the catalogue."""

import csv
import io
import json

import pytest


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_every_catalog_model_has_random_initial_condition(eqfind):
    names = [line.split()[0] for line in eqfind("simulate", "--list").stdout.splitlines()]
    assert {"advection-diffusion-3d", "fitzhugh-nagumo-2d", "lorenz", "fick"} <= set(names)
    for name in names:
        runs = [eqfind("simulate", name, "--domain", "t=0:0.05:2", "--seed", seed) for seed in (1, 2)]
        assert runs[0].stdout != runs[1].stdout, name
        assert runs[0].stderr == runs[1].stderr == "", name


def test_discovered_pdae_validates_on_independent_data(eqfind, tmp_path):
    first, second, model = tmp_path / "first.csv", tmp_path / "second.csv", tmp_path / "model.json"
    for seed, path in enumerate([first, second]):
        eqfind("simulate", "fick", "--noise", 0.01, "--seed", seed, "-o", path)
    eqfind("discover", first, "-o", model)
    assert "0" in [equation["lhs"] for equation in json.loads(model.read_text())["equations"]]
    result = json.loads(eqfind("validate", model, second, "--json").stdout)
    assert 0.009 < result["error"] < 0.02
    assert result["no_law"] > 0.5
    assert {field["field"] for field in result["fields"]} == {"c", "flux"}
    assert "no law" in eqfind("validate", model, second).stdout


def test_options_override_individual_file_entries(eqfind):
    table = parse_csv(
        eqfind("simulate", "heat", "--domain", "t=0:500:2", "--boundary", "high: dirichlet 2", "--set", "d=1").stdout
    )
    assert table[0] == ["t", "x", "u"]
    for _, x, u in table[102:]:
        assert float(u) == pytest.approx(2 * float(x), abs=1e-5)


def test_like_preserves_headers_labels_and_timestamps(eqfind):
    lines = [f'{1700000000 + i},"{label}",{i + 1}' for label in ("a, b", "c") for i in range(20)]
    input_csv = '"Time (s)",trial,"höhe (m, raw)"\n' + "\n".join(lines) + "\n"
    output_rows = parse_csv(eqfind("simulate", "höhe_t = 1", "--like", "-", input=input_csv).stdout)
    assert output_rows[0] == ["Time (s)", "run", "höhe (m, raw)"]
    assert output_rows[1:] == parse_csv(input_csv)[1:]


def test_json_columns_match_csv(eqfind):
    document = json.loads(eqfind("simulate", "logistic", "--json").stdout)
    table = parse_csv(eqfind("simulate", "logistic").stdout)
    assert document["columns"]["n"] == pytest.approx([float(row[1]) for row in table[1:]], rel=1e-10)


@pytest.mark.parametrize(
    ("status", "expected_message", "arguments"),
    [
        (2, "expected MODEL", []),
        (2, "no constant", ["lorenz", "--set", "k=1"]),
        (2, "--noise", ["lorenz", "--noise", "-1"]),
        (2, "--start takes", ["lorenz", "--start", "x"]),
        (1, "ill-posed", ["heat", "--set", "d=-1"]),
    ],
)
def test_errors_print_no_table(eqfind, status, expected_message, arguments):
    process = eqfind("simulate", *arguments, status=status)
    assert expected_message in process.stderr
    assert not process.stdout
