"""The kinds of file in a model folder. To add one, add its row here and its builder in the exporter."""

from dataclasses import dataclass

PIXELS, NORMALISED = "uint8 NHWC", "float32 NCHW"

MAX_DROP = 0.5
"""The points of accuracy that a file, or a peer in a benchmark, may lose and still count as accurate."""

CLEAR_GAIN = 1.25
"""How many times as fast as fp32 a lossy file must be, to be run unasked."""

TARGETS = ("any", "ryzen-ai")


@dataclass(frozen=True)
class Variant:
    kind: str
    file_name: str
    precision: str
    hardware: tuple[str, ...]
    """The kinds of device that it suits."""
    used_on: str
    """The same, for people."""
    probe_tolerance: float
    """Rounding differs between devices; faults are larger."""
    input: str = PIXELS
    """A file that takes `NORMALISED` input takes one image at a time, and a CPU can only emulate it."""
    required_by: str | None = None
    """The target that cannot be met without it."""
    undocumented_on: tuple[str, ...] = ()
    """Kinds of device whose maker does not list it. They take it only after their other lossy files."""

    @property
    def is_lossy(self) -> bool:
        return self.kind != "fp32"


PHOENIX, STRIX, STRIX_BY_WINDOWS_ML = "npu-phoenix", "npu-strix", "npu-strix-windows-ml"
"""The kinds of Ryzen AI NPU. Strix stands for every later chip too."""
_STRIX = (STRIX, STRIX_BY_WINDOWS_ML)

OPENVINO_CPU = "openvino-cpu"

FP32 = Variant("fp32", "model.onnx", "fp32", ("cpu", OPENVINO_CPU, "gpu", *_STRIX), "Any device", 0.01)

VARIANTS = {
    row.kind: row
    for row in (
        FP32,
        Variant("int8", "model.int8.onnx", "int8", ("cpu", OPENVINO_CPU), "CPUs", 0.12),
        Variant("fp16", "model.fp16.onnx", "fp16", ("gpu",), "GPUs", 0.05),
        Variant(
            "npu",
            "model.npu.onnx",
            "int8",
            (PHOENIX, *_STRIX),
            "Every Ryzen AI NPU",
            0.2,
            NORMALISED,
            required_by="ryzen-ai",
            undocumented_on=(STRIX_BY_WINDOWS_ML,),
        ),
        Variant("npu-a8w8", "model.npu-a8w8.onnx", "int8", _STRIX, "Strix and later NPUs", 0.2, NORMALISED),
        Variant("npu-a16w8", "model.npu-a16w8.onnx", "int8", _STRIX, "Strix and later NPUs", 0.1, NORMALISED),
    )
}
"""Where a device takes several lossy files, it prefers the earliest."""

PRECISIONS = ("auto", *dict.fromkeys(row.precision for row in VARIANTS.values()))


def required_for(target: str) -> list[Variant]:
    return [row for row in VARIANTS.values() if row.required_by == target]
