"""What a source model's scores mean."""

import numpy as np
import pytest
from support.colour_models import EACH, LONE, exported, truth

from onnxferry import OnnxFerryError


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
