"""The real Windows wheels under Wine: paths, encodings, child processes and failures, but no GPU or NPU."""

import json
import shutil
import subprocess

import pytest
from support.windows import windows_path, wine_environment

from onnxferry_bench import evaluate


@pytest.fixture(params=["directml", "windowsml"])
def onnxferry(request, rig, model, picture, tmp_path):
    shutil.copytree(model, tmp_path / "模型 é")
    shutil.copy(picture, tmp_path / "Größe 猫.png")
    environment = wine_environment(rig("wine")) | {
        "WINEPATH": windows_path(rig("windows") / "Library" / "bin"),
        "PYTHONPATH": windows_path(rig(f"windows-{request.param}")),
        "ONNXFERRY_CACHE": windows_path(tmp_path / "cache é"),
    }

    def run(*arguments, program=("-m", "onnxferry_cli")):
        command = ["wine", rig("windows") / "python.exe", *program, *arguments]
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="cp1252",
            cwd=tmp_path,
            env=environment,
            timeout=300,
        )

    run.build = request.param
    return run


def test_the_commands_work_and_stdout_stays_clean(onnxferry, classifier, picture, sample):
    row = json.loads(onnxferry("predict", "模型 é", "Gr*.png", "--format", "jsonl").stdout)
    assert (row["source"], row["label"]) == ("Größe 猫.png", classifier.predict(picture).label)
    assert "Größe" in onnxferry("predict", "模型 é", "Gr*.png").stdout
    evaluation = json.loads(onnxferry("evaluate", "模型 é", "fashion-sample", "--precision", "int8", "--json").stdout)
    assert evaluation["accuracy"] == pytest.approx(evaluate(classifier, sample).accuracy, abs=0.002)
    report = json.loads(onnxferry("bench", "模型 é", "--batch", "1", "--json").stdout)
    assert {result["device"] for result in report["results"]} == {"cpu"}
    assert "model.onnx on directml" in " ".join(report["left_out"])


def test_directml_fails_with_its_cause(onnxferry):
    report = json.loads(onnxferry("providers", "模型 é/model.onnx", "--json").stdout)
    assert report["machine"]["build"] == f"onnxruntime-{onnxferry.build}"
    problems = {row["provider"]: row["problem"] for row in report["candidates"]}
    assert problems["cpu"] is None
    assert ("catalog did not open" if onnxferry.build == "windowsml" else "does not have VitisAI") in problems["npu"]
    result = onnxferry("predict", "模型 é", "Gr*.png", "--provider", "directml")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no GPU here supports DirectX 12" in result.stderr or "dxcore" in result.stderr.lower()
    assert "Traceback" not in result.stderr


def test_a_childs_helpers_end_with_it(onnxferry, tmp_path):
    (tmp_path / "child.py").write_text(
        "import subprocess, sys, time\n"
        "from onnxferry.system.process_tree import follow_parent\n"
        "follow_parent()\n"
        'beat = \'import time\\nfor _ in range(200): open("beats", "a").write("."); time.sleep(0.1)\'\n'
        "subprocess.run([sys.executable, '-c', beat], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)"
    )
    parent = """
import os, pathlib, sys, time
from onnxferry.system.process_tree import process_tree
beats = pathlib.Path("beats")
with open("log", "wb") as log, process_tree([sys.executable, "child.py"], os.environ, pathlib.Path.cwd(), log) as child:
    while not beats.exists() and child.poll() is None:
        time.sleep(0.1)
time.sleep(0.5)
before = beats.stat().st_size
time.sleep(1)
print(beats.stat().st_size - before)
"""
    (tmp_path / "parent.py").write_text(parent)
    assert onnxferry(program=["parent.py"]).stdout.strip() == "0"
