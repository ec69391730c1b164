import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import idx_bytes, noise

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry.data.readers.idx import PARTS, file_name, read_idx
from onnxferry.data.readers.named import SAMPLE_FOLDER

ARRAYS = dict(zip(PARTS, [noise(40, 6, 6), np.arange(40) % 10, noise(10, 6, 6, seed=1), np.arange(10)], strict=True))


def test_idx_files_with_a_named_sets_hashes_are_that_set(tmp_path, sample):
    for part in PARTS:
        content = gzip.decompress((SAMPLE_FOLDER / file_name(part)).read_bytes())
        (tmp_path / file_name(part).removesuffix(".gz").replace("-idx", ".idx").upper()).write_bytes(content)
    data = load_data(tmp_path)
    assert (data.named_set, data.labels) == ("fashion-sample", sample.labels)


def test_other_idx_files_have_numbered_classes(tmp_path):
    for part, array in ARRAYS.items():
        (tmp_path / file_name(part)).write_bytes(idx_bytes(array + 1 if "labels" in part else array))
    data = load_data(tmp_path)
    assert data.labels == tuple(map(str, range(1, 11)))
    assert data.relabelled(list("-abcdefghij")).test.targets.tolist() == list(range(1, 11))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an IDX file of images"),
        (idx_bytes(np.arange(20)), "not an IDX file of images"),
        (idx_bytes(noise(4, 4, 4))[:-1], "shorter"),
        (idx_bytes(noise(4, 4, 4)) + b"x", "longer"),
        (gzip.compress(idx_bytes(noise(9, 9, 9)))[:-30], "Cannot read"),
        (bytes([0, 0, 8, 3]) + b"\xff" * 12, "2 GB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_idx_file_is_named(tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(OnnxFerryError, match=cause) as caught:
        read_idx(tmp_path / "bad", "train-images")
    assert "bad" in str(caught.value)


@given(st.sampled_from([b"", b"\0\0\x08\x01", b"\0\0\x08\x01\0\0\0\x02", b"\x1f\x8b"]), st.binary(max_size=12))
def test_idx_parses_or_raises_our_error(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "fuzz.idx"
    path.write_bytes(start + rest)
    try:
        array = read_idx(path, "train-labels").array
    except OnnxFerryError:
        return
    assert idx_bytes(array) == start + rest


@pytest.mark.parametrize(("prefix", "is_transposed"), [("emnist-letters-", True), ("", False)])
def test_emnist_is_turned_upright(tmp_path, prefix, is_transposed):
    upright = noise(10, 28, 28)
    (tmp_path / f"{prefix}test-images-idx3-ubyte").write_bytes(
        idx_bytes(upright.swapaxes(1, 2) if is_transposed else upright)
    )
    (tmp_path / f"{prefix}test-labels-idx1-ubyte").write_bytes(idx_bytes(np.arange(10)))
    np.testing.assert_array_equal(load_data(tmp_path).test.images[..., 0], upright)
