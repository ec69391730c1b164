"""What every request must pass: who may ask, and how much may be in hand at once."""

import asyncio
import hmac
import re
from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onnxferry.serve.listening import is_loopback

MAX_BODY_BYTES = 64 * 2**20
MAX_REQUESTS = 256
MAX_HELD_BYTES = 512 * 2**20
BODY_SECONDS = 60

# These tell nothing of the model but its input size, and a browser cannot send a token when it opens a page.
_PUBLIC = re.compile(r"/|/docs|/openapi\.json|/(?:page|docs-files)/[\w.-]+")


def error_response(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None
        self._requests = 0
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._refusal(scope):
            return await error_response(refusal)(scope, receive, send)
        size = 0
        deadline: float | None = asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_within_limits() -> Message:
            nonlocal size, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
            if not message.get("more_body"):
                deadline = None  # From here on, a call only watches for the client to go.
            length = len(message.get("body", b""))
            size += length
            self._held_bytes += length
            if size > MAX_BODY_BYTES:
                raise _too_large()
            if length and self._held_bytes > MAX_HELD_BYTES:
                raise _busy()
            return message

        self._requests += 1
        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            self._requests -= 1
            self._held_bytes -= size

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        # A site can point its own name at 127.0.0.1, and the browser then takes us for that site.
        if self._token is None and not _names_this_machine(host):
            return HTTPException(403, "Without a token, this server answers only as localhost or 127.0.0.1.")
        if scope["method"] == "GET" and _PUBLIC.fullmatch(scope["path"]):
            return None
        from_elsewhere = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if from_elsewhere or (b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host):
            return HTTPException(403, "Other web sites may not use this server.")
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self._token):
                advice = "Send the server's token, as `Authorization: Bearer TOKEN`."
                return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        if b"content-encoding" in headers:
            return HTTPException(415, "Send the body uncompressed.")
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return _too_large()
        # A supervisor must not take a busy server for a dead one.
        return _busy() if self._requests >= MAX_REQUESTS and scope["method"] != "GET" else None


@lru_cache(maxsize=16)
def _names_this_machine(host: bytes) -> bool:
    return is_loopback(re.sub(r":\d+$", "", host.decode("latin-1")).strip("[]"))


def _too_large() -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MB.")


def _busy() -> HTTPException:
    return HTTPException(503, "The server's queue is full; try again shortly.", {"Retry-After": "1"})
