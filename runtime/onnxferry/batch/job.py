"""Label files, folders and wildcards: as a stream of rows, or into a file that an interruption does not spoil."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onnxferry.batch.predictors import LocalPredictor, Predictor
from onnxferry.batch.rows import Layout, Row
from onnxferry.image.files import expand
from onnxferry.image.previews import PreviewFolder
from onnxferry.model.folder import ExportedModel
from onnxferry.system.progress import Progress


class Written(NamedTuple):
    rows: int
    resumed: int
    failures: int


@dataclass(frozen=True)
class Job:
    model: ExportedModel
    inputs: Sequence[str]
    runtime: dict[str, Any]
    """Options for `Classifier`."""
    top: int = 3
    ray_address: str | None = None
    previews: Path | None = None
    """A folder for what the model saw."""
    on_start: Callable[[Predictor], None] = lambda predictor: None
    on_error: Callable[[str], None] = lambda message: None

    @contextmanager
    def rows(self) -> Iterator[Iterator[Row]]:
        names = self._names()
        with self._predictor() as predictor:
            yield self._rows(predictor, names)

    def write(self, out: Path, layout: Layout, resume: bool, force: bool, progress: Progress) -> Written:
        # Only now, since filelock is slow to import, and would delay a first label.
        from onnxferry.batch.journal import Journal
        from onnxferry.system.output_lock import output_lock

        names, journal = self._names(), Journal(out)
        with output_lock(out):
            journal.check(resume or force)
            with self._predictor() as predictor:
                settings = {
                    "model": "-".join(file.digest[:12] for file in self.model.files),
                    "--precision": predictor.precision,
                    "--top": self.top,
                    "INPUT": [str(Path(text).absolute()) for text in self.inputs],
                }
                names = journal.start(settings, names, resume and not force)
                total, resumed = sum(1 for _ in expand(self.inputs)), journal.rows
                for done in journal.extend(self._rows(predictor, names)):
                    progress("Labelling", done, total)
            failures = journal.finish(layout)
        return Written(journal.rows, resumed, failures)

    def _names(self) -> Iterator[str]:
        # Listed first, so that the previews that are added to a folder are not read in turn.
        return iter(list(expand(self.inputs))) if self.previews else expand(self.inputs)

    def _predictor(self) -> "closing[Predictor]":
        predictor: Predictor
        if self.ray_address is None:
            predictor = LocalPredictor(self.model, self.runtime)
        else:
            from onnxferry.batch.cluster import RayPredictor

            predictor = RayPredictor(self.model, self.runtime, self.ray_address)
        self.on_start(predictor)
        return closing(predictor)

    def _rows(self, predictor: Predictor, names: Iterable[str]) -> Iterator[Row]:
        previews = PreviewFolder(self.previews) if self.previews else None
        for row in predictor.rows(names, self.top):
            if "error" in row:
                self.on_error(row["error"])
            elif previews:
                previews.save(row["source"], self.model.info.preprocessing.apply(row["source"]))
            yield row
