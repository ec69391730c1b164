"""The real OpenVINO plugin on an emulated Intel CPU, and what OpenVINO makes of our int8 file."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from support.networks import Network

from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.system.processes import python_environment
from onnxferry_export.graph.editing import to_bytes
from onnxferry_export.graph.running import activation_ranges
from onnxferry_export.quantization.quantizer import quantize, ranges_from
from onnxferry_export.quantization.raw_pixels import read_raw_pixels
from onnxferry_export.quantization.widen_stem import widen_stem
from onnxferry_export.rewrites import rewrite

# The child that checks a device must see the same CPU.
COMMAND_LINE = "import sys; sys.executable = sys.argv.pop(1); from onnxferry_cli.main import main; main()"


def test_its_cpu_takes_the_int8_and_fp32_files(rig, tmp_path):
    intel = tmp_path / "python"
    intel.write_text(f'#!/bin/sh\nexec {shlex.join([str(rig("qemu")), "-cpu", "Haswell", sys.executable])} "$@"\n')
    intel.chmod(0o755)
    environment = python_environment() | {"ONNXFERRY_CACHE": str(tmp_path / "cache")}
    environment["PYTHONPATH"] += f"{os.pathsep}{rig('openvino')}"
    command = [intel, "-c", COMMAND_LINE, intel, "providers", SELF_TEST_FOLDER, "--provider", "openvino", "--json"]
    rows = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)["candidates"]
    assert {(row["precision"], row["works"], row["node_share"]) for row in rows} == {
        ("fp32", True, 1),
        ("int8", True, 1),
    }


@pytest.mark.parametrize("wide", [False, True])
def test_it_runs_every_convolution_of_an_int8_file_on_integers(wide):
    import onnxferry_bench.backends.peers  # noqa: F401  # Turns its telemetry off.

    openvino = pytest.importorskip("openvino")
    network = Network(channels=3, mean=[0.5] * 3).conv(16, pad=1).add("Relu").conv(16).add("Relu")
    model = rewrite(network.finish(), [read_raw_pixels, *[widen_stem] * wide])
    quantized = quantize(model, ranges_from(model, activation_ranges(model, network.images), 1), [], network.images)
    core = openvino.Core()
    graph = core.read_model(to_bytes(quantized), b"")
    graph.reshape(network.images.shape)
    layers = [node.get_rt_info() for node in core.compile_model(graph, "CPU").get_runtime_model().get_ops()]
    assert [each["runtimePrecision"].value for each in layers if each["layerType"].value == "Convolution"] == ["u8"] * 2
