import json

from support import cli


def test_inspect_shows_labels_input_files_and_accuracy(model, sample):
    described = json.loads(cli("inspect", model, "--json").stdout)
    assert (described["labels"], described["preprocessing"]["size"]) == (list(sample.labels), [28, 28])
    assert [file["name"] for file in described["files"]][:2] == ["model.onnx", "model.int8.onnx"]
    assert f"{described['files'][1]['validation']['accuracy']:.2%}" in cli("inspect", model).stdout
