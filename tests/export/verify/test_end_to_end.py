import pytest
from support.colour_models import EACH, LONE, exported

from onnxferry import OnnxFerryError
from onnxferry_export import fp32
from onnxferry_export.conversion.outputs import OutputFormat


@pytest.mark.parametrize(
    ("ending", "rows"),
    [("y = Softmax(z)", EACH), ("s = Softmax(z) y = Mul(s, hundred)", EACH), ("y = Sigmoid(z)", LONE)],
)
def test_the_end_to_end_check_catches_a_wrong_reading_that_parity_shares(tmp_path, monkeypatch, ending, rows):
    monkeypatch.setattr(fp32, "infer_output_format", lambda *arguments: OutputFormat("logits"))
    with pytest.raises(OnnxFerryError, match="where the original reads as"):
        exported(tmp_path, ending, rows)


def test_the_end_to_end_check_catches_a_channel_order_that_parity_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(fp32, "set_rgb_input", lambda model: None)
    monkeypatch.setattr(fp32.Source, "scores", lambda source, inputs: source.model.scores(inputs))
    with pytest.raises(OnnxFerryError, match="where the original reads as"):
        exported(tmp_path, "y = Softmax(z)", channel_order="bgr")
