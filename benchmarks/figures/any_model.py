"""`Session` against a bare ONNX Runtime call, and how often the check against a baseline is wrong."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from huggingface_hub import hf_hub_download

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Session
from onnxferry.model.examples import GivenInputs, examples
from onnxferry.model.external_file import Feeds, VettedOnnx
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.timing import readable, time_calls
from onnxferry_bench.any_model import compare_any
from onnxferry_bench.saved.baseline import MAX_SLOWDOWN
from onnxferry_bench.workflows import bench_and_keep

_TRIALS = 20
_LAYERS = 20


def report(bench: Workbench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for row in bench.rows(["overhead", "baseline"]):
            {"overhead": _overhead, "baseline": _baseline}[row](Path(scratch))


def _chain(path: Path, layers: int, width: int) -> Path:
    """Its time grows with its layers."""
    body = " ".join(f"p{n} = MatMul(x{n}, w) x{n + 1} = Tanh(p{n})" for n in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{width},{width}] x0) => (float[?,?] x{layers}) {{ {body} }}'
    )
    weight = np.random.default_rng(0).normal(0, 2 / width**0.5, (width, width)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, path)
    return path


def _overhead(scratch: Path) -> None:
    print_header("Model", "Bare ONNX Runtime", "`Session.run`", "`bench`")
    encoder = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for name, path, given in (
        ("Two small nodes", _chain(scratch / "small.onnx", 1, 4), GivenInputs()),
        ("all-MiniLM-L6-v2, 128 tokens", encoder, GivenInputs({"input_ids": (1, 128)})),
    ):
        feeds = dict(examples(VettedOnnx.read(path), given, (), usable_cpus())[1].example)
        rounds = [
            [_median_call(opener, path, feeds) for opener in (_bare, _ours)]
            + [compare_any(path, given, provider="cpu").results[0].timing(1).p50]
            for _ in range(5)
        ]
        print_row(name, *map(readable, np.median(rounds, axis=0)))


def _median_call(opener: Callable[[Path, Feeds], Callable[[], object]], path: Path, feeds: Feeds) -> float:
    """One session at a time, since an idle one's threads spin for a while."""
    return float(np.median(time_calls(opener(path, feeds), 0.5)))


def _bare(path: Path, feeds: Feeds) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cpus()
    return partial(onnxruntime.InferenceSession(path, options).run, None, feeds)


def _ours(path: Path, feeds: Feeds) -> Callable[[], object]:
    return partial(Session(path, "cpu", example=feeds).run, feeds)


def _baseline(scratch: Path) -> None:
    """Each trial has a baseline of its own."""
    print_header("The model is", "Fails")
    saved, failures = scratch / "baseline.json", {0: 0, 4: 0}

    def check(extra_layers: int, save: Path | None, baseline: Path | None) -> bool:
        path = _chain(scratch / "chain.onnx", _LAYERS + extra_layers, 128)
        measure = partial(compare_any, path, GivenInputs(), provider="cpu")
        _, changes = bench_and_keep(measure, {"provider": "cpu"}, save, baseline, MAX_SLOWDOWN)
        return all(change.is_within(MAX_SLOWDOWN) for change in changes)

    for _ in range(_TRIALS):
        check(0, saved, None)
        for extra_layers in failures:
            failures[extra_layers] += not check(extra_layers, None, saved)
    for extra_layers, count in failures.items():
        print_row(f"{extra_layers / _LAYERS:.0%} longer", f"{count} of {_TRIALS}")
