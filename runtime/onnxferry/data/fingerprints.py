"""Recognise an image, whatever its file is called and wherever it is."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Indices
from onnxferry.data.near_copies import SIDE, in_standard_orientation, near_copies

FINGERPRINT = np.dtype([("digest", "S12"), ("thumbnail", "u1", (SIDE, SIDE)), ("is_tiny", "?"), ("class_size", "<i4")])
"""Runs store these, so the fields are a file format. `digest` is of the pixels; the rest finds near copies."""

Fingerprints: TypeAlias = NDArray[Any]


def digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=12).digest()


def set_fingerprint(digests: Sequence[bytes] | NDArray[Any]) -> str:
    """One hash for many images, in any order."""
    return digest(np.sort(np.asarray(digests, FINGERPRINT["digest"])).tobytes()).hex()


def near_copy_pairs(fingerprints: Fingerprints) -> Indices:
    """[pairs, 2] rows. Of several identical images, only one appears."""
    _, rows = np.unique(fingerprints["digest"], return_index=True)
    large = rows[~fingerprints["is_tiny"][rows]]  # A tiny picture, turned, is too easily taken for another.
    searches = (
        (rows, fingerprints["thumbnail"][rows]),
        (large, in_standard_orientation(fingerprints["thumbnail"][large])),
    )
    found = [
        among[near_copies(pictures, fingerprints["class_size"][among], fingerprints["is_tiny"][among])]
        for among, pictures in searches
    ]
    return np.unique(np.concatenate(found), axis=0)


def families(count: int, keys: Iterable[Iterable[Hashable]], pairs: Indices) -> Indices:
    """A number for each row, shared by rows that have a key in common in any of `keys`, or that `pairs` joins."""
    leader = list(range(count))

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for column in keys:
        first_with: dict[Hashable, int] = {}
        for row, key in enumerate(column):
            if key != "" and (first := first_with.setdefault(key, row)) != row:
                leader[find(row)] = find(first)
    for row, other in pairs.tolist():
        leader[find(row)] = find(other)
    return np.array(list(map(find, range(count))), np.int64)
