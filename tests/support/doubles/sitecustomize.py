"""Puts the ONNX Runtime double into child processes."""

import os

if "ORT_DOUBLE" in os.environ:
    import ort_double

    ort_double.install(setattr)
