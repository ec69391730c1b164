"""Open the socket, and run the app on it until a signal stops it."""

import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp

from onnxferry.errors import SettingError, first_line
from onnxferry.serve.connections import HeaderTimeoutProtocol


def is_loopback(host: str) -> bool:
    """By its spelling alone: what another name resolves to can change."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingError(f"Cannot listen on {host}, port {port}: {first_line(error)}.") from error


def run(app: ASGIApp, listener: socket.socket) -> None:
    """On Ctrl-C or SIGTERM, uvicorn takes no more requests and finishes those in flight."""
    config = uvicorn.Config(
        app,
        http=HeaderTimeoutProtocol,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
    )
    uvicorn.Server(config).run([listener])
