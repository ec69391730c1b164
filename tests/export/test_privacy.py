"""Another program's error goes to the person exporting, and into no file that is handed on."""

import sys
import zipfile

import pytest
import torch
from support import cli, with_metadata
from support.pictures import COLOURS, colour_folders
from support.windows import hollow_python
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry_export import export
from onnxferry_export.builders import BUILDERS, Builder
from onnxferry_export.bundle import bundle, packages
from onnxferry_export.errors import ExportError
from onnxferry_export.npu import quark

SECRET = "/home/someone/private"

QUARKS = {
    "raises": f"raise RuntimeError({SECRET!r})",
    "exits": f"import sys; sys.exit({SECRET!r})",
    "writes rubbish": f"import os; open('npu.onnx', 'w').write({SECRET!r}); os._exit(0)",
    "fails after writing": f"import shutil, sys; shutil.copy('float.onnx', 'npu.onnx'); sys.exit({SECRET!r})",
    "writes nothing": f"import os, sys; print({SECRET!r}, file=sys.stderr, flush=True); os._exit(0)",
    "hangs": f"import sys, time; print({SECRET!r}, file=sys.stderr, flush=True); time.sleep(60)",
}


@pytest.fixture
def exporting(tmp_path, monkeypatch):
    data = colour_folders(tmp_path / "data", 6)
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3, bias=False))
    module[2].weight.data = 9 * torch.eye(3)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "quark", raising=False)
    return lambda: export(module, tmp_path / "m", labels=list(COLOURS), preprocessing=Preprocessing((8, 8)), data=data)


def bundled(model, folder, monkeypatch):
    monkeypatch.setattr(packages, "_install", lambda *arguments: None)
    bundle(model, folder / "app.zip", python=hollow_python(folder / "python"))
    with zipfile.ZipFile(folder / "app.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist() if name.startswith("model/")}


def assert_private(folder):
    for path in folder.iterdir():
        assert SECRET.encode() not in path.read_bytes()
        assert b"Traceback" not in path.read_bytes()


@pytest.mark.parametrize("fault", QUARKS)
def test_a_failure_of_quark(exporting, tmp_path, monkeypatch, caplog, fault):
    (tmp_path / "site" / "quark").mkdir(parents=True)
    (tmp_path / "site" / "quark" / "__init__.py").write_text(QUARKS[fault])
    if fault == "hangs":
        monkeypatch.setattr(quark, "_QUARK_SECONDS", 0.2)
    reason = {"hangs": "Quark did not finish", "writes rubbish": "converting it failed"}.get(fault, "Quark failed")
    assert exporting().left_out["npu"].startswith(reason)
    assert_private(tmp_path / "m")
    assert (SECRET in caplog.text) == (fault not in ("writes rubbish", "hangs"))


@pytest.mark.parametrize("files", [["notes.txt"], ["__init__.py"]])
def test_a_folder_called_quark_is_not_quark(exporting, tmp_path, files):
    (tmp_path / "site" / "quark").mkdir(parents=True)
    (tmp_path / "site" / "quark" / files[0]).touch()
    assert "NPU files need AMD Quark" in exporting().left_out["npu"]


@pytest.mark.parametrize("error", [RuntimeError, ExportError])
def test_a_failure_of_any_converter(exporting, tmp_path, monkeypatch, caplog, error):
    def failing(inputs):
        raise error(SECRET)

    for kind in BUILDERS:
        monkeypatch.setitem(BUILDERS, kind, Builder(failing))
    assert set(exporting().errors.values()) == {SECRET}
    assert_private(tmp_path / "m")
    assert caplog.text.count(SECRET) == len(BUILDERS)
    assert not any(SECRET.encode() in content for content in bundled(tmp_path / "m", tmp_path, monkeypatch).values())


def test_a_bundle_leaves_out_the_error_that_the_first_version_stored(pytestconfig, tmp_path, monkeypatch, picture):
    note = f'model.npu.onnx is left out: Quark failed (File "{SECRET}/é.py",\n line 3).'
    source = pytestconfig.rootpath / "tests/formats/version-1/model/model.onnx"
    old = with_metadata(source, tmp_path / "old.onnx", lambda fields, _: fields.update(notes=[note]))
    assert SECRET in cli("inspect", old).stdout
    content = bundled(old, tmp_path, monkeypatch)["model/model.onnx"]
    assert SECRET.encode() not in content
    assert Classifier(content).predict(picture).top() == Classifier(old).predict(picture).top()
