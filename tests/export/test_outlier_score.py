"""A head with prototypes, through each step that must tell the class scores from what they all share."""

import numpy as np
import pytest
import torch
from support import noise
from support.networks import ops

from onnxferry import Preprocessing
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.fp32 import Source, make_fp32
from onnxferry_export.graph.head import find_head, without_outlier_score
from onnxferry_export.graph.running import cpu_runner
from onnxferry_export.quantization.int8_builder import Int8Builder, QuantizationConfig
from onnxferry_train.models import ModelSpec

PREPROCESSING, IMAGES = Preprocessing((16, 16), 3), noise(64, 16, 16, 3)


@pytest.fixture(scope="module")
def fp32():
    """Every logit is far below zero, so their values alone do not show that they are logits."""
    torch.manual_seed(0)
    module = ModelSpec("compact", tuple("abc"), PREPROCESSING, prototypes=6).build()
    torch.optim.swa_utils.update_bn([torch.from_numpy(PREPROCESSING.normalise(IMAGES))], module)
    module.head.prototypes.copy_(-3 * torch.rand_like(module.head.prototypes))
    return make_fp32(Source(ScoreModule(module), "rgb", None), 3, PREPROCESSING, IMAGES)


def test_the_head_is_found_behind_it(fp32):
    assert fp32.run(IMAGES).max() < -3
    assert len(find_head(fp32.model).weight) == 3


@pytest.mark.parametrize("refit", [False, True])
def test_int8_keeps_both_the_class_scores_and_the_outlier_score(fp32, refit):
    built = Int8Builder(fp32.model, IMAGES).build(QuantizationConfig(refit=refit))
    expected = fp32.run(IMAGES)
    errors = cpu_runner(built.content, PREPROCESSING.size)(IMAGES) - expected
    assert np.abs(errors.mean(axis=1)).max() < 0.2 * expected.mean(axis=1).std()
    assert errors.std(axis=1).mean() < 0.1 * expected.std(axis=1).mean()


def test_the_npus_file_goes_without_it(fp32):
    assert ops(without_outlier_score(fp32.core))[-1] == "Gemm"
