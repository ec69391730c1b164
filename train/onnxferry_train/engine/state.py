"""Where a training run has got to, saved between epochs so that it can resume."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from onnxferry.errors import SettingError
from onnxferry_train.checkpoint import Epoch, read_fields, save_tensors
from onnxferry_train.weight_files import read_state_dict

STATE_NAME = "resume.safetensors"
_SECONDS_BETWEEN_SAVES = 5


@dataclass
class TrainingState:
    module: nn.Module
    optimisers: list[torch.optim.Optimizer]
    history: list[Epoch] = field(default_factory=list)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    best_score: list[float] = field(default_factory=list)

    def note_best(self, score: list[float]) -> None:
        if score >= self.best_score:
            self.best_score, self.best_epoch = score, len(self.history)
            self.best_weights = {name: tensor.clone() for name, tensor in self.module.state_dict().items()}

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        groups = {"module": self.module.state_dict(), "best": self.best_weights}
        for number, optimiser in enumerate(self.optimisers):
            groups |= {f"{number}.{index}": moments for index, moments in optimiser.state_dict()["state"].items()}
        tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
        progress = {"history": self.history, "best_epoch": self.best_epoch, "best_score": self.best_score}
        save_tensors(tensors, {"settings": settings, **progress}, path)

    def restore(self, path: Path, settings: dict[str, Any]) -> None:
        groups: dict[str, dict[str, torch.Tensor]] = {"best": {}}
        for key, tensor in read_state_dict(path).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        fields = read_fields(path) or {}
        require_same_settings(fields.get("settings", {}), settings, path)
        self.module.load_state_dict(groups.pop("module"))
        self.best_weights = groups.pop("best")
        for number, optimiser in enumerate(self.optimisers):
            for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
                # A fused optimiser needs each moment laid out in memory as its parameter is.
                optimiser.state[parameter] = {
                    name: torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(parameter.device)
                    for name, tensor in groups.get(f"{number}.{index}", {}).items()
                }
        self.history = [Epoch(**epoch) for epoch in fields["history"]]
        self.best_epoch, self.best_score = fields["best_epoch"], fields["best_score"]


@dataclass
class Saver:
    """Saves the state after an epoch, unless it did so a moment ago."""

    path: Path
    settings: dict[str, Any]
    enabled: bool
    resumes: bool
    _saved_at: float = -math.inf

    def restore(self, state: TrainingState) -> None:
        if self.resumes and self.path.exists():
            state.restore(self.path, self.settings)

    def __call__(self, state: TrainingState) -> None:
        if self.enabled and time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            state.save(self.path, self.settings)
            self._saved_at = time.monotonic()


def require_same_settings(saved: dict[str, Any], wanted: dict[str, Any], path: Path) -> None:
    if wanted.keys() - saved.keys():
        raise SettingError(
            f"Cannot resume from {path}, which does not record its labels, splits and starting weights: "
            "use it as it is, or start again with --force."
        )
    if changed := [name for name in wanted if saved.get(name) != wanted[name]]:
        raise SettingError(
            f"Cannot resume from {path}, since these have changed: {', '.join(changed)}. "
            "Repeat the first command, or start again with --force."
        )
