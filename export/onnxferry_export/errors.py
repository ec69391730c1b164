"""Errors of export, and a way to keep other libraries' chatter out of the user's terminal."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from onnxferry.errors import OnnxFerryError


class ExportError(OnnxFerryError):
    """The model cannot be exported, or its export gives other answers."""


class LeftOutError(ExportError):
    """An optional file cannot be made, or does not pass the accuracy gate.

    Its message goes into `model.onnx`, which is handed on, so it holds only our own words and figures.
    Another program's error goes in `detail`, which only the person exporting sees.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


@contextmanager
def quietly() -> Iterator[None]:
    """Silence exporters and quantizers, which print, warn and log even when all is well."""
    disabled = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers  # `logging.warning()` installs one.
