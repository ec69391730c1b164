"""What turns file names into rows for `predict`: this machine, or a cluster."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, Protocol

from onnxferry import Classifier
from onnxferry.batch.rows import Row, as_row
from onnxferry.model.folder import ExportedModel

_FEW = 128


class Predictor(Protocol):
    provider: str
    precision: str

    def rows(self, names: Iterable[str], top: int) -> Iterator[Row]:
        """One for each name, in order."""

    def close(self) -> None: ...


class LocalPredictor:
    def __init__(self, model: ExportedModel, runtime: dict[str, Any]) -> None:
        self._classifier = Classifier(model, **runtime)
        self.provider, self.precision = self._classifier.provider, self._classifier.precision

    def rows(self, names: Iterable[str], top: int) -> Iterator[Row]:
        rest = iter(names)
        first = list(islice(rest, _FEW))
        # Told that there are only a few, the classifier shares them out better.
        results = self._classifier.predict_many(first if len(first) < _FEW else chain(first, rest))
        return (as_row(result, top) for result in results)

    def close(self) -> None:
        self._classifier.close()
