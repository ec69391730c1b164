"""Quantization-aware distillation: train an NPU file's integers to give its float graph's features and scores."""

import math

import numpy as np
import onnx_ir as ir
import torch

from onnxferry.arrays import Pixels
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE, Preprocessing
from onnxferry.model.folder import INPUT
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import emulate_int8, open_session, session_options
from onnxferry.system.progress import Progress
from onnxferry_export.graph.editing import data_input, nodes, to_bytes
from onnxferry_export.graph.head import find_head
from onnxferry_export.graph.work import Work
from onnxferry_export.npu.trainable import TrainableGraph
from onnxferry_export.verify.views import altered

_PRODUCTS = 5e11
"""Images times the products in each. It bounds the time."""
_LEAST_STEPS, _MOST_STEPS = 60, 400
_BATCH_PIXELS, _LEAST_BATCH, _MOST_BATCH = 12 * 224 * 224, 4, 128
_WEIGHT_RATE, _BIAS_RATE = 2e-3, 4e-3  # As shares of a tensor's size.
_WARM_UP, _FIRST_FREEZE = 0.1, 0.3
_SCORES_BESIDE_FEATURES = 0.5
_MOST_DIFFERENCE = 0.3  # Of the scores' range. A different order of sums tips a few roundings.


def distil(
    quantized: ir.Model, teacher: ir.Model, images: Pixels, preprocessing: Preprocessing, progress: Progress, task: str
) -> ir.Model | None:
    """`teacher` is the graph that was quantized, with a free batch. None if PyTorch cannot run the file."""
    try:
        student = TrainableGraph(quantized, teacher)
        if not _runs_as_the_file(student, quantized, preprocessing.normalise(images[:2])):
            return None
    except (NotImplementedError, RuntimeError, KeyError):
        return None
    teacher, outputs = teacher.clone(), list(student.model.graph.outputs)
    if (head := find_head(teacher)) and (own := nodes(student.model, "Gemm")) and own[-1].name == head.node.name:
        teacher.graph.outputs.append(data_input(head.node))
        outputs.append(data_input(own[-1]))
    session = open_session(to_bytes(teacher), session_options(usable_cpus()))
    size = int(np.clip(_BATCH_PIXELS // math.prod(preprocessing.size), _LEAST_BATCH, _MOST_BATCH))
    steps = int(np.clip(_PRODUCTS / size / max(1, Work.of(teacher).products), _LEAST_STEPS, _MOST_STEPS))
    rates = [
        (_BIAS_RATE if is_bias else _WEIGHT_RATE) * max(1.0, levels.square().mean().sqrt().item())
        for levels, is_bias in zip(student.levels, student.is_bias, strict=True)
    ]
    groups = [{"params": [levels], "lr": rate} for levels, rate in zip(student.levels, rates, strict=True)]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), (1 - step / steps) / (1 - _WARM_UP))
    )
    random = np.random.default_rng(0)
    for step in range(steps):
        progress(task, step, steps)
        # A weight near a threshold keeps crossing it. Once its layer is frozen, later ones can make up for it.
        frozen = len(student.levels) * (step / steps - _FIRST_FREEZE) / (1 - _FIRST_FREEZE)
        for levels in student.levels[: max(0, int(frozen))]:
            levels.requires_grad_(False)
        views = altered(images[random.integers(len(images), size=size)], random)
        if max(preprocessing.size) > LARGEST_SMALL_SIDE:  # The teacher labels them, so a mirror does no harm.
            is_mirrored = random.random(size) < 0.5
            views[is_mirrored] = views[is_mirrored, :, ::-1]
        batch = preprocessing.normalise(views)
        wanted = map(torch.from_numpy, session.run(None, {INPUT: batch}))
        with torch.enable_grad():
            found = student(torch.from_numpy(batch).contiguous(memory_format=torch.channels_last), outputs)
            scores, *features = (
                (own - goal).square().mean() / (goal.var(0).mean() + 1e-12)
                for own, goal in zip(found, wanted, strict=True)
            )
            optimiser.zero_grad()
            sum(features, _SCORES_BESIDE_FEATURES * scores).backward()
        optimiser.step()
        schedule.step()
    return student.trained()


@torch.no_grad()
def _runs_as_the_file(student: TrainableGraph, quantized: ir.Model, normalised: np.ndarray) -> bool:
    options = session_options(usable_cpus())
    emulate_int8(options)
    session = open_session(to_bytes(quantized), options)
    expected = np.concatenate([session.run(None, {INPUT: image[None]})[0] for image in normalised])
    found = student(torch.from_numpy(normalised), list(student.model.graph.outputs))[0].numpy()
    return bool(found.shape == expected.shape and np.abs(found - expected).max() <= _MOST_DIFFERENCE * np.ptp(expected))
