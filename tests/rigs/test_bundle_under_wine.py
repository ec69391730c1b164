"""Bundles with the real wheels, run as a colleague would: no other Python, from a path with spaces and accents."""

import hashlib
import json
import shutil
import subprocess
import zipfile

from support import cli, file_server
from support.windows import embeddable_zip, windows_path, wine_environment

from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry_export.bundle import interpreter


def unzipped(archive, rig):
    folder = archive.with_name("Mes modèles (1)")
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
    environment = wine_environment(rig("wine"), cpp_runtime="n") | {
        "ONNXFERRY_CACHE": windows_path(archive.with_name("cache")),
        "PYTHONHOME": "C:\\another",
    }

    def run(launcher, *arguments):
        start = ["cmd", "/c", "call"] if launcher.endswith(".cmd") else []
        command = ["wine", *start, windows_path(folder / launcher), *arguments]
        result = subprocess.run(
            command, input="\n", capture_output=True, encoding="cp1252", env=environment, cwd="/", timeout=300
        )
        assert "Traceback" not in result.stderr
        return result.stdout

    return folder, run


def test_the_default_bundle_classifies_checks_and_benchmarks(rig, run, picture, classifier, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    served = embeddable_zip(rig("windows"), tmp_path / "site" / "embed.zip")
    monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "downloads"))
    with file_server(served.parent) as (address, _):
        monkeypatch.setattr(interpreter, "EMBEDDABLE_URL", f"{address}/embed.zip")
        monkeypatch.setattr(interpreter, "EMBEDDABLE_SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
        assert cli("bundle", run, "--out", tmp_path / "app.zip").exit_code == 0
    folder, launch = unzipped(tmp_path / "app.zip", rig)
    dropped = windows_path(shutil.copy(picture, tmp_path / "R&D 100%é!.png"))
    (line,) = launch("Classify.exe", dropped).splitlines()[1:]
    assert line.startswith(classifier.predict(picture).label)
    assert dropped in line
    assert "Drop pictures" in launch("Classify.exe")
    assert "onnxruntime-directml" in launch("Check providers.cmd")
    assert "model.int8.onnx on cpu" in launch("Benchmark.cmd")
    licences = " ".join(path.name for path in (folder / "licences").iterdir())
    assert all(part in licences for part in ("onnxruntime", "onnxferry", "numpy", "pillow", "python-LICENSE", "Cpp"))


def test_the_ryzen_ai_bundle_runs_with_a_python_of_ones_own(rig, picture, tmp_path):
    options = ["--target", "ryzen-ai", "--python", rig("windows")]
    assert cli("bundle", SELF_TEST_FOLDER, "--out", tmp_path / "app.zip", *options).exit_code == 0
    folder, launch = unzipped(tmp_path / "app.zip", rig)
    report = json.loads(launch("onnxferry.cmd", "providers", windows_path(folder / "model"), "--json"))
    assert report["machine"]["build"] == "onnxruntime-windowsml"
    assert {row["provider"] for row in report["candidates"] if row["works"]} == {"cpu"}
    assert not list(folder.rglob("Microsoft.Windows.AI.MachineLearning.dll"))
    assert launch("python/python.exe", "-m", "pip", "--version").startswith("pip ")
