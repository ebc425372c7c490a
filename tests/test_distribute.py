import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests import cluster_jobs as jobs
from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.slow


def start_workers(folder, *arguments):
    """Starts a cluster of two processes on free local ports. Their output goes to files in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    workers = []
    for i in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "TF_CONFIG": config, "no_proxy": "127.0.0.1"}
        with (folder / f"out {i}").open("w") as out, (folder / f"err {i}").open("w") as err:
            command = [sys.executable, jobs.__file__, "workers", folder, *arguments]
            workers.append(subprocess.Popen(command, env=environment, stdout=out, stderr=err))
    return workers


def wait(folder, workers, expected):
    """Checks the exit status that `expected` gives for each worker's number, and then ends all workers."""
    try:
        for i, status in expected.items():
            assert workers[i].wait(400) == status, (folder / f"err {i}").read_text()[-4000:]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def read_results(folder):
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


def assert_match_one_process(results, *names):
    for job in names:
        for key, expected in jobs.train(jobs.JOBS[job], tf.distribute.get_strategy()).items():
            for name, result in results.items():
                np.testing.assert_allclose(result[job][key], expected, atol=2e-5, err_msg=f"{name} {job} {key}")


def test_workers_match_one_process_also_after_a_kill(tmp_path):
    wait(tmp_path, start_workers(tmp_path, "killed"), {1: -signal.SIGKILL})
    wait(tmp_path, start_workers(tmp_path, "clicks", "resumed"), {0: 0, 1: 0})
    assert "at epoch 2, step 1" in (tmp_path / "out 0").read_text()
    assert (tmp_path / "out 1").read_text() == ""

    results = read_results(tmp_path)
    unbroken = results["worker 0"]["clicks"]
    assert results["worker 0"]["resumed"]["weights"] == results["worker 1"]["resumed"]["weights"] == unbroken["weights"]
    for key, values in unbroken.items():  # A checkpoint adds up the workers' running metrics, which may round them.
        np.testing.assert_allclose(results["worker 0"]["resumed"][key], values, rtol=3e-7)
    assert_match_one_process(results, "clicks")


@pytest.mark.thorough
def test_every_model_on_replicas_and_workers_matches_one_process(tmp_path):
    run_python(jobs.__file__, "mirrored", tmp_path, *jobs.JOBS)
    wait(tmp_path, start_workers(tmp_path, *jobs.JOBS), {0: 0, 1: 0})
    results = read_results(tmp_path)
    assert set(results) == {"mirrored", "worker 0", "worker 1"}
    assert_match_one_process(results, *jobs.JOBS)
