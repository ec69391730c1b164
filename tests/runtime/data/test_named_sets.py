import gzip
import hashlib
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import file_server, idx_bytes, noise

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry.data.readers.idx import PARTS, file_name
from onnxferry.data.readers.named import NAMED_SETS, SAMPLE_FOLDER

ARRAYS = dict(zip(PARTS, [noise(40, 6, 6), np.arange(40) % 10, noise(10, 6, 6, seed=1), np.arange(10)], strict=True))


def test_the_sample_is_small_and_balanced(sample):
    assert np.bincount(sample.split("train").targets).tolist() == [500] * 10
    assert np.bincount(sample.validation.targets).tolist() == np.bincount(sample.test.targets).tolist() == [100] * 10
    assert sum(path.stat().st_size for path in SAMPLE_FOLDER.iterdir()) < 3_500_000


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Makes `mnist` a tiny set on a local server, whose first mirror is gone."""
    served = tmp_path / "served"
    served.mkdir()
    for part, array in ARRAYS.items():
        (served / file_name(part)).write_bytes(gzip.compress(idx_bytes(array)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with file_server(served) as (address, _):
        url = f"{address}/"
        hashes = tuple(hashlib.sha256(idx_bytes(array)).hexdigest() for array in ARRAYS.values())
        monkeypatch.setitem(NAMED_SETS, "mnist", replace(NAMED_SETS["mnist"], sha256=hashes, urls=(url + "gone/", url)))
        yield served


def test_a_named_set_is_downloaded_once(publisher, tmp_path):
    reports = []
    data = load_data("mnist", tmp_path / "data", lambda *report: reports.append(report))
    np.testing.assert_array_equal(data.test.images[..., 0], ARRAYS["t10k-images"])
    assert [done for _, done, _ in reports] == [total for _, _, total in reports] != []
    shutil.rmtree(publisher)
    assert load_data("mnist", tmp_path / "data").fingerprint == data.fingerprint


def test_a_download_with_another_hash_is_not_kept(publisher, tmp_path):
    (publisher / file_name("t10k-images")).write_bytes(gzip.compress(idx_bytes(noise(10, 6, 6, seed=2))))
    with pytest.raises(OnnxFerryError, match="SHA-256"):
        load_data("mnist", tmp_path / "data")
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == sorted(map(file_name, PARTS[:2]))


def test_offline_the_error_says_which_files_to_put_where(publisher, tmp_path):
    shutil.rmtree(publisher)
    with pytest.raises(OnnxFerryError) as caught:
        load_data("mnist", tmp_path / "data")
    assert f"Put {', '.join(map(file_name, PARTS))} in {tmp_path / 'data'}" in str(caught.value)


def test_another_sets_files_are_not_overwritten(publisher, tmp_path):
    folder = shutil.copytree(SAMPLE_FOLDER, tmp_path / "data")
    with pytest.raises(OnnxFerryError, match="it is fashion-sample"):
        load_data("mnist", folder)
    assert load_data(folder).named_set == "fashion-sample"
