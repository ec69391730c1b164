"""`wait=False`, against a double whose compiler starts a helper and then waits to be let go."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.accelerators import BATCH, FP32, NPU

from onnxferry import Classifier, OnnxFerryError
from onnxferry.system.processes import python_environment


@pytest.fixture
def events(double):
    return double(NPU, chip=0x17F0, held=True)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def compiler(events):
    (event,) = eventually(lambda: events("helper"))
    return [psutil.Process(event[key]) for key in ("pid", "helper")]


def have_ended(processes):
    try:
        return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)
    except psutil.NoSuchProcess:
        return False


def test_it_answers_on_the_cpu_and_moves_over_with_no_call_lost(events, expected, tmp_path):
    steps = []
    classifier = Classifier(FP32, goal="efficiency", wait=False, progress=lambda task, *_: steps.append(task))
    compiler(events)
    assert "Still checking the other devices. Compiling model.onnx for npu" in classifier.explain()
    assert (classifier.provider, classifier.score(BATCH[:1]).provider) == ("cpu", "cpu")

    def call_until_it_moves(row):
        while True:
            scores = classifier.score(BATCH[row : row + 1])
            np.testing.assert_allclose(scores.logits[0], expected[row], atol=1e-4)
            if scores.provider == "npu":
                return
            assert time.monotonic() < deadline
            time.sleep(0.001)

    deadline = time.monotonic() + 30
    (tmp_path / "go").touch()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call_until_it_moves, range(3)))
    eventually(lambda: steps[-1] == "Running model.onnx on npu")
    assert (classifier.provider, "Still checking" in classifier.explain()) == ("npu", False)


def test_calls_wait_for_a_named_provider(events, tmp_path):
    classifier = Classifier(FP32, "npu", wait=False)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(classifier.score, BATCH[:1])
        compiler(events)
        assert (classifier.provider, call.done()) == ("pending", False)
        assert classifier.explain().startswith("Nothing runs yet")
        (tmp_path / "go").touch()
        assert call.result().provider == classifier.provider == "npu"


def test_a_named_provider_that_fails_never_falls_back(double):
    double(NPU, chip=0x17F0, fault="wrong")
    classifier = Classifier(FP32, "npu", wait=False)
    for _ in range(2):
        with pytest.raises(OnnxFerryError, match="wrong answers"):
            classifier.logits(BATCH[:1])


def test_closing_ends_the_compiler_and_the_calls_that_wait(events):
    classifier = Classifier(FP32, "npu", wait=False)
    with ThreadPoolExecutor(1) as pool:
        call, processes = pool.submit(classifier.logits, BATCH[:1]), compiler(events)
        classifier.close()
        with pytest.raises(OnnxFerryError, match="closed"):
            call.result()
    eventually(lambda: have_ended(processes))


def test_a_time_out_ends_what_the_compiler_started(events):
    with ThreadPoolExecutor(1) as pool:
        load, processes = pool.submit(Classifier, FP32, "npu", probe_timeout=4), compiler(events)
        assert "timed out" in str(load.exception())
    eventually(lambda: have_ended(processes))


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_apps_end_is_the_compilers_too(events, ending):
    script = f"import onnxferry; app = onnxferry.Classifier({str(FP32)!r}, 'npu', wait=False); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, env=python_environment()) as app:
        processes = compiler(events)
        if ending == "kill":
            app.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        app.communicate(b"\n", timeout=20)
    eventually(lambda: have_ended(processes))


def test_a_callback_that_fails_costs_nothing(double):
    double(NPU, chip=0x17F0)
    assert Classifier(FP32, "npu", wait=False, progress=lambda *_: 1 / 0).score(BATCH[:1]).provider == "npu"
