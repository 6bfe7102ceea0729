"""The library in a host process: locales, fork, memory limits and thread settings. Timeouts only bound a deadlock."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import ROOT, TOOL

RELEASE_FILES = ROOT / "tests/release-0.1.0"
DEADLOCK_TIMEOUT = 300


def run_python(script, *arguments, **environment):
    environment |= {"PYTHONPATH": str(ROOT / "tools/python"), "EQFIND_LIBRARY": str(Path(TOOL).parent / "libeqfind.so")}
    command = [sys.executable, "-B", "-c", script, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, cwd=RELEASE_FILES, timeout=DEADLOCK_TIMEOUT)


LOCALE_SCRIPT = r"""
import csv, json, locale, pathlib, sys, eqfind as eq
locale.setlocale(locale.LC_ALL, sys.argv[1])
directory, decimal_mark = pathlib.Path(sys.argv[2]), locale.localeconv()["decimal_point"]
assert decimal_mark == ("." if sys.argv[1] == "C" else ",")
def check_host_locale(*_):
    assert locale.localeconv()["decimal_point"] == decimal_mark
eq.set_threads(3)
(directory / "upper.csv").write_text("TIME,I\n" + "".join(f"{i / 8},{0.9**i}\n" for i in range(40)))
model = eq.discover("pendulum.csv", progress=check_host_locale)
model.save(directory / "m.json")
model.report(directory / "m.html", "pendulum.csv")
texts = [model, eq.Model(directory / "m.json"), eq.discover(directory / "upper.csv").equations, eq.terms("heat.csv")]
texts += [(directory / name).read_bytes() for name in ("m.json", "m.html")]
texts += [model.export(language) for language in ("latex", "sympy", "python", "c", "julia", "matlab")]
texts += [eq.validate(model, "pendulum.csv").details, eq.validate("network_node.json", "pendulum.csv")]
texts += [eq.fit("theta_t = omega; omega_t = -k*sin(theta) - 0.25*omega", "pendulum.csv", bounds="k>0.5")]
texts += [eq.simulate("u_t = 0.5*u_xx", domain="t=0:0.5:3,x=0:6.5:8", start="u=waves2")["u"].tolist()]
eq.train("pendulum.csv", "node", directory / "n.json", width=2, steps=2)
texts += [(directory / "n.json").read_bytes()]
(directory / "s.yaml").write_text("systems: [logistic]\nnoise: 0.015")
eq.sweep(directory / "s.yaml", directory / "s")
texts += [row | {"seconds": ""} for row in csv.DictReader((directory / "s/results.csv").open())]
try:  # the message is formatted by a worker thread
    eq.validate("theta_t = 100 + 100*theta**2; omega_t = 1", "pendulum.csv", keep_start=True)
except eq.NumericalError as error:
    texts += [error]
assert isinstance(texts[-1], eq.NumericalError)
check_host_locale()
print(*map(ascii, texts), sep="\n")
"""


@pytest.mark.parametrize(("language", "charset"), [("de_DE", "UTF-8"), ("tr_TR", "ISO-8859-9")])
def test_results_do_not_depend_on_locale(tmp_path, language, charset):
    name = f"{language}.{charset}"
    subprocess.run(["localedef", "-i", language, "-f", charset, tmp_path / name], check=True)
    outputs = []
    for index, locale_name in enumerate(("C", name)):
        (tmp_path / str(index)).mkdir()
        outputs.append(run_python(LOCALE_SCRIPT, locale_name, tmp_path / str(index), LOCPATH=tmp_path, PYTHONUTF8="1"))
    assert outputs[0] == outputs[1]


def test_forked_child_runs_parallel_regions_after_parent_did():
    script = """
import multiprocessing, os, eqfind as eq
def validate(_):
    eq.set_threads(3)
    return eq.validate("pendulum.json", "pendulum.csv").error, len(os.listdir("/proc/self/task")) >= 3
expected = validate(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(validate, range(4)).get(200) == [expected] * 4
print(validate(0) == expected and expected[1])
"""
    assert run_python(script) == b"True\n"


@pytest.mark.parametrize("limit_type", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize(("mebibytes", "status"), [(100, 1), (250, 0), (600, 0)])
def test_memory_limit_gives_error_or_same_result(eqfind, limit_type, mebibytes, status):
    def limit_memory():
        resource.setrlimit(limit_type, (mebibytes << 20, mebibytes << 20))

    command = ["discover", RELEASE_FILES / "fick.csv", "--json", "--threads", 16]
    process = eqfind(*command, status=status, preexec_fn=limit_memory, timeout=DEADLOCK_TIMEOUT)
    assert f"limit of {mebibytes} MiB" in process.stderr if status else process.stdout == eqfind(*command).stdout


def test_excessive_thread_count_is_bounded(eqfind):
    command = ["validate", RELEASE_FILES / "pendulum.json", RELEASE_FILES / "pendulum.csv", "--json"]
    expected = eqfind(*command).stdout
    assert eqfind(*command, "--threads", 100000).stdout == expected
    assert eqfind(*command, env=os.environ | {"OMP_NUM_THREADS": "100000"}).stdout == expected


def test_sweep_workers_are_not_bound_to_parent_core(tmp_path):
    (tmp_path / "s.yaml").write_text(f"systems: [lorenz]\nnoise: 0.01\nseeds: {list(range(1, 500))}")
    command = [TOOL, "sweep", tmp_path / "s.yaml", "-o", tmp_path / "out", "--threads", "2"]
    with subprocess.Popen(command, env=os.environ | {"OMP_PROC_BIND": "true"}) as process:
        try:
            while len(list(tmp_path.glob("out/trials/*.json"))) < 10 and process.poll() is None:
                time.sleep(0.01)
            workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            assert [os.sched_getaffinity(int(pid)) for pid in workers] == [os.sched_getaffinity(0)] * 2
        finally:
            process.kill()
