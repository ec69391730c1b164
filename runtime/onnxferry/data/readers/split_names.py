"""The names that people give to splits: `train`, `Test Set`, `val2017`, `training_images`."""

import re
from pathlib import Path

from onnxferry.data.splits import TEST, TRAIN, VALIDATION

PLAIN_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

_WORDS = {
    **PLAIN_NAMES,
    "trainval": TRAIN,
    **dict.fromkeys(("validate", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("tests", "holdout", "heldout"), TEST),
}
_FILLER = r"(?:data|sets?|images?|imgs?|photos?|pictures?|pics|files|split|samples|folder|dir|labels|list)*"
_WORD = re.compile(f"{_FILLER}({'|'.join(_WORDS)}){_FILLER}")


def split_named(name: str) -> int | None:
    """The split, if the name says nothing else."""
    match = _WORD.fullmatch("".join(_words(name)))
    return _WORDS[match[1]] if match else None


def split_within(name: str) -> tuple[int, str] | None:
    """The split and the rest of a name such as `seg_train`, which may also be a class such as `bullet_train`."""
    words = _words(name)
    found = [word for word in words if word in PLAIN_NAMES]
    return (_WORDS[found[0]], " ".join(word for word in words if word not in found)) if len(found) == 1 else None


def split_of_file(path: Path) -> int | None:
    """The one split that its name mentions, as in `mnist_test.csv` and `train-00000-of-00001.parquet`."""
    splits = {_WORDS[word] for word in _words(path.stem) if word in _WORDS}
    return splits.pop() if len(splits) == 1 else split_named(path.stem)


def is_generic_name(name: str) -> bool:
    """Whether a folder's name says only that it holds images, or which split they are."""
    return split_named(name) is not None or bool(_words(name) and re.fullmatch(_FILLER, "".join(_words(name))))


def is_numbered_part(name: str) -> bool:
    """True of `images_part_1` and `batch2`."""
    return re.search(r"(?i)(?<![a-z])(?:part|batch|shard|chunk)[ _-]?[0-9]+$", name) is not None


def is_named_for_training(path: Path) -> bool:
    """True of `cifar_train`, `train_aug.csv` and `train/images`."""
    path = path.resolve()
    name = path.name if path.is_dir() else path.stem
    if path.is_dir() and _words(name) and re.fullmatch(_FILLER, "".join(_words(name))):
        name = path.parent.name
    return split_named(name) == TRAIN or {_WORDS[word] for word in _words(name) if word in _WORDS} == {TRAIN}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
