"""The default for photos, and a budget, on real photos with real weights."""

from dataclasses import replace

import numpy as np
import pytest
from support import noise

from onnxferry import Classifier
from onnxferry.data import load_data
from onnxferry.model.embedding_file import unit_length
from onnxferry.model.variants import MAX_DROP
from onnxferry_bench import evaluate
from onnxferry_bench.budget import Budget, method_for, require_fit
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train
from onnxferry_train.plan import NPU_MODEL, STRONG_MODEL


@pytest.fixture(scope="module")
def flowers(rig):
    return load_data(rig("flowers"))


def shipped(data, run, options, **others):
    trained = train(data, run, options, **others)
    export(trained.module, run / "model", labels=data.labels, preprocessing=trained.spec.preprocessing, data=data)
    return trained


@pytest.fixture(scope="module")
def default(flowers, tmp_path_factory):
    run = tmp_path_factory.mktemp("flowers")
    return run, shipped(flowers, run, TrainingOptions(device="cpu"))


@pytest.fixture
def default_run(default):
    assert default[1].spec.name == STRONG_MODEL
    return default[0]


def test_the_features_that_training_keeps_stand_in_for_embeddings(default, flowers):
    (run, trained), few = default, flowers.train.balanced(10)
    kept = unit_length(np.stack([trained.features[each] for each in few.identities.fingerprints["digest"].tolist()]))
    assert (kept * Classifier(run, "cpu").embed(few.images)).sum(axis=1).min() > 0.95


def test_the_default_is_accurate_and_runs_a_file_a_quarter_of_the_size(default_run, flowers):
    classifier = Classifier(default_run, "cpu")
    sizes = {file.info.kind: len(file.content) for file in classifier.model.files}
    assert (classifier.precision, sizes["int8"] < 0.28 * sizes["fp32"], "fp16" in sizes) == ("int8", True, True)
    evaluation = evaluate(classifier, flowers)
    assert evaluation.accuracy > 0.94
    assert evaluation.unfamiliar_share < 0.05


def test_pictures_of_other_things_are_unfamiliar(default_run, rig, sample, pytestconfig):
    others = [*sorted(rig("images").glob("exif/*.jpg")), pytestconfig.rootpath / "docs/report.png"]
    others += [*sample.test.images[:10], noise(200, 200, 3), np.full((99, 99), 255, np.uint8)]
    assert np.mean([each.unfamiliar for each in Classifier(default_run, "cpu").predict_many(others)]) > 0.9


def test_a_pretrained_student_learns_from_a_run_and_fits_in_int8(default_run, flowers, tmp_path):
    few = replace(flowers, train=flowers.train.balanced(60))
    options, budget = TrainingOptions(NPU_MODEL, "fast", 1, (128, 128), device="cpu"), Budget(file_bytes=4e6)
    trained = shipped(few, tmp_path, options, method=method_for(options, budget, str(default_run), MAX_DROP))
    teacher, student = trained.candidates
    assert teacher.accuracy > student.accuracy > 0.75
    assert require_fit(budget, Classifier(tmp_path).model).precision == "int8"
