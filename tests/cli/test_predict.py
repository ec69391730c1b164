import json
import shutil
from pathlib import Path

from PIL import Image
from support import cli, noise, save

from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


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


def test_show_saves_what_the_model_saw_and_overwrites_nothing(model, classifier, sample, tmp_path):
    pages = [
        save(tmp_path / name / "x.png", 255 - sample.test.images[index, ..., 0]) for index, name in enumerate("ab")
    ]
    for _ in range(2):
        assert cli("predict", model, *pages, "--show", tmp_path / "seen").exit_code == 0
    assert sorted(path.name for path in (tmp_path / "seen").iterdir()) == ["x-2.seen.png", "x.seen.png"]
    with Image.open(tmp_path / "seen" / "x-2.seen.png") as seen:
        assert seen.tobytes() == classifier.preprocessing.apply(pages[1]).tobytes()


def test_show_looks_at_each_file_once_overwrites_nothing_and_repeats_nothing(tmp_path, monkeypatch):
    for number in range(40):
        save(tmp_path / "in" / str(number) / "page.png", noise(28, 28, seed=number % 30) // 16)
    seen = tmp_path / "seen"
    seen.mkdir()
    (seen / "page-2.seen.png").write_bytes(b"mine")
    looks, exists = [], Path.exists
    monkeypatch.setattr(Path, "exists", lambda path, **options: looks.append(path) or exists(path, **options))

    def show():
        looks.clear()
        assert cli("predict", MODEL, tmp_path / "in", "--provider", "cpu", "--show", seen).exit_code == 0
        assert sum(path.parent == seen for path in looks) == 31
        return {path.name: path.read_bytes() for path in seen.iterdir()}

    first = show()
    assert len(first) == len(set(first.values())) == 31
    assert first["page-2.seen.png"] == b"mine"
    assert show() == first
