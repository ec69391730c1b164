"""Teach a trained model to lower all its logits for an image that is unlike its data.

The runtime calls an image unfamiliar when its largest logit is low, but training with smoothed labels
leaves that logit a poor guide. So a linear score is fitted on the head's features, to tell real images
from synthetic outliers, and added to every logit alike. No label or probability changes.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from onnxferry.image.preprocessing import Preprocessing
from onnxferry_train.engine.batches import Batches
from onnxferry_train.models.head import head_of
from onnxferry_train.transfer.features import features_of
from onnxferry_train.transfer.linear import fit_linear
from onnxferry_train.transfer.scenes import collage, page

_PIXELS = 48 * 224 * 224
_MOST_IMAGES = 2400
_BATCH = 28
_IMAGES_PER_SCENE = 5


@torch.no_grad()
def add_outlier_score(module: nn.Module, training: Batches, preprocessing: Preprocessing, seed: int) -> None:
    torch.manual_seed(seed)
    head = head_of(module)[1]
    area = training.images(np.arange(1))[0, 0].numel()
    rows = np.random.default_rng(0).permutation(len(training))[: min(_MOST_IMAGES, max(_BATCH, _PIXELS // area))]
    groups = np.array_split(rows, max(1, len(rows) // _BATCH))
    real = features_of(module, (training.normalise(training.images(group)) for group in groups))
    made = [synthetic_outliers(training.images(group)) for group in groups]
    made += _scenes(len(rows) // _IMAGES_PER_SCENE, preprocessing, seed).to(real.device).split(_BATCH)
    outliers = features_of(module, map(training.normalise, made))
    is_real = torch.arange(len(real) + len(outliers), device=real.device) < len(real)
    weight, bias = fit_linear(torch.cat([real, outliers]), is_real.long(), 2, inverse_l2=3)
    head.weight += (weight[1] - weight[0]).view(1, *head.weight.shape[1:])
    if head.bias is not None:
        head.bias += bias[1] - bias[0]


def synthetic_outliers(images: torch.Tensor) -> torch.Tensor:
    """One generated image for each real one: clouds, blots, strokes, blanks, and scrambles of the real ones."""
    return torch.stack([_KINDS[index % len(_KINDS)](images, index) for index in range(len(images))])


def _scenes(count: int, preprocessing: Preprocessing, seed: int) -> torch.Tensor:
    """Brought to the model's size as a user's pictures are: the centred style makes an object of anything."""
    random = np.random.default_rng(seed)
    pixels = [preprocessing.apply((page, page, collage)[index % 3](random)) for index in range(max(1, count))]
    scenes = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 255
    return torch.cat([scenes, scenes.flip(3), scenes.flip(2)])  # Drawing them is slow.


def _clouds(images: torch.Tensor, index: int, finest: float = 1.0) -> torch.Tensor:
    """Noise of any grain, from a few patches to single pixels."""
    cells = [max(2, round(side ** float(torch.empty(1).uniform_(0.2, finest)))) for side in images.shape[2:]]
    coarse = torch.rand(1, images.shape[1], *cells, device=images.device)
    return functional.interpolate(coarse, images.shape[2:], mode="bilinear")[0]


def _blots(images: torch.Tensor, index: int) -> torch.Tensor:
    return (_clouds(images, index)[:1] > 0.3 + 0.4 * float(torch.rand(1))) * _blank(images, index)


def _strokes(images: torch.Tensor, index: int) -> torch.Tensor:
    """A cloud's contour lines, fading towards the frame."""
    lines = (1.5 - (_clouds(images, index, finest=0.5) - 0.5).abs() / 0.05).clamp(0, 1)
    down, across = (torch.hann_window(side, periodic=False, device=images.device) for side in images.shape[2:])
    return lines * (8 * down[:, None] * across - 1).clamp(0, 1)


def _blank(images: torch.Tensor, index: int) -> torch.Tensor:
    colour = (1.4 * torch.rand(images.shape[1], 1, 1, device=images.device) - 0.2).clamp(0, 1)
    return colour.expand_as(images[index])


def _noise(images: torch.Tensor, index: int) -> torch.Tensor:
    return (_blank(images, index) + 0.5 * float(torch.rand(1)) * torch.randn_like(images[index])).clamp(0, 1)


def _rolled(images: torch.Tensor, index: int) -> torch.Tensor:
    return images[index].roll(
        [int(side * float(torch.empty(1).uniform_(0.25, 0.75))) for side in images.shape[2:]], (1, 2)
    )


def _overlaid(images: torch.Tensor, index: int) -> torch.Tensor:
    return images[torch.randint(len(images), (4,))].amax(0)


_KINDS = (_clouds, _blots, _strokes, _blank, _noise, _rolled, _overlaid)
