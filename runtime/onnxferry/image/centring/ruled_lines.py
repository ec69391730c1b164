"""Find the long straight lines that run across a picture, level or a little skewed."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Floats, Indices

Mask: TypeAlias = NDArray[np.bool_]

_SLOPES = np.array(sorted(np.linspace(-0.14, 0.14, 29), key=abs))  # Up to 8 degrees, and level wins a tie.


@dataclass(frozen=True)
class Line:
    """It covers rows `top` to `bottom` and columns `start` to `stop`, each less its last. Axis 1 swaps the two."""

    axis: int
    top: int
    bottom: int
    start: int
    stop: int
    thickness: float

    @property
    def length(self) -> int:
        return self.stop - self.start


def find_lines(contrast: Floats, axis: int, blur: int) -> tuple[Indices, list[Line]]:
    """The row of each pixel once the skew is taken out, and the lines in those rows. Edges are `blur` pixels wide."""
    contrast = contrast.T if axis else contrast
    height, width = contrast.shape
    rows = np.arange(height)[:, None] + _shifts(contrast > 0, blur)
    level = np.full((rows.max() + 1, width), np.nan, np.float32)
    level[rows, np.arange(width)] = contrast
    # What lies outside counts as marked, since a skewed line may leave the picture. A hairline may stray by a row.
    marked = np.pad(level > 0, ((1, 1), (0, 0)))
    marked = marked[:-2] | marked[1:-1] | marked[2:]
    starts, stops = _longest_runs(marked | np.isnan(level))
    cover = marked.sum(axis=1)
    lengths = np.where(cover > 0, stops - starts, 0)
    longest = lengths[~np.isnan(level).any(axis=1)].max(initial=0)
    found = []
    for first, last in runs(lengths >= max(0.6 * longest, 0.15 * width)):
        # A stroke that lies along a line is shorter than the line.
        for top, bottom in (first + runs(lengths[first:last] >= 0.88 * lengths[first:last].max())).tolist():
            start, stop = int(np.median(starts[top:bottom])), int(np.median(stops[top:bottom]))
            above, below = slice(max(top - blur, 0), top), slice(bottom, bottom + blur)
            thickness, even = _section(level[above.start : below.stop, start:stop], top - above.start, bottom - top)
            # Only a very thin line can be told from a stroke unless it takes up most of the picture.
            slenderness = 1 if stop - start == width else 4 if stop - start >= 0.62 * min(height, width) else 8
            if (
                cover[top:bottom].max() > min(width / 4, 0.8 * (stop - start))
                and stop - start >= slenderness * thickness
            ):
                up, down = (int((cover[side] > 0.3 * (stop - start)).sum()) for side in (above, below))
                found.append((Line(axis, top - up, bottom + down, start, stop, thickness), even))
    lines = [line for line, even in found if even or any(_face_each_other(line, other) for other, _ in found)]
    return rows.T if axis else rows, lines


def _face_each_other(line: Line, other: Line) -> bool:
    """Like two sides of a box, which confirms one that the object or a second line crowds."""
    return (
        abs(line.top - other.top) > 0.5 * line.length
        and abs(line.start - other.start) + abs(line.stop - other.stop) <= 20
        and abs(line.length - other.length) <= 3
    )


def _section(strip: Floats, top: int, rows: int) -> tuple[float, bool]:
    """The thickness of the line at `top`, and whether it is steady and has clean edges, unlike a stroke of a pen."""
    known = np.nan_to_num(strip)
    peaks = known.max(axis=0)
    drawn = peaks > 0.3 * np.median(peaks[peaks > 0]) if peaks.any() else peaks >= 0
    sections = known[:, drawn] / np.maximum(peaks[drawn], 1)
    usual = np.median(sections, axis=1)
    thickness = max(float(usual.sum()), 1)
    if np.isnan(strip).mean() > 0.15:  # It runs off the picture, which hides its shape.
        return thickness, True
    blank = (sections < 0.3).mean(axis=1) > 0.3
    clean = all(margin.any() or len(margin) < 3 for margin in (blank[: top + 1], blank[top + rows - 1 :]))
    waver = np.percentile(np.abs(sections - usual[:, None]).sum(axis=0), 40)
    return thickness, bool(clean and waver < min(1 + 0.3 * thickness, 3))


def runs(flags: Mask) -> Indices:
    """Where each run of true values starts and stops, as [N, 2]."""
    padded = np.concatenate([[False], flags, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def _shifts(marks: Mask, blur: int) -> Indices:
    """How far to move each column down, so that most edges fall in the same rows."""
    shifts = np.rint(_SLOPES[:, None] * np.arange(marks.shape[1])).astype(np.int64)
    shifts -= shifts.min(axis=1, keepdims=True)
    edges = np.diff(marks.astype(np.int8), axis=0)
    rows, columns = np.nonzero(edges)
    # Smoothed, or the steps of a small picture's own pixels would always favour no skew.
    window, signs = np.hanning(blur + 3), edges[rows, columns]
    profiles = (np.bincount(rows + shift[columns], signs, minlength=1) for shift in shifts)
    sharpness = [np.square(np.convolve(profile, window) ** 2).sum() for profile in profiles]
    best: Indices = shifts[np.argmax(sharpness)]
    return best


def _longest_runs(level: Mask) -> tuple[Indices, Indices]:
    """Where each row's longest run starts and stops. It steps over small gaps, as in a dashed or faded line."""
    columns = np.arange(level.shape[1])
    last_mark = np.maximum.accumulate(np.where(level, columns, -len(columns)), axis=1)
    broken = columns - last_mark > max(level.shape) // 40
    last_break = np.maximum.accumulate(np.where(broken, columns, -1), axis=1)
    lengths = np.where(level, columns - last_break, 0)
    stops = lengths.argmax(axis=1) + 1
    return stops - lengths.max(axis=1), stops
