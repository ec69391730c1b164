"""One module for each section of docs/performance.md. Each has a `report` that prints its table."""

import onnxferry_bench.backends.peers  # noqa: F401  # Turns OpenVINO's telemetry off before a section imports it.
