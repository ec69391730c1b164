"""Made-up rounds, results and comparisons."""

from dataclasses import replace

from onnxferry_bench import Comparison, Result
from onnxferry_bench.disturbance import Round
from onnxferry_bench.results import Timing

MACHINE = {"cpu": "A CPU", "threads": 2, "versions": {"onnxruntime": "1"}}

TIME_OR_RATIO = r"\d ?(?:µs|ms|s|x|\N{MULTIPLICATION SIGN})(?![a-z])"


def turn(seconds, waited=0.0):
    return Round([seconds] * max(1, round(0.1 / seconds)), waited)


def result(name, rounds, **changes):
    ours = name.startswith("model")
    return replace(Result(name, "cpu", "fp32", ours, 50_000, 0.5, 0.01, [Timing.of(1, rounds)], 0.9, 1.0), **changes)


def comparison(pytorch):
    results = [
        result("PyTorch eager", pytorch, file_bytes=200_000),
        result("model.onnx", [turn(50e-6)] * 5),
        result("model.int8.onnx", [turn(100e-6)] * 5, default=True),
    ]
    return Comparison(results, (1,), 1000, [], MACHINE)


# The median round is not the pooled median here, and two rounds are of no use.
SOUND = comparison([turn(1e-3), turn(1.9e-3), turn(1.9e-3), turn(2.5e-3), turn(2.5e-3), *[turn(0.1, 0.5)] * 2])

FAILED = comparison([turn(0.112, 0.5)] * 5)


def _row(name, seconds, **changes):
    timings = [Timing.of(batch, [turn(seconds * batch**0.8)] * 5) for batch in (1, 256)]
    return result(name, [turn(seconds)] * 5, timings=timings, **changes)


_ON_DEVICE = {"node_share": 0.97, "error_against_cpu": 2e-3}
WITH_ACCELERATORS = Comparison(
    [
        _row("PyTorch eager", 2e-3, file_bytes=200_000),
        _row("PyTorch torch.compile", 3e-4, device="cuda:0"),
        _row("model.onnx", 6e-4),
        _row("model.onnx", 2e-4, device="directml:1", device_description="Radeon(TM) 890M Graphics", **_ON_DEVICE),
        _row("model.int8.onnx", 3e-4, precision="int8"),
        _row(
            "model.npu.onnx",
            1e-4,
            device="npu",
            precision="int8",
            default=True,
            device_description="Strix",
            **_ON_DEVICE,
        ),
    ],
    (1, 256),
    1000,
    ["model.onnx on cuda:0: its answers are wrong. Run `onnxferry providers --verbose`."],
    MACHINE,
)
