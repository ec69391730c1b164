import json
import os
from itertools import islice

import pytest
from support import cli, save, with_metadata

from onnxferry.batch.predictors import LocalPredictor
from onnxferry.system.output_lock import output_lock


@pytest.fixture
def predict(model, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(sample.test.images[:40]):
        save(tmp_path / "in" / f"{number:02}.png", image[..., 0])
    save(tmp_path / "=cmd().png", sample.test.images[0, ..., 0])
    (tmp_path / "in" / "05.png").write_bytes(b"")
    return lambda *options, model=model: cli("predict", model, "in", "=cmd().png", "--precision", "fp32", *options)


@pytest.fixture
def interrupt(predict, monkeypatch):
    def run(*options, after=24):
        def some(self, names, top):
            yield from islice(rows(self, names, top), after)
            raise KeyboardInterrupt

        rows = LocalPredictor.rows
        with monkeypatch.context() as patch:
            patch.setattr(LocalPredictor, "rows", some)
            assert predict(*options).exit_code == 1

    return run


def sources_and_labels(text):
    return [(row["source"], row.get("label")) for row in map(json.loads, text.splitlines())]


@pytest.mark.parametrize(("name", "options"), [("a.CSV", []), ("a.jsonl", []), ("a.txt", ["--format", "table"])])
def test_the_file_holds_what_would_be_printed_and_can_be_replaced(predict, tmp_path, name, options):
    printed = predict(*(options or ["--format", name[2:]])).stdout_bytes
    for _ in range(2):
        result = predict("--out", name, *options)
        assert (result.exit_code, result.stdout) == (1, "")
        assert "41 rows" in result.stderr
        assert (tmp_path / name).read_bytes().splitlines() == printed.splitlines()
    assert (b"\n'=cmd().png," in printed) == (name == "a.CSV")
    assert sorted(os.listdir()) == sorted(["=cmd().png", "in", name])  # noqa: PTH208


def test_an_interrupted_run_keeps_the_earlier_result_and_continues(predict, interrupt, tmp_path):
    predict("--out", "a.jsonl")
    whole = (tmp_path / "a.jsonl").read_bytes()
    interrupt("--out", "a.jsonl")
    assert (tmp_path / "a.jsonl").read_bytes() == whole
    assert "--resume" in predict("--out", "a.jsonl").stderr
    with (tmp_path / "a.jsonl.unfinished").open("ab") as journal:
        journal.write(b'["12 34", {"source": "in/2')
    assert "24 from before, 1 with an error" in predict("--out", "a.jsonl", "--resume").stderr
    assert (tmp_path / "a.jsonl").read_bytes() == whole


@pytest.mark.parametrize("name", ["10.png", "09b.png"])
def test_a_changed_or_new_picture_is_labelled_afresh(predict, interrupt, sample, tmp_path, name):
    interrupt("--out", "a.jsonl")
    other = sample.test.images[sample.test.targets != sample.test.targets[10]][0]
    save(tmp_path / "in" / name, other[..., 0])
    assert "10 from before" in predict("--out", "a.jsonl", "--resume").stderr
    expected = predict("--format", "jsonl").stdout
    assert sources_and_labels((tmp_path / "a.jsonl").read_text()) == sources_and_labels(expected)


def test_only_the_same_job_can_be_continued(predict, interrupt, model, tmp_path):
    interrupt("--out", "a.csv")
    journal = (tmp_path / "a.csv.unfinished").read_bytes()
    other = with_metadata(model / "model.onnx", tmp_path / "m.onnx", lambda fields, _: fields["labels"].reverse())
    assert "another model" in predict("--out", "a.csv", "--resume", model=other).stderr
    assert "another --precision (fp32)" in predict("--out", "a.csv", "--resume", "--precision", "int8").stderr
    assert "another INPUT" in predict("in", "--out", "a.csv", "--resume").stderr
    assert (tmp_path / "a.csv.unfinished").read_bytes() == journal
    assert "0 from before" in predict("--out", "a.csv", "--force", model=other).stderr


@pytest.mark.parametrize("name", ["a.csv", "a.csv.unfinished"])
@pytest.mark.parametrize("content", ["source,label\nx.png,cat\n", '{"source": "x.png", "label": "cat"}\n', "\nnotes"])
def test_someone_elses_file_stays(predict, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "was not written by onnxferry" in predict("--out", "a.csv", "--force").stderr
    assert (tmp_path / name).read_text() == content


def test_two_commands_cannot_share_a_file(predict, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    with output_lock(tmp_path / "a.csv"), ThreadPoolExecutor() as other:
        assert "Another onnxferry command" in other.submit(predict, "--out", "a.csv").result().stderr
