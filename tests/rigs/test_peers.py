import json

from support import python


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
