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

    def run(*arguments):
        command = ["wine", rig("windows") / "python.exe", "-m", "onnxferry_cli", *arguments]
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
