"""Read the tensors in a file of weights, however a training script has wrapped them. None of its code ever runs."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from onnxferry.errors import ModelError, first_line
from onnxferry.model.labels import names_in
from onnxferry.model.onnx_file import require_fetched

StateDict = dict[str, torch.Tensor]

_KEYS_OF_CLASSES = ("class_to_idx", "idx_to_class", "id2label", "label2id", "class_names", "classes")
_MOST_CLASSES, _DEEPEST = 200, 32
_PROGRAMS = {
    "constants.pkl": (
        "a TorchScript program",
        "torch.onnx.export(torch.jit.load(FILE), torch.zeros(1, 3, 224, 224), 'model.onnx', dynamo=False)",
    ),
    "archive_format": ("a program from torch.export", "torch.onnx.export(torch.export.load(FILE), f='model.onnx')"),
}


@dataclass(frozen=True)
class WeightFile:
    path: Path
    tensors: StateDict
    """Each under the keys that lead to it, joined by dots."""
    choice: str | None = None
    """The set that the user has named, after a `#`."""
    labels: list[str] | None = None
    """The classes, if the script saved them beside the weights."""

    @classmethod
    def read(cls, given: Path) -> "WeightFile":
        path, choice = without_choice(given)
        saved = _load(path)
        return cls(path, _all_tensors(saved, path), choice, _labels_in(saved))


def without_choice(given: Path) -> tuple[Path, str | None]:
    name, mark, choice = given.name.rpartition("#")
    return (given.with_name(name), choice) if mark and name and not given.exists() else (given, None)


def read_state_dict(path: Path) -> StateDict:
    """Every tensor of a safetensors file, or of one from `torch.save`."""
    return _all_tensors(_load(path), path)


def _labels_in(saved: Any) -> list[str] | None:
    for key in (key for key in _KEYS_OF_CLASSES if isinstance(saved, Mapping) and key in saved):
        with suppress(ValueError):
            return names_in(saved[key]) or None
    return None


def _load(path: Path) -> Any:
    try:
        require_fetched(path)
        if path.suffix.lower() == ".safetensors":
            # Copies: the tensors map the file, and Windows cannot replace a file that is mapped.
            saved: Any = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
        else:
            _refuse_program(path)
            saved = _unpickled(path)
    except ModelError:
        raise
    except pickle.UnpicklingError as error:
        if not re.search("global|reduce", str(error), re.I):
            raise ModelError(f"{path} is not a file of weights, or it is damaged.") from error
        raise ModelError(
            f"{path} holds something other than plain weights, and loading that could run code: "
            "save it with `torch.save(model.state_dict(), path)`."
        ) from error
    except Exception as error:  # A damaged file raises whatever the reader trips on.
        raise ModelError(f"Cannot read weights from {path}: {first_line(error)[:120]}.") from error
    return saved


def _all_tensors(saved: Any, path: Path) -> StateDict:
    if not (tensors := dict(_tensors_in(saved, (), set()))):
        raise ModelError(f"{path} holds no tensors: save the weights with `torch.save(model.state_dict(), path)`.")
    return tensors


def _refuse_program(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
        for kind, conversion in (_PROGRAMS[mark] for mark in _PROGRAMS if mark in members):
            raise ModelError(
                f"{path} is {kind}, and loading it could run code. If you trust it, convert it with "
                f"`{conversion.replace('FILE', repr(str(path)))}`, and export model.onnx."
            )


class _Inert(list[Any]):
    """Takes the place of a class or function that a file names, and only keeps the state that it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict:
    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _unpickled(path: Path) -> Any:
    """By PyTorch's restricted loader, which is told of one more stand-in each time that it stops."""
    stand_ins: dict[str, type] = {}
    while True:
        try:
            with torch.serialization.safe_globals([(kind, name) for name, kind in stand_ins.items()]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except pickle.UnpicklingError as error:
            known = len(stand_ins), sum(kind is _InertDict for kind in stand_ins.values())
            if unknown := re.search(r"GLOBAL (\S+) was not an allowed global", str(error)):
                name = unknown[1] if "." in unknown[1] else f"builtins.{unknown[1]}"
                stand_ins[name] = type(name, (_Inert,), {"__module__": "inert"})
            elif filled := re.search(r"SETITEMS? .*<class 'inert\.(\S+)'>", str(error)):
                stand_ins[filled[1]] = _InertDict
            if known == (len(stand_ins), sum(kind is _InertDict for kind in stand_ins.values())):
                raise
            if len(stand_ins) > _MOST_CLASSES:
                raise


def _tensors_in(saved: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(saved, torch.Tensor):
        yield ".".join(keys), saved.detach()
    elif id(saved) not in seen and len(keys) < _DEEPEST and isinstance(saved, Mapping | list | tuple):
        seen.add(id(saved))
        items: Iterable[tuple[Any, Any]] = saved.items() if isinstance(saved, Mapping) else enumerate(saved)
        if isinstance(saved, _Inert) and isinstance(saved.state, dict):  # Perhaps a whole module.
            hidden = saved.state.get("_non_persistent_buffers_set") or ()
            parts = (saved.state.get(part) for part in ("_parameters", "_buffers", "_modules"))
            items = (
                item for part in parts if isinstance(part, Mapping) for item in part.items() if item[0] not in hidden
            )
        for key, value in items:
            yield from _tensors_in(value, (*keys, str(key)), seen)
