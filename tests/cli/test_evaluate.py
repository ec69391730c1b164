import json

from support import cli, save


def test_evaluate_fails_if_an_image_could_not_be_read(model, sample, tmp_path):
    save(tmp_path / "Trouser" / "good.png", sample.test.images[sample.test.targets == 1][0, ..., 0])
    (tmp_path / "Trouser" / "bad.png").touch()
    result = cli("evaluate", model, tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)["count"]) == (1, 1)
    assert "bad.png" in result.stderr
