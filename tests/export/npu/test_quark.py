import sys
from dataclasses import replace

import onnx_ir as ir
import pytest
from support import cli
from support.tiny_module import LABELS, PREPROCESSING, tiny

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.system.terminal import quoted
from onnxferry_export import export
from onnxferry_export.builders import BUILDERS
from onnxferry_export.graph.editing import constant, nodes
from onnxferry_export.npu import candidates, quark


def test_without_quark_the_note_says_which_chips_still_work(tmp_path, monkeypatch, sample):
    monkeypatch.setitem(sys.modules, "quark", None)
    assert "Strix and Krackan" in export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING).left_out["npu"]
    with pytest.raises(OnnxFerryError, match=r"\.\[quark\].*Strix and Krackan"):
        export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING, data=sample, target="ryzen-ai")


def test_if_no_method_passes_the_other_files_are_kept_and_the_error_says_what_will_work(
    tmp_path, monkeypatch, run, sample
):
    tried = []

    def quantize(model, images, preset, is_equalized):
        tried.append(preset)
        spoiled = ir.load(SELF_TEST_FOLDER / "model.npu.onnx")
        weight = nodes(spoiled, "Gemm")[0].inputs[1].producer().inputs[0]
        weight.const_value = ir.tensor(-constant(weight), name=weight.name)
        return spoiled

    monkeypatch.setattr(quark, "quantize", quantize)
    monkeypatch.setattr(candidates, "distil", lambda *arguments: tried.append("distillation"))
    monkeypatch.setitem(BUILDERS, "npu", replace(BUILDERS["npu"], missing_tool=lambda: None))
    monkeypatch.delitem(BUILDERS, "int8")
    error = cli("export", run, "--out", tmp_path, "--data", "fashion-sample", "--target", "ryzen-ai").stderr
    assert tried == ["XINT8", "XINT8", "XINT8_ADAROUND", "distillation"]
    assert "against fp32's" in error
    assert f"onnxferry ship fashion-sample --teacher {quoted(tmp_path)} --target ryzen-ai" in error
    assert Classifier(tmp_path).precision == "fp32"
