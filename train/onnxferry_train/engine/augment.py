"""Random changes to a whole batch at once. None mirrors or crops unless it is asked to."""

import math
from collections.abc import Collection

import torch
from torch.nn import functional

from onnxferry.errors import require_choice

AUGMENTATIONS = ("shift", "rotate", "flip", "light", "erase")

_SHIFT = 1 / 28
_DEGREES = 10
_ZOOM = 0.1
_LIGHT = 0.2
_ERASED_SIDE = 0.4


def parse_augment(text: str) -> tuple[str, ...]:
    """Read a list such as `shift,flip`, or `none`."""
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        require_choice("augmentation", name, ["none", *AUGMENTATIONS])
    return tuple(name for name in AUGMENTATIONS if name in names)


def augment(images: torch.Tensor, names: Collection[str]) -> torch.Tensor:
    """Change float [N, C, H, W] images whose values are in 0..1."""
    if "flip" in names:
        images = torch.where(_uniform(images) > 0, images.flip(3), images)
    if "rotate" in names:
        images = _rotated(images)
    if "shift" in names:
        images = _shifted(images)
    if "light" in names:
        images = (images * (1 + _LIGHT * _uniform(images))).clamp_(0, 1)
    if "erase" in names:
        images = _erased(images)
    return images


def _uniform(images: torch.Tensor) -> torch.Tensor:
    """One number in -1..1 for each image."""
    return torch.rand(len(images), 1, 1, 1, device=images.device) * 2 - 1


def _shifted(images: torch.Tensor) -> torch.Tensor:
    """Move by whole pixels, repeating the edge."""
    count, _, height, width = images.shape

    def lines(side: int) -> torch.Tensor:
        most = max(1, round(side * _SHIFT))
        offsets = torch.randint(-most, most + 1, (count, 1), device=images.device)
        return (torch.arange(side, device=images.device) + offsets).clamp_(0, side - 1)

    each = torch.arange(count, device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[each, lines(height)[:, :, None], lines(width)[:, None]].permute(0, 3, 1, 2)


def _rotated(images: torch.Tensor) -> torch.Tensor:
    """Turn and zoom a little."""
    angle, zoom = _uniform(images).flatten() * math.radians(_DEGREES), 1 + _ZOOM * _uniform(images).flatten()
    cos, sin, aspect = angle.cos() * zoom, angle.sin() * zoom, images.shape[2] / images.shape[3]
    zero = torch.zeros_like(cos)
    matrix = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrix, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _erased(images: torch.Tensor) -> torch.Tensor:
    """Paint a grey box over half of the images."""
    box = _uniform(images) > 0
    for shape, side in (((-1, 1), images.shape[2]), ((1, -1), images.shape[3])):
        position = torch.linspace(-1, 1, side, device=images.device).view(shape)
        box = box & ((position - _uniform(images)).abs() < _ERASED_SIDE * (1 + _uniform(images) / 2))
    return torch.where(box, (_uniform(images) + 1) / 2, images)
