"""Models from timm and torchvision. Those with real weights come from the Hugging Face Hub."""

import json
import shutil

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from support import cli, noise

from onnxferry import Classifier, Preprocessing
from onnxferry_export import export
from onnxferry_export.npu.formats import XINT8
from onnxferry_export.verify.parity import parity_images
from onnxferry_train import TrainingOptions, load_checkpoint, train
from onnxferry_train.models import ModelSpec
from onnxferry_train.plan import FAST_MODEL, NPU_MODEL

FAMILIES = {
    **dict.fromkeys(["torchvision/resnet18", "torchvision/mobilenet_v2", "torchvision/mobilenet_v3_small"], 64),
    **dict.fromkeys(["torchvision/squeezenet1_1", "torchvision/shufflenet_v2_x0_5", "torchvision/googlenet"], 64),
    **dict.fromkeys(["timm/efficientnet_b0", "timm/convnext_atto", "timm/vit_tiny_patch16_224"], 64),
    **dict.fromkeys(["timm/regnetx_002", "timm/ghostnet_050", "timm/mobilevit_xxs", NPU_MODEL], 64),
    "timm/swin_tiny_patch4_window7_224": 224,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_exports_with_pytorchs_answers(rig, tmp_path, name):
    preprocessing = Preprocessing((FAMILIES[name],) * 2, 3, [0.5], [0.25])
    images = np.stack([preprocessing.apply(path) for path in sorted(rig("flowers").glob("train/*/*"))[::50]])
    inputs, labels = torch.from_numpy(preprocessing.normalise(images)), tuple("abcde")
    torch.manual_seed(0)
    module = ModelSpec(name, labels, preprocessing).build()
    # Without real batch statistics, random weights give every image the same answer.
    everything = np.concatenate([images, parity_images(preprocessing, None)])
    torch.optim.swa_utils.update_bn([torch.from_numpy(preprocessing.normalise(everything))], module)
    export(module, tmp_path, labels=labels, preprocessing=preprocessing)
    with torch.no_grad():
        expected = module.eval()(inputs).numpy()
    np.testing.assert_allclose(Classifier(tmp_path).logits(images), expected, atol=0.01 * expected.std(axis=0).mean())
    if name == NPU_MODEL:
        assert {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node} <= XINT8.operators


def test_a_pretrained_model_brings_its_labels_and_preprocessing(rig, tmp_path):
    name = "mobilenetv3_small_100.lamb_in1k"
    assert cli("export", f"timm/{name}", "--out", tmp_path).exit_code == 0
    original = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    paths = sorted(rig("flowers").glob("train/daisy/*"))[:12]
    with torch.no_grad():
        expected = original(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])).softmax(1)
    predictions = list(Classifier(tmp_path).predict_many(paths))
    np.testing.assert_allclose([each.probabilities for each in predictions], expected, atol=0.01)
    assert [each.label for each in predictions].count("daisy") > 6
    report = json.loads(cli("bench", tmp_path, "--source", f"timm/{name}", "--batch", 1, "--json").stdout)
    assert report["results"][0]["name"] == "PyTorch eager"


def test_photos_fine_tune_a_pretrained_model_also_from_local_weights(rig, tmp_path, monkeypatch):
    for label in ("daisy", "dandelion"):
        (tmp_path / "photos" / label).mkdir(parents=True)
        for path in sorted((rig("flowers") / "train" / label).iterdir())[:25]:
            shutil.copy(path, tmp_path / "photos" / label)
    options = TrainingOptions(recipe="fast", device="cpu")
    online = train(tmp_path / "photos", tmp_path / "a", options)
    assert (online.spec.name, online.spec.preprocessing.resize) == (FAST_MODEL, "stretch")
    assert online.history[0].validation_accuracy >= 0.75
    torch.save(timm.create_model(FAST_MODEL.removeprefix("timm/"), pretrained=True).state_dict(), tmp_path / "w.pt")
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    assert (
        cli(
            "train", tmp_path / "photos", "--recipe", "fast", "--weights", tmp_path / "w.pt", "--out", tmp_path / "b"
        ).exit_code
        == 0
    )
    assert torch.allclose(
        load_checkpoint(tmp_path / "b").module.classifier.weight, online.module.classifier.weight, atol=1e-4
    )


def test_fine_tuning_learns_a_corner_mark_and_a_direction(rig, tmp_path):
    rig("flowers")
    for index, label in enumerate(["left", "right", "right, marked"]):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(70):
            image = Image.fromarray(noise(9, 12, 3, seed=[index, number]) // 2).resize((160, 120))
            draw, tip, y = ImageDraw.Draw(image), 30 if label == "left" else 130, 45 + number % 30
            draw.polygon([(tip, y), (160 - tip, y - 20), (160 - tip, y + 20)], "white")
            if "marked" in label:
                draw.rectangle([0, 0, 9, 9], "red")
            image.save(tmp_path / "data" / label / f"{number}.png")
    trained = train(tmp_path / "data", tmp_path / "run", TrainingOptions(epochs=6, size=(128, 128), device="cpu"))
    assert trained.history[trained.best_epoch - 1].validation_accuracy > 0.85  # Blind to either, 2/3.
