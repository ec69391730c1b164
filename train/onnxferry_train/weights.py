"""Find a model's weights among a file's tensors, by their names and shapes."""

import hashlib
import re
from collections.abc import Callable, Mapping

import torch
from torch import nn

from onnxferry.data.dataset import listed
from onnxferry.errors import ModelError
from onnxferry.system.progress import notices
from onnxferry_train.weight_files import StateDict, WeightFile

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:_orig_mod|_fsdp_wrapped_module)\.")
_AVERAGED = re.compile(r"(?<![a-z])(?:ema|swa)(?![a-z])|averag|shadow", re.I)
_NOT_OF_A_MODEL = re.compile(
    r"loss|crit|metric|accuracy|(^|_)(acc|ce|bce)(_|$)|(class|pos)_weight|total_|n_averaged", re.I
)


def weights_digest(weights: Mapping[str, torch.Tensor]) -> str:
    """The same for the same values, whatever file, device or memory layout holds them."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]


def load_weights(
    module: nn.Module, file: WeightFile, skip: str | None = None, adapt: Callable[[StateDict], StateDict] = dict
) -> None:
    """Load every weight, or say which do not fit. The layer named `skip` keeps its own."""
    own, tensors = module.state_dict(), {_WRAPPERS.sub("", key): tensor for key, tensor in file.tensors.items()}
    wanted = {_WRAPPERS.sub("", key): tensor for key, tensor in own.items() if key.rpartition(".")[0] != skip}
    kept = {key for key in own if key.rpartition(".")[0] == skip}
    sets = {name: adapt(found) for name, found in _sets(tensors, wanted, skip).items()}
    if file.choice is not None:
        chosen = {name: found for name, found in sets.items() if name == file.choice}
        sets = chosen or {name: found for name, found in sets.items() if name.startswith(f"{file.choice}.")}
        if not sets:
            raise ModelError(f"{file.path} has no weights for this model under {file.choice!r}.")
    problems = {name: _misfit(found, wanted) for name, found in sets.items()}
    fitting = {name: found for name, found in sets.items() if not problems[name]}
    if not fitting:
        nearest = max(sets, key=lambda name: len(sets[name].keys() & wanted.keys()))
        raise ModelError(f"{file.path}{nearest and '#'}{nearest} {problems[nearest]}")
    found = fitting[prefix := _chosen(fitting, file, has_others=len(tensors) > len(own))]
    if prefix and skip is None and file.choice is None:
        _refuse_head_outside(prefix, tensors, found, file)
    module.load_state_dict(
        own | {key: found[name] for key in own.keys() - kept if (name := _WRAPPERS.sub("", key)) in found}
    )


def _refuse_head_outside(prefix: str, tensors: StateDict, found: StateDict, file: WeightFile) -> None:
    """A wrapper's own last layer, beside the model, which reads the model's outputs."""
    outputs = [len(tensor) for tensor in found.values() if tensor.ndim == 2][-1:]
    beside = re.escape(prefix[: prefix.rfind(".") + 1]) + r"[^.]+(?:\.[0-9]+)?\.weight"
    for key, tensor in tensors.items():
        is_other = re.fullmatch(beside, key) and not key.startswith(f"{prefix}.") and not _AVERAGED.search(key)
        if is_other and list(tensor.shape[1:]) == outputs != [] and not _NOT_OF_A_MODEL.search(key):
            raise ModelError(
                f"{file.path} has the layer {key!r} after the model under {prefix!r}: give a model that has it too or, "
                f"to leave it out, give {file.path}#{prefix}."
            )


def _sets(tensors: StateDict, wanted: StateDict, skip: str | None) -> dict[str, StateDict]:
    """Under each prefix at which a few of the model's names turn up, the tensors that are there."""
    marks = [*wanted][:: max(1, len(wanted) // 3)]
    prefixes = [key.removesuffix(mark) for mark in marks for key in tensors if f".{key}".endswith(f".{mark}")]
    sets = {
        prefix.rstrip("."): {
            name: tensor
            for key, tensor in tensors.items()
            if key.startswith(prefix) and (name := key.removeprefix(prefix)).rpartition(".")[0] != skip
        }
        for prefix in dict.fromkeys(prefixes or [""])
    }
    # A module may have a wrapper that the file lacks.
    if not prefixes and len(wrappers := {key.partition(".")[0] for key in wanted}) == 1:
        wrapped = {f"{min(wrappers)}.{key}": tensor for key, tensor in tensors.items()}
        return _sets(wrapped, wanted, skip) if wrapped.keys() & wanted.keys() else sets
    return sets


def _misfit(found: StateDict, wanted: StateDict) -> str | None:
    if missing := [key for key in wanted if key not in found and not key.endswith("num_batches_tracked")]:
        return f"lacks {listed(missing, 5)}: is it for another model?"
    # A deeper model of the same family has all of this one's names, and more.
    others = (key for key in found if key not in wanted and not _NOT_OF_A_MODEL.search(key))
    if extra := [key for key in others if not (_AVERAGED.search(key) or key.startswith("optimi"))]:
        return f"has {listed(extra, 5)}, which this model does not: is it for another model?"
    for key in (key for key in wanted if key in found and found[key].shape != wanted[key].shape):
        return (
            f"has {key} in the shape {list(found[key].shape)}, but this model, with these labels "
            f"and this image size, needs {list(wanted[key].shape)}."
        )
    return None


def _chosen(fitting: dict[str, StateDict], file: WeightFile, has_others: bool) -> str:
    """The trained weights before their moving average. Any other choice is the user's."""
    first, *rivals = [name for name in fitting if not _AVERAGED.search(name)] or fitting
    if any(weights_digest(fitting[rival]) != weights_digest(fitting[first]) for rival in rivals):
        raise ModelError(
            f"{file.path} holds several sets of weights that fit this model, {listed([first, *rivals])}: "
            f"name one after the file, as in {file.path}#{first}."
        )
    if first or has_others:
        others = [name for name in fitting if name != first]
        advice = f" For those under {others[0]!r}, give {file.path}#{others[0]}." if others else ""
        notices.info("Took the weights %s of %s.%s", f"under {first!r}" if first else "at the top", file.path, advice)
    return first
