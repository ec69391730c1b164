import pytest
import torch
from torch import nn
from torch.nn import functional

from onnxferry_train.transfer.linear import fit_linear
from onnxferry_train.transfer.prototypes import add_prototypes


def clusters(count):
    torch.manual_seed(0)
    targets = torch.arange(3 * count) % 3
    return 4 * torch.eye(32)[targets] + 0.3 * torch.randn(len(targets), 32), targets


def head_for(features, targets):
    module = nn.Sequential(nn.Linear(32, 3))
    module[0].weight.data, module[0].bias.data = fit_linear(features, targets, 3)
    return module


@pytest.mark.parametrize("count", [1, 3, 100])
@torch.no_grad()
def test_it_changes_no_probability_and_lowers_a_confident_outlier(count):
    features, targets = clusters(count)
    module = head_for(features, targets)
    outliers = 1.5 * features + 12 * torch.eye(32)[20]  # In a direction that the head does not read.
    before = module(features)
    assert module(outliers).amax(1).min() > before.amax(1).min()
    add_prototypes(module, features, targets)
    torch.testing.assert_close(module(features).softmax(1), before.softmax(1))
    assert module(outliers).amax(1).max() < module(features).amax(1).min()
    assert module(torch.zeros(1, 32)).isfinite().all()


def test_no_prototype_is_one_images_features():
    features, targets = clusters(40)
    features[0] += 9 * torch.eye(32)[20]
    module = head_for(features, targets)
    add_prototypes(module, features, targets)
    assert (functional.normalize(module[0].prototypes) @ functional.normalize(features).T).max() < 0.999
