import json

import onnx_ir as ir
from support import python
from support.transformers import IMAGES, PREPROCESSING, vit

from onnxferry_export.conversion.capture import ScoreModule, capture


def test_every_peer_runs_the_same_weights_and_sends_no_statistics(rig, run, tmp_path):
    rig("wheel")  # Only the full gate has the time, and a compiler for torch.compile.
    environment = {"HOME": str(tmp_path), "CI": ""}
    result = python("-m", "onnxferry_cli", "bench", run, "--peers", "--batch", 8, "--json", env=environment)
    comparison = json.loads(result.stdout)
    peers = {row["name"]: row for row in comparison["results"] if row["device"] == "cpu" and not row["ours"]}
    modes = [f"OpenVINO{kind} ({mode})" for kind in ("", " + NNCF int8") for mode in ("latency", "throughput")]
    assert {"torch.compile", "ONNX Runtime int8 (uint8)", *modes} <= peers.keys(), comparison["left_out"]
    for row in peers.values():
        assert row["agreement"] > (0.9 if row["precision"] == "int8" else 0.98), row["name"]
    assert {"openvino", "nncf", "torch"} <= comparison["machine"]["versions"].keys()
    assert not (tmp_path / "intel").exists()  # Where OpenVINO's telemetry keeps its id.


def test_a_transformer_also_meets_the_tools_that_are_made_for_one(rig):
    rig("wheel")
    from onnxferry_bench.backends.peers.rows import peer_backends

    module, inputs = vit(), PREPROCESSING.normalise(IMAGES)
    stock = ir.to_proto(capture(module, PREPROCESSING.shape, opset=None)).SerializeToString()
    backends, left_out = peer_backends(stock, PREPROCESSING, inputs, 1)
    by_name, expected = {backend.name: backend for backend in backends}, ScoreModule(module).scores(inputs)
    assert left_out == []
    for name in ("ONNX Runtime int8 (dynamic)", "OpenVINO + NNCF int8 for transformers (latency)"):
        assert (by_name[name].open().run(inputs) - expected).std() < 0.2 * expected.std()
        assert by_name[name].file_bytes < 0.6 * len(stock)
