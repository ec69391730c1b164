"""Export an image classifier to a folder of verified ONNX files, and bundle one for a Windows PC."""

import logging
from typing import TYPE_CHECKING

from onnxferry.errors import needs_extra
from onnxferry.system.ort import onnxruntime

if TYPE_CHECKING:
    from onnxferry_export.pipeline import ExportResult, export

__all__ = ["ExportResult", "export"]

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    """Load torch only for an export, since a bundle has no need of it."""
    if name not in __all__:
        raise AttributeError(name)
    onnxruntime()  # First, since it comes with another extra.
    with needs_extra("train", "Exporting"):
        from onnxferry_export import pipeline
    return getattr(pipeline, name)
