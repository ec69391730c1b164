import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from support.networks import ops
from support.transformers import IMAGES, PREPROCESSING, exported, vit

from onnxferry_export.graph.editing import to_bytes, to_proto
from onnxferry_export.graph.running import cpu_runner
from onnxferry_export.quantization import fp16, smoothing
from onnxferry_export.quantization.token_int8 import is_mostly_token_layers, token_int8_candidates

CALIBRATION, UNSEEN = IMAGES[:32], IMAGES[32:]


@pytest.fixture(scope="module")
def fp32():
    """As in real transformers, a few channels are far larger than the rest."""
    module = vit()
    with torch.no_grad():
        for block in module.blocks:
            for norm, layer in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
                norm.weight[:2] *= 60
                layer.weight[:, :2] /= 60
    return exported(module)


def error(fp32, built):
    expected = fp32.run(UNSEEN)
    return (cpu_runner(built.content, PREPROCESSING.size)(UNSEEN) - expected).std() / expected.std(axis=0).mean()


def test_int8_is_small_near_and_the_same_in_any_batch(fp32):
    assert is_mostly_token_layers(fp32.model)
    built = next(token_int8_candidates(fp32.model, CALIBRATION))
    assert built.work.int8_share("weights") > 0.9
    assert len(built.content) < 0.36 * len(to_bytes(fp32.model))
    assert error(fp32, built) < 0.1
    run = cpu_runner(built.content, PREPROCESSING.size)
    np.testing.assert_allclose(run(UNSEEN[:1]), run(UNSEEN)[:1], atol=1e-5)


def test_it_is_smoothing_that_keeps_it_near(fp32, monkeypatch):
    smoothed = error(fp32, next(token_int8_candidates(fp32.model, CALIBRATION)))
    monkeypatch.setattr(smoothing, "smoothing_divisor", lambda reach, weights: np.ones_like(reach))
    assert error(fp32, next(token_int8_candidates(fp32.model, CALIBRATION))) > 3 * smoothed


def test_later_candidates_leave_more_layers_in_float(fp32):
    graphs = [ops(built.model) for built in token_int8_candidates(fp32.model, CALIBRATION)]
    assert [each.count("MatMulIntegerToFloat") + each.count("QAttention") for each in graphs] == [12, 11, 9]


@pytest.mark.parametrize(("options", "fused"), [({}, 2), ({"global_pool": "avg"}, 3), ({"qk_norm": True}, 0)])
def test_only_plain_attention_is_fused(options, fused):
    """A last block that serves the class token alone is cheaper as it is."""
    fp32 = exported(vit(**options))
    built = next(token_int8_candidates(fp32.model, CALIBRATION))
    assert ops(built.model).count("QAttention") == fused
    assert error(fp32, built) < 0.2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("massive", [0, 400, 1e5])
def test_fp16_stays_finite_in_real_half_arithmetic(massive):
    """ONNX Runtime's CPU would compute in fp32, and ONNX's reference does not."""
    module = vit()
    with torch.no_grad():
        module.blocks[0].mlp.fc2.bias[0] += massive
    fp32 = exported(module)
    half = next(fp16.fp16_candidates(fp32.model, CALIBRATION)).model
    (logits,) = ReferenceEvaluator(to_proto(half)).run(None, {"image": UNSEEN[:2]})
    np.testing.assert_allclose(logits, fp32.run(UNSEEN[:2]), atol=0.03)


def test_a_few_huge_tokens_make_a_layer_count_as_more_sensitive_and_not_less():
    random = np.random.default_rng(0)
    tokens, weight = random.normal(size=(256, 64)), random.normal(size=(16, 64))

    def error_with(huge):
        sample = tokens * np.where(np.arange(256) < 3, huge, 1)[:, None]
        seen = smoothing.TokenStatistics(sample, sample.min(axis=0), sample.max(axis=0))
        return smoothing.choose_smoothing(seen, [weight], is_free=False).error

    assert error_with(100) > 1000 * error_with(1)
