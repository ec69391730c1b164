"""Calibration inputs, as ONNX Runtime's quantizer and Quark read them."""

from collections.abc import Iterable

from onnxruntime.quantization import CalibrationDataReader

from onnxferry_export.graph.editing import Array


class Feeds(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterable[dict[str, Array]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)
