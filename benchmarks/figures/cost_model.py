"""Time fp32 and int8 graphs of many shapes, hold the exporter's estimates against that, and fit its costs afresh."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import optimize
from torch import nn

from figures.other_networks import NETWORKS
from figures.workbench import Workbench, print_header, print_row
from onnxferry import Preprocessing
from onnxferry.model.folder import classifier_signature
from onnxferry.providers.engines.cpu import CpuEngine
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.timing import time_calls
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.fp32 import Source, make_fp32
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.quantization.int8_builder import Int8Builder
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.compact import LAYERS

_LABELS = tuple("0123456789")
_PHOTO_MODELS = (
    *("timm/resnet18", "timm/resnet50", "timm/mobilenetv3_large_100", "timm/mobilenetv3_small_100"),
    *("timm/mobilenetv4_conv_small", "timm/regnetx_002", "torchvision/mobilenet_v2", "torchvision/squeezenet1_1"),
)


def _networks() -> Iterator[tuple[str, nn.Module, Preprocessing]]:
    grey, photo = Preprocessing((28, 28), 1), Preprocessing((224, 224), 3, [0.4], [0.25])
    specs = {
        f"compact, {width}": ModelSpec("compact", _LABELS, grey, {"layers": each}) for width, each in LAYERS.items()
    }
    specs |= {name: ModelSpec(name, _LABELS, grey) for name in ("fashion-cnn", "lenet")}
    specs |= {name: ModelSpec(name, _LABELS, photo) for name in _PHOTO_MODELS}
    yield from ((name, spec.build(), spec.preprocessing) for name, spec in specs.items())
    yield from ((name, build(), preprocessing) for name, (build, preprocessing) in NETWORKS.items())


def _seconds(content: bytes, preprocessing: Preprocessing) -> list[float]:
    """For one image, on the better of a pool and a lone thread, and for an image in a batch."""
    batch = np.zeros((256 if max(preprocessing.size) <= 64 else 8, *preprocessing.shape), np.uint8)
    pool, alone = (
        CpuEngine(content, classifier_signature(preprocessing.size), usable_cpus(), size) for size in (usable_cpus(), 1)
    )
    calls = [partial(pool.run, [batch[:1]]), partial(alone.run, [batch[:1]]), partial(pool.run, [batch])]
    best = np.min([[np.median(time_calls(call, 0.04)) for call in calls] for _ in range(3)], axis=0)
    return [min(best[:2]), best[2] / len(batch)]


def report(bench: Workbench) -> None:
    print_header("Model", "Estimated, one image", "Measured", "Estimated, batches", "Measured")
    works, times = [], []
    for name, module, preprocessing in _networks():
        images = np.random.default_rng(0).integers(0, 256, (8, *preprocessing.shape), np.uint8)
        torch.optim.swa_utils.update_bn([torch.from_numpy(preprocessing.normalise(images))], module)
        fp32 = make_fp32(Source(ScoreModule(module), "rgb", "logits"), len(_LABELS), preprocessing, None)
        for built in (BuiltGraph(fp32.model), Int8Builder(fp32.model, images).timing_build()):
            works.append(built.work)
            times.append(_seconds(built.content, preprocessing))
        gains = zip(works[-1].gain_on_cpu(works[-2]), np.divide(times[-2], times[-1]), strict=True)
        print_row(name, *(f"{gain:.2f}x" for pair in gains for gain in pair))
    units = sorted({unit for work in works for unit in work.counts})
    counts, fits = np.array([[work.counts[unit] for unit in units] for work in works], float), []
    for seconds in np.transpose(times):
        shares = counts / seconds[:, None]
        scale = shares.max(axis=0).clip(min=1e-9)
        fits.append(1e9 * optimize.nnls(shares / scale, np.ones(len(shares)))[0] / scale)
    print_header("Unit", "Nanoseconds, one image", "In batches")
    for unit, one, many in zip(units, *fits, strict=True):
        print_row(unit, f"{one:.2g}", f"{many:.2g}")
