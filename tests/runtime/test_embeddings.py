import numpy as np
import pytest
import torch
from support import cli, python, save
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry.errors import ImageError, ModelError, SettingError
from onnxferry_export import export
from onnxferry_train import load_checkpoint


@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.99999), ("int8", 0.95), ("fp16", 0.999)])
def test_embeddings_are_pytorchs_features_at_unit_length(run, sample, precision, least):
    checkpoint, images = load_checkpoint(run), sample.test.images[:21]
    with torch.no_grad():
        features = checkpoint.module.features(torch.from_numpy(checkpoint.spec.preprocessing.normalise(images)))
    expected = nn.functional.normalize(features.flatten(1)).numpy()
    with Classifier(run, "cpu", precision) as classifier:
        found = classifier.embed(images)
        assert classifier.embed([]).shape == (0, expected.shape[1])
    assert found.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)
    assert (found * expected).sum(axis=1).min() > least


def test_an_accelerator_gives_them_too(double, model, sample):
    expected, sessions = Classifier(model, "cpu", "fp32").embed(sample.test.images[:11]), double("DmlExecutionProvider")
    classifier = Classifier(model, "directml")
    opened = len(sessions())
    np.testing.assert_allclose(classifier.embed(sample.test.images[:11]), expected, atol=1e-4)
    assert len(sessions()) > opened


def test_what_cannot_be_embedded_says_why(classifier, picture, tmp_path):
    with pytest.raises(SettingError, match="put it in a list"):
        classifier.embed(picture)
    with pytest.raises(ImageError, match=r"missing\.png"):
        classifier.embed([picture, tmp_path / "missing.png"])
    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    export(module, tmp_path / "model", labels=["a", "b"], preprocessing=Preprocessing((8, 8)), outputs="logits")
    with pytest.raises(ModelError, match="gives no embeddings"):
        Classifier(tmp_path / "model", "cpu").embed([picture])


def test_predict_saves_those_of_the_readable_files_but_not_over_another_file(model, picture, tmp_path):
    path = tmp_path / "found.npz"
    (tmp_path / "bad.png").touch()
    assert cli("predict", model, tmp_path, "--embeddings", path).exit_code == 1
    assert cli("predict", model, tmp_path / "bad.png", "--embeddings", path).exit_code == 1
    with np.load(path) as saved:
        assert saved["sources"].tolist() == [str(picture)]
        np.testing.assert_allclose(saved["embeddings"], Classifier(model).embed([picture]), atol=1e-5)
    np.savez(path, mine=1)
    assert "so it stays" in cli("predict", model, picture, "--embeddings", path).stderr


def test_the_example_finds_pictures_of_the_same_kind(pytestconfig, model, sample, tmp_path):
    for number, (image, target) in enumerate(zip(sample.test.images[:100], sample.test.targets, strict=False)):
        save(tmp_path / f"class{target}" / f"{number}.png", image[..., 0])
    (tmp_path / "bad.png").touch()
    query = min(tmp_path.glob("class1/*"))
    lines = python(pytestconfig.rootpath / "examples/similar_photos.py", model, tmp_path, query).stdout.splitlines()
    assert lines[0] == f"1.000  {query}"
    assert sum("class1" in line for line in lines) >= 4
