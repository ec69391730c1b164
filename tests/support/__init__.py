"""Helpers that the tests share."""

import io
import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from onnxferry.system.processes import python_environment


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def save(path, image, format="PNG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(image, format, **options))
    return path


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def python(*arguments, env=None, **options):
    """Run a fresh interpreter that sees what this one does."""
    command = [sys.executable, *map(str, arguments)]
    environment = {**python_environment(), **(env or {})}
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=600, **options)


def cli(*arguments):
    """Run the command line in this process."""
    from click.testing import CliRunner

    from onnxferry_cli.main import cli as group

    return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)


def class_folders(root, counts, size=12):
    """Distinct noisy images, each class a different brightness."""
    for index, (name, count) in enumerate(counts.items()):
        for number in range(count):
            grain = noise(size, size, seed=[index, number, *str(root.name).encode()]) // 8
            save(root / name / f"{number}.png", grain + np.uint8(200 * index // len(counts)))
    return root


def with_metadata(source, target, change):
    """Copy a model file, letting `change` edit its metadata's fields and its protobuf."""

    import onnx

    model = onnx.load(source)
    fields = json.loads(model.metadata_props[0].value)
    change(fields, model)
    model.metadata_props[0].value = json.dumps(fields)
    target.write_bytes(model.SerializeToString())
    return target


@contextmanager
def file_server(folder):
    """Serve a folder on a loopback port. Yields its address, and the list of the paths asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *details):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def synthetic_report(folder, classifier, sample, classes):
    """A report about made-up answers and accelerators, with hostile and long names for its classes and files."""
    from dataclasses import replace

    from onnxferry.data import Samples
    from onnxferry.model.folder import ExportedModel, ModelFile
    from onnxferry_bench import evaluate
    from onnxferry_bench.report import write_report
    from support.timings import WITH_ACCELERATORS

    labels = [
        "<script>document.title='run'</script>",
        '猫 "onerror=$x^2$',
        *(f"class {n} " + "long " * (n % 9) for n in range(classes - 2)),
    ]
    picture = save(folder / "a'b&amp;.png", sample.test.images[0, ..., 0])
    random = np.random.default_rng(0)
    targets = np.arange(max(300, 3 * classes)) % classes
    evaluation = replace(
        evaluate(classifier, sample),
        labels=tuple(labels),
        samples=Samples(np.full(len(targets), str(picture), object), targets),
        predicted=(targets + (random.random(len(targets)) < 0.2)) % classes,
        confidence=random.uniform(0.5, 1, len(targets)).astype(np.float32),
    )
    files = tuple(ModelFile(name, b"", classifier.info) for name in ("model.onnx", "model.int8.onnx", "model.npu.onnx"))
    write_report(folder / "report.html", ExportedModel(files), evaluation, WITH_ACCELERATORS)
    return folder / "report.html"
