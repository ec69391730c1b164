"""Budgets and teachers from the command line, on small images."""

import json
import re

import click
import pytest
from support import cli, save
from support.training import accuracy

from onnxferry import Classifier
from onnxferry.data import load_data
from onnxferry.model.folder import read_model
from onnxferry_bench.budget import Budget, require_fit
from onnxferry_bench.budget.limits import BudgetError
from onnxferry_cli.commands.train import command
from onnxferry_train import load_checkpoint


@pytest.fixture(scope="module")
def clothes(tmp_path_factory, sample):
    """Three of the sample's classes, from its test split, under their own names and under others."""
    root = tmp_path_factory.mktemp("clothes")
    for number, (image, target) in enumerate(zip(sample.test.images, sample.test.targets, strict=True)):
        if target in (1, 7, 8):
            save(root / "same" / sample.labels[target] / f"{number}.png", image[..., 0])
            save(root / "other" / f"kind {target}" / f"{number}.png", image[..., 0])
    return root


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        *(("--max-latency", text, 0.002) for text in ("2ms", "2 MS", "2000us", "2000µs", "2000μs", ".002s")),
        *(("--max-size", text, 5e6) for text in ("5MB", "5 mb", "5000kB")),
        ("--max-size", "1.5MiB", 1.5 * 2**20),
    ],
)
def test_a_budget_is_read_as_people_type_it(option, text, value):
    assert command.make_context("train", [option, text]).params[option[2:].replace("-", "_")] == pytest.approx(value)


@pytest.mark.parametrize("text", ["2", "0ms", "-1ms", "2MB", "nanms", "1,5ms", ""])
def test_a_budget_in_doubt_is_refused(text):
    with pytest.raises(click.BadParameter, match="with a unit"):
        command.make_context("train", ["--max-latency", text])


def test_ship_meets_a_size_with_a_student_and_reports_every_candidate(tmp_path):
    result = cli("ship", "--recipe", "fast", "--max-size", "45kB", "--out", tmp_path)
    assert result.exit_code == 0, result.stderr
    classifier, trained = Classifier(tmp_path), load_checkpoint(tmp_path)
    (running,) = (file for file in classifier.model.files if file.info.kind == classifier.info.kind)
    teacher, *_, student = trained.candidates
    assert (teacher.stage, student.is_chosen, student.precision) == ("teacher", True, classifier.precision)
    assert len(running.content) <= 45_000 < teacher.file_bytes
    assert json.loads(cli("evaluate", tmp_path, "fashion-sample", "--json").stdout)["accuracy"] > 0.75
    assert "For something faster or smaller" in result.stdout
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("accuracy against milliseconds", teacher.description, student.description))
    without_data = cli("export", tmp_path, "--out", tmp_path / "bare")
    assert ("may be over the budget" in without_data.stderr) == (student.precision == "int8")
    with pytest.raises(BudgetError, match="is written, but it takes"):
        require_fit(Budget(1e-7), read_model(tmp_path))


def test_a_hopeless_budget_fails_before_training_and_its_advice_works(clothes, tmp_path):
    result = cli("train", clothes / "same", "--recipe", "fast", "--max-size", "1kB", "--out", tmp_path / "run")
    assert (result.exit_code, "Training" in result.stderr, (tmp_path / "run").exists()) == (1, False, False)
    least = re.search(r"--max-size (\d+)kB", result.stderr)[1]
    assert (
        cli("train", clothes / "same", "--recipe", "fast", "--max-size", f"{least}kB", "--out", tmp_path).exit_code == 0
    )


def test_a_default_model_that_fits_is_kept(clothes, tmp_path):
    assert cli("train", clothes / "same", "--recipe", "fast", "--max-latency", "1s", "--out", tmp_path).exit_code == 0
    assert [(row.stage, row.is_chosen) for row in load_checkpoint(tmp_path).candidates] == [("teacher", True)]
    again = cli("train", clothes / "same", "--recipe", "fast", "--max-latency", "2s", "--out", tmp_path, "--resume")
    assert "changed: budget" in again.stderr


@pytest.mark.parametrize(("classes", "part"), [("same", ""), ("other", ""), ("same", "model"), ("other", "model")])
def test_a_run_or_a_model_folder_teaches_its_own_classes_or_new_ones(run, clothes, tmp_path, classes, part):
    options = ["--model", "lenet", "--recipe", "fast", "--epochs", 4, "--out", tmp_path]
    result = cli("train", clothes / classes, "--teacher", run / part, *options)
    assert result.exit_code == 0, result.stderr
    trained, data = load_checkpoint(tmp_path), load_data(clothes / classes)
    assert (trained.spec.name, trained.spec.labels) == ("lenet", data.labels)
    assert ("so it got a new head" in result.stdout) == (classes == "other")
    assert min(trained.candidates[0].accuracy, accuracy(trained, data.test)) > 0.9


def test_what_the_teacher_has_seen_is_not_held_out_from_its_student(run, sample, tmp_path):
    for number, image in enumerate(sample.train.images[sample.train.targets < 2][:60]):
        save(tmp_path / "data" / f"kind {number % 2}" / f"{number}.png", image[..., 0])
    options = ["--model", "lenet", "--recipe", "fast", "--epochs", 1, "--out", tmp_path / "run"]
    assert cli("train", tmp_path / "data", "--teacher", run, *options).exit_code == 0
    assert cli("export", tmp_path / "run").exit_code == 0
    assert "has seen all" in cli("evaluate", tmp_path / "run", tmp_path / "data").stderr


def test_a_teacher_that_does_not_describe_itself_is_refused_with_a_remedy(tmp_path):
    (tmp_path / "weights.pt").write_bytes(b"")
    assert "make a folder with `onnxferry export`" in cli("train", "--teacher", tmp_path / "weights.pt").stderr
    assert "does not exist" in cli("train", "--teacher", tmp_path / "missing").stderr
