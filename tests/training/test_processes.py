"""Crash recovery and multi-worker training, with real processes."""

import json
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from poirec_tf import Recommender, simulate_city
from tests.support import SUBPROCESS_ENV, run_cli_subprocess, start_cli_subprocess

pytestmark = pytest.mark.slow

EPOCHS = 5
SHORT_TRAINING_SETTINGS = {
    "sasrec": [f"epochs={EPOCHS}", "patience=99", "blocks=1", "history=10"],
    "fusion": [f"epochs={EPOCHS}", "batch_size=64", "max_examples=2000"],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "city.csv"
    simulate_city(6000, 200).to_csv(path, index=False)
    return path


def build_flags(data, directory, run="run", model="fusion"):
    settings = ["--set=refit=false"]
    settings += [f"--set=model.{assignment}" for assignment in SHORT_TRAINING_SETTINGS.get(model, [])]
    return [
        "--data",
        data,
        "--model",
        model,
        "--export-dir",
        directory / "export",
        "--run-dir",
        directory / run,
        *settings,
    ]


def read_metrics(directory, run="run"):
    return json.loads((directory / run / "metrics.json").read_text())


def wait_for_checkpoint(directory, process):
    while not list(directory.glob("*/.work-0/*/measured/checkpoint.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def list_export_entries(directory):
    return sorted(path.name for path in directory.glob("export/*") if path.name not in (".lock", ".last-version"))


@pytest.fixture(scope="module", params=["fusion", "sasrec"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def uninterrupted_run(data, model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_cli_subprocess("train", *build_flags(data, directory, model=model))
    return directory


@pytest.mark.parametrize("model", ["fusion"], indirect=True)
def test_killed_run_resumes_to_the_uninterrupted_result(data, model, uninterrupted_run, tmp_path):
    process = start_cli_subprocess("train", *build_flags(data, tmp_path, model=model))
    wait_for_checkpoint(tmp_path, process)
    process.kill()
    process.wait()
    assert "Resuming after epoch" in run_cli_subprocess("train", *build_flags(data, tmp_path, model=model)).stderr
    assert read_metrics(tmp_path)["test"] == read_metrics(uninterrupted_run)["test"]
    actual = Recommender.load(tmp_path / "export").recommend(data)
    expected = Recommender.load(uninterrupted_run / "export").recommend(data)
    np.testing.assert_array_equal(actual.score, expected.score)
    assert not list(tmp_path.glob("run/.work-0/*"))


def test_ctrl_c_exports_nothing_and_changed_settings_do_not_resume(data, tmp_path):
    flags = build_flags(data, tmp_path, model="bpr")
    process = start_cli_subprocess("train", *flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for_checkpoint(tmp_path, process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, list_export_entries(tmp_path)) == (130, [])
    assert "Resuming" not in run_cli_subprocess("train", *flags, "--set", "model.epochs=1").stderr


def test_concurrent_trainings_release_two_versions_that_survive_a_full_disk(data, tmp_path):
    processes = [start_cli_subprocess("train", *build_flags(data, tmp_path, run, "counting")) for run in ("a", "b")]
    assert [process.wait() for process in processes] == [0, 0]
    # A file size limit makes a write fail as a full disk does.
    size_limit = (tmp_path / "export/1/saved_model.pb").stat().st_size // 2
    script = "import sys, poirec_tf as p; p.Recommender.fit(sys.argv[1], 'counting', export_dir=sys.argv[2])"
    result = subprocess.run(
        [sys.executable, "-c", script, data, tmp_path / "export"],
        env=SUBPROCESS_ENV,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )
    assert "OSError: Can't write the export" in result.stderr
    assert list_export_entries(tmp_path) == ["1", "2"]
    assert all(len(Recommender.load(tmp_path / "export" / version).recommend()) == 10 for version in "12")


def test_two_workers_match_one_and_resume_after_one_is_killed(data, model, uninterrupted_run, tmp_path):
    def start_workers():
        with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
            first, second = (f"127.0.0.1:{listener.getsockname()[1]}" for listener in (a, b))
        cluster = {"master": [first], "worker": [second]} if model == "fusion" else {"worker": [first, second]}
        tasks = [{"type": job, "index": i} for job, addresses in cluster.items() for i in range(len(addresses))]
        configs = [json.dumps({"cluster": cluster, "task": task}) for task in tasks]
        return [
            start_cli_subprocess("train", *build_flags(data, tmp_path, f"run{i}", model), env={"TF_CONFIG": config})
            for i, config in enumerate(configs)
        ]

    workers = start_workers()
    try:
        wait_for_checkpoint(tmp_path, workers[0])
        for worker in reversed(workers):
            worker.kill()
            worker.wait()
        workers = start_workers()
        errors = [worker.communicate(timeout=600)[1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], errors
    assert all("Resuming after epoch" in error for error in errors)
    assert list_export_entries(tmp_path) == ["1"]
    assert read_metrics(tmp_path, "run0")["epochs"] == EPOCHS
    expected_ndcg = read_metrics(uninterrupted_run)["test"]["next"]["ndcg@10"]
    assert read_metrics(tmp_path, "run0")["test"]["next"]["ndcg@10"] == pytest.approx(expected_ndcg, abs=0.03)
