from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pictures import fill

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry.data.dataset import SPLITS
from onnxferry.data.readers.csv_list import list_csv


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
        ("path,label\na.png,кошка\nb.png,собака".encode("cp1251"), "CSV UTF-8"),
        (b"filename,cat,dog\na.png,1,1\n", "line 2 has the classes 'cat', 'dog'"),
        (b"id,breed\n7,pug\n", "named after an id"),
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


def test_a_list_with_no_split_column_takes_the_splits_in_its_paths(tmp_path):
    fill(tmp_path, {f"{split}/{label}": 5 for split in ("train", "val", "test") for label in ("bus", "train")})
    rows = [f"{path.relative_to(tmp_path)},{path.parent.name}" for path in tmp_path.glob("*/*/*")]
    (tmp_path / "all.csv").write_text("\n".join(["path,label", *rows]))
    data = load_data(tmp_path / "all.csv")
    assert [{Path(name).parts[-3] for name in data.split(split).images} for split in SPLITS] == [
        {"train"},
        {"val"},
        {"test"},
    ]


def listed(tmp_path, titles, cells):
    """Forty pictures, with `cells` of each one's number in the other columns."""
    fill(tmp_path, {"pics": 40})
    rows = [f"pics/{number}.png,{'ab'[number // 2 % 2]},{cells(number)}" for number in range(40)]
    (tmp_path / "list.csv").write_text("\n".join([f"path,label,{titles}", *rows]))
    data = load_data(tmp_path / "list.csv")
    return {split: {int(Path(name).stem) for name in data.split(split).images} for split in SPLITS}


@pytest.mark.parametrize(
    ("title", "for_training", "for_testing"),
    [
        ("set", "train", "test"),
        ("Usage", "Training", "TEST"),
        ("split", "", "test"),
        ("Usage", "Training", "PublicTest"),
        ("x", "tr", "te"),
        ("is_test", "0", "1"),
        ("is_train", "True", "False"),
    ],
)
def test_a_split_column_is_used_whatever_its_title(tmp_path, title, for_training, for_testing):
    found = listed(tmp_path, title, lambda number: for_testing if number >= 28 else for_training)
    assert found["test"] == set(range(28, 40))


@pytest.mark.parametrize("title", ["patient_id", "Subject", "video", "tree_id", "animal"])
def test_a_group_column_is_used_whatever_its_title(tmp_path, title):
    found = listed(tmp_path, f"width,{title}", lambda number: f"{number % 3},g{number // 2}")
    assert all(found.values())
    assert sum(len({number // 2 for number in numbers}) for numbers in found.values()) == 20


@pytest.mark.parametrize(
    ("titles", "cells", "cause"),
    [
        ("set", lambda number: number % 3, "split '0' in the column 'set'"),
        ("phase", lambda number: ["train", "test", "extra"][number % 3], "split 'extra'"),
        ("phase", lambda number: ["train", "unseen"][number % 2], "split 'unseen'"),
        ("notes", lambda number: "test" * (number < 3), "'notes' .* may or may not"),
        ("valid", lambda number: number > 2, "'valid' .* may or may not"),
        ("subject", lambda number: ["indoor", "outdoor"][number % 2], "'subject' .* too few values"),
        ("split,set", lambda number: "train,test", "another split in the column 'set'"),
        ("split,tree_id", lambda number: f"{['train', 'test'][number % 2]},{number // 2}", "'treeid'.*several splits"),
    ],
)
def test_a_doubtful_column_is_asked_about(tmp_path, titles, cells, cause):
    with pytest.raises(OnnxFerryError, match=cause):
        listed(tmp_path, titles, cells)


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("status", lambda number: "valid"),
        ("video", lambda number: 1),
        ("subject", lambda number: "ab"[number // 2 % 2]),
        ("patient_id", lambda number: ["unknown", "N/A", "-1"][number % 3]),
    ],
)
def test_a_column_that_says_nothing_changes_no_split(tmp_path, title, cells):
    assert listed(tmp_path, title, cells) == listed(tmp_path, "width", lambda number: 8)


def test_a_hierarchy_of_names_is_not_a_list_of_classes(tmp_path):
    fill(tmp_path, {"pics": 8})
    rows = [f"pics/{number}.png,flower|{['daisy', 'rose'][number % 2]}" for number in range(8)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    assert load_data(tmp_path / "list.csv").labels == ("flower|daisy", "flower|rose")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_excels_encodings_give_the_clean_files_result(tmp_path, encoding):
    text = "path;label\r\na.png;Größe\r\nb.png;crème\xa0brûlée\r\nc.png;crème brûlée\xa0\r\n"
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    assert list_csv(tmp_path / "list.csv").labels == ["Größe", "crème brûlée", "crème brûlée"]
