"""WebGPU on a software Vulkan driver: a real second provider, though no real GPU."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import python, save

from onnxferry.system.processes import python_environment


@pytest.fixture
def onnxferry(rig, tmp_path):
    (driver,) = rig("mesa").glob("share/vulkan/icd.d/lvp_icd*.json")

    def run(*arguments, driver=driver, program=("-m", "onnxferry_cli")):
        environment = {
            "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
            "VK_ICD_FILENAMES": str(driver),
            "ONNXFERRY_CACHE": str(tmp_path / "cache"),
            "PYTHONPATH": os.pathsep.join([str(rig("webgpu")), python_environment()["PYTHONPATH"]]),
        }
        return python(*program, *arguments, env=environment)

    return run


def test_it_gives_the_cpus_labels(onnxferry, model, sample, tmp_path):
    for number, image in enumerate(sample.test.images[:40]):
        save(tmp_path / "in" / f"{number}.png", image[..., 0])
    results = [
        onnxferry("predict", model / "model.onnx", tmp_path / "in", "--provider", name, "--format", "jsonl")
        for name in ("cpu", "webgpu")
    ]
    assert "Running on webgpu" in results[1].stderr
    on_cpu, on_webgpu = ([json.loads(line) for line in result.stdout.splitlines()] for result in results)
    assert len(on_webgpu) == 40
    for first, second in zip(on_cpu, on_webgpu, strict=True):
        assert (first["label"], first["confidence"]) == (second["label"], pytest.approx(second["confidence"], abs=1e-4))


def test_it_takes_the_nodes_and_auto_turns_it_down_as_slower(onnxferry, model, picture):
    rows = json.loads(onnxferry("providers", model / "model.onnx", "--json").stdout)["candidates"]
    (webgpu,) = (row for row in rows if row["provider"] == "webgpu")
    (chosen,) = (row for row in rows if row["chosen"])
    assert (webgpu["works"], chosen["provider"]) == (True, "cpu")
    assert webgpu["node_share"] > 0.8
    assert 0 < webgpu["probe_error"] < 1e-4
    assert "Running on cpu" in onnxferry("predict", model / "model.onnx", picture).stderr


def test_with_no_driver_it_is_listed_and_then_fails_with_its_cause(onnxferry, model, picture, tmp_path):
    result = onnxferry("predict", model, picture, "--provider", "webgpu", driver=tmp_path / "none.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "adapter" in result.stderr
    assert onnxferry("predict", model, picture, driver=tmp_path / "none.json").returncode == 0


def test_the_hardware_test_passes_on_it_and_fails_without_it(onnxferry, pytestconfig, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    script, sent = [pytestconfig.rootpath / "scripts" / "hardware_test.py"], Path("onnxferry-hardware-test.json")
    result = onnxferry(program=script)
    assert (result.returncode, result.stdout.count("\nok ")) == (0, 20), result.stdout
    assert len(json.loads(sent.read_text())["checks"]) == 20
    assert onnxferry("npu", program=script).returncode == 1
    assert onnxferry("webgpu", program=script, driver=tmp_path / "none.json").returncode == 1
    assert "/" not in sent.read_text()


def test_a_frozen_app_tries_it_without_starting_itself_again(rig, model, picture, pytestconfig, tmp_path):
    app = tmp_path / "app.py"
    example = (pytestconfig.rootpath / "examples" / "sort_pictures.py").read_text()
    app.write_text(f"open({str(tmp_path / 'starts')!r}, 'a').write('started ')\n{example}")
    subprocess.run([rig("freezer") / "bin" / "pyinstaller", "--log-level", "ERROR", app], cwd=tmp_path, check=True)
    (driver,) = rig("mesa").glob("share/vulkan/icd.d/lvp_icd*.json")
    # The driver needs its own C++ library, which is newer than the one that PyInstaller packs.
    for library in (tmp_path / "dist").rglob("libstdc++*"):
        library.unlink()
    environment = {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "VK_ICD_FILENAMES": str(driver),
        "ONNXFERRY_CACHE": str(tmp_path / "cache"),
    }
    command = [tmp_path / "dist" / "app" / "app", model / "model.onnx", picture.parent]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=300).stdout
    assert "webgpu with model.onnx: works" in output
    assert (tmp_path / "starts").read_text() == "started "
