"""What can be known of a run without torch: which checkpoint it holds, and where it is."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxferry.errors import OutputError
from onnxferry.model.metadata import MAX_METADATA_BYTES, METADATA_KEY, ModelInfo
from onnxferry.system.storage import cache_folder, write_whole

CHECKPOINT_NAME = "checkpoint.safetensors"


@dataclass(frozen=True)
class CheckpointHeader:
    id: str
    trained_on: str | None
    test_split: str | None
    labelling: str | None
    """The fingerprints of its data, of that data's test split, and of its labels and splits together."""
    version: int
    chosen_kind: str | None = None
    """The kind of file with which it was found to meet a budget."""
    is_distilled: bool = False
    multi_label: bool = False

    @classmethod
    def read(cls, path: Path) -> "CheckpointHeader | None":
        """None unless `path` is one of our checkpoints."""
        with suppress(OSError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            if not path.is_file():
                return None
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                text = json.loads(file.read(min(length, MAX_METADATA_BYTES)))["__metadata__"][METADATA_KEY]
            fields = json.loads(text)
            # Version 1 has no id, but its history holds timings that no other training shares.
            identity = fields.get("id") or hashlib.sha256(text.encode()).hexdigest()[:24]
            if identity.isalnum():
                labelling = fields["settings"].get("labels or splits")
                kind = next((each["precision"] for each in fields.get("candidates", ()) if each["is_chosen"]), None)
                data = fields["trained_on"], fields.get("test_split"), labelling
                flags = bool(fields.get("is_distilled")), bool(fields["spec"].get("multi_label"))
                return cls(identity, *data, fields["format_version"], kind, *flags)
        return None

    def made(self, info: ModelInfo) -> bool:
        """Whether `info`'s export came from this checkpoint. If both are from 0.1.0, nothing says otherwise."""
        return info.origin.checkpoint == self.id if info.origin else self.version == 1


def remember_run(run: Path, checkpoint_id: str) -> None:
    """So that a model folder that is moved or written elsewhere still finds the images that it has seen."""
    with suppress(OutputError):
        write_whole(_pointer(checkpoint_id), os.fsencode(run.resolve()))


def remembered_run(checkpoint_id: str) -> Path | None:
    with suppress(OSError, ValueError):
        return Path(os.fsdecode(_pointer(checkpoint_id).read_bytes()))
    return None


def _pointer(checkpoint_id: str) -> Path:
    return cache_folder() / "runs" / checkpoint_id
