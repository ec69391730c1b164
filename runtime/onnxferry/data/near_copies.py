"""Find pictures that are copies of one another: resized, recompressed, slightly cropped or brightened.

Each picture is a small grey thumbnail. Its coarse pattern proposes a few neighbours, and each such pair is then
aligned and compared in detail. Handwriting or a fixed camera gives many distinct pictures that look alike, so a
pair must also be far closer than either is to the rest of its class.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from onnxferry.arrays import Flags, Floats, Indices, Pixels

SIDE = 16
LARGEST_TINY_SIDE = 48

_FREQUENCIES = 6
_LEAST_RANK, _MOST_RANK = 4, 32  # Of the neighbour that stands for the rest of the class.
_MOST_MISMATCH = 0.1
_SHARE_OF_TYPICAL_MISMATCH = 0.18
_ENOUGH_FOREGROUND, _ENOUGH_FOREGROUND_IF_TINY = 0.5, 1.15
_ENOUGH_UNALIGNED = 0.3
_EXHAUSTIVE_UP_TO, _LEAF_SIZE, _TREES = 4096, 512, 8
_ALIGNMENT_STEPS = 3
_MOST_WARP = np.array([1.2, 0.13, 1.2, 0.13], np.float32)[:, None]  # Shift and zoom, down and across, of each.
_PAIRS_AT_ONCE = 256
_OFFSETS = np.arange(SIDE, dtype=np.float32) - np.float32((SIDE - 1) / 2)


def thumbnail(image: Image.Image) -> Pixels:
    levels = np.asarray(image.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return _stretched(levels)


def thumbnails(images: Pixels) -> Pixels:
    """`thumbnail` for grey [N, H, W] arrays, all at once."""
    down, across = (
        np.asarray(Image.fromarray(np.eye(side, dtype=np.float32)).resize((side, SIDE), Image.Resampling.BILINEAR))
        for side in images.shape[1:]
    )
    parts = np.array_split(images, max(1, images.size // 2**20))
    return np.concatenate([_stretched(down @ part.astype(np.float32) @ across.T) for part in parts])


def near_copies(pictures: Pixels, class_sizes: Indices, is_tiny: Flags) -> Indices:
    """[pairs, 2] rows of `pictures`, which are thumbnails, given the size of each one's class and of its original."""
    ranks = (class_sizes // 2).clip(_LEAST_RANK, _MOST_RANK)
    pairs, typical = _proposals(_patterns(pictures), ranks)
    mismatch = _mismatches(pictures, pairs)
    pairs, mismatch = pairs[mismatch < _MOST_MISMATCH], mismatch[mismatch < _MOST_MISMATCH]
    rows = np.unique(pairs)
    allowed = np.zeros(len(pictures))
    to_typical = _mismatches(pictures, np.stack([rows, typical[rows]], axis=1))
    allowed[rows] = np.where(typical[rows] == rows, 1, to_typical) * _SHARE_OF_TYPICAL_MISMATCH
    # Two outlines on a blank page can match by chance, the more so if they never had finer detail.
    enough = np.where(is_tiny[rows], _ENOUGH_FOREGROUND_IF_TINY, _ENOUGH_FOREGROUND)
    allowed[rows] *= (_foreground_share(pictures[rows]) / enough).clip(max=1) ** 3
    # So can two straight lines or two gradients, which only their rows and columns tell apart.
    allowed[rows] *= (_unaligned_share(pictures[rows]) / _ENOUGH_UNALIGNED).clip(max=1) ** 2
    copies: Indices = pairs[mismatch < allowed[pairs].min(axis=1)]
    return copies


def in_standard_orientation(pictures: Pixels) -> Pixels:
    """Mirrored and turned until each is lightest towards the bottom, then the right: the same for all eight ways."""
    down, across = (pictures.mean(axis=axis, dtype=np.float32) @ _OFFSETS for axis in (2, 1))
    pictures = np.where((down < 0)[:, None, None], pictures[:, ::-1], pictures)
    pictures = np.where((across < 0)[:, None, None], pictures[:, :, ::-1], pictures)
    return np.where((np.abs(down) < np.abs(across))[:, None, None], pictures.swapaxes(1, 2), pictures)


def _stretched(levels: Floats) -> Pixels:
    darkest, span = levels.min(axis=(-2, -1), keepdims=True), np.ptp(levels, axis=(-2, -1), keepdims=True)
    return np.asarray((levels - darkest) * (255 / span.clip(min=1)) + 0.5, np.uint8)


def _foreground_share(pictures: Pixels) -> Floats:
    black, white = (flags.mean(axis=(1, 2), dtype=np.float32) for flags in (pictures <= 4, pictures >= 251))
    share: Floats = 1 - np.maximum(black, white)
    return share


def _unaligned_share(pictures: Pixels) -> Floats:
    """The share of the edges that does not run along a whole row or column."""
    down, across = (np.diff(pictures.astype(np.float32), axis=axis) for axis in (1, 2))
    unaligned = down.var(axis=2).sum(axis=1) + across.var(axis=1).sum(axis=1)
    everything = np.square(down).mean(axis=2).sum(axis=1) + np.square(across).mean(axis=1).sum(axis=1)
    return np.asarray(unaligned / (everything + 1))


def _patterns(pictures: Pixels) -> Floats:
    """The lowest cosine frequencies as unit vectors. The very lowest, which many photos share, count for less."""
    cosines = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).ravel() ** 0.5
    return _unit(
        pictures.reshape(len(pictures), SIDE * SIDE) @ (np.kron(cosines, cosines).T * weights).astype(np.float32)
    )


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-3), np.float32)


def _proposals(patterns: Floats, ranks: Indices) -> tuple[Indices, Indices]:
    """The pairs that are worth aligning, and each picture's neighbour of that rank, or itself if there is none."""
    typical, reach = np.arange(len(patterns)), np.full(len(patterns), np.inf, np.float32)
    found = [np.empty((0, 2), np.int64)]
    for rows in _neighbourhoods(patterns):
        distances = 1 - patterns[rows] @ patterns[rows].T
        np.fill_diagonal(distances, -1)
        for rank in np.unique(ranks[rows][ranks[rows] < len(rows)]).tolist():
            at = np.flatnonzero(ranks[rows] == rank)
            neighbours = distances[at].argpartition(rank, axis=1)[:, rank]
            nearer = distances[at, neighbours] < reach[rows[at]]
            at, neighbours = at[nearer], neighbours[nearer]
            typical[rows[at]], reach[rows[at]] = rows[neighbours], distances[at, neighbours]
        close = np.argwhere(distances < _radius(reach[rows])[:, None])
        found.append(rows[close[close[:, 0] < close[:, 1]]])
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
    distances = 1 - np.einsum("ij,ij->i", patterns[pairs[:, 0]], patterns[pairs[:, 1]])
    return pairs[distances < _radius(reach)[pairs].min(axis=1)], typical


def _radius(reach: Floats) -> Floats:
    """How far a copy's pattern may be: less where patterns are crowded."""
    return np.asarray((reach * (0.05 + 2 * reach).clip(max=0.75)).clip(max=0.5), np.float32)


def _neighbourhoods(patterns: Floats) -> Iterator[Indices]:
    """The leaves of random projection trees, so that the work grows as N log N. Close patterns share some leaf."""
    # Blank pictures have no pattern, and so no neighbours.
    rows = np.flatnonzero(np.square(patterns).sum(axis=1) > 0.5)
    if len(rows) <= _EXHAUSTIVE_UP_TO:
        yield rows
        return
    depth = int(np.ceil(np.log2(len(rows) / _LEAF_SIZE)))
    for tree in range(_TREES):
        leaves = [rows]
        for direction in np.random.default_rng(tree).standard_normal((depth, patterns.shape[1]), np.float32):
            heights = patterns @ direction
            leaves = [half for leaf in leaves for half in np.array_split(leaf[heights[leaf].argsort()], 2)]
        yield from leaves


def _mismatches(pictures: Pixels, pairs: Indices) -> Floats:
    parts = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1) if len(pairs) else []
    return np.concatenate([np.empty(0, np.float32), *(_mismatch(pictures[part.T]) for part in parts)])


def _mismatch(pairs: Pixels) -> Floats:
    """For [2, N, SIDE, SIDE]: one minus the correlation of their edges, once Gauss-Newton steps have aligned them."""
    count, planes = pairs.shape[1], pairs.astype(np.float32)
    warp = np.zeros((4, count), np.float32)
    for _ in range(_ALIGNMENT_STEPS):
        one, other = _warped(planes[0], warp), _warped(planes[1], -warp)
        down, across = np.gradient(one + other, axis=(1, 2))
        slopes = np.stack([down, down * _OFFSETS[:, None], across, across * _OFFSETS], axis=1)
        slopes, gap = slopes[..., 1:-1, 1:-1].reshape(count, 4, -1), (other - one)[:, 1:-1, 1:-1].reshape(count, -1, 1)
        step = np.linalg.solve(slopes @ slopes.swapaxes(1, 2) + 1e-4 * np.eye(4, dtype=np.float32), slopes @ gap)
        warp = (warp + step[..., 0].T).clip(-_MOST_WARP, _MOST_WARP)
    mismatch: Floats = 1 - (_edges(_warped(planes[0], warp)) * _edges(_warped(planes[1], -warp))).sum(axis=1)
    return mismatch


def _warped(planes: Floats, warp: Floats) -> Floats:
    """Shifted, zoomed and a little blurred, with brightness and contrast taken out."""
    sources = (_OFFSETS * (1 + warp[1::2, :, None]) + warp[::2, :, None]).clip(_OFFSETS[0], _OFFSETS[-1])
    weights = np.exp(-2 * np.square(sources[..., None] - _OFFSETS).clip(max=8))
    down, across = weights / weights.sum(axis=-1, keepdims=True)
    rows = (down @ planes @ across.swapaxes(1, 2)).reshape(len(planes), -1)
    return _unit(rows - rows.mean(axis=1, keepdims=True)).reshape(planes.shape)


def _edges(planes: Floats) -> Floats:
    """Without the border, which a crop changes."""
    steps = (np.diff(planes, axis=axis)[:, 1:-1, 1:-1].reshape(len(planes), -1) for axis in (1, 2))
    return _unit(255 * np.hstack(list(steps)))
