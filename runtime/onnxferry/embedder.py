"""The session behind `Classifier.embed`, which is opened when it is first needed."""

from typing import Any

from onnxferry.errors import SettingError
from onnxferry.model.embedding_file import embedding_files
from onnxferry.model.folder import ExportedModel
from onnxferry.session import Session


class Embedder:
    def __init__(self, model: ExportedModel, options: dict[str, Any], wait: bool) -> None:
        self._model, self._options, self._wait = model, options, wait
        self._opened: list[tuple[Session, int]] = []
        self._is_closed = False

    def open(self) -> tuple[Session, int]:
        """The session, and the width of an embedding."""
        if self._is_closed:
            raise SettingError("This model is closed.")
        # No lock, which a fork could leave held. Of two threads that race here, the first one's session stays.
        if not self._opened:
            files, options = embedding_files(self._model), dict(self._options)
            if all(file.variant.precision != options["precision"] for file in files):
                options["precision"] = "auto"
            self._opened.append((Session(files, **options, wait=self._wait), files[0].features.width))
            del self._opened[1:]
        return self._opened[0]

    def close(self) -> None:
        self._is_closed = True
        for session, _ in self._opened:
            session.close()
