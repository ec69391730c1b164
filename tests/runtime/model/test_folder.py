import shutil

import onnx
import pytest
from support import with_metadata

from onnxferry import Classifier, OnnxFerryError


def test_one_file_works_alone_under_any_name(model, tmp_path, picture, classifier):
    for name in ("model.onnx", "model.int8.onnx", "model.fp16.onnx"):
        alone = Classifier(shutil.copy(model / name, tmp_path / "模型 é.bin"))
        assert alone.labels == classifier.labels
        assert alone.predict(picture).label == classifier.predict(picture).label
    assert Classifier((model / "model.int8.onnx").read_bytes()).precision == "int8"


def test_a_file_from_another_export_is_never_run(model, tmp_path):
    shutil.copy(model / "model.onnx", tmp_path)
    with_metadata(
        model / "model.int8.onnx", tmp_path / "model.int8.onnx", lambda fields, _: fields.update(export_id="x")
    )
    classifier = Classifier(tmp_path)
    assert classifier.precision == "fp32"
    assert "left from another export" in classifier.explain()


def test_a_file_that_fails_its_probes_is_passed_over(model, tmp_path):
    shutil.copy(model / "model.onnx", tmp_path)
    with_metadata(
        model / "model.int8.onnx", tmp_path / "model.int8.onnx", lambda fields, _: fields["probe_logits"].reverse()
    )
    assert Classifier(tmp_path).precision == "fp32"
    with pytest.raises(OnnxFerryError, match="wrong answers"):
        Classifier(tmp_path, precision="int8")


def _external_weights(fields, model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="../secret")


def _hidden_external_weights(fields, model):
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    inner = onnx.GraphProto(node=[onnx.helper.make_node("Constant", [], ["x"], value=tensor)])
    model.graph.node.append(onnx.helper.make_node("If", [], [], then_branch=inner))


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda fields, model: setattr(model, "ir_version", 99), "too new for this ONNX Runtime.*Upgrade"),
        (lambda fields, model: setattr(model.opset_import[0], "version", 99), "too new.*Upgrade"),
        (lambda fields, model: fields.update(format_version=4), "format version 4.*upgrade"),
        (lambda fields, model: fields.pop("labels"), "damaged metadata"),
        (lambda fields, model: fields["labels"].pop(), "damaged metadata"),
        (lambda fields, model: model.graph.node.add(op_type="EPContext"), "compiled"),
        (_external_weights, "side file.*weights inside"),
        (_hidden_external_weights, "side file"),
    ],
)
def test_an_unusable_model_gets_one_line_of_advice(model, tmp_path, change, advice):
    with pytest.raises(OnnxFerryError, match=advice) as caught:
        Classifier(with_metadata(model / "model.onnx", tmp_path / "m.onnx", change))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("length", "cause"), [(0, "empty"), (1000, "cut short")])
def test_a_cut_file_is_named(model, tmp_path, length, cause):
    (tmp_path / "m.onnx").write_bytes((model / "model.onnx").read_bytes()[:length])
    with pytest.raises(OnnxFerryError, match=rf"m\.onnx .*{cause}"):
        Classifier(tmp_path / "m.onnx")
