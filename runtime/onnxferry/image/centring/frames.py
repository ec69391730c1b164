"""Separate an object from the box or the ruled lines that it was written in."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image

from onnxferry.arrays import Floats, Indices
from onnxferry.image.centring.background import box_blur, from_middle
from onnxferry.image.centring.ruled_lines import Line, Mask, find_lines, runs

_SIDE = 128
_MOST_LINES = 40
_OVERLAP = 6

Places: TypeAlias = tuple[Indices, Indices]
"""Each pixel's row and column, with the skew taken out."""


@dataclass(frozen=True)
class _Content:
    """What is left without the lines.

    `marks` are the object's, and `scraps` all those in its cell. `region` is where it may lie. `spans` and `room` are
    its extent and its cell's, in the rows and then the columns.
    """

    marks: Mask
    scraps: Mask
    region: Mask
    spans: list[tuple[int, int]]
    room: list[int]
    in_one_piece: bool

    @property
    def size(self) -> int:
        return max(stop - start for start, stop in self.spans)


def unframed(grey: Floats) -> tuple[Floats, float] | None:
    """The framed object's difference from the paper, and the paper's grain. None if there is no frame."""
    if min(grey.shape) < 12:
        return None
    blur = 1 + math.ceil(_SIDE / max(grey.shape))
    for attempt, (difference, grain) in enumerate(from_middle(grey)):
        region = _inside(_contrast(difference, grain), blur, in_doubt=attempt > 0)
        if region is not None:
            return difference * (_resized(region.astype(np.float32), grey.shape) > 0.5), grain
    return None


def _inside(contrast: Floats, blur: int, in_doubt: bool) -> Mask | None:
    """Where the object lies, if there are lines round it or through it. The paper may be `in_doubt`."""
    (rows, level), (columns, upright) = (find_lines(contrast, axis, blur) for axis in (0, 1))
    places, lines = (rows, columns), level + upright
    over = _over(contrast, lines, places)
    # Any line may be one of the object's own strokes, so those in doubt are given back until the rest hold.
    while 0 < len(lines) <= _MOST_LINES:
        content = _content(contrast, over, lines, places)
        middle = min(lines, key=lambda line: _distance_from_middle(line, places))
        if content is None:
            lines.remove(middle)
        elif strokes := [line for line in lines if not _is_ruled(line, lines, content, places)]:
            lines.remove(min(strokes, key=lambda line: line.length))
        elif _is_object(content, lines, places):
            # With the wrong paper, the margin round a bold digit is a frame, and its holes lie against that.
            whole = len(lines) >= 4 and sum(_contact(line, content.scraps, places) > 0 for line in lines) <= 1
            return content.region if whole or not in_doubt else None
        elif len(lines) > 4:
            lines.remove(middle)
        else:
            break
    return None


def _contrast(difference: Floats, grain: float) -> Floats:
    """How far each pixel stands out from the paper either way, or zero, at the working size."""
    smooth = grain > 3 and max(difference.shape) > _SIDE // 2
    contrast = np.abs(box_blur(difference) if smooth else difference)
    floor = max(0.07 * float(contrast.max()), (2 if smooth else 4) * grain, 8)
    shape = tuple(max(8, round(side * _SIDE / max(contrast.shape))) for side in contrast.shape)
    # Marked before it shrinks, or a hairline would fade away.
    marks = _resized((contrast > floor).astype(np.float32), shape) > 0.45 * min(1, _SIDE / max(contrast.shape))
    return _resized(contrast, shape) * marks


def _resized(plane: Floats, shape: tuple[int, ...]) -> Floats:
    return np.asarray(Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def _band(line: Line, places: Places, margin: float = 0) -> Mask:
    return (places[line.axis] >= line.top - margin) & (places[line.axis] < line.bottom + margin)


def _over(contrast: Floats, lines: list[Line], places: Places) -> Mask:
    """Ink that shows over paler lines."""
    ceiling = np.zeros_like(contrast)
    for line in lines[:_MOST_LINES]:
        rows = places[line.axis]
        found = (contrast * (rows == np.arange(line.top - 1, line.bottom + 1)[:, None, None])).max(axis=1 + line.axis)
        usual = np.percentile(found[:, line.start : line.stop], 55, axis=1)
        usual = np.max([usual[:-2], usual[1:-1], usual[2:]], axis=0)  # The skew is known only to a row.
        ceiling += _band(line, places) * usual.take(rows - line.top, mode="clip")
    over: Mask = contrast > 0.3 * contrast.max() + ceiling
    return over


def _content(contrast: Floats, over: Mask, lines: list[Line], places: Places) -> _Content | None:
    """The object in the cell that holds the most, with any strokes that cross out of it. None if it is too slight."""
    free, crossing = np.ones_like(over), over.copy()
    for axis in (0, 1):
        free &= ~_covered(lines, axis, places)[places[axis]]
    marks = contrast > 0.35 * contrast.max(initial=0, where=free)
    clear = marks & free
    for line in lines:
        above, below = _beside(line, clear, places)
        if (crossed := _widened(above, line) & _widened(below, line)).any():
            crossing |= _band(line, places) & np.expand_dims(crossed, line.axis)
        # A stroke that runs into a line probably goes on a little way under it.
        across, depth = places[line.axis], _band(line, places)
        crossing |= depth & (across < line.top + _OVERLAP) & np.expand_dims(above, line.axis)
        crossing |= depth & (across >= line.bottom - _OVERLAP) & np.expand_dims(below, line.axis)
    left, region = clear | (marks & crossing), free | crossing
    cell = free.copy()
    spans, room = [], []
    for axis in (0, 1):
        covered = _covered(lines, axis, places)
        profile = np.bincount(places[axis][left & region], minlength=len(covered))
        if not profile[~covered].any():
            return None
        weighted = profile * np.hanning(len(profile) + 2)[1:-1]  # A neighbour's box is nearer the edge.
        first, last = max(runs(~covered), key=lambda gap: weighted[gap[0] : gap[1]].sum())
        parts = [(start, stop) for start, stop in runs(profile > 0) if start < last and stop > first]
        masses = [profile[start:stop].sum() for start, stop in parts]
        parts = [part for part, mass in zip(parts, masses, strict=True) if mass >= 0.08 * max(masses)]
        start, stop = int(parts[0][0]), int(parts[-1][1])
        region &= (places[axis] >= start - 4) & (places[axis] < stop + 4)
        cell &= (places[axis] >= first) & (places[axis] < last)
        spans.append((start, stop))
        room.append(int(max(last, stop) - min(first, start)))
    content = _Content(clear & region, clear & cell, region, spans, room, len(runs((left & region).any(axis=1))) == 1)
    return content if content.marks.any() and spans[0][1] - spans[0][0] >= 0.15 * min(room) else None


def _covered(lines: list[Line], axis: int, places: Places) -> Mask:
    covered = np.zeros(places[axis].max() + 1, bool)
    for line in lines:
        if line.axis == axis:
            covered[max(line.top, 0) : line.bottom] = True
    return covered


def _beside(line: Line, marks: Mask, places: Places) -> tuple[Mask, Mask]:
    """Where along `line` there are marks just above it, and just below it."""
    above, below = ((marks & (places[line.axis] == row)).any(axis=line.axis) for row in (line.top - 1, line.bottom))
    return np.asarray(above), np.asarray(below)


def _widened(flags: Mask, line: Line) -> Mask:
    return np.convolve(flags, np.ones(min(line.bottom - line.top + 3, len(flags))), "same") > 0


def _contact(line: Line, marks: Mask, places: Places) -> int:
    return int(np.sum(_beside(line, marks, places)))


def _distance_from_middle(line: Line, places: Places) -> float:
    """How little `line` looks like a 1 among the others."""
    return float(abs((line.top + line.bottom) / places[line.axis].max() - 1)) + (line.axis == 0)


def _joints(line: Line, lines: list[Line], places: Places) -> tuple[int, int]:
    """How many of the ends of `line` stop at a line that runs the other way, and how many of those at its end."""
    across, along = (places[1].T, places[0].T) if line.axis else places
    joints = corners = 0
    for end, outwards in ((line.start, -1), (line.stop - 1, 1)):
        at = np.abs(across[:, end] - (line.top + line.bottom) // 2).argmin()
        met = [
            other
            for other in lines
            if other.axis != line.axis
            and -2 <= outwards * (along[at, end] - (other.top + other.bottom) / 2) <= (other.bottom - other.top) / 2 + 4
            and other.start - 2 <= at <= other.stop + 2
        ]
        joints += bool(met)
        corners += any(min(at - other.start, other.stop - at) <= line.bottom - line.top for other in met)
    return joints, corners


def _is_ruled(line: Line, lines: list[Line], content: _Content, places: Places) -> bool:
    """Whether `line` is longer, or better joined to the others, than a stroke of the object would be."""
    marks, side = content.marks, content.marks.shape[1 - line.axis]
    along = np.flatnonzero(marks.any(axis=line.axis))
    overshoot = min(along[0] - line.start, line.stop - 1 - along[-1]) / line.length
    joints, corners = _joints(line, lines, places)
    held = joints + (line.start == 0) + (line.stop == side) >= 2
    longest = line.length >= 0.85 * max(other.length for other in lines if other.axis == line.axis)
    at_edge = line.top <= 0 or line.bottom >= marks.shape[line.axis]
    if not _contact(line, marks, places):
        stands_out = line.length >= min(0.62 * side, 12 * line.thickness) and content.size >= 0.2 * line.length
        return held or at_edge or (stands_out and line.length >= (0.8 if overshoot > 0 else 1) * content.size)
    # A tight crop cuts off the object as well as its strokes.
    cropped = marks[:2].any() or marks[-2:].any() or marks[:, :2].any() or marks[:, -2:].any()
    if overshoot > 0 and (joints == 2 or (held and not cropped and (at_edge or line.length >= 13 * line.thickness))):
        return True
    slender = line.length >= (6 if corners else 20 if line.axis else 11) * line.thickness  # Or it is the stem of a 4.
    return bool(longest and slender and line.length >= 1.1 * content.size and overshoot >= (0.2 if cropped else 0.06))


def _is_object(content: _Content, lines: list[Line], places: Places) -> bool:
    """Whether `content` is whole, and not the scraps or the holes of a digit whose strokes were taken for lines."""
    marks, (height, width) = content.marks, content.room
    outline = (marks[1:] != marks[:-1]).sum() + (marks[:, 1:] != marks[:, :-1]).sum()
    fill = 0.5 if content.in_one_piece else 0.22  # The holes of an 8 lie one above the other.
    solid = 2 * marks.sum() > 0.24 * outline * min(height, width) or marks.sum() > fill * height * width
    near = np.zeros((2, *marks.shape), bool)
    for line in lines:
        near[line.axis] |= _band(line, places, margin=max(3, 0.06 * min(height, width)))
    contacts = [_contact(line, content.scraps, places) for line in lines]
    # A large digit may touch every side too, but it leaves the corners empty.
    in_corners = (near[0] & near[1] & content.scraps).sum() > 0.01 * marks.sum()
    hugs = np.count_nonzero(contacts) >= 3 and sum(contacts) > (0.1 if in_corners else 0.25) * outline
    # A lone upright line in a narrow picture is the stem of a cropped 1 or 9.
    stem = marks.shape[1] < 0.68 * marks.shape[0] and len(lines) < 3 and sum(line.axis for line in lines) == 1
    return not (solid or hugs or stem or (near[0] | near[1])[marks].mean() > 0.8)
