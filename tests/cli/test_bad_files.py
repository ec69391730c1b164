"""A file that is cut short, empty, of the wrong kind or too large gets one line that names it."""

import os
import shutil
import struct
import sys
import zlib

import pytest
from support import cli, encoded, idx_bytes, noise, python, with_metadata

MODEL = ["predict {} picture.png", "evaluate {} fashion-sample", "bench {}", "providers {}", "inspect {}", "serve {}"]
USES = {
    "bad.onnx": [*MODEL, "bundle {} --out app.zip", "export {} --labels a,b"],
    "bad.safetensors": ["export {}", "bench model --source {}", "train --weights {}"],
    "bad.pt": ["export {} --model lenet --labels mnist"],
    "bad.csv": ["train {}", "ship {}", "evaluate model {}", "bench model --data {}", "export run --data {}"],
    "bad.json": ["export run --labels {}"],
    "bad.png": ["predict model {}"],
}


@pytest.fixture
def originals(run, picture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "run")
    shutil.copytree(run / "model", "model")
    shutil.copy(picture, "picture.png")
    return {
        "bad.onnx": (run / "model" / "model.onnx").read_bytes(),
        "bad.safetensors": (run / "checkpoint.safetensors").read_bytes(),
        "bad.pt": b"PK\x03\x04" + bytes(100),
        "bad.csv": b"path,label\nxx.png,cat\n",
        "bad.json": b'["a", "b"]',
        "bad.png": picture.read_bytes(),
    }


@pytest.mark.parametrize(("name", "command"), [(name, command) for name in USES for command in USES[name]])
def test_each_command_names_the_file_and_the_cause(originals, tmp_path, name, command):
    swapped = originals["bad.onnx" if name == "bad.png" else "bad.png"]
    for content in (b"", originals[name][: len(originals[name]) // 2], swapped, b"<html>Not found</html>"):
        (tmp_path / name).write_bytes(content)
        result = cli(*command.format(name).split())
        (error,) = (
            line for line in result.stderr.splitlines() if not line.endswith(("...", "int8.", "fp32.", "test images."))
        )
        assert (result.exit_code, name in error, "Unexpected" in error) == (1, True, False), error
        assert "could run code" not in error


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(100)))


CAPPED = """
import resource, sys
from onnxferry import Classifier, OnnxFerryError, Preprocessing
from onnxferry.data import load_data
from onnxferry.model.labels import read_labels
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
readers = {".onnx": Classifier, ".csv": load_data, "": load_data, ".txt": read_labels}
for path in sorted(Path().iterdir()):
    try:
        readers.get(path.suffix, Preprocessing((8, 8)).apply)(path)
    except OnnxFerryError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and resource limits")
def test_past_each_limit_the_refusal_takes_little_time_and_memory(model, tmp_path):
    photo = encoded(noise(8, 8, 3), "JPEG")
    size_at = photo.index(b"\xff\xc0") + 5
    contents = {
        "pixels.png": png_header(20_000, 20_000),
        "side.png": png_header(50_000_000, 1),
        "pixels.jpg": photo[:size_at] + struct.pack(">HH", 60_000, 60_000) + photo[size_at + 4 :],
        "idx/train-images-idx3-ubyte": idx_bytes(noise(1, 1, 1))[:4] + struct.pack(">III", 2**31, 28, 28),
    }
    (tmp_path / "idx").mkdir()
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in ("huge.webp", "huge.onnx", "huge.csv", "huge.txt"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**32)
    os.mkfifo(tmp_path / "pipe.png")
    with_metadata(model / "model.onnx", tmp_path / "notes.onnx", lambda fields, _: fields.update(notes=["x" * 2**26]))
    many = list(map(str, range(100_001)))
    with_metadata(model / "model.onnx", tmp_path / "classes.onnx", lambda fields, _: fields.update(labels=many))
    result = python("-c", CAPPED, cwd=tmp_path, env={"OPENBLAS_NUM_THREADS": "1"})
    for path, error in zip(sorted(tmp_path.iterdir()), result.stdout.splitlines(), strict=True):
        assert path.name in error
        assert any(cause in error for cause in ("limit", "2 GB", "100,000", "not a file")), error
