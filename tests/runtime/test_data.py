import gzip
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import class_folders, encoded, file_server, idx_bytes, noise, save

from onnxferry import OnnxFerryError, Preprocessing
from onnxferry.data import load_data, store
from onnxferry.data.dataset import SPLITS
from onnxferry.data.readers.csv_list import list_csv
from onnxferry.data.readers.idx import PARTS, file_name, read_idx
from onnxferry.data.readers.named import NAMED_SETS, SAMPLE_FOLDER
from onnxferry.model.labels import read_labels

ARRAYS = dict(zip(PARTS, [noise(40, 6, 6), np.arange(40) % 10, noise(10, 6, 6, seed=1), np.arange(10)], strict=True))


def members(data):
    return {
        split: sorted(Path(name).parent.name + Path(name).name for name in data.split(split).images) for split in SPLITS
    }


def test_the_sample_is_small_and_balanced(sample):
    assert np.bincount(sample.split("train").targets).tolist() == [500] * 10
    assert np.bincount(sample.validation.targets).tolist() == np.bincount(sample.test.targets).tolist() == [100] * 10
    assert sum(path.stat().st_size for path in SAMPLE_FOLDER.iterdir()) < 3_500_000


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


def test_clutter_makes_no_class_and_bad_files_are_named(tmp_path, caplog):
    class_folders(tmp_path, {"cat": 5, "dog": 5, ".ipynb_checkpoints": 1, "__MACOSX": 1, "cat/.ipynb_checkpoints": 1})
    (tmp_path / "empty class").mkdir()
    (tmp_path / "cat" / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "cat" / "._0.png").write_bytes(b"x")
    (tmp_path / "cat" / "empty.png").touch()
    (tmp_path / "dog" / "half.jpg").write_bytes(encoded(noise(99, 99), "JPEG")[:2000])
    save(tmp_path / "dog" / "LOUD.JPG", noise(9, 9), "JPEG")
    data = load_data(tmp_path)
    assert data.labels == ("cat", "dog")
    assert np.bincount(data.split("all").targets).tolist() == [5, 6]
    assert len(data.unreadable) == 2
    assert "empty.png" in caplog.text
    assert "half.jpg" in caplog.text


def test_made_splits_are_stratified_and_do_not_depend_on_the_folder(tmp_path):
    data = load_data(class_folders(tmp_path / "a", {"common": 100, "rare": 5}))
    assert [np.bincount(data.split(split).targets).tolist() for split in SPLITS] == [[64, 3], [16, 1], [20, 1]]
    moved = load_data(shutil.copytree(tmp_path / "a", tmp_path / "elsewhere" / "unzipped").parent)
    assert (members(moved), moved.fingerprint) == (members(data), data.fingerprint)


def test_copies_never_straddle_splits(tmp_path):
    for number in range(40):
        for copy, format in enumerate(["PNG", "BMP", "PNG"]):
            save(tmp_path / "ab"[number % 2] / f"{number}-{copy}.{format}", noise(8, 8, seed=number), format)
    originals = [{name.split("-")[0] for name in names} for names in members(load_data(tmp_path)).values()]
    assert all(originals)
    assert sum(map(len, originals)) == 40


def test_a_training_copy_of_a_given_test_image_is_left_out(tmp_path):
    class_folders(tmp_path / "train", {"a": 6, "b": 6})
    class_folders(tmp_path / "test", {"a": 2, "b": 2})
    shutil.copy(tmp_path / "test" / "a" / "0.png", tmp_path / "train" / "a" / "leak.png")
    found = members(load_data(tmp_path))
    assert len(found["test"]) == 4
    assert "aleak.png" not in found["train"] + found["validation"]


@pytest.mark.parametrize("validation", ["val", "Valid", "VALIDATION"])
def test_given_splits_are_kept_and_classes_match_by_name(tmp_path, validation):
    class_folders(tmp_path / "Train", {"0": 3, "90": 3, "180": 3, "270": 3, "Tilted": 3})
    class_folders(tmp_path / validation, {"0": 1, "tilted": 1})
    class_folders(tmp_path / "TEST", {"90": 1, "270": 2, "45": 1})
    data = load_data(tmp_path)
    assert [len(data.split(split)) for split in SPLITS] == [15, 2, 4]
    labels = ["0", "90", "180", "270", "Tilted"]
    assert data.unknown_to(labels) == ["45"]
    assert sorted(data.relabelled(labels).test.targets.tolist()) == [1, 3, 3]


def test_a_class_may_be_called_train(tmp_path):
    assert load_data(class_folders(tmp_path, {"train": 3, "plane": 3})).labels == ("plane", "train")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\npics/0.png,Größe\npics/1.png,猫\n",
        "\ufeffPath;Label\r\npics\\0.png;Größe\r\n;\r\n\r\npics\\1.png ; 猫\r\n",
        'My photos, 2027\n\nID\tClass\tFile name\n1\t"Größe"\tpics/0.png\n2\t猫\tpics/1.png\n',
        "sep=;\nlabel;image\nGröße;pics/0.png\n猫;pics/1.png\n;Checked in May",
        "pics/0.png,Größe\npics/1.png,猫\npics/1.png,猫",
        ",Foto,Art\n,pics/0.png,Gro\u0308ße\n,pics/1.png,猫",
    ],
)
def test_a_csv_list_reads_however_it_was_saved(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    listing = list_csv(tmp_path / "list.csv")
    assert listing.paths == [str(tmp_path / "pics" / name) for name in ("0.png", "1.png")]
    assert listing.labels == ["Größe", "猫"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\na.png,cat\nb.png,\n", "line 3 has no label"),
        (b"path,label\na.png,cat\nb.png,Cat\n", "line 3 has the label 'Cat', but line 2"),
        (b"path,label\na.png,cat\na.png,dog\n", "line 3 labels a.png"),
        (b"path,label\na.png,cat, tabby\n", "line 2 does not fit"),
        (b"path,label,split\na.png,cat,spare\n", "split 'spare'"),
        (b"path,label,label\na.png,cat,dog\n", "two columns"),
        (b"a,b,c\n1,2,3\n", "no header"),
        (b"path,group\na.png,g1\nb.png,g2\n", "no header row with the columns path and label"),
        (b"path,label\na.png,cat\nb.png,cat.\n", "spell it one way"),
        ("path,label\na.png,Größe".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_csv_list_names_the_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(OnnxFerryError, match=cause):
        load_data(tmp_path / "list.csv")


@given(st.lists(st.sampled_from(["path", "label", "split", "a.png", "cat", ",", ",", ";", "\n", "\n", '"', "\0", " "])))
def test_csv_parses_or_raises_our_error(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(parts))
    try:
        listing = list_csv(path)
    except OnnxFerryError:
        return
    assert all(listing.labels)
    assert len(listing.labels) == len(listing.paths) > 0


def test_a_group_stays_in_one_split(tmp_path):
    class_folders(tmp_path, {"ill": 40, "well": 40})
    rows = [f"{label}/{number}.png,{label},patient {number // 2}" for label in ("ill", "well") for number in range(40)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    data = load_data(tmp_path / "list.csv")
    patients = [{int(Path(name).stem) // 2 for name in data.split(split).images} for split in SPLITS]
    assert list(map(len, patients)) == [13, 3, 4]


def test_a_large_store_gives_the_same_pixels_from_its_file(tmp_path, monkeypatch):
    samples, preprocessing = load_data(class_folders(tmp_path, {"a": 9, "b": 9})).split("all"), Preprocessing((20, 24))
    monkeypatch.setattr(store, "MAX_MEMORY_BYTES", 100)
    on_disk, rows = store.PixelStore(samples, preprocessing), np.array([17, 0, 5, 5])
    assert on_disk.in_memory is None
    np.testing.assert_array_equal(on_disk.take(rows), samples.pixels(preprocessing)[rows])


@pytest.mark.parametrize(
    ("name", "text"), [("l.txt", "\ufeffT-shirt, plain\r\n\r\n 猫 \r\n"), ("l.json", '["T-shirt, plain", "猫"]')]
)
def test_labels_are_read_in_order(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == ("T-shirt, plain", "猫")
