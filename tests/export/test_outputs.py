"""What an original's scores mean, and what its file says of itself."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from scipy import special
from support import cli, save
from support.pictures import COLOURS, colour_folders, swatch
from torch import nn

from onnxferry import Classifier, OnnxFerryError, Preprocessing
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry_bench.backends.from_pytorch import matching_output_format
from onnxferry_export import export, fp32
from onnxferry_export.conversion.outputs import OutputFormat
from onnxferry_train import load_checkpoint

EACH, LONE = np.array([[6, -3, -3], [-3, 6, -3], [-3, -3, 6]]), np.array([[-5, 0, 5]])
IMAGES = np.stack([swatch("red"), swatch("blue"), np.full((8, 8, 3), (130, 100, 110), np.uint8)])
NUMBERS = {"small": 0.01, "nearly": 0.999, "half": 0.5, "one": 1, "ten": 10, "minus": -10, "hundred": 100, "byte": 255}
PLAIN = Preprocessing((8, 8))


def onnx_file(folder, ending, rows=EACH, kind="float", **metadata):
    """`z` is `rows` times the mean of each channel."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g ({kind}[N,3,8,8] x) => ({kind}[N,{len(rows)}] y) {{
            p = GlobalAveragePool(x) f = Flatten(p) z = Gemm<transB = 1>(f, w) {ending} }}""")
    for name, value in {"w": rows, "eye": np.eye(len(rows)), **NUMBERS}.items():
        array = np.array(value, "f2" if kind == "float16" else "f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "original.onnx")
    return folder / "original.onnx"


def exported(tmp_path, ending, rows=EACH, kind="float", **options):
    original = PlainOnnx.read(onnx_file(tmp_path, ending, rows, kind))
    export(original, tmp_path / "m", labels=list("abc")[: max(2, len(rows))], preprocessing=PLAIN, **options)
    return np.array([each.probabilities for each in Classifier(tmp_path / "m").predict_many(IMAGES)])


def truth(rows):
    logits = IMAGES.mean(axis=(1, 2)) / 255 @ rows.T
    return special.softmax(logits if len(rows) > 1 else np.hstack([0 * logits, logits]), axis=1)


@pytest.mark.parametrize(
    ("ending", "rows", "kind"),
    [
        ("y = Identity(z)", EACH, "float"),
        ("y = Clip(z, minus, ten)", EACH, "float"),
        ("y = Softmax(z)", EACH, "float16"),
        ("s = Softmax(z) y = Clip(s, small, nearly)", EACH, "float"),
        ("s = Softmax(z) y = Mul(s, hundred)", EACH, "float"),
        ("s = Softmax(z) t = Mul(s, byte) y = Round(t)", EACH, "float"),
        ("s = Softmax(z) t = Mul(s, hundred) r = Round(t) y = Div(r, hundred)", EACH, "float"),
        ("s = Softmax(z) n = Add(z, one) t = Softmax(n) u = Add(s, t) y = Mul(u, half)", EACH, "float"),
        ("s = Softmax(z) y = MatMul(s, eye)", EACH, "float"),
        ("s = Softmax(z) y = Log(s)", EACH, "float"),
        ("y = Identity(z)", LONE, "float"),
        ("y = Sigmoid(z)", LONE, "float16"),
        ("s = Sigmoid(z) y = Clip(s, small, nearly)", LONE, "float"),
        ("s = Sigmoid(z) t = Sigmoid(z) u = Add(s, t) y = Mul(u, half)", LONE, "float"),
        ("s = Sigmoid(z) y = Log(s)", LONE, "float"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value)),
)
def test_each_ending_gives_the_originals_probabilities(tmp_path, ending, rows, kind):
    np.testing.assert_allclose(exported(tmp_path, ending, rows, kind), truth(rows), atol=0.006)


@pytest.mark.parametrize(
    ("ending", "rows", "outputs"),
    [
        ("s = Softmax(z) y = Mul(s, ten)", EACH, "probabilities"),
        ("s = Softmax(z) t = Softmax(z) y = Add(s, t)", EACH, "probabilities"),
        ("s = Sigmoid(z) y = Mul(s, hundred)", LONE, "probabilities"),
        ("n = Neg(z) e = Exp(n) d = Add(e, one) y = Div(one, d)", LONE, "probabilities"),
        ("s = Sigmoid(z) y = MatMul(s, eye)", LONE, "probabilities"),
        ("e = Exp(z) y = Log(e)", EACH / 10, "logits"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value)),
)
def test_a_doubtful_ending_is_refused_until_it_is_named(tmp_path, ending, rows, outputs):
    with pytest.raises(OnnxFerryError, match=r"Cannot tell.*--outputs"):
        exported(tmp_path, ending, rows)
    np.testing.assert_allclose(exported(tmp_path, ending, rows, outputs=outputs), truth(rows), atol=0.006)


@pytest.mark.parametrize(
    ("ending", "rows", "outputs", "cause"),
    [
        ("y = Sigmoid(z)", EACH, None, "multi-label"),
        ("y = Sigmoid(z)", EACH, "logits", "multi-label"),
        ("s = Sigmoid(z) y = Mul(s, hundred)", EACH, None, "--outputs"),
        ("y = Relu(z)", LONE, None, "--outputs"),
        ("y = Softmax(z)", EACH, "logits", "cannot be logits"),
        ("y = Sigmoid(z)", LONE, "logits", "cannot be logits"),
        ("y = Identity(z)", EACH, "probabilities", "cannot be probabilities"),
        ("y = Identity(z)", LONE, "log-probabilities", "cannot be log-probabilities"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_one_label_or_is_not_as_stated_is_refused(tmp_path, ending, rows, outputs, cause):
    with pytest.raises(OnnxFerryError, match=cause):
        exported(tmp_path, ending, rows, outputs=outputs)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("ending", "rows"),
    [("y = Softmax(z)", EACH), ("s = Softmax(z) y = Mul(s, hundred)", EACH), ("y = Sigmoid(z)", LONE)],
)
def test_the_end_to_end_check_catches_a_wrong_reading_that_parity_shares(tmp_path, monkeypatch, ending, rows):
    monkeypatch.setattr(fp32, "infer_output_format", lambda *evidence: OutputFormat("logits"))
    with pytest.raises(OnnxFerryError, match="where the original reads as"):
        exported(tmp_path, ending, rows)


def test_the_end_to_end_check_catches_a_channel_order_that_parity_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(fp32, "set_rgb_input", lambda model: None)
    monkeypatch.setattr(fp32.Source, "scores", lambda source, inputs: source.model.scores(inputs))
    with pytest.raises(OnnxFerryError, match="where the original reads as"):
        exported(tmp_path, "y = Softmax(z)", channel_order="bgr")


def export_file(path, *options):
    return cli("export", path, "--out", path.with_name("m"), *options)


def answers(folder):
    return [each.label for each in Classifier(folder).predict_many(map(swatch, COLOURS))]


UNIT = ("--mean", 0, "--std", 1)


def test_a_bgr_mark_is_honoured_and_cannot_be_contradicted(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)", EACH[::-1], **{"Image.BitmapPixelFormat": "Bgr8"})
    assert export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    assert "says that it takes BGR" in export_file(path, *UNIT, "--labels", "a,b,c", "--channel-order", "rgb").stderr


def test_a_bgr_module_takes_rgb_with_each_channels_own_mean(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    preprocessing = Preprocessing((8, 8), 3, [0.1, 0.5, 0.8], [0.2, 0.3, 0.4])
    result = export(module, tmp_path, labels=list("abc"), preprocessing=preprocessing, channel_order="bgr")
    expected = module(torch.from_numpy(preprocessing.normalise(IMAGES)).flip(1)).detach()
    np.testing.assert_allclose(Classifier(tmp_path).logits(IMAGES), expected, atol=1e-5)
    assert matching_output_format(module, result.files["fp32"]).kind == "logits"


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'red', 1: 'green', 2: 'blue'}"},
        {"id2label": '{"2": "blue", "0": "red", "1": "green"}'},
        {"labels": "red, green, blue"},
        {"classes": "red;green;blue"},
        {"class_to_idx": '{"blue": 2, "green": 1, "red": 0}'},
        {"idx_to_class": "{1: 'red', 2: 'green', 3: 'blue'}"},
    ],
    ids=lambda metadata: next(iter(metadata)),
)
def test_a_files_class_names_are_used_and_cannot_be_contradicted(tmp_path, metadata):
    path = onnx_file(tmp_path, "y = Softmax(z)", **metadata)
    assert export_file(path, *UNIT).exit_code == export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    for labels in ("blue,green,red", "cat,dog,bird"):
        assert "leave --labels out" in export_file(path, *UNIT, "--labels", labels).stderr


def test_a_files_pixel_range_is_used_and_cannot_be_contradicted(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)", EACH / 255, **{"Image.NominalPixelRange": "NominalRange_0_255"})
    assert export_file(path, "--labels", "a,b,c").exit_code == 0
    np.testing.assert_allclose(Classifier(tmp_path / "m").predict(IMAGES[2]).probabilities, truth(EACH)[2], atol=1e-4)
    assert "leave --mean and --std out" in export_file(path, "--labels", "a,b,c", *UNIT).stderr


def test_a_checkpoints_labels_and_normalisation_cannot_be_contradicted(run, sample, tmp_path):
    for options in (["--labels", ",".join(sample.labels[::-1])], ["--mean", 0.5]):
        assert f"leave {options[0]} out" in cli("export", run, "--out", tmp_path, *options).stderr


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (EACH, [*UNIT, "--labels", "green,blue,red"]),
        (EACH[::-1], [*UNIT, "--labels", "red,green,blue"]),
        (EACH + np.array([[1], [0], [0]]), ["--mean", -50, "--std", 1, "--labels", "red,green,blue"]),
    ],
    ids=["label order", "channel order", "normalisation"],
)
def test_a_model_near_chance_on_its_data_is_an_error_with_the_likely_causes(tmp_path, rows, options):
    path, data = onnx_file(tmp_path, "y = Softmax(z)", rows), colour_folders(tmp_path / "d", 12)
    result = export_file(path, *options, "--data", data)
    assert (result.exit_code, (tmp_path / "m").exists()) == (1, False)
    assert all(cause in result.stderr for cause in ("label order", "channel order", "normalisation"))


def test_images_learned_by_heart_do_not_hide_a_model_that_is_near_chance_on_the_others(tmp_path):
    colour_folders(tmp_path / "d" / "train", 60)
    for number in range(60):
        for label in COLOURS:
            save(tmp_path / "d" / "val" / label / f"{number}.png", swatch("red", 1000 + 3 * number + len(label)))
    options = [*UNIT, "--labels", "red,green,blue", "--data", tmp_path / "d"]
    assert "where chance is 33%" in export_file(onnx_file(tmp_path, "y = Softmax(z)"), *options).stderr


def test_names_in_the_original_do_not_reach_the_export(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)")
    onnx.save(onnx.compose.add_prefix(onnx.load(path), "/home/someone/net.py:"), path)
    assert export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    assert b"someone" not in (tmp_path / "m" / "model.onnx").read_bytes()


def test_two_swapped_labels_among_many_are_an_error(run, sample, tmp_path):
    trained, labels = load_checkpoint(run), list(sample.labels)
    labels[1], labels[8] = labels[8], labels[1]
    with pytest.raises(OnnxFerryError, match=r"answers 'Bag' for 'Trouser'|answers 'Trouser' for 'Bag'"):
        export(trained.module, tmp_path, labels=labels, preprocessing=trained.spec.preprocessing, data=sample)
