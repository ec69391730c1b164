"""A model file that also gives its features. It has sessions of its own, so that `predict` pays nothing for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxferry.arrays import Floats, Tensors
from onnxferry.errors import ModelError
from onnxferry.model.folder import BATCH_AXIS, INPUT, OUTPUT, ExportedModel, ModelFile
from onnxferry.model.header import with_output
from onnxferry.model.metadata import Features
from onnxferry.model.onnx_file import Signature
from onnxferry.model.variants import PIXELS
from onnxferry.system.ort import emulate_int8, open_session, session_options


@dataclass(frozen=True)
class EmbeddingFile(ModelFile):
    features: Features

    @classmethod
    def of(cls, file: ModelFile, features: Features) -> "EmbeddingFile":
        rows = BATCH_AXIS if file.info.input == PIXELS else 1
        return cls(file.name, with_output(file.content, features.name, [rows, features.width]), file.info, features)

    @cached_property
    def signature(self) -> Signature:
        return replace(super().signature, outputs=(OUTPUT, self.features.name))

    def probes(self) -> tuple[Tensors, Tensors]:
        """The stored logits, and the features that the CPU gives."""
        inputs, (logits,) = super().probes()
        return inputs, [logits, self._probe_features]

    @cached_property
    def _probe_features(self) -> Floats:
        options = session_options(1)
        if self.info.input != PIXELS:
            emulate_int8(options)
        session, (images,) = open_session(self.content, options), self.prepare(super().probes()[0])
        return np.concatenate([session.run([self.features.name], {INPUT: image[None]})[0] for image in images])


def embedding_files(model: ExportedModel) -> tuple[EmbeddingFile, ...]:
    if files := tuple(EmbeddingFile.of(file, file.info.features) for file in model.files if file.info.features):
        return files
    if model.info.kind != "fp32":
        raise ModelError(f"{model.files[0].name} gives no embeddings: open model.onnx, or the whole folder.")
    raise ModelError(
        "This model gives no embeddings: it has no linear last layer that reads features like its original's. "
        "If onnxferry 0.1.0 made it, export it again."
    )


def unit_length(features: Floats) -> Floats:
    """A row of zeros stays as it is."""
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30))
