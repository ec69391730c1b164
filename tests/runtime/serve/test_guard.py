import signal
import socket
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest
from support import cli
from support.serving import eventually, serving

SMALL_LIMITS = """
from onnxferry.serve import guard
guard.MAX_BODY_BYTES, guard.MAX_HELD_BYTES, guard.MAX_REQUESTS, guard.BODY_SECONDS = 10_000, 15_000, 3, 3
"""


@pytest.fixture(scope="module")
def strict(model):
    with serving(model, before=SMALL_LIMITS) as (address, _), httpx.Client(base_url=address) as client:
        yield client


def half_sent(url, body, length):
    connection = socket.create_connection((url.host, url.port), timeout=30)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length
    connection.sendall(head)
    assert b" 100 " in connection.recv(100)
    connection.sendall(body)
    httpx.get(url.join("/v2"))  # By its answer, the server has read the body.
    return connection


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
