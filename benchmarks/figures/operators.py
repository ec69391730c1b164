"""Where one image's time goes on one thread: our int8 file, beside OpenVINO with NNCF."""

from collections import Counter
from datetime import timedelta
from functools import partial

import numpy as np
import openvino

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.arrays import Floats, Pixels
from onnxferry.model.folder import read_model
from onnxferry.system.timing import readable, time_calls
from onnxferry_bench.backends.from_pytorch import stock_backends
from onnxferry_bench.backends.peers.openvino_files import openvino_files
from onnxferry_bench.profile import profile

_CALIBRATION_IMAGES = 32
_LEAST_SHARE = 0.03
_SECONDS = 2

Profile = tuple[float, dict[str, float]]
"""The time of a call, and each operator's share of it."""


def report(bench: Workbench) -> None:
    print_header("Model", "Engine", "One image", "By operator")
    for name in bench.rows(["resnet18", "mobilenetv3", "dinov2"]):
        subject = bench.subject(name)
        info = read_model(subject.model).info
        pixels = subject.data.train.balanced(_CALIBRATION_IMAGES).pixels(info.preprocessing)
        _, stock = stock_backends(subject.module, info, 1, compiled=False)
        images = info.preprocessing.normalise(pixels)
        *_, (_, graph, weights) = openvino_files(stock, images, is_transformer=name == "dinov2")
        found = {"Ours": _ours(str(subject.model), pixels[:1]), "NNCF": _openvino(graph, weights, images[:1])}
        for engine, (seconds, shares) in found.items():
            parts = [f"{key} {share:.0%}" for key, share in Counter(shares).most_common() if share >= _LEAST_SHARE]
            print_row(name, engine, readable(seconds), ", ".join(parts))


def _ours(model: str, image: Pixels) -> Profile:
    def open_call() -> partial[Floats]:
        return partial(Classifier(model, "cpu", "int8", threads=1).logits, image)

    return float(np.median(time_calls(open_call(), _SECONDS))), {
        each.operator: each.share for each in profile(open_call)
    }


def _openvino(graph: bytes, weights: bytes, image: Floats) -> Profile:
    core, times = openvino.Core(), Counter[str]()
    model = core.read_model(graph, weights)
    model.reshape(image.shape)
    request = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1, "PERF_COUNT": True}).create_infer_request()
    seconds = float(np.median(time_calls(partial(request.infer, image), _SECONDS)))
    for node in request.profiling_info:
        times[node.node_type] += node.real_time // timedelta(microseconds=1)
    return seconds, {operator: time / times.total() for operator, time in times.items()}
