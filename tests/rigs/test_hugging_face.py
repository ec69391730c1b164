"""Hugging Face's models and Parquet files, against its own library."""

import json

import numpy as np
import pytest
import torch
from support import cli, encoded, noise

from onnxferry import Classifier
from onnxferry.data import load_data
from onnxferry_train import load_checkpoint


@pytest.fixture
def transformers(rig):
    rig("flowers")
    import transformers

    return transformers


@pytest.fixture
def saved(transformers, tmp_path):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64, image_size=96
    )
    config.id2label = dict(enumerate("abc"))
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "saved")
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_an_export_gives_the_pipelines_answers(transformers, rig, tmp_path):
    assert cli("export", "hf/microsoft/resnet-50", "--out", tmp_path).exit_code == 0
    photos = sorted(map(str, (rig("flowers") / "test").rglob("*.jpg")))[::30]
    theirs = transformers.pipeline("image-classification", "microsoft/resnet-50", device="cpu")(photos, top_k=1)
    for ours, (best,) in zip(Classifier(tmp_path).predict_many(photos), theirs, strict=True):
        assert (ours.label, ours.confidence) == (best["label"], pytest.approx(best["score"], abs=0.02))


def test_a_saved_folder_trains_and_its_checkpoint_needs_it_no_more(saved, rig, tmp_path):
    options = "--model", saved, "--recipe", "fast", "--size", 80, "--out", tmp_path / "run"
    assert cli("train", rig("flowers") / "test", *options).exit_code == 0
    saved.rename(tmp_path / "gone")
    assert load_checkpoint(tmp_path / "run").module(torch.zeros(1, 3, 80, 80)).shape == (1, 5)


def test_a_processor_that_we_cannot_reproduce_is_named(transformers, saved, tmp_path):
    transformers.DeiTImageProcessor(size=128, crop_size=96).save_pretrained(saved)
    assert "DeiTImageProcessor" in cli("export", saved, "--out", tmp_path / "m").stderr


def test_no_code_of_a_models_own_runs(saved, tmp_path):
    (saved / "own.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    auto_map = dict.fromkeys(("AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"), "own.Own")
    edit(saved / "config.json", model_type="own", auto_map=auto_map)
    assert "no remote code" in cli("export", saved, "--out", tmp_path / "m").stderr
    edit(saved / "preprocessor_config.json", image_processor_type="Own", auto_map=auto_map)
    assert cli("export", saved, "--out", tmp_path / "m").exit_code == 1
    assert not (tmp_path / "sprung").exists()


def test_parquet_files_give_their_splits_and_class_names(transformers, tmp_path):
    import pyarrow.parquet

    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["pale", "dark"]}}
    for seed, (split, labels) in enumerate({"train": [0, 1] * 6, "test": [1, 0, -1]}.items()):
        pictures = [
            noise(8, 8, seed=[seed, row]) // 2 + np.uint8(127 * (label == 0)) for row, label in enumerate(labels)
        ]
        columns = {"image": [{"bytes": encoded(each), "path": "../x.png"} for each in pictures], "label": labels}
        table = pyarrow.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        (tmp_path / "data").mkdir(exist_ok=True)
        pyarrow.parquet.write_table(table, tmp_path / "data" / f"{split}-00000-of-00001.parquet")
    data = load_data(tmp_path)
    assert ([data.labels[target] for target in data.test.targets], len(data.split("all"))) == (["dark", "pale"], 14)
    assert [data.test.name_of(row, data.name) for row in (0, 1)] == [f"test-00000-of-00001/row {n}" for n in (0, 1)]
