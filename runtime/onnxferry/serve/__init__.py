"""The local HTTP server behind `onnxferry serve`."""

from onnxferry.errors import needs_extra

with needs_extra("serve", "Serving"):
    from onnxferry.serve.app import create_app
    from onnxferry.serve.listening import is_loopback, listen, run

__all__ = ["create_app", "is_loopback", "listen", "run"]
