"""The fastest ways in which a skilled user could run the same weights on a CPU, without onnxferry."""

import os

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")  # Each reports its use as soon as it is imported.
