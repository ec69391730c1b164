"""Choose the images that the report shows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.data import Samples
from onnxferry.image.preprocessing import Preprocessing
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.report.pictures import data_address
from onnxferry_bench.two_models import Difference

TILES = 20


@dataclass(frozen=True)
class Tile:
    address: str
    caption: str
    detail: str = ""
    file_name: str = ""


@dataclass(frozen=True)
class Galleries:
    evaluation: Evaluation
    preprocessing: Preprocessing

    def samples(self) -> list[Tile]:
        rows = self.spread(np.arange(self.evaluation.count))
        return [self._tile(row, self._truth(row)) for row in rows]

    def right(self) -> list[Tile]:
        rows = self.spread(np.flatnonzero(self.evaluation.predicted == self.evaluation.samples.targets)[::-1])
        return [self._tile(row, self.answer(row), f"{self.evaluation.confidence[row]:.0%} sure") for row in rows]

    def mistakes(self) -> list[Tile]:
        return [
            self._tile(row, f"{self.answer(row)}, {self.evaluation.confidence[row]:.0%}", f"is {self._truth(row)}")
            for row in self.worst_mistakes()[:TILES]
        ]

    def disagreements(self, int8: Indices, original: Indices, name: str) -> list[Tile]:
        labels = self.evaluation.labels
        return [
            self._tile(row, f"int8: {labels[int8[row]]}", f"{name}: {labels[original[row]]}; is {self._truth(row)}")
            for row in np.flatnonzero(int8 != original)[:TILES].tolist()
        ]

    def changed(self, difference: Difference, rows: Indices) -> list[Tile]:
        described = {row: difference.describe(row) for row in self.spread(rows, 3 * TILES)}
        return [
            self._tile(row, "is {label}".format_map(each), "before: {before}; now: {now}".format_map(each))
            for row, each in described.items()
        ]

    def worst_mistakes(self) -> list[int]:
        wrong = np.flatnonzero(self.evaluation.predicted != self.evaluation.samples.targets)
        return list(wrong[np.argsort(-self.evaluation.confidence[wrong], kind="stable")].tolist())

    def spread(self, rows: Indices, count: int = TILES) -> list[int]:
        """Some of `rows`, from each class in turn, in class order."""
        chosen = Samples(rows, self.evaluation.samples.targets[rows]).balanced(count)
        return list(chosen.images[np.argsort(chosen.targets, kind="stable")].tolist())

    def pixels(self, row: int) -> Pixels:
        return self.preprocessing.apply(self.evaluation.samples.images[row])

    def answer(self, row: int) -> str:
        return self.evaluation.labels[int(self.evaluation.predicted[row])]

    def _truth(self, row: int) -> str:
        return self.evaluation.labels[int(self.evaluation.samples.targets[row])]

    def _tile(self, row: int, caption: str, detail: str = "") -> Tile:
        source = self.evaluation.samples.images[row]
        return Tile(
            data_address(self.pixels(row)), caption, detail, Path(source).name if isinstance(source, str) else ""
        )
