"""What training decides from the data."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from support import backbones, save
from support.pictures import scene
from support.training import accuracy

from onnxferry import OnnxFerryError, Preprocessing
from onnxferry.data import load_data
from onnxferry_train import TrainingOptions, load_checkpoint, train
from onnxferry_train.models import ModelSpec
from onnxferry_train.plan import FAST_MODEL, STRONG_MODEL, STRONGEST_MODEL, make_plan

OPTIONS = TrainingOptions(size=(70, 70), device="cpu")


def marked(root, marks, count):
    for index, (label, where) in enumerate(marks.items()):
        for number in range(count):
            image = np.asarray(scene(index, number)) // 2
            image[where] += 120
            save(root / label / f"{number}.png", image)
    return load_data(root)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return marked(tmp_path_factory.mktemp("colours"), {"red": np.s_[..., 0], "blue": np.s_[..., 2]}, 200)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    return marked(tmp_path_factory.mktemp("sides"), {"left": np.s_[:, :40], "right": np.s_[:, 40:]}, 200)


@pytest.fixture
def downloaded(monkeypatch):
    return backbones.install(monkeypatch, {"dinov2": 2, "mobilenetv3": 1})


def test_the_faster_model_is_taken_where_it_is_shown_to_be_as_accurate(downloaded, colours, sides, tmp_path):
    assert train(colours, tmp_path / "a", OPTIONS).spec.name == FAST_MODEL
    assert "which shows that it is within a point" in load_checkpoint(tmp_path / "a").choices[0]
    strong = train(sides, tmp_path / "b", OPTIONS)
    assert (strong.spec.name, accuracy(strong, sides.test)) == (STRONG_MODEL, 1)
    assert train(sides, tmp_path / "b", OPTIONS, resume=True).id == strong.id


@pytest.mark.parametrize(("mislabelled", "cells"), [(0, {1}), (12, {1, 2})])
def test_the_stronger_model_is_run_only_if_it_could_be_a_point_better(
    downloaded, colours, tmp_path, monkeypatch, mislabelled, cells
):
    ran, forward = set(), backbones.Backbone.forward
    monkeypatch.setattr(
        backbones.Backbone, "forward", lambda self, images: ran.add(self.pool.output_size) or forward(self, images)
    )
    targets = colours.train.targets ^ (np.arange(len(colours.train)) < mislabelled)
    trained = train(replace(colours, train=replace(colours.train, targets=targets)), tmp_path, OPTIONS)
    assert (trained.spec.name, ran) == (FAST_MODEL, cells)


def test_with_too_few_images_to_tell_the_stronger_stays(downloaded, colours, tmp_path):
    trained = train(replace(colours, train=colours.train.balanced(100)), tmp_path, OPTIONS)
    assert (trained.spec.name, "too few" in trained.choices[0], len(downloaded)) == (STRONG_MODEL, True, 1)


def test_a_named_model_is_never_swapped(downloaded, colours, tmp_path):
    assert train(colours, tmp_path, replace(OPTIONS, model=STRONG_MODEL)).spec.name == STRONG_MODEL


def test_each_images_features_are_computed_once(downloaded, colours, tmp_path, monkeypatch):
    seen, forward = [], backbones.Backbone.forward
    monkeypatch.setattr(
        backbones.Backbone, "forward", lambda self, images: seen.append(len(images)) or forward(self, images)
    )
    train(colours, tmp_path, replace(OPTIONS, model=STRONG_MODEL))
    assert sum(seen) == len(colours.train) + len(colours.validation)


def test_fine_tuning_that_does_not_help_is_undone(downloaded, sides, tmp_path):
    blind = replace(OPTIONS, model=FAST_MODEL)
    tried, head_only = train(sides, tmp_path / "a", blind), train(sides, tmp_path / "b", replace(blind, recipe="fast"))
    assert "Fine-tuning was undone" in tried.choices[-1]
    torch.testing.assert_close(tried.module.state_dict(), head_only.module.state_dict())
    assert len(train(sides, tmp_path / "c", replace(blind, epochs=2)).history) == 2


def test_fine_tuning_that_helps_is_kept(downloaded, sides, tmp_path, monkeypatch):
    def fit_linear(features, targets, classes):
        return features.new_zeros(classes, features.shape[1]), features.new_zeros(classes)

    monkeypatch.setattr("onnxferry_train.transfer.probe.fit_linear", fit_linear)
    trained = train(sides, tmp_path, replace(OPTIONS, model=STRONG_MODEL))
    assert (accuracy(trained, sides.test), trained.choices[-1].startswith("Fine-tuning got")) == (1, True)


def test_with_no_network_the_error_names_the_weights(colours, tmp_path, monkeypatch):
    backbones.install(monkeypatch, {})
    with pytest.raises(OnnxFerryError, match=rf"https://huggingface.co/{STRONG_MODEL}/.*safetensors.*--weights FILE"):
        train(colours, tmp_path, OPTIONS)


def test_training_goes_on_without_the_faster_models_weights(colours, tmp_path, monkeypatch):
    backbones.install(monkeypatch, {"dinov2": 2})
    assert train(colours, tmp_path, OPTIONS).spec.name == STRONG_MODEL


@pytest.mark.parametrize("name", [FAST_MODEL, STRONG_MODEL])
def test_weights_as_they_are_published_say_which_default_they_are_for(colours, tmp_path, name):
    published = timm.create_model(name.removeprefix("timm/")).state_dict()
    torch.save(published, tmp_path / "w.pt")
    few = replace(colours, train=colours.train.balanced(8), validation=colours.validation.balanced(2))
    trained = train(few, tmp_path / "run", replace(OPTIONS, recipe="fast", weights=tmp_path / "w.pt"))
    first = next(key for key in published if key.endswith(("conv_stem.weight", "qkv.weight")))
    assert (trained.spec.name, torch.equal(trained.module.state_dict()[first], published[first])) == (name, True)


def test_each_recipe_has_its_backbone(colours):
    names = [make_plan(colours, TrainingOptions(recipe=recipe)).spec.name for recipe in ("fast", "default", "best")]
    assert names == [FAST_MODEL, STRONG_MODEL, STRONGEST_MODEL]


@torch.no_grad()
def test_a_transformer_sees_the_edge_that_its_patches_do_not_fill():
    module = ModelSpec(
        "timm/vit_tiny_patch16_224", ("a", "b"), Preprocessing((40, 56)), {"pad_to_patches": True}
    ).build()
    images = torch.zeros(2, 3, 40, 56)
    images[1, :, -2:, -2:] = 5
    assert not torch.allclose(*module.eval()(images))
