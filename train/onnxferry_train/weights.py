"""Read weights that came from elsewhere, without ever unpickling an arbitrary object."""

import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from onnxferry.data.dataset import listed
from onnxferry.errors import ModelError, first_line

_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+")
_USUAL_NESTING = ("state_dict", "model_state_dict", "model")


def read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """Read a safetensors file, or what `torch.save` made of a state dict."""
    saved: Any
    try:
        if path.suffix.lower() == ".safetensors":
            saved = safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "global" not in str(error).lower():
            raise ModelError(f"{path} is not a file of weights, or it is damaged.") from error
        raise ModelError(
            f"{path} holds something other than plain weights, and loading that could run code: "
            "save it with `torch.save(model.state_dict(), path)`."
        ) from error
    except Exception as error:  # A damaged file raises whatever the reader trips on.
        raise ModelError(f"Cannot read weights from {path}: {first_line(error)[:120]}.") from error
    if isinstance(saved, Mapping):
        saved = next((saved[key] for key in _USUAL_NESTING if isinstance(saved.get(key), Mapping)), saved)
    if not (isinstance(saved, Mapping) and saved and all(map(torch.is_tensor, saved.values()))):
        raise ModelError(f"{path} is not a state dict: a mapping from layer names to tensors.")
    return {str(key): tensor for key, tensor in saved.items()}


def weights_digest(weights: Mapping[str, torch.Tensor]) -> str:
    """The same for the same values, whatever file, device or memory layout holds them."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]


def load_weights(module: nn.Module, weights: Mapping[str, torch.Tensor], source: Path, skip: str | None = None) -> None:
    """Load every weight, or say which do not fit. The layer named `skip` keeps its own."""
    own = module.state_dict()
    given = {key if key in own else _WRAPPER_PREFIXES.sub("", key): tensor for key, tensor in weights.items()}
    given = {key: tensor for key, tensor in given.items() if key.rpartition(".")[0] != skip}
    given |= {key: tensor for key, tensor in own.items() if key.rpartition(".")[0] == skip}
    if missing := [key for key in own if key not in given and not key.endswith("num_batches_tracked")]:
        raise ModelError(f"{source} lacks {listed(missing, 5)}: is it for another model?")
    if extra := [key for key in given if key not in own]:
        raise ModelError(f"{source} has {listed(extra, 5)}, which this model does not: is it for another model?")
    for key, tensor in given.items():
        if tensor.shape != own[key].shape:
            raise ModelError(
                f"{key} in {source} has the shape {list(tensor.shape)}, but this model, with these labels "
                f"and this image size, needs {list(own[key].shape)}."
            )
    module.load_state_dict(own | given)
