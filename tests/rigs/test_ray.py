"""`predict --ray`, on a cluster that it starts on this machine."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from support import cli, python, save


@pytest.fixture(scope="module")
def pictures(rig, sample, tmp_path_factory):
    rig("wheel")  # Only the full gate has the time to start clusters.
    folder = tmp_path_factory.mktemp("ray")
    for number, image in enumerate(sample.train.images):
        save(folder / "in é" / f"{number:04}.png", 255 - image[..., 0])
    (folder / "in é" / "0007.png").write_bytes(b"text")
    return folder


def test_the_rows_are_a_plain_runs_even_when_an_actor_is_killed(model, pictures):
    predict = ["-m", "onnxferry_cli", "predict", model, "in é", "missing.png", "--precision", "int8"]
    expected = python(*predict, "--format", "jsonl", cwd=pictures).stdout
    command = [sys.executable, *predict, "--ray", "local", "--out", "rows.jsonl"]
    environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "1"}
    journal = pictures / "rows.jsonl.unfinished"
    with subprocess.Popen(command, cwd=pictures, env=environment, stdout=subprocess.PIPE, text=True) as job:
        while not (journal.exists() and journal.read_bytes().count(b"\n") > 1):
            assert job.poll() is None
            time.sleep(0.01)
        ours = psutil.Process(job.pid).children(recursive=True)
        processes = [each for each in psutil.process_iter(["name", "cmdline"], "") if each in ours]
        actor = next(each for each in processes if "_Actor" in " ".join(each.info["cmdline"]))
        raylet = next(each for each in processes if each.info["name"] == "raylet")
        assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
        actor.send_signal(signal.SIGKILL)
        assert journal.read_bytes().count(b"\n") < 3000
        assert job.communicate(timeout=300)[0] == ""
    assert job.returncode == 1
    assert (pictures / "rows.jsonl").read_text() == expected


def test_a_cluster_that_is_not_there_is_named_at_once(model, pictures):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli("predict", model, pictures, "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (result.exit_code, result.stdout, "Cannot reach Ray" in result.stderr) == (1, "", True)
    assert "HOST:PORT" in cli("predict", model, pictures, "--ray", "ray://localhost:1").stderr


def test_a_picture_that_keeps_crashing_actors_ends_the_job(model, pictures, tmp_path):
    crash = "lambda event, details: event == 'open' and str(details[0]).endswith('0003.png') and os._exit(1)"
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys; sys.addaudithook({crash})")
    predict = ["-m", "onnxferry_cli", "predict", model, pictures / "in é" / "0003.png", "--ray", "local"]
    result = python(*predict, env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, "Ray at local failed" in result.stderr) == (1, True)
