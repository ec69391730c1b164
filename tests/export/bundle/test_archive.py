"""What goes into a bundle, with a stand-in for pip. tests/rigs has the real wheels."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest
from support import cli, file_server
from support.windows import hollow_python

from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry_export.bundle import interpreter, packages


@pytest.fixture(autouse=True)
def installs(monkeypatch, tmp_path):
    calls = []

    def install(folder, version, *requirements):
        calls.append((version, " ".join(requirements)))
        files = {"numpy/__init__.py": "", "numpy-2.dist-info/licenses/LICENSE.txt": "BSD", "bin/f2py": str(folder)}
        if "windowsml" in calls[-1][1]:
            files |= {"windowsml/lib/x.dll": "", "windowsml-2.5.dist-info/METADATA": "Name: windowsml\nVersion: 2.5"}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    monkeypatch.setattr(packages, "_install", install)
    monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return calls


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_it_packs_the_model_and_nothing_private(run, installs, tmp_path, pytestconfig):
    shutil.copytree(run, "run")
    python = hollow_python(tmp_path / "python")
    for name in ("run/report.html", "run/model/notes.txt", "python/secret.txt", "python/Lib/site-packages/secret.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("private")
    assert cli("bundle", "run", "--out", "app.zip", "--python", python / "python.exe").exit_code == 0
    files = contents("app.zip")
    assert {name for name in files if name.startswith("model/")} == {f"model/{f.name}" for f in run.glob("model/*")}
    assert files["model/model.onnx"] == (run / "model" / "model.onnx").read_bytes()
    assert b"private" not in files.values()
    assert not any(name.endswith((".safetensors", ".pyc")) for name in files)
    for path in (tmp_path, pytestconfig.rootpath, "onnxferry-*/packages"):
        assert not any(str(path).encode() in content for content in files.values())
    assert {"Classify.exe", "Benchmark.cmd", "packages/onnxferry/py.typed", "licences/python-LICENSE.txt"} <= set(files)
    assert files["licences/numpy-2-LICENSE.txt"] == b"BSD"
    ((version, wanted),) = installs
    assert (version, "onnxruntime-directml" in wanted, "torch" in wanted) == ("3.12", True, False)


def test_ryzen_ai_needs_the_npus_file_and_does_not_pass_on_windowsml(model, tmp_path):
    options = ["--out", "app.zip", "--python", hollow_python(tmp_path / "python"), "--target", "ryzen-ai"]
    assert "requires model.npu.onnx" in cli("bundle", model / "model.onnx", *options).stderr
    assert cli("bundle", SELF_TEST_FOLDER, *options).exit_code == 0
    files = contents("app.zip")
    assert not any(name.startswith("packages/windowsml") for name in files)
    assert b"windowsml==2.5" in files["Set up the NPU.cmd"]


def test_python_is_downloaded_once_and_only_kept_with_the_right_hash(model, tmp_path, monkeypatch):
    served = Path(shutil.make_archive(tmp_path / "site" / "embed", "zip", hollow_python(tmp_path / "python")))
    with file_server(served.parent) as (address, asked):
        monkeypatch.setattr(interpreter, "EMBEDDABLE_URL", f"{address}/none.zip")
        assert "--python" in cli("bundle", model, "--out", "app.zip").stderr
        monkeypatch.setattr(interpreter, "EMBEDDABLE_URL", f"{address}/embed.zip")
        assert "SHA-256" in cli("bundle", model, "--out", "app.zip").stderr
        assert not [*tmp_path.glob("cache/python/*"), *tmp_path.glob("*.zip")]
        monkeypatch.setattr(interpreter, "EMBEDDABLE_SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
        assert [cli("bundle", model, "--out", "app.zip").exit_code for _ in range(2)] == [0, 0]
    assert asked == ["/none.zip", "/embed.zip", "/embed.zip"]


def test_a_python_that_cannot_work_is_named(model, tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK")
    cases = {
        hollow_python(tmp_path / "old", minor=10): "3.11 or later",
        hollow_python(tmp_path / "arm", machine=0xAA64): "x86-64",
        tmp_path: "not a whole Python",
        tmp_path / "cut.zip": "Cannot read",
    }
    for python, cause in cases.items():
        result = cli("bundle", model, "--out", "app.zip", "--python", python)
        assert (result.exit_code, cause in result.stderr, str(python) in result.stderr) == (1, True, True)


def test_someone_elses_zip_stays(model, tmp_path):
    python = hollow_python(tmp_path / "python")
    before = Path(shutil.make_archive("app", "zip", python)).read_bytes()
    assert "not a bundle from onnxferry" in cli("bundle", model, "--out", "app.zip", "--python", python).stderr
    assert Path("app.zip").read_bytes() == before
