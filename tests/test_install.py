"""`make install` gives a tool, a library and a manual that work outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, TOOL


def run_shell(command, directory, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        command, shell=True, cwd=directory, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_make(target, prefix):
    build = os.path.relpath(Path(TOOL).parent, ROOT)
    run_shell(
        f'make -s {target} BUILD="$BUILD_DIRECTORY" PREFIX="$INSTALL_PREFIX" DESTDIR=',
        ROOT,
        BUILD_DIRECTORY=build,
        INSTALL_PREFIX=prefix,
        MAKEFLAGS="",
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    run_make("install", directory)
    return directory


def test_tool_runs_from_another_directory(prefix, tmp_path):
    command = '"$TOOL" simulate van-der-pol --noise 0.01 | "$TOOL" discover - --dictionary polynomial'
    assert "identified" in run_shell(command, tmp_path, TOOL=prefix / "bin" / "eqfind")


def test_example_builds_with_pkg_config(prefix, tmp_path):
    output = run_shell(
        'cc -Wall -Wextra -Werror "$SOURCE" $(pkg-config --cflags --libs eqfind) -lm && ./a.out',
        tmp_path,
        SOURCE=ROOT / "examples" / "discover.c",
        PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig",
        LD_LIBRARY_PATH=prefix / "lib",
    )
    assert re.search(r"q_t = (2\.00|1\.99)\d* p - 0\.(100|099)\d* q\n", output)
    assert r"\frac{d p}{d t}" in output


@pytest.mark.skipif((ROOT / ".conda").exists(), reason="conda-forge has no static archives")
def test_example_links_statically_with_pkg_config(prefix, tmp_path):
    output = run_shell(
        'cc -static "$SOURCE" $(pkg-config --static --cflags --libs eqfind) && ./a.out',
        tmp_path,
        SOURCE=ROOT / "examples" / "discover.c",
        PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig",
    )
    assert "identified" in output


def test_sdist_has_every_file_that_the_build_reads(tmp_path):
    """scripts/check-packages builds and installs it, which takes minutes."""
    command = '"$PYTHON" -B setup.py -q egg_info --egg-base "$OUTPUT"'
    run_shell(command, ROOT, PYTHON=sys.executable, OUTPUT=tmp_path)
    packaged = set((tmp_path / "eqfind.egg-info" / "SOURCES.txt").read_text().splitlines())
    commands = run_shell('make -n -B BUILD="$OUTPUT" install', ROOT, OUTPUT=tmp_path, MAKEFLAGS="")
    paths = [*(ROOT / word for word in re.findall(r"(?<!\S)\w\S*", commands)), *ROOT.glob("[ist]*/**/*.h")]
    required = {str(path.relative_to(ROOT)) for path in paths if path.is_file() and ROOT / "tests" not in path.parents}
    assert "src/base/number.cpp" in required and required - packaged == set()


def test_manual_example_builds_and_reports_errors(prefix, tmp_path):
    (tmp_path / "first.c").write_text((ROOT / "docs" / "c-api.md").read_text().split("```c")[1].split("```")[0])
    output = run_shell(
        "cc -Wall -Wextra -Werror first.c $(pkg-config --cflags --libs eqfind) && ! ./a.out absent.csv",
        tmp_path,
        PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig",
        LD_LIBRARY_PATH=prefix / "lib",
    )
    assert "absent.csv" in output


def test_headers_are_self_contained_in_c_and_cpp(prefix):
    for compiler in ("cc -std=c11 -x c", "c++ -x c++"):
        run_shell(f"{compiler} -fsyntax-only -Wall -Wextra -Werror -I. eqfind/*.h", prefix / "include")


def test_uninstall_removes_all_files(tmp_path):
    run_make("install", tmp_path)
    assert (tmp_path / "share" / "man" / "man1" / "eqfind.1").is_file()
    run_make("uninstall", tmp_path)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
