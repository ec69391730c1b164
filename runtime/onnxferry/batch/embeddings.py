"""Save the embeddings of many files, with their names."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from onnxferry import Classifier
from onnxferry.errors import ImageError, InstallError
from onnxferry.image.files import expand
from onnxferry.model.folder import ExportedModel
from onnxferry.system.parallel import chunked
from onnxferry.system.storage import replacing, require_replaceable

_ARRAYS = {"sources", "embeddings"}
_FILES_AT_ONCE = 128


def check_embeddings_path(path: Path) -> None:
    require_replaceable(path, _holds_embeddings, "does not hold embeddings from onnxferry")


def save_embeddings(model: ExportedModel, runtime: dict[str, Any], inputs: Sequence[str], path: Path) -> None:
    """Files that cannot be read are passed over, as their rows name them. With no other, `path` stays as it is."""
    sources, parts = list[str](), []
    with Classifier(model, **runtime) as classifier:
        classifier.embed([])  # A model without embeddings fails here, whatever the inputs.
        for names in chunked(expand(inputs), _FILES_AT_ONCE):
            try:
                parts.append(classifier.embed(names))
                sources += names
            except (ImageError, InstallError):
                for name in names:
                    with suppress(ImageError, InstallError):
                        parts.append(classifier.embed([name]))
                        sources.append(name)
    if sources:
        with replacing(path) as file:
            np.savez(file, sources=np.array(sources, str), embeddings=np.concatenate(parts))


def _holds_embeddings(file: BinaryIO) -> bool:
    try:
        return set(np.load(file)) == _ARRAYS
    except Exception:  # NumPy raises many kinds of error on a file of another kind.
        return False
