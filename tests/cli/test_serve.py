import base64
import io
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest
from PIL import Image
from support import cli, encoded
from support.serving import eventually, serving
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException

SMALL_LIMITS = """
from onnxferry.serve import guard
guard.MAX_BODY_BYTES, guard.MAX_HELD_BYTES, guard.MAX_REQUESTS, guard.BODY_SECONDS = 10_000, 15_000, 3, 3
"""


@pytest.fixture(scope="module")
def client(model):
    with serving(model, "--precision", "int8") as (address, _), httpx.Client(base_url=address) as client:
        yield client


@pytest.fixture(scope="module")
def strict(model):
    with serving(model, before=SMALL_LIMITS) as (address, _), httpx.Client(base_url=address) as client:
        yield client


@pytest.fixture(scope="module")
def files(sample):
    return [encoded(image[..., 0]) for image in sample.test.images[:200]]


def half_sent(url, body, length):
    connection = socket.create_connection((url.host, url.port), timeout=30)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length
    connection.sendall(head)
    assert b" 100 " in connection.recv(100)
    connection.sendall(body)
    httpx.get(url.join("/v2"))  # By its answer, the server has read the body.
    return connection


def test_a_body_and_a_form_give_the_classifiers_answers(client, classifier, files):
    assert client.base_url.host == "127.0.0.1"
    answer = client.post("/predict?top=2&seen=true", content=files[0]).json()
    expected, (row,) = classifier.predict(files[0]), answer["predictions"]
    assert (answer["provider"], answer["precision"], row["label"]) == ("cpu", "int8", expected.label)
    assert dict(row["top"]) == pytest.approx(dict(expected.top(2)))
    seen = Image.open(io.BytesIO(base64.b64decode(row["seen"])))
    assert seen.tobytes() == classifier.preprocessing.apply(files[0]).tobytes()
    form = [("files", (f"猫 {number}.png", file)) for number, file in enumerate(files[:40])]
    rows = client.post("/predict", files=form).json()["predictions"]
    assert [(row["source"], row["label"]) for row in rows] == [(n, classifier.predict(f).label) for _, (n, f) in form]


def test_a_bad_image_is_refused_with_its_name_and_cause(client, files):
    for content, cause in ((b"", "it is empty"), (files[0][:90], "truncated"), (b"%PDF", "it is not a JPEG")):
        response = client.post("/predict", files=[("files", ("good.png", files[0])), ("files", ("bad.png", content))])
        assert response.status_code == 400
        assert response.json()["error"].startswith("Cannot read bad.png: ")
        assert cause in response.json()["error"]
    assert "top must be" in client.post("/predict?top=0", content=files[0]).json()["error"]
    assert client.post("/predict", content=b"x", headers={"Content-Type": "multipart/form-data"}).status_code == 400


def test_a_path_that_a_client_names_is_never_read(client, picture):
    requests = [
        {"content": str(picture)},
        {"json": {"path": str(picture)}},
        {"files": {"files": (None, str(picture))}},
        {"files": {"files": (str(picture), b"")}},
    ]
    assert [client.post("/predict", **request).status_code for request in requests] == [400] * 4


def test_many_clients_each_get_their_own_answer(client, classifier, files):
    def ask(file):
        return client.post("/predict", content=file).json()["predictions"][0]["confidence"]

    with ThreadPoolExecutor(64) as pool:
        found = list(pool.map(ask, files * 3))
    assert found == pytest.approx([classifier.predict(file).confidence for file in files] * 3, abs=1e-5)


def test_the_openapi_document_has_every_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/predict", "/info", "/v2/health/ready", "/v2/models/model/infer"} <= paths.keys()
    assert "http" not in client.get("/docs").text.replace("http-equiv", "")


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_classifiers_logits(client, classifier, sample, binary):
    images = sample.test.images[:5]
    with triton.InferenceServerClient(client.base_url.netloc.decode()) as server:
        assert all([server.is_server_live(), server.is_server_ready(), server.is_model_ready("model")])
        assert not server.is_model_ready("other")
        assert server.get_server_metadata()["name"] == "onnxferry"
        (described,) = server.get_model_metadata("model", "1")["inputs"]
        assert described["shape"] == [-1, 28, 28, 1]
        tensor = triton.InferInput(described["name"], images.shape, described["datatype"])
        tensor.set_data_from_numpy(images, binary_data=binary)
        outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in ("label", "logits")]
        result = server.infer("model", [tensor], outputs=outputs, request_id="7")
        np.testing.assert_array_equal(result.as_numpy("logits"), classifier.logits(images))
        labels = [label.decode() if binary else label for label in result.as_numpy("label")]
        assert labels == [classifier.predict(image).label for image in images]
        assert result.get_response()["id"] == "7"
        tensor.set_shape([5, 14, 56, 1])
        with pytest.raises(InferenceServerException, match=r"shape \[N, 28, 28, 1\]"):
            server.infer("model", [tensor])


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"data": np.zeros((1, 28, 28, 1), int).tolist()}, 200, "logits"),
        ({"shape": [0, 28, 28, 1], "data": []}, 200, "logits"),
        ({"data": [0] * 783}, 400, "783 values"),
        ({"data": [256] * 784}, 400, "0 to 255"),
        ({"data": [0.5] * 784}, 400, "whole numbers"),
        ({"datatype": "FP32"}, 400, "UINT8"),
        ({"name": "input"}, 400, "'image'"),
        ({"shape": [10**12, 28, 28, 1]}, 413, "may hold"),
        ({"parameters": {"shared_memory_region": "x"}}, 400, "shared_memory_region"),
    ],
)
def test_a_tensor_runs_or_is_refused_with_its_cause(client, change, status, cause):
    tensor = {"name": "image", "datatype": "UINT8", "shape": [1, 28, 28, 1], "data": [0] * 784} | change
    response = client.post("/v2/models/model/infer", json={"inputs": [tensor]})
    assert (response.status_code, cause in response.text) == (status, True)


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.test"}],
)
def test_other_sites_cannot_drive_it(client, files, headers):
    assert client.post("/predict", content=files[0], headers=headers).status_code == 403
    assert client.get("/info", headers=headers).status_code == 403
    own = {"Origin": str(client.base_url).rstrip("/"), "Sec-Fetch-Site": "same-origin"}
    assert client.post("/predict", content=files[0], headers=own).status_code == 200


def test_another_address_needs_a_token(model, files):
    for host in ("0.0.0.0", "::", ""):
        result = cli("serve", model, "--host", host)
        assert (result.exit_code, "ONNXFERRY_TOKEN" in result.stderr) == (2, True)
    with serving(model, ONNXFERRY_TOKEN="sesame") as (address, _), httpx.Client(base_url=address) as client:
        for given, status in (("Basic sesame", 401), ("Bearer sesam", 401), ("Bearer sesame", 200)):
            headers = {"Authorization": given, "Host": "shed.test"}
            assert client.post("/predict", content=files[0], headers=headers).status_code == status
        assert [client.get(path).status_code for path in ("/", "/info", "/v2/models/model")] == [200, 401, 401]


def test_a_port_in_use_is_named(client, model):
    result = cli("serve", model, "--port", client.base_url.port)
    assert (result.exit_code, f"port {client.base_url.port}" in result.stderr) == (1, True)


def test_a_large_body_is_refused_with_or_without_its_length(strict):
    assert strict.post("/predict", content=b"0" * 10_001).status_code == 413
    assert strict.post("/predict", content=iter([b"0" * 6000] * 2)).status_code == 413
    assert strict.post("/predict", content=b"0" * 10_000).status_code == 400


@pytest.mark.parametrize("bodies", [[b"0"] * 3, [b"0" * 7490] * 2], ids=["requests", "bytes"])
def test_a_full_queue_is_refused_until_stalled_bodies_time_out(strict, files, bodies):
    with ExitStack() as stack:
        stalled = [stack.enter_context(half_sent(strict.base_url, body, 9000)) for body in bodies]
        assert strict.post("/predict", content=files[0]).status_code == 503
        assert strict.get("/v2/health/live").status_code == 200
        assert all(b" 408 " in connection.recv(100) for connection in stalled)
    assert strict.post("/predict", content=files[0]).status_code == 200


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught on Windows")
def test_shutdown_finishes_the_request_in_flight(model, files):
    def refuses():
        with suppress(httpx.TransportError):
            return not httpx.get(address)
        return True

    with serving(model) as (address, server), half_sent(httpx.URL(address), files[0][:9], len(files[0])) as connection:
        server.send_signal(signal.SIGTERM)
        eventually(refuses)
        connection.sendall(files[0][9:])
        assert b'"predictions"' in connection.makefile("rb").read()
        server.wait(20)
