"""Several labels to an image, from the data to each of the answers."""

import json
import re

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from sklearn.metrics import average_precision_score
from support import cli, noise, save
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry.data import load_data
from onnxferry.errors import DataError
from onnxferry.model.header import vetted_metadata
from onnxferry.serve.app import create_app
from onnxferry_bench import evaluate
from onnxferry_export import export
from onnxferry_export.errors import ExportError
from onnxferry_export.verify.tag_calibration import calibrated_tags

TAGS = ("blue", "green", "red")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Each tag is a spot of its colour. Returns the folder, and each file's tags."""
    root, random, tags = tmp_path_factory.mktemp("tags"), np.random.default_rng(0), {}
    for number in range(240):
        picture, present = noise(16, 16, 3, seed=number) // 3, np.flatnonzero(random.random(3) < [0.5, 0.3, 0.1])
        for tag in present:
            top, left = random.integers(0, 12, 2)
            picture[top : top + 4, left : left + 4, 2 - tag] = 255
        tags[save(root / f"{number}.png", picture).name] = [TAGS[tag] for tag in present]
    (root / "list.csv").write_text("path,labels\n" + "".join(f"{name},{';'.join(own)}\n" for name, own in tags.items()))
    return root, tags


@pytest.fixture(scope="module")
def shipped(pictures, tmp_path_factory):
    run = tmp_path_factory.mktemp("tagged") / "run"
    result = cli("ship", pictures[0] / "list.csv", "--multi-label", "--recipe", "fast", "--epochs", 25, "--out", run)
    assert result.exit_code == 0, result.stderr
    return run


FORMS = {
    "bars": lambda name, own: [f"{name},{'|'.join(own)}"],
    "commas": lambda name, own: [f'{name},"{", ".join(own)}"'],
    "spaces": lambda name, own: [f"{name},{' '.join(own)}"],
    "Python": lambda name, own: [f'{name},"{own}"'],
    "tuples": lambda name, own: [f'{name},"{tuple(own)}"'],
    "sets": lambda name, own: [f'{name},"{set(own)}"'],
    "NumPy": lambda name, own: [f"{name},{np.array(own)}"],
    "brackets": lambda name, own: [f'{name},"[{", ".join(own)}]"'],
    "NaN": lambda name, own: [f"{name},{';'.join(own) or 'NaN'}"],
    "ampersands": lambda name, own: [f"{name},{' & '.join(own)}"],
    "numbered": lambda name, own: [",".join([name, *own, "", "", ""][:4])],
    "first and further": lambda name, own: [",".join([name, *own])],
    "crosses": lambda name, own: [",".join([name, *("X" * (tag in own) for tag in TAGS)])],
    "ids": lambda name, own: [f"{name[:-4]},{';'.join(own)}"],
    "rows": lambda name, own: [f"{name},{tag}" for tag in own or [""]],
    "one-hot": lambda name, own: [",".join([name, *(str(int(tag in own)) for tag in TAGS)])],
}
TITLES = {"numbered": "Tag 1,Tag 2,Tag 3", "first and further": "label,label2,label3"}
TITLES |= dict.fromkeys(("one-hot", "crosses"), ",".join(TAGS))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_list_gives_the_same_tags_and_is_refused_without_the_option(pictures, form):
    root, tags = pictures
    rows = [row for name, own in tags.items() for row in FORMS[form](name, own)]
    path = root / "other.csv"
    path.write_text("\n".join([f"image,{TITLES.get(form, 'tags')}", *rows]))
    data = load_data(path, multi_label=True)
    samples = data.split("all")
    assert data.labels == TAGS
    assert {
        samples.name_of(row, root): np.array(TAGS)[flags].tolist() for row, flags in enumerate(samples.targets)
    } == tags
    with pytest.raises(DataError, match="--multi-label"):
        load_data(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label,Confidence\n0.png,red,1\n0.png,blue,0", "'Confidence' may say which tags are absent"),
        ('path,tags\n0.png,"[0, 1, 1]"\n1.png,"[1, 0, 0]"', "give each tag a column"),
        ("path,red,blue\n0.png,1,0\n1.png,-1,1", "line 3 has something other than 0 or 1"),
        ("0.png,red\n1.png,red,blue", "line 2 does not fit"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(pictures, text, cause):
    (pictures[0] / "other.csv").write_text(text)
    with pytest.raises(DataError, match=cause):
        load_data(pictures[0] / "other.csv", multi_label=True)


def test_names_with_spaces_stay_whole_and_a_tag_of_three_images_is_in_each_split(pictures):
    root, tags = pictures
    cells = ["golden retriever;sea lion" if row < 3 else "golden retriever" for row in range(len(tags))]
    (root / "other.csv").write_text("path,label\n" + "\n".join(map(",".join, zip(tags, cells, strict=True))))
    data = load_data(root / "other.csv", multi_label=True)
    assert data.labels == ("golden retriever", "sea lion")
    assert [data.split(name).targets[:, 1].sum() for name in ("train", "validation", "test")] == [1, 1, 1]


def test_a_shipped_model_gives_each_picture_its_tags(pictures, shipped):
    root, tags = pictures
    rows = map(
        json.loads, cli("predict", shipped, *(root / name for name in tags), "--format", "jsonl").stdout.splitlines()
    )
    assert np.mean([sorted(row["tags"]) == own for row, own in zip(rows, tags.values(), strict=True)]) > 0.9
    assert cli("predict", shipped, root / "0.png", "--format", "csv").stdout.startswith("source,tags,error")
    assert "Mean average precision" in (shipped / "report.html").read_text("utf-8")
    assert "mAP" in cli("evaluate", shipped, root / "list.csv").stdout


def test_the_first_runtime_would_refuse_each_file(shipped, model):
    def version(path):
        return json.loads(vetted_metadata(path.read_bytes(), "")[b"onnxferry"])["format_version"]

    assert {version(path) for path in (shipped / "model").glob("*.onnx")} == {3}
    assert version(model / "model.onnx") == 1


def test_the_server_gives_the_tags_by_both_routes(pictures, shipped):
    root, tags = pictures
    classifier, path = Classifier(shipped, "cpu"), root / max(tags, key=lambda name: len(tags[name]))
    expected, client = classifier.predict(path).tags, TestClient(create_app(classifier, 1, None), "http://localhost")
    assert client.post("/predict", content=path.read_bytes()).json()["predictions"][0]["tags"] == expected != []
    pixels = classifier.preprocessing.apply(path)[None]
    tensor = {"name": "image", "datatype": "UINT8", "shape": pixels.shape, "data": pixels.tolist()}
    answer = client.post("/v2/models/model/infer", json={"inputs": [tensor]}).json()["outputs"][-1]
    assert (answer["datatype"], answer["data"]) == ("BOOL", [tag in expected for tag in TAGS])


def detector(*end, order=(2, 1, 0)):
    layer = nn.Linear(3, 3)
    layer.load_state_dict({"weight": 12 * torch.eye(3)[list(order)], "bias": torch.full((3,), -8.0)})
    return nn.Sequential(nn.MaxPool2d(16), nn.Flatten(), layer, *end)


def exported(module, folder, **options):
    return export(module, folder, labels=TAGS, preprocessing=Preprocessing((16, 16)), **options)


@pytest.mark.parametrize("end", [(), (nn.Sigmoid(),)])
def test_a_module_of_ones_own_keeps_each_probability(end, tmp_path):
    exported(detector(*end), tmp_path, multi_label=True)
    prediction = Classifier(tmp_path, "cpu").predict(np.full((16, 16, 3), [255, 0, 204], np.uint8))
    np.testing.assert_allclose(prediction.probabilities, torch.tensor([1.6, -8, 4]).sigmoid(), atol=1e-5)
    assert prediction.tags == ["red", "blue"]


def test_the_other_kind_of_output_and_swapped_tags_are_refused(pictures, tmp_path):
    with pytest.raises(ExportError, match="Give --multi-label"):
        exported(detector(nn.Sigmoid()), tmp_path)
    with pytest.raises(ExportError, match="Leave --multi-label out"):
        exported(detector(nn.Softmax(1)), tmp_path, multi_label=True)
    with pytest.raises(ExportError, match="'red' for 'blue'"):
        exported(detector(order=(0, 1, 2)), tmp_path, multi_label=True, data=pictures[0] / "list.csv")


def test_the_metrics_and_the_comparison_with_an_old_model(pictures, shipped, tmp_path):
    data = pictures[0] / "list.csv"
    exported(detector(order=(2, 1, 1)), tmp_path, multi_label=True)  # It takes green for red too.
    with Classifier(tmp_path, "cpu") as old:
        found = evaluate(old, data, split="all")
        scores = old.logits(found.samples.pixels(old.preprocessing))
    assert found.mean_average_precision == pytest.approx(average_precision_score(found.samples.targets, scores))
    assert [score.f1 == 1 for score in found.classes] == [True, True, False]
    shown = cli("evaluate", shipped, data, "--baseline", tmp_path).stdout
    assert re.search("The new model is better", shown)


def test_calibration_recovers_each_tags_scale_and_lowers_a_hard_tags_threshold():
    random = np.random.default_rng(0)
    truth = random.normal([0, -3], [4, 1], (20_000, 2))
    targets = random.random(truth.shape) < 1 / (1 + np.exp(-truth))
    task = calibrated_tags(((truth - [1, -2]) / [0.5, 2]).astype(np.float32), targets, is_held_out=True)
    np.testing.assert_allclose([task.scales, task.offsets], [[0.5, 2], [1, -2]], atol=0.12)
    assert task.thresholds[1] < 0.2 < 0.4 < task.thresholds[0]
