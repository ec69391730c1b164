"""Find the PyTorch model that an export came from."""

import importlib.util
from pathlib import Path

from onnxferry.errors import install_hint
from onnxferry.model_files import model_path


def checkpoint_beside(model: Path) -> tuple[Path, None] | tuple[None, str]:
    """The checkpoint in the run that holds `model`, or why there is none to use."""
    if importlib.util.find_spec("torch") is None or importlib.util.find_spec("onnxscript") is None:
        return None, f"they need the train extra; {install_hint('train')}"
    path = model_path(model).resolve()
    checkpoint = (path if path.is_dir() else path.parent).parent / "checkpoint.safetensors"
    return (
        (checkpoint, None)
        if checkpoint.exists()
        else (None, "there is no checkpoint beside the model; name one with --source")
    )
