"""Tell the paper from what is on it."""

from collections.abc import Iterator

import numpy as np

from onnxferry.arrays import Floats


def from_border(grey: Floats) -> tuple[Floats, float]:
    """The difference from the background as the border shows it, and the background's grain."""
    levels = _border(grey)
    # From neighbours' differences, which neither shading nor an object on the border inflates much.
    grain = np.percentile(np.abs(np.diff(levels)), 75) / 1.63
    # An object that fills the frame covers most of the border, but leaves it pure black or white.
    for level in (0, 255):
        if np.mean(np.abs(levels - level) <= 2) > 0.3:
            return grey - level, grain
    terms = _terms(grey)
    return grey - terms @ _fit(_border(terms), levels, tolerance=3), grain


def from_middle(grey: Floats) -> Iterator[tuple[Floats, float]]:
    """The same for each background that the middle suggests, likeliest first, since a frame may cover the border."""
    middle = tuple(slice(side // 7, side - side // 7, 1 + side // 64) for side in grey.shape)
    terms, levels = _terms(grey), grey[middle]
    light = levels >= (levels.min() + levels.max()) / 2
    for paper in sorted((light, ~light), key=np.count_nonzero, reverse=True):
        if paper.mean() >= 0.3:
            difference = grey - terms @ _fit(terms[middle][paper], levels[paper], tolerance=2)
            yield difference, 1.48 * float(np.median(np.abs(difference[middle][paper])))


def box_blur(plane: Floats) -> Floats:
    padded = np.pad(plane, 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    blurred: Floats = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    return blurred


def _terms(grey: Floats) -> Floats:
    down, across = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in grey.shape), indexing="ij")
    return np.stack([np.ones_like(grey), down, across, down * across], axis=-1)


def _fit(terms: Floats, levels: Floats, tolerance: float) -> Floats:
    """The weights of a smooth surface through most of `levels`, since paper is rarely lit evenly."""
    fitted = np.full_like(levels, np.median(levels))
    for _ in range(3):
        misfit = np.abs(levels - fitted)
        clear = misfit <= tolerance * np.median(misfit) + 1
        weights: Floats = np.linalg.lstsq(terms[clear], levels[clear], rcond=None)[0]
        fitted = terms @ weights
    return weights


def _border(plane: Floats) -> Floats:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
