"""Kill each command that writes, fill the disk under it, and run it twice at once. One result is always whole."""

import os
import random
import shutil
import signal
import sys
import time
import zipfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
import torch
from support import class_folders, cli
from support.windows import hollow_python

from onnxferry.model.folder import read_model
from onnxferry_export.bundle import packages
from onnxferry_train import load_checkpoint

RANDOM_KILLS = int(os.environ.get("ONNXFERRY_KILLS", "3"))

# If its first use came after an export, autograd would start threads for a fake GPU, and refuse to run in a fork.
torch.ones(1, requires_grad=True).backward()


def weights(out):
    return [tensor.tolist() for tensor in load_checkpoint(out / "run").module.state_dict().values()]


def exported(out):
    model = read_model(out / "model")
    return [(file.info.kind, file.info.labels, file.info.preprocessing) for file in model.files]


def bundled(out):
    with zipfile.ZipFile(out / "app.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist() if name != "Classify.exe"}


@dataclass
class Job:
    earlier: str
    new: str
    result: object
    repeat: str = ""


JOBS = {
    "train": Job(
        "train data --out out/run --recipe fast --epochs 3 --seed 1",
        "train data --out out/run --recipe fast --epochs 3 --seed 2 --force",
        weights,
        "--resume",
    ),
    "export": Job(
        "export trained --out out/model --data data --max-drop 50 --resize pad",
        "export trained --out out/model --data data --max-drop 50",
        exported,
    ),
    "bundle": Job(
        "bundle model/model.onnx --out out/app.zip --python python",
        "bundle model --out out/app.zip --python python",
        bundled,
    ),
    "predict": Job(
        "predict model data/a --out out/labels.csv --precision int8",
        "predict model data data data data --out out/labels.csv --precision int8",
        lambda out: (out / "labels.csv").read_bytes(),
        "--resume",
    ),
}


def start(command, prepare=lambda: None):
    """In a fork of this process, which spares each trial the imports."""
    if child := os.fork():
        return child
    try:
        signal.alarm(120)
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        prepare()
        result = cli(*command.split())
        os._exit(
            result.exit_code and (2 if "Cannot write" in result.stderr else 3 if "Another" in result.stderr else 4)
        )
    finally:
        os._exit(5)


def outcome(child):
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "done", 2: "cannot write", 3: "in use", -signal.SIGKILL: "killed"}[code]


@pytest.fixture(scope="module", params=JOBS)
def trial(request, rig, model, tmp_path_factory):
    """Puts the earlier result back, runs a mishap, and checks what is left."""
    rig("wheel")  # Only the full gate has the time.
    job, out = JOBS[request.param], Path("out")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("mishaps"))
        patch.setattr(packages, "_install", lambda *arguments: None)
        class_folders(Path("data"), {"a": 30, "b": 30})
        shutil.copytree(model, "model")
        hollow_python(Path("python"))
        assert outcome(start("train data --out trained --recipe fast --epochs 5")) == "done"
        assert outcome(start(job.earlier)) == "done"
        earlier = job.result(shutil.copytree(out, Path("earlier")))
        began = time.monotonic()
        assert outcome(start(job.new)) == "done"
        seconds, new, listing = time.monotonic() - began, job.result(out), sorted(out.rglob("*"))
        assert new != earlier

        def run(mishap, then_repeat=True):
            shutil.rmtree(out)
            shutil.copytree("earlier", out)
            ended = mishap(job.new, seconds)
            assert job.result(out) in ([new] if "done" in ended else [earlier, new])
            if then_repeat and "done" not in ended:
                assert outcome(start(f"{job.new} {job.repeat}")) == "done"
                assert (job.result(out), sorted(out.rglob("*"))) == (new, listing)
            return ended

        yield run


def test_a_kill_before_each_change_to_the_output(trial):
    def killed_at(step):
        steps = count()

        def hook(event, details):
            changes = event in ("os.rename", "os.remove", "os.rmdir", "os.truncate")
            if changes and str(details[0]).startswith("out") and os.path.lexists(details[0]) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        return lambda command, _: outcome(start(command, lambda: sys.addaudithook(hook)))

    assert next(step for step in count() if trial(killed_at(step)) == "done") > 0


def test_a_kill_at_a_random_moment(trial):
    draws = random.Random(0)
    shares = iter([0, *(draws.random() for _ in range(RANDOM_KILLS))])

    def killed(command, seconds):
        child = start(command)
        time.sleep(next(shares) * seconds)
        os.kill(child, signal.SIGKILL)
        return outcome(child)

    assert "killed" in [trial(killed) for _ in range(1 + RANDOM_KILLS)]


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk(trial, room):
    import resource

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert trial(lambda command, _: outcome(start(command, fill)), then_repeat=room > 0) == "cannot write"


def test_two_at_once(trial):
    ended = trial(lambda command, _: sorted(map(outcome, [start(command), start(command)])))
    assert ended in (["done", "in use"], ["done", "done"])
