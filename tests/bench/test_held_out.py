"""Only images that a model has not seen are scored, however they are arranged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import cli, save, with_metadata
from support.pictures import ALTERATIONS, COLOURS, colour_folders, scene, scene_folders
from torch import nn

from onnxferry import Classifier, OnnxFerryError, Preprocessing
from onnxferry.data import load_data
from onnxferry.model.folder import read_model
from onnxferry_bench import compare, evaluate
from onnxferry_export import export
from onnxferry_train import load_checkpoint

QUICK = ("--recipe", "fast", "--model", "compact", "--size", 16, "--epochs", 2)


def succeeds(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def scored(model, data, **options):
    evaluation = evaluate(Classifier(model), data, **options)
    return evaluation, {Path(name).read_bytes() for name in evaluation.samples.images}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, the flat folder that it was trained on, and the contents of the files that it held out."""
    root = tmp_path_factory.mktemp("seen")
    photos = scene_folders(root / "photos", 20)
    succeeds("train", photos, "--out", root / "run", *QUICK)
    succeeds("export", root / "run")
    return root / "run", photos, {Path(name).read_bytes() for name in load_data(photos).test.images}


def test_an_export_without_data_is_scored_only_on_what_training_held_out(trained):
    run, photos, held_out = trained
    assert scored(run, photos)[1] == held_out
    found = json.loads(succeeds("evaluate", run, photos, "--json").stdout)
    assert [found[key] for key in ("count", "left_out", "seen", "held_out")] == [8, 32, 0, True]
    assert "Left out 32" in succeeds("evaluate", run, photos).stdout


def test_that_holds_when_the_folder_is_renamed_mixed_and_added_to(trained, tmp_path):
    run, photos, held_out = trained
    mixed = scene_folders(tmp_path / "test", 3, seed=1)
    new = {path.read_bytes() for path in mixed.glob("*/*")}
    for number, path in enumerate(sorted(photos.glob("*/*"))[1:]):
        shutil.copy(path, mixed / path.parent.name / f"other-{number}.png")
    evaluation, contents = scored(run, mixed)
    assert contents == (new | held_out) & {path.read_bytes() for path in mixed.glob("*/*")}
    assert evaluation.count + evaluation.left_out == 45


def test_altered_copies_of_seen_photos_are_seen(trained, tmp_path):
    run, photos, _ = trained
    for number, name in enumerate(load_data(photos).train.images):
        path, alter = Path(name), list(ALTERATIONS.values())[number % 4]
        original = scene(0, "ab".index(path.parent.name), int(path.stem))
        save(tmp_path / path.parent.name / f"{number}.jpg", alter(original), "JPEG")
    with pytest.raises(OnnxFerryError, match="has seen all 26 images"):
        scored(run, tmp_path)


@pytest.mark.parametrize(("split", "count", "seen"), [("all", 40, 32), ("train", 26, 26)])
def test_an_explicit_split_scores_seen_images_and_is_marked(trained, split, count, seen):
    run, photos, _ = trained
    evaluation = scored(run, photos, split=split)[0]
    assert (evaluation.count, evaluation.seen, evaluation.held_out) == (count, seen, False)
    assert "not held out" in succeeds("evaluate", run, photos, "--split", split).stdout


def test_an_export_adds_its_own_images_and_leaves_the_checkpoint_alone(trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    checkpoint, more = (run / "checkpoint.safetensors").read_bytes(), colour_folders(tmp_path / "colours", 10)
    for colour, label in zip(COLOURS, "ab", strict=False):
        (more / colour).rename(more / label)
    shutil.rmtree(more / "blue")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("onnxferry_export.pipeline.require_better_than_chance", lambda *arguments: None)
        succeeds("export", run, "--data", more)
    save(more / "a" / "new.png", scene(7))
    assert scored(run, more)[0].count == 5
    assert (run / "checkpoint.safetensors").read_bytes() == checkpoint
    digests = load_data(more).split("all").identities.fingerprints["digest"].tolist()
    for path in (run / "model").iterdir():
        assert not any(form in path.read_bytes() for digest in digests for form in (digest, digest.hex().encode()))


def test_a_model_that_has_left_its_run_gets_a_held_out_score_or_none(trained, tmp_path, monkeypatch):
    run, photos, held_out = trained
    model, added = shutil.copytree(run / "model", tmp_path / "model"), shutil.copytree(photos, tmp_path / "added")
    save(added / "a" / "new.png", scene(7))
    succeeds("export", run, "--out", tmp_path / "elsewhere")
    assert scored(tmp_path / "elsewhere", added)[0].count == 9
    monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "another machine"))
    assert scored(model, photos)[1] == held_out
    for path in photos.glob("*/*"):
        target = tmp_path / "resplit" / ("test" if int(path.stem) < 5 else "train") / path.parent.name
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    with pytest.raises(OnnxFerryError, match="may have been trained on"):
        scored(model, tmp_path / "resplit")


@pytest.mark.parametrize("is_copied", [False, True])
def test_weights_that_start_from_another_run_have_seen_its_images(trained, tmp_path, is_copied):
    run, photos, held_out = trained
    more = scene_folders(tmp_path / "more", 20, seed=2)
    weights = run / "checkpoint.safetensors"
    weights = shutil.copy(weights, tmp_path / "copy.safetensors") if is_copied else weights
    succeeds("train", more, "--out", tmp_path / "run", "--weights", weights, *QUICK)
    succeeds("export", tmp_path / "run")
    assert scored(tmp_path / "run", photos)[1] == held_out


def test_weights_with_no_record_are_not_called_held_out(trained, tmp_path):
    run, photos, held_out = trained
    torch.save(load_checkpoint(run).module.state_dict(), tmp_path / "bare.pt")
    succeeds("train", photos, "--out", tmp_path / "run", "--weights", tmp_path / "bare.pt", *QUICK)
    succeeds("export", tmp_path / "run", "--data", photos)
    evaluation, contents = scored(tmp_path / "run", photos)
    assert (evaluation.held_out, contents) == (None, held_out)


def test_the_tutorial_recipe_gets_no_accuracy_from_the_images_that_it_trained_on(trained, tmp_path):
    photos = trained[1]
    succeeds("train", photos, "--out", tmp_path, "--model", "lenet", "--recipe", "tutorial", "--epochs", 1)
    succeeds("export", tmp_path, "--data", photos)
    assert {file.info.validation.accuracy for file in read_model(tmp_path).files} == {None}
    assert scored(tmp_path, photos, split="validation")[0].held_out is False


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    colour_folders(root / "data" / "train", 10)
    colour_folders(root / "data" / "val", 4, seed=1)
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return module, root


@pytest.mark.parametrize("with_data", [False, True])
def test_an_own_model_gets_no_score_from_a_split_named_for_training(own, tmp_path, with_data):
    module, root = own
    data = root / "data"
    export(
        module, tmp_path, labels=list(COLOURS), preprocessing=Preprocessing((8, 8)), data=data if with_data else None
    )
    evaluation, contents = scored(tmp_path, data)
    assert contents == {path.read_bytes() for path in data.glob("val/*/*")}
    assert evaluation.held_out is (False if with_data else None)
    with pytest.raises(OnnxFerryError, match="--split all"):
        scored(tmp_path, data / "train")


def test_training_images_still_calibrate_and_show_agreement(own, tmp_path):
    module, root = own
    data = root / "data" / "train"
    result = export(module, tmp_path, labels=list(COLOURS), preprocessing=Preprocessing((8, 8)), data=data)
    info = result.files["fp16"]
    assert (info.validation.accuracy, info.validation.agreement, info.temperature) == (None, 1, 1)
    comparison = compare(None, tmp_path, data=data, provider="cpu", batch_sizes=[1])
    assert [(each.accuracy, each.agreement) for each in comparison.results] == [(None, 1)]
    assert any(reason.startswith("accuracy of each file: the model has seen") for reason in comparison.left_out)


def test_a_file_from_the_first_version_is_scored_on_the_test_split_that_it_had(pytestconfig, sample):
    evaluation = evaluate(Classifier(pytestconfig.rootpath / "tests/formats/version-1"), sample)
    np.testing.assert_array_equal(evaluation.samples.images, sample.test.images)


def test_such_a_file_gets_no_score_where_near_copies_have_changed_the_cut(pytestconfig, sample, tmp_path):
    def as_trained_on(data):
        source = pytestconfig.rootpath / "tests/formats/version-1/model/model.onnx"
        return with_metadata(
            source, tmp_path / "m.onnx", lambda fields, _: fields.update(trained_on=load_data(data).fingerprint)
        )

    photos = scene_folders(tmp_path / "photos", 20, classes=sample.labels[1:3])
    assert scored(as_trained_on(photos), photos)[0].count == 8
    save(photos / "Trouser" / "copy.jpg", scene(0, 0, 0), "JPEG")
    with pytest.raises(OnnxFerryError, match="may have been trained on"):
        scored(as_trained_on(photos), photos)
