"""Choose the images that the report shows, so that the page has a bounded size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.data import Dataset, Samples
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.tasks import Answers
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.label_errors import Suspects
from onnxferry_bench.report.pictures import data_address, whole_picture
from onnxferry_bench.two_models import Difference

TILES = 12
MOST_CLASSES = 30
_MOST_MISTAKES, _MOST_MISTAKES_OF_CLASS = 180, 30


@dataclass(frozen=True)
class Tile:
    addresses: Sequence[str]
    caption: str
    detail: str = ""
    name: str = ""
    """Its path in the data set, or its row."""


class Gallery(NamedTuple):
    tiles: list[Tile]
    total: int
    """How many there are to choose from."""


@dataclass(frozen=True)
class Galleries:
    evaluation: Evaluation
    preprocessing: Preprocessing

    def samples(self) -> Gallery:
        """As the model gets them."""
        evaluation = self.evaluation
        tiles = [
            Tile([data_address(self.pixels(row))], evaluation.truth_of(row), name=evaluation.name_of(row))
            for row in self.spread(np.arange(evaluation.count))
        ]
        return Gallery(tiles, evaluation.count)

    def right(self) -> Gallery:
        rows = np.flatnonzero(self.evaluation.is_right)[::-1]
        return self._gallery(self.spread(rows), len(rows), self._answered)

    @cached_property
    def mistakes(self) -> dict[str, Gallery]:
        """For each of the worst classes, the most confident first."""
        evaluation, wrong = self.evaluation, np.array(self.worst_mistakes(), np.int64)
        rows, classes = evaluation.task.mistaken(evaluation.predicted[wrong], evaluation.samples.targets[wrong])
        numbers, at_fault = {label: number for number, label in enumerate(evaluation.labels)}, set(classes.tolist())
        ranked = dict.fromkeys([*(score.label for score in evaluation.worst_first), *evaluation.labels])
        labels = [label for label in ranked if numbers[label] in at_fault][:MOST_CLASSES]
        each = min(_MOST_MISTAKES_OF_CLASS, _MOST_MISTAKES // max(1, len(labels)))
        own = {label: wrong[rows[classes == numbers[label]]].tolist() for label in labels}
        return {label: self._gallery(found[:each], len(found), self._answered) for label, found in own.items()}

    def disagreements(self, answers: dict[str, Answers]) -> Gallery:
        """Between two files, by name."""
        evaluation, task = self.evaluation, self.evaluation.task
        rows = np.flatnonzero(~task.same(*answers.values())).tolist()

        def said(row: int) -> str:
            return "\n".join(f"{name}: {task.names(each[row], evaluation.labels)}" for name, each in answers.items())

        return self._gallery(rows[:TILES], len(rows), said)

    def changed(self, difference: Difference, rows: Indices) -> Gallery:
        def said(row: int) -> str:
            return "before: {before}\nnow: {now}".format_map(difference.describe(row))

        return self._gallery(self.spread(rows, 3 * TILES), len(rows), said)

    def suspects(self, suspects: Suspects, data: Dataset) -> Gallery:
        shown = suspects.samples.take(slice(4 * TILES))
        tiles = [
            Tile(
                [self._address(shown, row)],
                f"labelled {data.labels[shown.targets[row]]}",
                f"looks like {data.labels[suspects.suggested[row]]}, {suspects.probability[row]:.0%}",
                shown.name_of(row, data.name),
            )
            for row in range(len(shown))
        ]
        return Gallery(tiles, len(suspects.samples))

    def conflicting_copies(self, data: Dataset) -> Gallery:
        """Without identical ones, which the data set has left out."""
        copies = data.copies or data.train.take(slice(0))
        digests = copies.identities.fingerprints["digest"]
        conflict = ~data.task.same(copies.targets[::2], copies.targets[1::2]) & (digests[::2] != digests[1::2])
        firsts = (2 * np.flatnonzero(conflict)).tolist()
        tiles = [
            Tile(
                [self._address(copies, row) for row in pair],
                " against ".join(data.task.names(copies.targets[row], data.labels) for row in pair),
                name="\n".join(copies.name_of(row, data.name) for row in pair),
            )
            for pair in ((first, first + 1) for first in firsts[:TILES])
        ]
        return Gallery(tiles, len(firsts))

    def worst_mistakes(self) -> list[int]:
        wrong = np.flatnonzero(~self.evaluation.is_right)
        return list(wrong[np.argsort(-self.evaluation.confidence[wrong], kind="stable")].tolist())

    def spread(self, rows: Indices, count: int = TILES) -> list[int]:
        """Some of `rows`, from each class in turn, in class order."""
        chosen = Samples(rows, self.evaluation.samples.targets[rows]).balanced(count)
        return list(chosen.images[np.argsort(chosen.task.strata(chosen.targets), kind="stable")].tolist())

    def pixels(self, row: int) -> Pixels:
        return self.preprocessing.apply(self.evaluation.samples.images[row])

    def tile(self, row: int, addresses: Sequence[str], said: Callable[[int], str] | None = None) -> Tile:
        evaluation = self.evaluation
        return Tile(addresses, f"is {evaluation.truth_of(row)}", (said or self._answered)(row), evaluation.name_of(row))

    def _answered(self, row: int) -> str:
        return f"said {self.evaluation.answer_of(row)}, {self.evaluation.confidence[row]:.0%}"

    def _gallery(self, rows: list[int], total: int, said: Callable[[int], str]) -> Gallery:
        return Gallery([self.tile(row, [self._address(self.evaluation.samples, row)], said) for row in rows], total)

    def _address(self, samples: Samples, row: int) -> str:
        return data_address(whole_picture(samples.images[row], self.preprocessing))
