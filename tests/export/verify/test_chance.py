import numpy as np
import pytest
from support import save
from support.colour_models import EACH, UNIT, export_file, onnx_file
from support.pictures import COLOURS, colour_folders, swatch

from onnxferry import OnnxFerryError
from onnxferry_export import export
from onnxferry_train import load_checkpoint


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (EACH, [*UNIT, "--labels", "green,blue,red"]),
        (EACH[::-1], [*UNIT, "--labels", "red,green,blue"]),
        (EACH + np.array([[1], [0], [0]]), ["--mean", -50, "--std", 1, "--labels", "red,green,blue"]),
    ],
    ids=["label order", "channel order", "normalisation"],
)
def test_a_model_near_chance_on_its_data_is_an_error_with_the_likely_causes(tmp_path, rows, options):
    path, data = onnx_file(tmp_path, "y = Softmax(z)", rows), colour_folders(tmp_path / "d", 12)
    result = export_file(path, *options, "--data", data)
    assert (result.exit_code, (tmp_path / "m").exists()) == (1, False)
    assert all(cause in result.stderr for cause in ("label order", "channel order", "normalisation"))


def test_images_learned_by_heart_do_not_hide_a_model_that_is_near_chance_on_the_others(tmp_path):
    colour_folders(tmp_path / "d" / "train", 60)
    for number in range(60):
        for label in COLOURS:
            save(tmp_path / "d" / "val" / label / f"{number}.png", swatch("red", 1000 + 3 * number + len(label)))
    options = [*UNIT, "--labels", "red,green,blue", "--data", tmp_path / "d"]
    assert "where chance is 33%" in export_file(onnx_file(tmp_path, "y = Softmax(z)"), *options).stderr


def test_two_swapped_labels_among_many_are_an_error(run, sample, tmp_path):
    trained, labels = load_checkpoint(run), list(sample.labels)
    labels[1], labels[8] = labels[8], labels[1]
    with pytest.raises(OnnxFerryError, match=r"answers 'Bag' for 'Trouser'|answers 'Trouser' for 'Bag'"):
        export(trained.module, tmp_path, labels=labels, preprocessing=trained.spec.preprocessing, data=sample)
