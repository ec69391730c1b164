import json

import pytest
from support import cli, save


def test_evaluate_fails_if_an_image_could_not_be_read(model, sample, tmp_path):
    save(tmp_path / "Trouser" / "good.png", sample.test.images[sample.test.targets == 1][0, ..., 0])
    (tmp_path / "Trouser" / "bad.png").touch()
    result = cli("evaluate", model, tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)["count"]) == (1, 1)
    assert "bad.png" in result.stderr


def test_a_target_precision_gets_a_threshold_that_raises_the_precision(model):
    found = json.loads(cli("evaluate", model, "fashion-sample", "--target-precision", 0.95, "--json").stdout)
    threshold = found["target_precision"]["threshold"]
    assert threshold["chosen_on"] + threshold["measured_on"] == found["count"]
    assert threshold["precision"] > found["accuracy"]
    assert 0.2 < threshold["coverage"] < 1


def test_a_threshold_is_not_chosen_on_seen_images(model):
    result = cli("evaluate", model, "fashion-sample", "--split", "train", "--target-precision", 0.95)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "needs new images" in result.stderr


@pytest.mark.parametrize(
    ("command", "first", "second"), [("evaluate", "--rows", "--report"), ("predict", "--out", "--embeddings")]
)
def test_one_name_for_two_results_is_refused(model, tmp_path, command, first, second):
    result = cli(command, model, tmp_path, first, tmp_path / "same", second, tmp_path / "a" / ".." / "same")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "a file of its own" in result.stderr
