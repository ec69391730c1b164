"""SmoothQuant: rescale each channel that a layer reads, so that a few large ones do not take all the levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxferry_export.graph.editing import Array

_STRENGTH = 0.5
"""How much of the channels' spread moves into the weights."""
_LEAST_SHARE = 0.01  # A channel that calibration never woke may still wake.
_ERROR_WORTH_A_NODE = 0.002
_TOKENS_FOR_ERROR = 256


@dataclass(frozen=True)
class TokenStatistics:
    """What a layer reads on the calibration images."""

    sample: Array
    low: Array
    high: Array
    """Of each channel, over every token."""

    @property
    def step(self) -> float:
        return max(1e-12, float(self.high.max(initial=0) - self.low.min(initial=0))) / 255

    @property
    def zero_point(self) -> int:
        return round(-float(self.low.min(initial=0)) / self.step)


@dataclass(frozen=True)
class Smoothing:
    """The layer is to read `(x - shift) / divisor`."""

    shift: Array
    divisor: Array
    result: TokenStatistics
    error: float
    """What rounding that to 8 bits adds to the layer's outputs, as a share of their usual variance."""


def smoothing_divisor(reach: Array, weights: Sequence[Array]) -> Array:
    """For channels of those magnitudes, and the [outputs, channels, ...] weights of the layers that mix them."""
    reach = reach.clip(min=_LEAST_SHARE * reach.max() + 1e-12)
    if not weights:
        return np.asarray(reach / reach.max())
    rows = [np.abs(weight).reshape(*weight.shape[:2], -1).max(axis=2) for weight in weights]
    use = np.sqrt(np.square(np.concatenate([row / (row.max(axis=1, keepdims=True) + 1e-30) for row in rows])).mean(0))
    divisor = reach**_STRENGTH / use.clip(min=_LEAST_SHARE * use.max() + 1e-12) ** (1 - _STRENGTH)
    return np.asarray(divisor / divisor.max())


def choose_smoothing(seen: TokenStatistics, weights: Sequence[Array], is_free: bool) -> Smoothing:
    """Unless it `is_free`, smoothing costs a node and cannot shift, so it is used only where it helps much."""
    weight = np.concatenate(weights)
    outputs = seen.sample[:_TOKENS_FOR_ERROR] @ weight.T
    # By medians, since the few huge tokens that make a layer hard to quantize would also hide that it is.
    variance = float(np.median(np.square(outputs - np.median(outputs, axis=0)).sum(axis=1))) + 1e-30

    def smoothing(shift: Array, divisor: Array) -> Smoothing:
        result = TokenStatistics(*((each - shift) / divisor for each in (seen.sample, seen.low, seen.high)))
        return Smoothing(shift, divisor, result, result.step**2 / 12 * np.square(weight * divisor).sum() / variance)

    shift = (seen.low + seen.high) / 2 * is_free
    reach = np.maximum(seen.high - shift, shift - seen.low)
    smoothed = smoothing(shift, smoothing_divisor(reach, weights))
    if is_free:
        return smoothed
    plain = smoothing(shift, np.ones_like(shift))
    return smoothed if plain.error - smoothed.error > _ERROR_WORTH_A_NODE else plain
