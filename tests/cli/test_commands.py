import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from support import class_folders, cli, python, save, with_metadata

from onnxferry_cli.main import COMMANDS

WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, onnx=None, scipy=None); from onnxferry_cli.main import main; main()"
)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_ship_goes_from_pictures_to_a_model_and_its_next_command_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "模型 é", {"猫": 20, "Größe": 20})
    result = cli("ship", "模型 é", "--recipe", "fast", "--epochs", 3)
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("PyTorch eager", "model.int8.onnx", "6 images are too few"))
    assert "p99" in result.stdout or "Timing failed" in result.stdout
    suggestion = next(line for line in result.stdout.splitlines() if " evaluate " in line)
    evaluation = json.loads(cli(*shlex.split(suggestion.replace("\\", "/"))[1:], "--json").stdout)
    # The folder has no splits, and the model has seen most of it.
    assert (evaluation["split"], evaluation["count"], evaluation["accuracy"]) == ("test", 8, 1)
    (run,) = (tmp_path / "runs").iterdir()
    assert "Größe" in (run / "report.html").read_text("utf-8")
    again = cli("ship", "模型 é", "--out", run)
    assert (again.exit_code, again.stdout) == (1, "")
    assert "--force" in again.stderr


def test_predict_takes_files_folders_and_wildcards(model, picture, tmp_path):
    for name in ("in/b[1].PNG", "in/a.png", "in/deep/c.png", "in/.hidden/d.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(picture, tmp_path / name)
    (tmp_path / "in" / "Thumbs.db").touch()
    result = cli(
        "predict", model, picture, tmp_path / "in", tmp_path / "in" / "b[1].*", "--format", "jsonl", "--top", 2
    )
    expected = ["boot.png", "in/a.png", "in/b[1].PNG", "in/deep/c.png", "in/b[1].PNG"]
    assert [row["source"] for row in lines(result)] == [str(tmp_path / name) for name in expected]
    first = lines(result)[0]
    assert list(first) == ["source", "label", "confidence", "unfamiliar", "top"]
    assert (first["top"][0], len(first["top"]), result.exit_code) == ([first["label"], first["confidence"]], 2, 0)


def test_one_bad_input_fails_alone(model, picture, tmp_path):
    (tmp_path / "none").mkdir()
    result = cli("predict", model, tmp_path / "*.gif", picture, tmp_path / "none", "--format", "jsonl")
    assert [sorted(row) == ["error", "source"] for row in lines(result)] == [True, False, True]
    assert result.exit_code == 1


@pytest.fixture
def odd_labels(model, tmp_path):
    labels = ["猫", "Größe", "=1+1", "\x1b[2J", "[bold]x", "@a", "-5", "a,b", '"q"', "x\ny"]
    (tmp_path / "模型 é").mkdir()
    return labels, with_metadata(
        model / "model.onnx", tmp_path / "模型 é" / "m.onnx", lambda fields, _: fields.update(labels=labels)
    )


def test_names_survive_a_cp1252_console_and_stay_text(odd_labels, picture):
    labels, model = odd_labels

    def run(*arguments):
        command = [sys.executable, "-m", "onnxferry_cli", *map(str, arguments)]
        environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
        return subprocess.run(command, capture_output=True, check=True, env=environment).stdout

    predict = ["predict", model, picture, "--top", 10]
    assert sorted(label for label, _ in json.loads(run(*predict, "--format", "jsonl"))["top"]) == sorted(labels)
    (row,) = csv.DictReader(io.StringIO(run(*predict, "--format", "csv").decode(), newline=""))
    assert {cell for name, cell in row.items() if "label" in name} == set(labels) - {"=1+1", "@a"} | {"'=1+1", "'@a"}
    for table in (run(*predict), run("inspect", model)):
        assert b"\x1b" not in table
        assert all(text in table.decode("cp1252") for text in ("Größe", "[bold]x"))


def test_inspect_shows_labels_input_files_and_accuracy(model, sample):
    described = json.loads(cli("inspect", model, "--json").stdout)
    assert (described["labels"], described["preprocessing"]["size"]) == (list(sample.labels), [28, 28])
    assert [file["name"] for file in described["files"]][:2] == ["model.onnx", "model.int8.onnx"]
    assert f"{described['files'][1]['validation']['accuracy']:.2%}" in cli("inspect", model).stdout


def test_evaluate_fails_if_an_image_could_not_be_read(model, sample, tmp_path):
    save(tmp_path / "Trouser" / "good.png", sample.test.images[sample.test.targets == 1][0, ..., 0])
    (tmp_path / "Trouser" / "bad.png").touch()
    result = cli("evaluate", model, tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)["count"]) == (1, 1)
    assert "bad.png" in result.stderr


def test_a_missing_provider_is_an_error_with_its_remedy(model, picture):
    for command in (["predict", model, picture], ["evaluate", model, "fashion-sample"], ["bench", model]):
        result = cli(*command, "--provider", "migraphx:7")
        assert (result.exit_code, result.stdout) == (1, "")
        assert '".[migraphx]"' in result.stderr


def test_providers_needs_no_model():
    report = json.loads(cli("providers", "--json").stdout)
    assert {row["provider"].partition(":")[0] for row in report["candidates"]} >= {"cpu", "cuda", "directml", "npu"}
    assert sum(row["chosen"] for row in report["candidates"]) == 1
    assert all(row["works"] or (row["problem"] and row["remedy"]) for row in report["candidates"])
    assert report["machine"]["cpu"] in cli("providers").stdout


def test_commands_work_without_torch_or_say_what_to_install(model, picture):
    for command in (
        ["predict", model, picture],
        ["evaluate", model, "fashion-sample"],
        ["inspect", model],
        ["providers"],
    ):
        assert python("-c", WITHOUT_TORCH, *command).returncode == 0
    table = python("-c", WITHOUT_TORCH, "bench", model, "--batch", 1).stdout
    assert "Left out PyTorch" in table
    assert "answers on 1,000 images" in table
    for command in (["train"], ["ship"], ["export", model]):
        result = python("-c", WITHOUT_TORCH, *command)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert '".[train]"' in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict"],
        ["predict", "m", "i", "--provider", "gpu"],
        ["train", "--size", "big"],
        ["train", "--resume"],
        ["nope"],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert cli(*arguments).exit_code == 2


def test_a_traceback_needs_debug():
    assert python("-m", "onnxferry_cli", "inspect", "nowhere").stderr.count("\n") == 1
    assert "Traceback" in python("-m", "onnxferry_cli", "inspect", "nowhere", "--debug").stderr


def test_help_loads_nothing_heavy():
    result = python("-X", "importtime", "-m", "onnxferry_cli", "--help")
    assert all(command in result.stdout for command in COMMANDS)
    assert not {"torch", "onnxruntime", "scipy", "matplotlib"} & {
        line.split()[-1] for line in result.stderr.splitlines()
    }


def test_show_saves_what_the_model_saw_and_overwrites_nothing(model, classifier, sample, tmp_path):
    pages = [
        save(tmp_path / name / "x.png", 255 - sample.test.images[index, ..., 0]) for index, name in enumerate("ab")
    ]
    for _ in range(2):
        assert cli("predict", model, *pages, "--show", tmp_path / "seen").exit_code == 0
    assert sorted(path.name for path in (tmp_path / "seen").iterdir()) == ["x-2.seen.png", "x.seen.png"]
    with Image.open(tmp_path / "seen" / "x-2.seen.png") as seen:
        assert seen.tobytes() == classifier.preprocessing.apply(pages[1]).tobytes()
