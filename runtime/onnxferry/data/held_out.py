"""Choose the images on which to score a model: those that no stage of its making has seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxferry.arrays import Flags
from onnxferry.data.dataset import SPLITS, Dataset, Samples
from onnxferry.data.seen import in_record, is_complete, load_record, run_with_record
from onnxferry.errors import DataError, require_choice
from onnxferry.model.folder import ExportedModel
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader


class NothingHeldOutError(DataError):
    """The model has seen, or may have seen, every image that could be scored."""


@dataclass(frozen=True)
class Selection:
    split: str
    samples: Samples
    """Numbered as the model numbers its classes."""
    seen: int
    """How many of them the model has seen, or may have."""
    left_out: int
    """How many others were not taken for that reason."""
    is_recorded: bool
    """Whether the model's training images are known."""


def select(
    data: Dataset, model: ExportedModel, split: str | None = None, other: ExportedModel | None = None
) -> Selection:
    """By default the unseen images of the test split, or of all the data if it has none.

    With an `other` model, they are also of its classes, and unseen by it.
    """
    info = model.info
    require_choice("split", split or "all", [*SPLITS, "all"])
    is_shared = data.positions_in((other or model).info.labels) >= 0
    places = np.full(len(info.labels) + 1, -1)
    places[data.positions_in(info.labels)[is_shared]] = 0
    data = data.relabelled(info.labels)
    everything = data.split("all")
    split_of = np.repeat(SPLITS, [len(data.split(name)) for name in SPLITS])
    seen, is_recorded = _seen(data, model, is_test=split_of == "test")
    if other:
        seen_by_other, is_other_recorded = _seen(data, other, is_test=split_of == "test")
        seen, is_recorded = seen | seen_by_other, is_recorded and is_other_recorded

    name = split or ("test" if data.test_is_given else "all")
    _, has_shared_class = data.task.renumbered(everything.targets, places[:-1], 1)
    asked = has_shared_class & ((split_of == name) | (name == "all"))
    if not asked.any():
        classes = "the classes that both models have" if other else "the model's classes"
        raise DataError(f"{data.name} has no {name} images of {classes}; choose another --split.")
    taken = asked if split not in (None, "test") else asked & ~seen
    is_own_model = all(each.info.origin and not each.info.origin.checkpoint for each in (model, other or model))
    if split is None and not taken.any() and is_own_model and data.validation_is_given:
        # Only the export has used these, and it changes none of the original's answers.
        taken = asked & (split_of == "validation") & ~everything.identities.in_training_split
    if not taken.any():
        cause = "has seen" if is_recorded else "may have been trained on"
        raise NothingHeldOutError(
            f"{'One model or the other' if other else 'The model'} {cause} all {asked.sum():,} "
            f"{f'{name} ' * (name != 'all')}images in {data.name}, "
            "so no score on them is held out. Give it new images, or score these anyway with --split all."
        )
    if split is None and (taken != asked).any():
        name = next((each for each in SPLITS if np.array_equal(taken, split_of == each)), name)
    return Selection(name, everything.take(taken), int(seen[taken].sum()), int((asked & ~taken).sum()), is_recorded)


def select_or_all(data: Dataset, model: ExportedModel) -> Selection:
    """The held-out images or, if there are none, all of them."""
    try:
        return select(data, model)
    except NothingHeldOutError:
        return select(data, model, "all")


def _seen(data: Dataset, model: ExportedModel, is_test: Flags) -> tuple[Flags, bool]:
    """Which images the model has seen or may have, and whether its training images are known."""
    info, beside = model.info, model.folder and model.folder.parent
    checkpoint = info.origin.checkpoint if info.origin else None
    run = run_with_record(checkpoint, beside) if checkpoint else None
    owners = [checkpoint, *[info.export_id] * bool(info.validation)]
    records = [load_record(run, owner) if run and owner else None for owner in owners]
    found = [record for record in records if record is not None]
    seen = in_record(data, np.concatenate(found)) if found else np.full(len(is_test), False)
    if run is None or run != beside:
        seen |= data.split("all").identities.in_training_split
    test_splits = _test_splits(model, beside)
    if len(found) < len(records) and data.fingerprint in test_splits:
        seen |= ~(is_test & data.has_test_split(test_splits[data.fingerprint]))
    return seen, run is not None and all(map(is_complete, found))


def _test_splits(model: ExportedModel, beside: Path | None) -> dict[str, str | None]:
    if model.info.origin:
        return model.info.origin.test_splits
    # An export of 0.1.0 knows only its own data, and its checkpoint knows the training's.
    header = CheckpointHeader.read(beside / CHECKPOINT_NAME) if beside else None
    return dict.fromkeys(filter(None, [model.info.trained_on, header.trained_on if header else None]))
