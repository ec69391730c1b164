import base64
import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from support import cli, synthetic_report
from support.timings import FAILED, SOUND, TIME_OR_RATIO
from torch import nn

from onnxferry import Classifier
from onnxferry.model.folder import read_model
from onnxferry_bench import evaluate
from onnxferry_bench.label_errors import find_suspects
from onnxferry_bench.report import write_report
from onnxferry_bench.report.activation_maps import activation_maps
from onnxferry_bench.report.confusion import confusion
from onnxferry_train import load_checkpoint

MODEL = Path(__file__).parents[1] / "formats/version-1/model"


def test_the_reports_card_is_the_default_and_agrees_with_its_speed_section(sample, tmp_path):
    with Classifier(MODEL, "cpu") as classifier:
        evaluation = replace(evaluate(classifier, sample), precision="fp32")

    def card_and_section(comparison):
        write_report(tmp_path / "report.html", read_model(MODEL), evaluation, comparison)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "4.0\N{MULTIPLICATION SIGN} smaller" in page
        parts = (re.search(part, page, re.S)[0] for part in ("Against PyTorch.*?</div>", "<h2>Speed.*?</section>"))
        return [" ".join(re.sub("<[^>]*>", " ", part).split()) for part in parts]

    card, section = card_and_section(SOUND)
    assert "19\N{MULTIPLICATION SIGN} as fast Range 10 to 25. model.int8.onnx on cpu, 100.0 µs an image" in card
    assert "model.int8.onnx cpu 100.0 µs 19\N{MULTIPLICATION SIGN}" in section
    for text in card_and_section(FAILED):
        assert "Timing failed" in text
        assert not re.search(TIME_OR_RATIO, text)


ALWAYS = ["verdict", "samples", "confusion", "classes", "right", "mistakes", "calibration", "omitted"]


def sections(path):
    return set(re.findall(r'<(?:header|section) id="(\w+)"', path.read_text("utf-8")))


def test_the_matrix_is_in_class_order_and_each_row_sums_to_one():
    labels = ["zebra", "ant", "mole"]
    targets = np.repeat([0, 1, 2], [10, 2, 4])
    predicted = np.array([0] * 7 + [1] * 3 + [1, 2] + [0, 2, 2, 2])
    found = confusion(targets, predicted, labels)
    assert found.columns == labels
    assert found.rows == [
        ("zebra", [(7, 0.7), (3, 0.3), (0, 0)]),
        ("ant", [(0, 0), (1, 0.5), (1, 0.5)]),
        ("mole", [(1, 0.25), (0, 0), (3, 0.75)]),
    ]


def test_with_many_classes_the_matrix_keeps_the_worst_and_true_shares():
    targets = np.repeat(np.arange(100), 10)
    predicted = targets.copy()
    predicted[targets == 90] = [90] * 3 + [95] * 6 + [50]
    predicted[:400:10] += 1
    found = confusion(targets, predicted, list(map(str, range(100))))
    row = dict(zip(found.columns, dict(found.rows)["90"], strict=True))
    assert (len(found.columns), row["90"], row["95"], row["any other"]) == (17, (3, 0.3), (6, 0.6), (1, 0.1))


def test_a_checkpoint_adds_curves_and_maps(run, model, classifier, sample, tmp_path):
    evaluation, path = evaluate(classifier, sample), tmp_path / "report.html"
    write_report(path, read_model(model), evaluation)
    assert sections(path) == set(ALWAYS)
    write_report(path, read_model(model), evaluation, checkpoint=load_checkpoint(run))
    assert sections(path) == {*ALWAYS, "training", "maps"}
    text = path.read_text("utf-8")
    assert f"<strong>{evaluation.accuracy:.1%}</strong>" in text
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^#][^"]*)"', text)} == {"data:"}


def test_evaluate_writes_a_report_but_not_over_someone_elses_file(model, tmp_path):
    alone, path = shutil.copytree(model, tmp_path / "model"), tmp_path / "r.html"
    assert cli("evaluate", alone, "fashion-sample", "--report", path).exit_code == 0
    assert sections(path) == {*ALWAYS, "speed", "disagreement", "labels"}
    assert "they need labelled data" not in path.read_text("utf-8")
    path.write_text("mine")
    assert cli("evaluate", alone, "fashion-sample", "--report", path).exit_code == 1
    assert path.read_text() == "mine"


def test_names_stay_text(classifier, sample, tmp_path):
    text = synthetic_report(tmp_path, classifier, sample, 3).read_text("utf-8")
    assert "&lt;script&gt;" in text
    assert "<script" not in text
    assert '"onerror=' not in text


def test_the_activation_map_points_at_what_decided_the_class():
    module = nn.Sequential(
        nn.Conv2d(1, 1, 1, bias=False), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(64, 2, bias=False)
    )
    with torch.no_grad():
        module[0].weight.fill_(1)
        module[3].weight.copy_(torch.eye(64)[[2 * 8 + 5, 0]] * torch.tensor([[2], [1]]) + 7)
    (saliency,) = activation_maps(module, np.ones((1, 1, 8, 8), np.float32)).saliency
    assert np.argwhere(saliency > 0).tolist() == [[2, 5]]


def test_each_class_has_its_mistakes_by_name_and_the_csv_has_every_row(model, classifier, sample, tmp_path):
    evaluation, path = evaluate(classifier, sample), tmp_path / "report.html"
    write_report(path, read_model(model), evaluation)
    page, worst = path.read_text("utf-8"), evaluation.worst_class
    wrong = np.flatnonzero(~evaluation.is_right & (sample.test.targets == sample.labels.index(worst.label)))
    own = page.split('<h3 id="mistakes-0">')[1].split("<h3")[0]
    assert f'<a href="#mistakes-0">{worst.label}</a></strong>' in page
    assert f"{own.count('<figure>')} of {len(wrong)} mistakes" in own
    assert f"test image {wrong[evaluation.confidence[wrong].argmax()] + 1:,}<" in own
    text = base64.b64decode(re.search('data:text/csv;base64,([^"]*)', page)[1]).decode("utf-8-sig")
    rows = list(csv.DictReader(text.splitlines()))
    assert np.mean([row["truth"] == row["answer"] for row in rows]) == evaluation.accuracy
    assert (
        cli("evaluate", model, "fashion-sample", "--precision", "int8", "--rows", tmp_path / "all.csv").exit_code == 0
    )
    assert len((tmp_path / "all.csv").read_text("utf-8").splitlines()) == 1 + evaluation.count


def test_planted_wrong_labels_come_first(classifier, sample):
    targets = sample.train.targets.copy()
    targets[:100] = (targets[:100] + 5) % 10
    suspects = find_suspects(classifier, replace(sample, train=replace(sample.train, targets=targets)))
    planted = sample.train.identities.fingerprints["digest"][:100]
    assert np.isin(suspects.samples.identities.fingerprints["digest"][:100], planted).mean() > 0.5


def test_on_many_photos_a_report_spares_pytorch_most_of_them_and_says_so(run, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxferry_bench.comparison._PIXELS_FOR_RIVALS", 100 * 28 * 28)
    assert cli("evaluate", run, "fashion-sample", "--report", tmp_path / "r.html").exit_code == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "they got 1 image in 10" in page
    assert "Where int8 and fp32 disagree" in page
