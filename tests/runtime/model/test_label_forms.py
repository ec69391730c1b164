import pytest

from onnxferry.model.labels import read_labels

FORMS = [
    "cat,2\ndog,0\nant,1",
    "name,id\ncat,2\ndog,0\nant,1",
    "cat 2\ndog 0\nant 1",
    "cat: 3\ndog: 1\nant: 2",
    "- dog\n- ant\n- cat",
    '"dog",\n"ant",\n"cat"',
    "dog, ant, cat",
    "path: x\nnc: 3\nnames: ['dog', 'ant', 'cat']",
    "names: [dog, ant, cat]\nnc: 3",
    "names:\n  0: dog\n  1: ant\n  2: cat\nnc: 3",
    "nc: 3\nnames:\n- dog\n- ant\n- cat\n",
]


@pytest.mark.parametrize("text", FORMS)
def test_each_form_gives_the_names_in_output_order(text, tmp_path):
    (tmp_path / "labels.txt").write_text(text)
    assert read_labels(tmp_path / "labels.txt") == ("dog", "ant", "cat")


@pytest.mark.parametrize("names", [("grade 1", "grade 0", "grade 2"), ("Boeing 747", "Airbus 320")])
def test_a_number_that_is_part_of_a_name_stays(names, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(names))
    assert read_labels(tmp_path / "labels.txt")[0] == names[0]
