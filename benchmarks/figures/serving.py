"""64 clients on `onnxferry serve`, and on a plain FastAPI handler with the same file. Our answers are all checked."""

import asyncio
import io
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import uvloop

from figures.other_load import OtherLoad
from figures.processes import ONNXFERRY, resident_megabytes
from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.image.decoding import from_array
from onnxferry.model.variants import VARIANTS
from onnxferry.system.cpus import usable_cpus

_CLIENTS, _SECONDS, _LONG_SECONDS = 64, 6, 60
_FORM = b'--cut\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n%b\r\n--cut--\r\n'

Answer = tuple[int, bytes]


def report(bench: Workbench) -> None:
    print_header("Model", "Upload", "Seconds", "Ours", "Plain handler", "Ratio", "Wrong", "Memory, early and late")
    for name in bench.rows(["fashion-cnn", "mobilenetv3"]):
        subject = bench.subject(name)
        classifier = Classifier(subject.model)
        files = [_file(image) for image in subject.data.test.images[:256]]
        expected = list(map(classifier.predict, files))
        script = sys.executable, Path(__file__).with_name("plain_server.py")
        for upload in ("body", "form"):
            plain, load = 0.0, OtherLoad()
            for threads in {1, usable_cpus()}:
                with _server(*script, subject.model / VARIANTS[classifier.precision].file_name, None, threads) as (
                    port,
                    _,
                ):
                    plain = max(plain, len(_load(port, f"/{upload}", upload, files, _SECONDS)) / _SECONDS)
            failure, load = load.failure(), OtherLoad()  # Apart, or the long run would hide a burst in the short.
            seconds = _LONG_SECONDS if (name, upload) == ("fashion-cnn", "body") else _SECONDS
            with _server(ONNXFERRY, "serve", subject.model, "--port", None) as (port, pid):
                _load(port, "/predict", upload, files, 2)
                early = resident_megabytes(pid)
                answers = _load(port, "/predict", upload, files, seconds)
                memory = f"{early:.0f} and {resident_megabytes(pid):.0f} MB"
            wrong = sum(
                not _is_right(body, expected[index].confidence, expected[index].label) for index, body in answers
            )
            ours = len(answers) / seconds
            failure = failure or load.failure()
            speeds = (failure, "", "") if failure else (f"{ours:,.0f}/s", f"{plain:,.0f}/s", f"{ours / plain:.2f}x")
            print_row(name, upload, seconds, *speeds, wrong, memory)


def _file(image: Any) -> bytes:
    if isinstance(image, str):
        return Path(image).read_bytes()
    from_array(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _is_right(body: bytes, confidence: float, label: str) -> bool:
    (row,) = json.loads(body).get("predictions", [{}])
    return bool(row.get("label") == label and abs(row["confidence"] - confidence) < 1e-5)


@contextmanager
def _server(*command: object) -> Iterator[tuple[int, int]]:
    """None in `command` stands for the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [str(port if each is None else each) for each in command]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as client:
                    client.sendall(b"GET /none HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    client.recv(1)
                    break
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def _load(port: int, path: str, upload: str, files: Sequence[bytes], seconds: float) -> list[Answer]:
    """Each file's index, with the body that came back for it."""
    kind = b"multipart/form-data; boundary=cut" if upload == "form" else b"application/octet-stream"
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
    bodies = [_FORM % file if upload == "form" else file for file in files]
    requests = [head % (path.encode(), kind, len(body)) + body for body in bodies]
    answers: list[Answer] = []
    deadline = time.monotonic() + seconds

    async def client(index: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.monotonic() < deadline:
            index = (index + 7) % len(requests)
            writer.write(requests[index])
            (length,) = re.findall(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            answers.append((index, await reader.readexactly(int(length))))
        writer.close()

    async def clients() -> None:
        await asyncio.gather(*map(client, range(_CLIENTS)))

    uvloop.run(clients())
    return answers
