import re
import shutil

import pytest
from support.tiny_module import LABELS, PREPROCESSING, tiny

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.folder import read_model
from onnxferry_export import export, writer


def test_an_export_replaces_our_files_and_no_others(model, tmp_path):
    out = shutil.copytree(model, tmp_path / "model")
    (out / "notes.txt").write_text("mine")
    export(tiny(), out, labels=LABELS, preprocessing=PREPROCESSING)
    assert sorted(path.name for path in out.iterdir()) == ["model.onnx", "notes.txt"]
    assert Classifier(out).labels == LABELS
    (out / "model.int8.onnx").write_text("mine")
    with pytest.raises(OnnxFerryError, match="not written by onnxferry"):
        export(tiny(), out, labels=LABELS, preprocessing=PREPROCESSING)
    assert (out / "model.int8.onnx").read_text() == "mine"


@pytest.mark.parametrize("existing", [True, False])
def test_a_full_disk_leaves_the_folder_as_it_was(model, tmp_path, monkeypatch, existing):
    out = shutil.copytree(model, tmp_path / "model") if existing else tmp_path / "model"
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    synced = []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OnnxFerryError, match="No space left"):
        writer.write_model_folder(out, {"fp32": b"new", "int8": b"new"})
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("existing", [True, False])
def test_a_finished_export_that_cannot_be_moved_in_is_kept_and_named(model, tmp_path, monkeypatch, existing):
    out = shutil.copytree(model, tmp_path / "model") if existing else tmp_path / "model"
    files = {file.info.kind: file.content for file in read_model(model).files}

    def held_open(source, target):
        raise PermissionError("Access is denied")

    monkeypatch.setattr(writer, "rename", held_open)
    with pytest.raises(OnnxFerryError, match="Access is denied") as raised:
        writer.write_model_folder(out, files)
    monkeypatch.undo()
    kept = read_model(re.search("whole in (.*), until", str(raised.value))[1])
    assert ({file.info.kind: file.content for file in kept.files}, out.exists()) == (files, existing)
    writer.write_model_folder(out, files)
    assert not list(tmp_path.rglob("*partial"))
