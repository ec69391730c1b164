"""ONNX classifiers in the shapes that other tools write."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from support.colour_models import EACH, IMAGES, UNIT, export_file, truth

from onnxferry import Classifier

POOLED = "p = GlobalAveragePool(x) f = Flatten(p) z = Gemm<transB = 1>(f, w)"
NAMES = ("--labels", "red,green,blue")


def written(folder, inputs, outputs, body, weight=EACH, **options):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]> g ({inputs} x) => ({outputs}) {{ {body} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(weight, "f4"), "w"))
    onnx.helper.set_model_props(model, options.pop("metadata", {}))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def assert_right(path, *options):
    result = export_file(path, *options)
    assert result.exit_code == 0, result.stderr
    classifier = Classifier(path.with_name("m"))
    assert classifier.labels == ["red", "green", "blue"]
    np.testing.assert_allclose([each.probabilities for each in classifier.predict_many(IMAGES)], truth(EACH), atol=1e-3)
    return classifier


@pytest.mark.parametrize("body", [POOLED, "t = Transpose<perm = [0, 3, 1, 2]>(x) " + POOLED.replace("(x)", "(t)")])
def test_every_dimension_may_be_free_and_the_config_gives_the_labels(tmp_path, body):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(["red", "green", "blue"]))}))
    path = written(tmp_path / "onnx", "float[a,b,c,d]", "float[a,3] z", body)
    assert_right(path, *UNIT, "--size", 8)
    assert "in the order" in export_file(path, *UNIT, "--size", 8, "--labels", "blue,green,red").stderr


def test_weights_may_be_in_a_side_file(tmp_path):
    options = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}
    assert_right(written(tmp_path, "float[N,3,8,8]", "float[N,3] z", POOLED, **options), *UNIT, *NAMES)


def test_a_label_and_features_may_stand_beside_the_scores(tmp_path):
    outputs, ending = (
        "int64[N] label, float[N,3] f, float[N,3] scores",
        " scores = Softmax(z) label = ArgMax<axis = 1, keepdims = 0>(z)",
    )
    assert_right(written(tmp_path, "float[N,3,8,8]", outputs, POOLED + ending), *UNIT, *NAMES)


def test_a_table_of_scores_by_name_gives_the_labels(tmp_path):
    ending = ' s = Softmax(z) loss = ai.onnx.ml.ZipMap<classlabels_strings = ["red", "green", "blue"]>(s)'
    assert_right(written(tmp_path, "float[1,3,8,8]", "seq(map(string, float)) loss", POOLED + ending), *UNIT)


def test_ultralytics_says_all_that_is_needed(tmp_path):
    metadata = {"author": "Ultralytics", "task": "classify", "names": "{0: 'red', 1: 'green', 2: 'blue'}"}
    path = written(tmp_path, "float[1,3,8,8]", "float[1,3] y", POOLED + " y = Softmax(z)", metadata=metadata)
    assert assert_right(path).preprocessing.resize == "crop"


def test_three_axes_are_grey_images(tmp_path):
    weight = np.random.default_rng(0).normal(size=(3, 48))
    path = written(tmp_path, "float[N,6,8]", "float[N,3] z", "f = Flatten(x) z = Gemm<transB = 1>(f, w)", weight)
    assert export_file(path, *UNIT, *NAMES).exit_code == 0
    grey = np.arange(48, dtype=np.uint8).reshape(1, 6, 8, 1)
    np.testing.assert_allclose(Classifier(tmp_path / "m").logits(grey)[0], weight @ grey.ravel() / 255, atol=1e-4)


def test_a_quantized_file_is_named(tmp_path):
    body = POOLED + " q, s, o = DynamicQuantizeLinear(z) y = DequantizeLinear(q, s, o)"
    assert "already quantized" in export_file(written(tmp_path, "float[N,3,8,8]", "float[N,3] y", body)).stderr
