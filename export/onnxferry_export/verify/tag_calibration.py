"""Give each tag of a multi-label model a calibrated probability and a threshold."""

from typing import Any

import numpy as np
from scipy import optimize, special

from onnxferry.arrays import Flags, Floats
from onnxferry.model.ranking import PrecisionCurve
from onnxferry.model.tasks import MultiLabel

# The spreads of the priors, which keep a tag with few images near the others, and a flawless one from certainty.
_SHARED_LOG_SCALE, _OWN_LOG_SCALE, _OFFSET = 0.5, 0.25, 1.0
_LEAST_THRESHOLD = 0.1


def calibrated_tags(logits: Floats, targets: Flags, is_held_out: bool) -> MultiLabel:
    scales, offsets = _platt_scaling(logits.astype(float), targets)
    if not is_held_out:  # Images that the weights have learned by heart are no reason for more confidence.
        scales, offsets = scales.clip(max=1), offsets / scales.clip(min=1)
    # For calibrated probabilities, the best threshold is half the best F1 (Lipton and others, 2014). That varies far
    # less than the score at which a few images happen to peak.
    thresholds = [
        max(_LEAST_THRESHOLD, PrecisionCurve.of(scores, has_tag).best_f1 / 2) if has_tag.any() else 0.5
        for scores, has_tag in zip(logits.T, targets.T, strict=True)
    ]
    return MultiLabel(tuple(scales.tolist()), tuple(offsets.tolist()), tuple(thresholds))


def _platt_scaling(logits: Any, targets: Flags) -> tuple[Any, Any]:
    tags = logits.shape[1]
    spreads = np.repeat([_SHARED_LOG_SCALE, _OWN_LOG_SCALE, _OFFSET], [1, tags, tags])

    def unpacked(values: Any) -> tuple[Any, Any]:
        return np.exp(values[0] + values[1 : 1 + tags]), values[1 + tags :]

    def loss(values: Any) -> tuple[float, Any]:
        scales, offsets = unpacked(values)
        log_odds = logits * scales + offsets
        errors = special.expit(log_odds) - targets
        by_scale = (errors * logits).sum(axis=0) * scales
        gradient = np.concatenate([[by_scale.sum()], by_scale, errors.sum(axis=0)]) + values / spreads**2
        return (np.logaddexp(0, log_odds) - targets * log_odds).sum() + np.square(values / spreads).sum() / 2, gradient

    bounds = [(-8, 8)] * (1 + tags) + [(None, None)] * tags
    return unpacked(optimize.minimize(loss, np.zeros(len(spreads)), jac=True, bounds=bounds, method="L-BFGS-B").x)
