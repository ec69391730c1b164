"""Tie an export to the checkpoint that it comes from, and to the images that the checkpoint has seen."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from errno import EACCES, EPERM, EROFS
from pathlib import Path

import numpy as np
from torch import nn

from onnxferry.arrays import Flags
from onnxferry.data import Dataset, Samples
from onnxferry.data.seen import Record, Role, in_record, load_record, new_record, run_with_record, save_record
from onnxferry.errors import OutputError, SettingError
from onnxferry.model.metadata import Origin
from onnxferry.model.runs import CheckpointHeader, remember_run
from onnxferry_train.weight_files import read_state_dict
from onnxferry_train.weights import weights_digest

_log = logging.getLogger(__name__)


def is_multi_label(is_stated: bool, checkpoint: CheckpointHeader | None) -> bool:
    if checkpoint and is_stated and not checkpoint.multi_label:
        raise SettingError(
            "This model was trained with one label to an image: leave --multi-label out, or train it again."
        )
    return checkpoint.multi_label if checkpoint else is_stated


@dataclass(frozen=True)
class Provenance:
    """All are None for weights that onnxferry did not train."""

    header: CheckpointHeader | None = None
    run: Path | None = None
    record: Record | None = None

    @classmethod
    def find(cls, module: object, checkpoint: Path) -> "Provenance":
        """`checkpoint` counts only if it holds the very weights of `module`."""
        header = CheckpointHeader.read(checkpoint)
        if header is None or not isinstance(module, nn.Module):
            return cls()
        if weights_digest(module.state_dict()) != weights_digest(read_state_dict(checkpoint)):
            return cls()
        run = run_with_record(header.id, checkpoint.resolve().parent)
        return cls(header, run, load_record(run, header.id) if run else None)

    @property
    def training_data(self) -> str | None:
        """Its fingerprint."""
        return self.header.trained_on if self.header else None

    def origin(self, data: Dataset | None, channel_order: str) -> Origin:
        test_splits: dict[str, str | None] = {data.fingerprint: data.test_fingerprint} if data else {}
        if self.header and self.header.trained_on:
            # If the two cut one data set differently, no split of it is held out from both.
            recorded = self.header.test_split
            if data and recorded is None and data.split_as_in_version_1:
                recorded = test_splits.get(self.header.trained_on)
            agreed = test_splits.get(self.header.trained_on, recorded) == recorded
            test_splits[self.header.trained_on] = recorded if agreed else "none"
        return Origin(self.header.id if self.header else None, test_splits, channel_order)

    def was_labelled_by(self, data: Dataset) -> bool:
        if self.header and self.header.labelling is None:  # Version 1 records only the images.
            return self.header.trained_on == data.fingerprint
        return self.header is not None and self.header.labelling == data.labelling_fingerprint

    def trained_on(self, data: Dataset) -> Flags:
        """Which validation images the weights were trained on, or may have been."""
        if self.record is not None:
            flags = in_record(data, self.record[self.record["role"] == b"training"])
            return flags[len(data.train) :][: len(data.validation)]
        is_its_data = self.training_data == data.fingerprint
        return np.asarray(data.validation.identities.in_training_split | is_its_data)

    def note_export(self, export_id: str, used: Mapping[Role, Samples]) -> None:
        if self.header is None or self.run is None:
            return
        remember_run(self.run, self.header.id)
        try:
            if used:
                save_record(self.run, export_id, new_record(used))
        except OutputError as error:
            if getattr(error.__cause__, "errno", None) not in (EACCES, EPERM, EROFS):  # A run may be read-only.
                raise
            _log.warning(
                "%s This export will have a held-out score only on its own test split and on other data.", error
            )
