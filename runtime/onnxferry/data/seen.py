"""A run's record of the images that its checkpoints and exports have used, and what for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags
from onnxferry.data.dataset import Dataset, Samples
from onnxferry.data.fingerprints import FINGERPRINT, families, near_copy_pairs
from onnxferry.errors import ModelError, first_line
from onnxferry.model.runs import remembered_run
from onnxferry.system.storage import remove_partials, replacing

SEEN_FOLDER = "seen-images"

Role = Literal["training", "validation", "calibration"]
Record: TypeAlias = NDArray[Any]

_UNKNOWN = b"unknown"
_ROW = np.dtype([("fingerprint", FINGERPRINT), ("role", "S11")])


def new_record(by_role: Mapping[Role, Samples], earlier: Iterable[Record] = ()) -> Record:
    parts = list(earlier)
    for role, samples in by_role.items():
        parts.append(np.empty(len(samples), _ROW))
        parts[-1]["fingerprint"], parts[-1]["role"] = samples.identities.fingerprints, role
    return np.concatenate(parts)


def unknown_start() -> Record:
    """One blank row, which says that the starting weights were trained on images of which there is no record."""
    row = np.zeros(1, _ROW)
    row["role"] = _UNKNOWN
    return row


def is_complete(record: Record) -> bool:
    return not (record["role"] == _UNKNOWN).any()


def save_record(run: Path, owner: str, record: Record) -> None:
    """`owner` is the id of a checkpoint or an export, so that no record can be taken for another's."""
    remove_partials(record_path(run, owner))
    with replacing(record_path(run, owner)) as file:
        np.save(file, record)


def load_record(run: Path, owner: str) -> Record | None:
    path = record_path(run, owner)
    if not path.is_file():
        return None
    try:
        record: Record = np.array(np.load(path, mmap_mode="r"))  # Mapped, so that a false length takes no memory.
        if record.dtype != _ROW or record.ndim != 1:
            raise ValueError("it has other fields")
    except (OSError, EOFError, ValueError) as error:
        raise ModelError(
            f"Cannot read {path}, the record of the images that were used: {first_line(error)}."
        ) from error
    return record


def run_with_record(checkpoint_id: str, nearby: Path | None) -> Path | None:
    """`nearby`, or else the folder in which this machine last met the checkpoint."""
    runs = filter(None, (nearby, remembered_run(checkpoint_id)))
    return next((run for run in runs if record_path(run, checkpoint_id).is_file()), None)


def record_path(run: Path, owner: str) -> Path:
    return run / SEEN_FOLDER / f"{owner}.npy"


def in_record(data: Dataset, record: Record) -> Flags:
    """For each image of the split `all`, whether it is in `record`, or is a near copy or group mate of one that is."""
    ours = data.split("all").identities
    pooled = np.concatenate([record["fingerprint"], ours.fingerprints])
    pairs = np.empty((0, 2), np.int64) if data.named_set else near_copy_pairs(pooled)
    groups = [*[""] * len(record), *ours.families.tolist()]
    family_of = families(len(pooled), [pooled["digest"].tolist(), groups], pairs)
    return np.isin(family_of[len(record) :], family_of[: len(record)])
