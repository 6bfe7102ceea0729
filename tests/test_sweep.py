import csv
import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT, TOOL

OSCILLATOR = "{name: spring, model: 'q_t = v; v_t = -2*q - 0.3*v', domain: 't=0:12:121', start: 'q=1:2,v=-1:1'}"
DECAY = "{name: decay, model: 'n_t = -0.5*n', domain: 't=0:6:101', start: 'n=1:2'}"
SWEEP_YAML = (
    f"systems: [{OSCILLATOR}, {DECAY}]\nnoise: [0, 0.02]\nmethods: [subset, stlsq]\nseeds: {{from: 1, to: 3}}\n"
)
# Its run time far exceeds every timeout in these tests.
SLOW_SYSTEM = (
    "{name: endless, model: 'q_t = 1e4*v; v_t = -1e4*q', domain: 't=0:1e3:100001', start: 'q=1,v=0', seeds: 1}"
)


def read_results(output_directory):
    with open(output_directory / "results.csv") as table:
        return [{key: cell for key, cell in row.items() if key != "seconds"} for row in csv.DictReader(table)]


def list_trial_files(output_directory):
    return [path for path in output_directory.glob("trials/*.json") if path.name != "index.json"]


@pytest.fixture
def sweep(eqfind, tmp_path):
    """Runs `text` as study.yaml with the output directory study, and returns the JSON summary."""

    def run_sweep(text, *options, status=0):
        (tmp_path / "study.yaml").write_text(text)
        process = eqfind("sweep", tmp_path / "study.yaml", "-o", tmp_path / "study", "--json", *options, status=status)
        return process.stderr if status else json.loads(process.stdout)

    run_sweep.output_directory = tmp_path / "study"
    return run_sweep


@pytest.fixture(scope="module")
def reference_directory(eqfind, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("whole")
    (output_directory / "study.yaml").write_text(SWEEP_YAML)
    assert (
        "24 trials: 24 run"
        in eqfind("sweep", output_directory / "study.yaml", "-o", output_directory, "--threads", 1).stdout
    )
    return output_directory


def test_result_rows_match_dry_run_order(eqfind, reference_directory):
    listed = list(csv.DictReader(eqfind("sweep", reference_directory / "study.yaml", "--dry-run").stdout.splitlines()))
    assert len({(r["system"], r["method"], r["noise"], r["seed"]) for r in listed}) == 24
    assert all(
        settings.items() <= row.items() for settings, row in zip(listed, read_results(reference_directory), strict=True)
    )
    for row in read_results(reference_directory):
        if row["method"] == "subset":
            assert (row["status"], row["right"], row["size"]) == (
                "done",
                "1",
                "3" if row["system"] == "spring" else "1",
            )
            low, high = (0, 1e-4) if row["noise"] == "0" else (1e-6, 0.1)
            assert low <= float(row["coefficient_error"]) < high and low <= float(row["prediction_error"]) < high
    page = (reference_directory / "report.html").read_text()
    assert (
        "Recovery against noise" in page
        and "Accuracy against size" in page
        and list(reference_directory.glob("plots/*.svg"))
    )
    assert len((reference_directory / "summary.csv").read_text().splitlines()) == 1 + 8


def test_shards_partition_trials_and_unsharded_run_completes_them(sweep, reference_directory):
    assert [sweep(SWEEP_YAML, "--shard", f"{i}/3", "--threads", 2)["run"] for i in (1, 3)] == [8, 8]
    assert not (sweep.output_directory / "results.csv").exists()
    assert sweep(SWEEP_YAML, "--threads", 3)["run"] == 8
    assert read_results(sweep.output_directory) == read_results(reference_directory)


def test_documented_gnu_parallel_command(tmp_path, reference_directory):
    line = re.search(r"^parallel .*", (ROOT / "docs/sweeps.md").read_text(), re.MULTILINE)[0]
    shutil.copy(reference_directory / "study.yaml", tmp_path)
    environment = os.environ | {"PATH": f"{Path(TOOL).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    process = subprocess.run(["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert b"24 trials: 0 run" in process.stdout and read_results(tmp_path / "study") == read_results(
        reference_directory
    )


def test_slurm_script_with_slurm_environment(tmp_path, reference_directory):
    command = [ROOT / "benchmarks/sweeps/array.slurm", reference_directory / "study.yaml", tmp_path]
    environment = {"EQFIND": TOOL, "SLURM_CPUS_PER_TASK": "2"}
    subprocess.run([*command, "2"], env=environment | {"SLURM_ARRAY_TASK_ID": "2"}, check=True)
    assert len(list_trial_files(tmp_path)) == 12
    subprocess.run(command, env=environment, check=True)
    assert read_results(tmp_path) == read_results(reference_directory)


def wait_until(condition):
    for _ in range(30000):
        if result := condition():
            return result
        time.sleep(0.002)
    raise TimeoutError


def list_worker_pids(process):
    def get_parent_pid(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return 0

    return [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if get_parent_pid(stat) == process.pid]


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


LONG_SWEEP_YAML = SWEEP_YAML.replace("to: 3", "to: 25")


def start_and_suspend_sweep(tmp_path):
    (tmp_path / "study.yaml").write_text(LONG_SWEEP_YAML)
    command = [TOOL, "sweep", tmp_path / "study.yaml", "-o", tmp_path / "study", "--threads", "1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    wait_until(lambda: list_trial_files(tmp_path / "study"))
    process.send_signal(signal.SIGSTOP)
    return process, list_worker_pids(process)[0]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_killed_sweep_resumes_and_leaves_no_process(sweep, tmp_path, reference_directory, signal_number):
    process, worker = start_and_suspend_sweep(tmp_path)
    for target in (worker, process.pid) if signal_number == signal.SIGINT else (process.pid,):
        os.kill(target, signal_number)
    process.send_signal(signal.SIGCONT)
    process.wait()
    wait_until(lambda: not is_running(worker))
    stored_count = len(list_trial_files(sweep.output_directory))
    assert 0 < stored_count < 200
    summary = sweep(SWEEP_YAML)
    assert summary["reused"] >= min(stored_count, 12) and read_results(sweep.output_directory) == read_results(
        reference_directory
    )


def test_crash_is_recorded_and_retry_reruns_trial(sweep, tmp_path):
    process, worker = start_and_suspend_sweep(tmp_path)
    os.kill(worker, signal.SIGILL)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    (crashed,) = [row for row in read_results(sweep.output_directory) if row["status"] != "done"]
    assert (crashed["status"], crashed["message"]) == ("crashed", "Illegal instruction")
    assert sweep(LONG_SWEEP_YAML)["run"] == 0
    assert [sweep(LONG_SWEEP_YAML, "--retry")[key] for key in ("run", "failed")] == [1, 0]


def test_failure_and_timeout_are_recorded(sweep):
    divergent_system = "{name: blow-up, model: 'u_t = u**2', domain: 't=0:5:100', start: 'u=1'}"
    text = f"systems: [{divergent_system}, {SLOW_SYSTEM}, {DECAY}]\nmethods: subset\nlimit: 0.2\n"
    assert sweep(text)["failed"] == 2
    assert [row["status"] for row in read_results(sweep.output_directory)] == ["failed", "timeout", "done"]
    assert all(row["message"] for row in read_results(sweep.output_directory)[:2])
    assert "did not finish" in (sweep.output_directory / "report.html").read_text()
    assert sweep(text.replace("0.2", "0.25"))["run"] == 1


def test_input_change_invalidates_only_dependent_trials(eqfind, sweep, tmp_path):
    def write_data(coefficient):
        eqfind(
            "simulate", f"n_t = {coefficient}*n", "--domain", "t=0:6:101", "--start", "n=1", "-o", tmp_path / "rig.csv"
        )

    def write_model(coefficient):
        (tmp_path / "own.yaml").write_text(f"equations: n_t = {coefficient}*n")

    text = (
        "systems: [rig.csv, {model: own.yaml, domain: 't=0:6:101', start: n=1}]\ndictionaries: [default, terms.yaml]\n"
    )
    write_data(-0.5), write_model(-0.5)
    (tmp_path / "terms.yaml").write_text((ROOT / "dictionaries/polynomial.yaml").read_text())
    assert [sweep(text)["run"], sweep(text + "title: Other\n")["run"], sweep(text + "seeds: [2, 1]")["run"]] == [
        4,
        0,
        4,
    ]
    write_data(-0.7)
    assert sweep(text)["run"] == 2
    write_model(-0.9)
    assert sweep(text)["run"] == 2
    assert [row["equations"] for row in read_results(sweep.output_directory)] == ["n_t = -0.7*n"] * 2 + [
        "n_t = -0.9*n"
    ] * 2
    (tmp_path / "terms.yaml").write_text((ROOT / "dictionaries/mechanics.yaml").read_text())
    assert sweep(text)["run"] == 2
    assert sweep(text + "predict: none", "--shard", "1/2")["run"] == 2
    assert not (sweep.output_directory / "results.csv").exists() and not list(sweep.output_directory.glob("plots/*"))


def test_corrupt_trial_file_is_recomputed(sweep, reference_directory):
    shutil.copytree(reference_directory, sweep.output_directory)
    first, second, third = list_trial_files(sweep.output_directory)[:3]
    first.write_text(first.read_text()[:100])
    second.write_text(third.read_text())
    assert sweep(SWEEP_YAML)["run"] == 2 and read_results(sweep.output_directory) == read_results(reference_directory)


@pytest.mark.parametrize(
    ("truth", "expected_error"),
    [
        ("q_t = v; v_t = -(2.5*q + 0.3*v)", 0.2),
        ("q_t = v; v_t = -2*q", None),
        ("q_t = v; v_t = -2*q - 0.3*v + q**3", None),
        ("q_t = v; v_t = -2*sin(q) - 0.3*v", None),
        ("q_t = v; v_t = -5*q - 0.3*v", None),
        ("q_t = v", None),
    ],
)
def test_recovery_requires_exactly_the_true_terms(sweep, truth, expected_error):
    sweep(f"systems: [{OSCILLATOR[:-1]}, truth: '{truth}'}}]\npredict: none")
    (row,) = read_results(sweep.output_directory)
    assert row["right"] == ("1" if expected_error else "0") and not row["prediction_error"]
    assert float(row["coefficient_error"] or 0) == pytest.approx(expected_error or 0, abs=1e-4)


def test_sampling_and_noise_are_applied(sweep):
    system = "{model: 'u_t = -u_x', domain: 't=0:1:41,x=0:2*pi:48', start: 'u=exp(sin(x))', boundary: periodic}"
    sweep(f"systems: [{system}]\nnoise: 0.05\nmethods: subset\nsampling: [full, {{every: 2, space-every: [1, 2]}}]")
    assert [row["sampling"] for row in read_results(sweep.output_directory)] == [
        "full",
        "every=2 space-every=1",
        "every=2 space-every=2",
    ]
    summaries = [json.loads(path.read_text())["model"]["data"] for path in list_trial_files(sweep.output_directory)]
    shapes = sorted(tuple(map(int, re.findall(r"\((\d+)\)", summary))) for summary in summaries)
    assert shapes == [(21, 24), (21, 48), (41, 48)] and all(re.search(r"noise about [456]", s) for s in summaries)


def test_hidden_state_with_random_sampling(sweep):
    system = f"{OSCILLATOR[:-1]}, fields: q, truth: 'q_tt = -2*q - 0.3*q_t'}}"
    sweep(f"systems: [{system}]\nnoise: 0.001\nsampling: [{{times: 0.8}}, {{cells: 0.9}}, {{points: 100}}]")
    assert [row["right"] for row in read_results(sweep.output_directory)] == ["1"] * 3
    assert len({row["coefficient_error"] for row in read_results(sweep.output_directory)}) == 3


def test_networks_and_closed_form_are_both_scored(sweep):
    sweep(f"systems: [{OSCILLATOR}]\nnoise: 0.01\nneural: {{model: node, width: [2, 4], steps: 3}}")
    closed_form, small, large = read_results(sweep.output_directory)
    assert (closed_form["right"], small["neural"], small["options"], small["right"]) == (
        "1",
        "node",
        "width=2 steps=3",
        "",
    )
    assert int(closed_form["size"]) < int(small["size"]) < int(large["size"])
    assert all(float(row[key]) > 0 for row in (closed_form, small) for key in ("prediction_error", "between_error"))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("noise: 0", "'systems'"),
        ("systems: [lorenz\n", "line 2"),
        ("systems: lorenz\nnoize: 0", "noize"),
        ("systems: lorenz\nformat: 2", "later eqfind"),
        ("systems: [lorenz, lorenzz]", "lorenzz"),
        ("systems: [lorenz, lorenz]", "two systems"),
        ("systems: absent.csv", "absent.csv"),
        ("systems: {model: 'u_t = -u'}", "for u_t = -u"),
        ("systems: {model: lorenz, truth: 'w_t = x'}", "contain w"),
        ("systems: lorenz\nnoise: [0, 5%]", "noise, entry 2"),
        ("systems: lorenz\nseeds: []", "'seeds' is empty"),
        ("systems: lorenz\nseeds: {from: 1, to: 600000}\nnoise: [0, 1]", "limit of 1000000"),
        ("systems: lorenz\nmethods: [auto, sindy]", "sindy"),
        ("systems: lorenz\nmethods: {method: auto, known: 'x_t = ('}", "auto"),
        ("systems: lorenz\nneural: transformer", "transformer"),
        ("systems: lorenz\nneural: node\npredict: whole", "must be future"),
        ("systems: lorenz\ndictionaries: huge", "huge"),
        ("systems: lorenz\ndictionaries: study.yaml", "unknown key"),
        ("systems: lorenz\nsampling: {times: 2}", "at most 1"),
        ("systems: lorenz\nlimit: 0", "'limit'"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_trial(sweep, text, expected_message):
    message = sweep(text, status=1)
    assert "study.yaml" in message and expected_message in message and not sweep.output_directory.exists()


def test_usage_errors(eqfind, sweep, reference_directory):
    for shard in ("0/2", "3/2", "1", "1/2x"):
        assert "--shard" in sweep(SWEEP_YAML, "--shard", shard, status=2)
    assert "-o" in eqfind("sweep", reference_directory / "study.yaml", status=2).stderr
    sweep.output_directory.mkdir()
    (sweep.output_directory / "results.csv").write_text("mine")
    assert (
        "overwritten" in sweep(SWEEP_YAML, status=2) and (sweep.output_directory / "results.csv").read_text() == "mine"
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/sweeps/*.yaml")), ids=lambda path: path.name)
def test_bundled_sweeps_are_valid(eqfind, path):
    assert len(json.loads(eqfind("sweep", path, "--dry-run", "--json").stdout)["trials"]) > 50


def test_data_system_takes_read_options(eqfind, tmp_path):
    positions = [0.2 * k for k in range(32)]
    rows = [
        [sum(math.exp(-0.005 * k * k * i) * math.sin(k * x + k) for k in (1, 2, 3)) for x in positions]
        for i in range(40)
    ]
    lines = ["1,2"] * 20 + [",".join(map(str, row)) for row in rows]
    (tmp_path / "sensors.csv").write_text("\n".join(lines) + "\n")
    (tmp_path / "sweep.yaml").write_text(
        f"systems: [{{data: sensors.csv, skip_rows: 20, sample_interval: 0.1, positions: {positions}, truth: 'u_t = 0.05*u_xx'}}]\n"
    )
    eqfind("sweep", tmp_path / "sweep.yaml", "-o", tmp_path / "results")
    (result,) = read_results(tmp_path / "results")
    assert result["right"] == "1"
    assert float(result["coefficient_error"]) < 1e-3


def test_auto_searches_beyond_the_default_dictionary_as_discover_does(sweep):
    system = "{name: uptake, model: 's_t = 0.5 - 1.4*s/(0.4 + s)', domain: 't=0:6:151', start: 's=0.1:3', runs: 5}"
    sweep(f"systems: [{system}]\nnoise: 0.002\n")
    (trial,) = (json.loads(path.read_text()) for path in list_trial_files(sweep.output_directory))
    assert trial["verdict"] == "identified"
    assert re.search(r"s/\(0\.(39|40)\d* \+ s\)", trial["equations"])
