import csv
import io
import json
import os
import subprocess
import sys

import pytest
from support import with_metadata


@pytest.fixture
def odd_labels(model, tmp_path):
    labels = ["猫", "Größe", "=1+1", "\x1b[2J", "[bold]x", "@a", "-5", "a,b", '"q"', "x\ny"]
    (tmp_path / "模型 é").mkdir()
    return labels, with_metadata(
        model / "model.onnx", tmp_path / "模型 é" / "m.onnx", lambda fields, _: fields.update(labels=labels)
    )


def test_names_survive_a_cp1252_console_and_stay_text(odd_labels, picture):
    labels, model = odd_labels

    def run(*arguments):
        command = [sys.executable, "-m", "onnxferry_cli", *map(str, arguments)]
        environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
        return subprocess.run(command, capture_output=True, check=True, env=environment).stdout

    predict = ["predict", model, picture, "--top", 10]
    assert sorted(label for label, _ in json.loads(run(*predict, "--format", "jsonl"))["top"]) == sorted(labels)
    (row,) = csv.DictReader(io.StringIO(run(*predict, "--format", "csv").decode(), newline=""))
    assert {cell for name, cell in row.items() if "label" in name} == set(labels) - {"=1+1", "@a"} | {"'=1+1", "'@a"}
    for table in (run(*predict), run("inspect", model)):
        assert b"\x1b" not in table
        assert all(text in table.decode("cp1252") for text in ("Größe", "[bold]x"))
