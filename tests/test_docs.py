"""The manual's commands run, its links resolve, and its commands and options match the tool's."""

import os
import re
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import ROOT, TOOL

# Setup commands are skipped, since the project is already built.
SETUP_COMMAND = re.compile(r"^.*(?<![\w./-])(scripts/\w+|\.ci/run|make|pip|git|cd eqfind)(\s.*)?$", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_commands(page, directory):
    """Runs a page's commands in order, in a directory that mirrors the checkout."""
    (directory / "build").symlink_to(Path(TOOL).parent)
    for name in ("benchmarks", "dictionaries", "examples"):
        (directory / name).symlink_to(ROOT / name)
    script = SETUP_COMMAND.sub("", "".join(extract_code_blocks(page, "sh")))
    assert "eqfind" in script
    environment = os.environ | {"PATH": f"{Path(TOOL).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/export.md", "docs/graphs.md", "docs/steady.md", "docs/reports.md"])
def test_commands_run(page, tmp_path):
    run_commands(page, tmp_path)


NUMBER = r"(?<![\w.])(\d+(?:\.\d+)?(?:e[-+]\d+)?)"


def is_number_close(actual, expected, suffix):
    """A count or an exponent is exact. An estimate may differ by 0.1%, or by 2 in the last documented digit."""
    if expected.isdigit() and not suffix.startswith("%"):
        return actual == expected
    tolerance = max(2.01 * 10.0 ** Decimal(expected).as_tuple().exponent, 1e-3 * float(expected))
    return abs(float(actual) - float(expected)) <= tolerance


def contains_block(output, block):
    parts = re.split(NUMBER, " ".join(block.split()))
    texts, numbers = parts[::2], parts[1::2]
    matches = re.finditer(NUMBER.join(map(re.escape, texts)), " ".join(output.split()))
    return any(all(map(is_number_close, match.groups(), numbers, texts[1:])) for match in matches)


def test_block_comparison_rejects_wrong_numbers():
    block = "c_t = -0.8001 c**3 (101), noise 5%"
    assert contains_block("file: c_t = -0.80025  c**3 (101), noise 5.1%", block)
    for old, new in [("0.8001", "0.802"), ("-", ""), ("**3", "**2"), ("101", "100"), ("5%", "9%")]:
        assert not contains_block(block.replace(old, new), block)


def test_tutorial_output_matches_commands(tmp_path):
    output = run_commands("docs/tutorial.md", tmp_path)
    expected_blocks = extract_code_blocks("docs/tutorial.md", "text")
    assert expected_blocks
    for block in expected_blocks:
        assert contains_block(output, block), f"expected:\n{block}\nin:\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_man_page_lists_all_commands_and_only_supported_options(eqfind):
    manual = (ROOT / "docs" / "eqfind.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^  (\w+) ", eqfind("--help").stdout, re.MULTILINE)
    assert sorted(re.findall(r"^\.SS \"?(\w+)", manual, re.MULTILINE)) == sorted(commands)
    supported_options = set(re.findall(r"--[a-z-]+", "".join(eqfind(command, "--help").stdout for command in commands)))
    assert set(re.findall(r"--[a-z-]+", manual)) - supported_options == {"--version"}


def test_c_api_page_lists_all_headers_and_only_declared_names():
    page = (ROOT / "docs" / "c-api.md").read_text()
    headers = list((ROOT / "include" / "eqfind").glob("*.h"))
    assert [header.name for header in headers if header.name not in page] == []
    declared = set(re.findall(r"\beqf_\w+", "".join(header.read_text() for header in headers)))
    assert set(re.findall(r"\beqf_\w+", page)) <= declared


def test_threshold_table_matches_the_header():
    header = (ROOT / "src" / "base" / "thresholds.h").read_text()
    expected = re.findall(r"^#define EQF_(\w+) (\S+)$", header, re.MULTILINE)
    documented = re.findall(r"^\| `([A-Z_\d]+)` \| (\S+) \|", (ROOT / "docs" / "methods.md").read_text(), re.MULTILINE)
    assert [(name, float(value)) for name, value in documented] == [(name, float(value)) for name, value in expected]
