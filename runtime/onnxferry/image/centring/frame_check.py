"""Notice a frame in a picture of the model's size with a dark border, which would else be used as it is.

Every prediction comes this way, so a few probes with bytes methods, which are quicker than any NumPy call, let nearly
all of MNIST and Fashion-MNIST by. Places are given in a picture of 28x28, and scaled to others.
"""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.centring.ruled_lines import runs

_SIDE = 28
_DARK = bytes(range(32))
_PAPER = 96


def frame_probe(shape: tuple[int, ...]) -> Callable[[bytes], bool]:
    """A test of whether the flattened image might be framed."""
    height, width = shape[:2]
    step = math.prod(shape[2:])

    def at(row: int, column: int) -> int:
        return ((2 * row + 1) * height // (2 * _SIDE) * width + (2 * column + 1) * width // (2 * _SIDE)) * step

    def across(row: int, first: int, last: int) -> slice:
        return slice(at(row, first), at(row, last) + 1, step)

    def down(column: int, first: int, last: int) -> slice:
        return slice(at(first, column), at(last, column) + 1, width * step)

    inner, outer, corners = ([at(y, x) for y in (n, 27 - n) for x in (n, 27 - n)] for n in (5, 3, 0))
    top, bottom, left, right = (cut(place, 0, 27) for cut in (across, down) for place in (1, 26))
    margins = [
        ([cut(place, *margin) for place in (3, 24, 13, 8, 19)], other(next_in, 5, 22))
        for cut, other in ((across, down), (down, across))
        for margin, next_in in (((0, 5), 6), ((22, 27), 21))
    ]

    def might_be_framed(levels: bytes) -> bool:
        a, b, c, d = corners
        if levels[a] > _PAPER or levels[b] > _PAPER or levels[c] > _PAPER or levels[d] > _PAPER:
            return True
        a, b, c, d = outer
        if levels[a] > _PAPER and levels[b] > _PAPER and levels[c] > _PAPER and levels[d] > _PAPER:
            return True
        a, b, c, d = inner
        if (levels[a] > _PAPER) + (levels[b] > _PAPER) + (levels[c] > _PAPER) + (levels[d] > _PAPER) >= 3:
            # A product reaches two opposite sides, as the paper in a thick frame does not.
            return not (
                (levels[top].lstrip(_DARK) and levels[bottom].lstrip(_DARK))
                or (levels[left].lstrip(_DARK) and levels[right].lstrip(_DARK))
            )
        # A light line lies in one of the margins from end to end, with dark inside it.
        for cuts, inside in margins:
            for cut in cuts:
                if not levels[cut].lstrip(_DARK):
                    break
            else:
                if len(levels[inside].translate(None, _DARK)) <= 0.6 * len(levels[inside]):
                    return True
        return False

    return might_be_framed


def is_framed(pixels: Pixels) -> bool:
    """Whether `pixels` show a digit on paper in a dark frame, or on a dark board beside a light line."""
    plane = np.atleast_3d(pixels)[..., 0]
    if plane.shape != (_SIDE, _SIDE):
        plane = np.asarray(Image.fromarray(plane).resize((_SIDE, _SIDE), Image.Resampling.BOX))
    grey = plane.astype(np.float32)
    turns = np.array([grey, grey[::-1], grey.T, grey.T[::-1]])  # With each side in turn at the top.
    middle = np.sort(grey[5:-5, 5:-5], axis=None)
    dim, bright = middle[len(middle) // 3], middle[len(middle) * 3 // 4]
    return (bright > _PAPER and _is_written_sheet(turns, bright)) or (dim < _PAPER and _has_light_line(turns, dim))


def _is_written_sheet(turns: Floats, paper: float) -> bool:
    """Even paper with straight edges and a tall dark mark, which no bag or printed shirt quite is."""
    light = turns > 0.6 * paper
    inner, depths = turns[0, 5:-5, 5:-5], light.argmax(axis=1)
    if (np.abs(inner - paper) < 0.12 * paper).sum() < 0.65 * light[0, 5:-5, 5:-5].sum():
        return False
    top, bottom, left, right = np.sort(depths[:, 7:-7])[:, 3].tolist()
    ink = turns[0, top + 1 : _SIDE - bottom - 1, left + 1 : _SIDE - right - 1] < 0.55 * paper
    tall = any(stop - start >= 7 for start, stop in runs(ink[:, 3:-3].sum(axis=1) > 0).tolist())
    if min(ink.shape) < 15 or not tall:
        return False
    if light[0, 0, [0, -1]].any() or light[:, 0].mean() > 0.45:  # No product covers a top corner or half the border.
        return True
    sheet = light[0, top : _SIDE - bottom, left : _SIDE - right]
    if min(top, bottom, left, right) > 0 and sheet[[0, 0, -1, -1], [0, -1, 0, -1]].all():  # Framed all round.
        return True
    straight = 0
    for depth, (first, last) in zip(depths, [(left, right)] * 2 + [(top, bottom)] * 2, strict=True):
        edge = depth[first + 2 : _SIDE - last - 2]
        steps = np.diff(edge)
        straight += bool(steps.size) and (np.abs(steps).sum() == abs(steps.sum()) <= 3 or edge.max() <= 1)
    # A digit may touch the frame, but is one piece. The gaps under a shirt's arms are two.
    may_touch = 0 if len(runs(ink.sum(axis=0) > 1)) > 1 else 2 if max(top, bottom, left, right) <= 2 else 1
    return bool(straight >= 4 - may_touch and ink.mean() < 0.4)


def _has_light_line(turns: Floats, board: float) -> bool:
    """A thin, even line along a margin, with bare board and a tall mark beside it, unlike the sole of a shoe."""
    lifted = (turns - board).clip(min=0)
    margins = lifted[:, :6, 4:-4]
    peaks, masses = np.sort(margins.max(axis=1)), np.sort(margins.sum(axis=1))
    whole = peaks[:, 0] > 24
    even = (masses[:, 0] > 0.8 * masses[:, 9]) & (masses[:, 9] < 5 * peaks[:, 9]) & whole
    if not even.any():
        return False
    bare = (lifted[:, 5:9, 5:-5] < 20).mean(axis=2).max(axis=1) > 0.5
    inner = lifted[0, 5:-5, 5:-5]
    mark = inner > max(48, 0.5 * inner.max())
    # A product reaches the picture's edges, where only lines should.
    reaches = (lifted[:, :3, 5:-5] > 24).any(axis=(1, 2)) & ~(whole & bare)
    closed = (even & bare).sum() >= 3
    alone = (even & bare).any() and (closed or not reaches.any())
    return bool(alone and (inner < 20).mean() > 0.4 and mark.any(axis=1).sum() >= 7)
