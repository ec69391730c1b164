"""The parts of the report that need the checkpoint, and so PyTorch."""

from typing import Any

import numpy as np

from onnxferry_bench.report.activation_maps import activation_maps
from onnxferry_bench.report.charts import candidates_chart, line_chart
from onnxferry_bench.report.galleries import Galleries, Gallery, Tile
from onnxferry_bench.report.pictures import as_grey, data_address, heat_key, with_heat
from onnxferry_train import Checkpoint

_RIGHT_ANSWERS, _MISTAKES, _FEATURE_MAPS = 5, 3, 12


def training_sections(checkpoint: Checkpoint, galleries: Galleries) -> dict[str, Any]:
    sections: dict[str, Any] = {"checkpoint": checkpoint}
    history = checkpoint.history
    epochs = [epoch.number for epoch in history]
    for measure in ("loss", "accuracy") if len(history) > 1 else ():
        series = {"training": measure, "validation": f"validation_{measure}"}
        lines = {name: (epochs, [getattr(epoch, field) for epoch in history]) for name, field in series.items()}
        lines = {name: line for name, line in lines.items() if None not in line[1]}
        sections[f"{measure}_chart"] = line_chart(
            lines, "epoch", measure, False, measure == "accuracy", checkpoint.best_epoch
        )
    if any(candidate.accuracy is not None for candidate in checkpoint.candidates):
        sections["candidates_chart"] = candidates_chart(checkpoint.candidates)

    evaluation = galleries.evaluation
    right = galleries.spread(np.flatnonzero(evaluation.is_right), _RIGHT_ANSWERS)
    rows = right + galleries.worst_mistakes()[:_MISTAKES]
    images = np.stack([galleries.pixels(row) for row in rows])
    if maps := activation_maps(checkpoint.module, galleries.preprocessing.normalise(images), checkpoint.spec.task):
        pairs = (
            [data_address(image), data_address(with_heat(image, heat))]
            for image, heat in zip(images, maps.saliency, strict=True)
        )
        sections["saliency"] = Gallery(list(map(galleries.tile, rows, pairs)), evaluation.count)
        planes = maps.first_layer[0]
        tiles = [
            Tile([data_address(as_grey(plane))], f"channel {at}") for at, plane in enumerate(planes[:_FEATURE_MAPS])
        ]
        sections |= {"feature_maps": Gallery(tiles, len(planes)), "heat_key": heat_key()}
    return sections
