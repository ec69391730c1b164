"""What the server spends: memory on large pictures, and time on clients that stall or go."""

import asyncio
import json
import platform
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
import support
from PIL import Image
from support import encoded, noise
from support.serving import eventually, serving

from onnxferry import Classifier, Preprocessing
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from onnxferry.serve import create_app, pixel_budget
from onnxferry.serve.workers import Workers

SMALL = encoded(noise(28, 28))

LARGE = encoded(Image.new("1", (1100, 1000)))

TENSOR = json.dumps({"inputs": [{"name": "image", "datatype": "UINT8", "shape": [1, 28, 28, 1], "data": [0] * 784}]})

INFER = "/v2/models/model/infer"

# Work is logged, and stands still while the file `hold` exists.
WATCHED = """
import os, time
from pathlib import Path
from onnxferry import Classifier, session
from onnxferry.serve import connections, guard

folder = Path(os.environ["WATCHED"])
connections.HEADER_SECONDS, guard.BODY_SECONDS, guard.MAX_REQUESTS = 0.5, 0.5, 3

def watched(function):
    def call(*arguments, **options):
        with (folder / "log").open("a") as log:
            print(function.__name__, file=log)
        while (folder / "hold").exists():
            time.sleep(0.01)
        return function(*arguments, **options)
    return call

if "ORT_DOUBLE" in os.environ:
    session.choose = watched(session.choose)
else:
    Classifier.score = watched(Classifier.score)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with (
        serving(MODEL, "--threads", "1", "--provider", "cpu", before=WATCHED, WATCHED=str(folder)) as (address, _),
        httpx.Client(base_url=address, timeout=20) as client,
    ):
        yield client, folder


@pytest.fixture
def held(server):
    """The client, and the files `hold` and `log` of a server whose one thread stops at its next job."""
    client, folder = server
    (folder / "log").write_text("")
    (folder / "hold").touch()
    yield client, folder / "hold", folder / "log"
    (folder / "hold").unlink(missing_ok=True)


def connect(client, sent=b""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=20)
    connection.sendall(sent)
    return connection


def post(client, path, **body):
    """Sends a whole request, and leaves its answer unread."""
    request = client.build_request("POST", path, **body)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return connect(client, f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request.read())


def form(*files):
    return [("files", (f"{number}.png", file)) for number, file in enumerate(files)]


def is_full(client):
    return client.post("/predict?top=0").status_code == 503


def ask_together(app, *requests):
    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            return await asyncio.gather(*(client.post(path, files=files) for path, files in requests))

    return [response.raise_for_status().json() for response in asyncio.run(ask())]


def test_large_pictures_share_one_budget_and_small_ones_pass_them(monkeypatch):
    monkeypatch.setattr(pixel_budget, "MAX_PIXELS", 2_500_000)
    over_budget = encoded(Image.new("1", (2000, 1500)))
    apply, decoding, moments = Preprocessing.apply, [], []
    two_large, small_done = threading.Event(), threading.Event()

    def watched(self, image):
        if image.pixels == 28 * 28:
            assert two_large.wait(20)
            small_done.set()
            return apply(self, image)
        decoding.append(image.pixels)
        moments.append(tuple(decoding))
        if len(moments) == 2:
            two_large.set()
        try:
            assert small_done.wait(20)
            return apply(self, image)
        finally:
            decoding.remove(image.pixels)

    app = create_app(Classifier(MODEL, "cpu"), 6, None)
    monkeypatch.setattr(Preprocessing, "apply", watched)
    files = form(*[LARGE] * 3, over_budget, LARGE)
    padded = form(SMALL + bytes(2**16))  # So that it is in no batch with the others.
    _, plain, seen = ask_together(app, ("/predict", padded), ("/predict", files), ("/predict?seen=true", files))
    assert set(moments) == {(1_100_000,), (1_100_000,) * 2, (3_000_000,)}
    assert len(moments) == 10
    assert all(row.pop("seen") for row in seen["predictions"])
    assert plain == seen
    assert [row["source"] for row in plain["predictions"]] == [name for _, (name, _) in files]


def test_a_picture_whose_client_went_keeps_its_budget_until_it_is_decoded():
    async def scenario():
        started, finish = threading.Event(), threading.Event()
        task = asyncio.create_task(Workers(1).run(lambda: (started.set(), finish.wait(20))))
        await asyncio.to_thread(started.wait)
        for _ in range(2):
            task.cancel()
            await asyncio.wait([task], timeout=0.01)
        let_go_early = task.done()
        finish.set()
        await asyncio.wait([task])
        return let_go_early, task.cancelled()

    assert asyncio.run(scenario()) == (False, True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no asking")
def test_memory_is_given_back():
    # What glibc comes to by itself, once large blocks have been freed and small ones lie between them.
    hoarding = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}
    with serving(MODEL, "--provider", "cpu", **hoarding) as (address, process):
        httpx.post(f"{address}/predict", content=SMALL, timeout=20).raise_for_status()
        memory = psutil.Process(process.pid).memory_info
        before = memory().rss
        picture = encoded(Image.new("RGB", (5000, 5000)), compress_level=1)
        httpx.post(f"{address}/predict", content=picture, timeout=20).raise_for_status()
        eventually(lambda: memory().rss < before + 40e6)


@pytest.mark.parametrize(
    ("path", "body"),
    [("/predict", {"files": form(*[SMALL] * 100)}), ("/predict", {"content": LARGE}), (INFER, {"content": TENSOR})],
    ids=["form", "body", "tensor"],
)
def test_waiting_work_is_dropped_when_its_client_goes(held, path, body):
    client, hold, log = held
    with post(client, "/predict", content=SMALL) as staying:
        eventually(log.read_text)
        with post(client, INFER, content=TENSOR) as next_in_line:
            with post(client, path, **body):
                eventually(lambda: is_full(client))
                assert client.get("/v2/health/ready").status_code == 200
            eventually(lambda: not is_full(client))
            hold.unlink()
            assert all(b" 200 " in connection.recv(100) for connection in (staying, next_in_line))
    assert client.post("/predict", content=SMALL).status_code == 200
    assert len(log.read_text().split()) == 3


def test_the_rest_of_an_upload_of_large_pictures_is_dropped(held):
    client, hold, log = held
    with ExitStack() as others:
        with post(client, "/predict", files=form(*[LARGE] * 20)):
            eventually(log.read_text)
            staying = [others.enter_context(post(client, "/predict", content=LARGE)) for _ in range(2)]
            eventually(lambda: is_full(client))
        eventually(lambda: not is_full(client))
        hold.unlink()
        assert all(b" 200 " in connection.recv(100) for connection in staying)
    assert len(log.read_text().split()) == 3


def test_stalled_headers_time_out_but_a_slow_answer_does_not(held):
    client, hold, log = held
    with ExitStack() as stack:
        waiting = stack.enter_context(post(client, "/predict", content=SMALL))
        eventually(log.read_text)
        second, leaving = (stack.enter_context(post(client, "/predict", content=SMALL)) for _ in range(2))
        eventually(lambda: is_full(client))
        stalled = [stack.enter_context(connect(client, sent)) for sent in (b"", b"GET / HTTP/1.1\r\nHo")]
        for sent in (b"\r\n", b"GET / HT"):
            reused = stack.enter_context(connect(client, b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            answer = b""
            while not answer.endswith(b"}"):
                answer += reused.recv(1000)
            reused.sendall(sent)
            stalled.append(reused)
        assert [connection.recv(100) for connection in stalled] == [b""] * 4
        assert is_full(client)
        leaving.close()  # Noticed even after the time for its body has run out.
        eventually(lambda: not is_full(client))
        hold.unlink()
        assert all(b" 200 " in connection.recv(100) for connection in (waiting, second))


def test_health_answers_while_a_lost_device_is_replaced(tmp_path):
    hold, log = tmp_path / "hold", tmp_path / "log"
    doubles = str(Path(support.__file__).with_name("doubles"))
    environment = {
        "WATCHED": str(tmp_path),
        "ONNXFERRY_CACHE": str(tmp_path / "cache"),
        "ORT_DOUBLE": json.dumps({"provider": "DmlExecutionProvider", "folder": str(tmp_path)}),
    }
    # The first answer is ready, but held back until the second request has lost the device.
    before = f"""
import sys
sys.path.insert(0, {doubles!r})
import ort_double
ort_double.install(setattr)
{WATCHED}
run = session.Session.dispatch

def late(*arguments):
    result = run(*arguments)
    if result[1].device.name != "cpu":
        (folder / "ran").touch()
        while not (folder / "hold").exists() or (folder / "log").read_text().count("choose") < 2:
            time.sleep(0.01)
    return result

session.Session.dispatch = late
"""
    options = ["--threads", "2", "--provider", "directml,cpu"]
    with (
        ThreadPoolExecutor() as pool,
        serving(MODEL / "model.onnx", *options, before=before, **environment) as (address, _),
        httpx.Client(base_url=address, timeout=20) as client,
    ):
        early = pool.submit(client.post, "/predict", content=SMALL)
        eventually((tmp_path / "ran").exists)
        hold.touch()
        (tmp_path / "lost").touch()
        losing = pool.submit(client.post, INFER, content=TENSOR)
        eventually(lambda: log.read_text().count("choose") == 2)
        info = pool.submit(client.get, "/info")
        assert early.result().json()["provider"] == "directml"
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/model/ready", "/v2/models/model", "/"):
            assert client.get(path).status_code == 200
        hold.unlink()
        assert losing.result().json()["parameters"]["provider"] == info.result().json()["provider"] == "cpu"


def test_a_row_that_ran_on_another_device_says_so(monkeypatch):
    score, devices = Classifier.score, iter(["cuda", "cpu"])
    monkeypatch.setattr(Classifier, "score", lambda *a, **k: score(*a, **k)._replace(provider=next(devices)))
    (answer,) = ask_together(create_app(Classifier(MODEL, "cpu"), 1, None), ("/predict", form(SMALL, LARGE)))
    assert [each.get("provider") for each in (answer, *answer["predictions"])] == ["cuda", None, "cpu"]
