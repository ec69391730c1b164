import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxferry import OnnxFerryError
from onnxferry.model.labels import read_labels


@pytest.mark.parametrize(
    ("name", "text"), [("l.txt", "\ufeffT-shirt, plain\r\n\r\n 猫 \r\n"), ("l.json", '["T-shirt, plain", "猫"]')]
)
def test_labels_are_read_in_order(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == ("T-shirt, plain", "猫")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "0 red\n1 pale green\n2 blue\n"),
        ("l.txt", "2: blue\n0: red\n1: pale green"),
        ("l.txt", "1. red\n2. pale\xa0green\n3. blue"),
        ("l.txt", "{0: 'red',\n 1: 'pale green',\n 2: 'blue'}"),
        ("l.txt", "n01440764 red\nn01443537 pale green\nn01484850 blue"),
        ("l.csv", 'id;name;\r\n0;red;\r\n1;"pale green";\r\n;;\r\n2;blue;'),
        ("l.json", '{"2": "blue", "0": "red", "1": "pale green"}'),
        ("l.json", '{"blue": 2, "red": 0, "pale green": 1}'),
        ("l.json", '{"0": ["n01", "red"], "1": ["n02", "pale green"], "2": ["n03", "blue"]}'),
        ("config.json", '{"model_type": "vit", "id2label": {"0": "red", "2": "blue", "1": "pale green"}}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_every_usual_form_gives_the_same_labels(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_labels(tmp_path / name) == ("red", "pale green", "blue")


@pytest.mark.parametrize(
    "names", [("1 star", "2 stars", "3 stars"), ("5 euro", "1 dollar"), ("0", "1", "2"), ("0-9", "1-5"), ("a", "7 up")]
)
def test_a_number_may_be_part_of_a_name(tmp_path, names):
    (tmp_path / "l.txt").write_text("\n".join(names))
    assert read_labels(tmp_path / "l.txt") == names


def test_a_name_that_repeats_gets_its_index(tmp_path):
    (tmp_path / "l.txt").write_text("crane\nowl\ncrane")
    assert read_labels(tmp_path / "l.txt") == ("crane (0)", "owl", "crane (2)")


@pytest.mark.parametrize(("name", "text"), [("l.txt", "0: a\n2: b"), ("l.json", '{"0": "a", "2": "b"}')])
def test_a_gap_in_the_numbers_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(OnnxFerryError, match="none has the number 1"):
        read_labels(tmp_path / name)


@given(st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6))
def test_utf_8_is_never_taken_for_a_code_page(tmp_path_factory, word):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(f"a{word}\nb".encode())
    assert read_labels(path) == (f"a{word}", "b")
