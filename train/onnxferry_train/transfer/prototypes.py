"""The outlier score of a pretrained model: how near an image is to the nearest of a few prototypes of each class.

The largest logit tells a new class of the right kind fairly well, and a picture of anything else badly. With the
distance to the training images it is the reverse. Their sum is better than either at both.
"""

import torch
from torch import nn
from torch.nn import functional

from onnxferry_train.models.head import give_prototypes

_MOST_IN_ALL, _MOST_PER_CLASS = 160, 16
_IMAGES_PER_PROTOTYPE, _LEAST_IMAGES = 5, 3
_ITERATIONS = 8
_LEAST_SPREAD_OF_LOGITS, _LEAST_SPREAD = 1.5, 0.02  # Training images differ less than new ones will.


def prototype_counts(targets: torch.Tensor) -> torch.Tensor:
    """The most that each class gets."""
    counts: torch.Tensor = targets.unique(return_counts=True)[1]
    return (counts // _IMAGES_PER_PROTOTYPE).clamp(max=min(_MOST_PER_CLASS, _MOST_IN_ALL // len(counts))).clamp(min=1)


@torch.no_grad()
def add_prototypes(module: nn.Module, features: torch.Tensor, targets: torch.Tensor) -> int:
    """Give the module's head its prototypes, and return how many."""
    directions = functional.normalize(features)
    classes = directions[targets.argsort(stable=True)].split(targets.unique(return_counts=True)[1].tolist())
    prototypes = torch.cat(list(map(_k_means, classes, prototype_counts(targets).tolist())))
    head = give_prototypes(module, len(prototypes))
    largest, nearest = head(features).amax(1), (directions @ prototypes.T).amax(1)
    # So that the two count alike.
    weight = largest.std(correction=0).clamp(min=_LEAST_SPREAD_OF_LOGITS) / nearest.std(correction=0).clamp(
        min=_LEAST_SPREAD
    )
    head.prototypes.copy_(weight * prototypes)
    if head.bias is not None:
        head.bias.sub_(weight * nearest.mean())
    return len(prototypes)


def _k_means(directions: torch.Tensor, count: int) -> torch.Tensor:
    """Unit-length centres. None stands for one image alone, unless that is all there is."""
    centres = directions[torch.linspace(0, len(directions) - 1, count).long()]
    for _ in range(_ITERATIONS):
        members = functional.one_hot((directions @ centres.T).argmax(1), len(centres)).T.float()
        sizes = members.sum(1)
        centres = functional.normalize(members[sizes >= min(_LEAST_IMAGES, int(sizes.max()))] @ directions)
    return centres
