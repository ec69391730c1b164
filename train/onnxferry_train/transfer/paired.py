"""Compare two models by the same images, given which of them each gets right."""

import math

import numpy as np

from onnxferry.arrays import Flags, Indices

MARGIN = 0.01
"""A model that loses no more than this share of the images counts as being as accurate."""

_UNSEEN_LOSSES = 3  # With no loss in n images, the rate may still be 3/n.
_ONE_SIDED_95 = 1.645

ENOUGH_TO_COMPARE = round(_UNSEEN_LOSSES / MARGIN)


def is_shown_as_accurate(right: Flags, reference: Flags, targets: Indices) -> bool:
    """Whether it is within the margin with 95% confidence, and not at the cost of the rare classes."""
    lost, gained = int((reference & ~right).sum()), int((right & ~reference).sum())
    most_lost = lost - gained + max(_UNSEEN_LOSSES, _ONE_SIDED_95 * math.sqrt(lost + gained))
    counts = np.bincount(targets)
    recall_lost = np.bincount(targets, reference.astype(float) - right)[counts > 0] / counts[counts > 0]
    return most_lost <= MARGIN * len(right) and bool(recall_lost.mean() <= MARGIN)


def is_clearly_better(right: Flags, reference: Flags) -> bool:
    """Whether it gains more than a standard error."""
    lost, gained = int((reference & ~right).sum()), int((right & ~reference).sum())
    return gained - lost > math.sqrt(lost + gained)
