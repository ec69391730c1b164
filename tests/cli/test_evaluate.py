import json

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
