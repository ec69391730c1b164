import numpy as np

from onnxferry import Classifier
from onnxferry_export import export
from onnxferry_export.builders import BUILDERS, Builder
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import clean_up
from onnxferry_export.quantization.refit_head import find_head
from onnxferry_train import load_checkpoint


def test_a_file_that_fails_is_left_out_with_both_figures(run, sample, tmp_path, monkeypatch):
    def spoiled(inputs):
        model = inputs.fp32.model.clone()
        head = find_head(model)
        head.rebuild(model, head.weight, head.bias + 5 * np.eye(10)[0])
        yield BuiltGraph(clean_up(model), "a fault")

    monkeypatch.setitem(BUILDERS, "int8", Builder(spoiled))
    trained = load_checkpoint(run)
    result = export(
        trained.module,
        tmp_path,
        labels=sample.labels,
        preprocessing=trained.spec.preprocessing,
        data=sample,
        checkpoint=run / "checkpoint.safetensors",
    )
    assert not (tmp_path / "model.int8.onnx").exists()
    assert "against fp32's" in result.left_out["int8"]
    assert any("model.int8.onnx is left out" in note for note in Classifier(tmp_path / "model.onnx").info.notes)
