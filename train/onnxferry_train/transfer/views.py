"""Altered views of each image that are the same at every size, so that a teacher need see each only once."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from onnxferry.arrays import Indices
from onnxferry_train.engine.batches import Batches

_LEAST_AREA, _LEAST_AREA_IF_MILD = 0.3, 0.7
_ASPECT, _RADIANS = 0.2, 0.3
_LIGHT, _TINT, _SATURATION = 0.25, 0.12, 0.4
_MOST_MIXED = 0.5


class _Changes(NamedTuple):
    """One row a view."""

    matrix: torch.Tensor
    gain: torch.Tensor
    saturation: torch.Tensor
    partner: torch.Tensor
    mixed: torch.Tensor


class Views(Batches):
    """First every image as it is, then every image's first view, and so on.

    A view may be mirrored or mixed with another image, so only a teacher can label it, unless it `keeps_labels`.
    """

    def __init__(self, originals: Batches, count: int, seed: int, keeps_labels: bool = False) -> None:
        vars(self).update(vars(originals))
        self.originals = originals
        self.targets = torch.cat([originals.targets] * count)
        parts = [
            _draw(len(originals), np.random.default_rng([seed, view]), view, keeps_labels) for view in range(count)
        ]
        self._changes = _Changes._make(torch.cat(each).to(self.targets.device) for each in zip(*parts, strict=True))

    def images(self, rows: Indices) -> torch.Tensor:
        images = self.originals.images(rows % len(self.originals))
        if rows.max() < len(self.originals):
            return images
        matrix, gain, saturation, partner, mixed = (column[rows] for column in self._changes)
        grid = functional.affine_grid(matrix, list(images.shape), align_corners=False)
        images = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        images = images.lerp(self.originals.images(partner.cpu().numpy()), mixed)
        return (images.mean(1, keepdim=True).lerp(images, saturation) * gain[:, : images.shape[1]]).clamp_(0, 1)


def _draw(count: int, random: np.random.Generator, view: int, is_mild: bool) -> _Changes:
    def uniform(reach: float, *shape: int) -> torch.Tensor:
        """Nothing changes in view 0."""
        return torch.from_numpy(random.uniform(-reach, reach, (count, *shape))).float() * bool(view)

    side, aspect = (
        (1 - uniform(1 - (_LEAST_AREA_IF_MILD if is_mild else _LEAST_AREA)).abs()).sqrt(),
        uniform(_ASPECT).exp(),
    )
    width, height = (side * aspect).clamp(max=1), (side / aspect).clamp(max=1)
    angle, mirror = uniform(_RADIANS) * (uniform(1) > 0), torch.where(uniform(not is_mild) < 0, -1, 1)
    across = [width * angle.cos() * mirror, -height * angle.sin(), (1 - width) * uniform(1)]
    down = [width * angle.sin() * mirror, height * angle.cos(), (1 - height) * uniform(1)]
    return _Changes(
        torch.stack(across + down, 1).view(-1, 2, 3),
        1 + uniform(_LIGHT, 1, 1, 1) + uniform(_TINT, 3, 1, 1),
        1 + uniform(_SATURATION, 1, 1, 1),
        torch.from_numpy(random.integers(count, size=count)),
        uniform(_MOST_MIXED, 1, 1, 1).abs() * (view % 2 and not is_mild),
    )
