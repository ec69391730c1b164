"""Export an image classifier to a folder of verified ONNX files."""

import logging

from onnxferry.errors import needs_extra
from onnxferry.ort import onnxruntime

onnxruntime()  # First, so that no other library imports it with its telemetry on.

with needs_extra("train", "Exporting"):
    from onnxferry_export.pipeline import ExportResult, export

__all__ = ["ExportResult", "export"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
