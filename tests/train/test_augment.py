import pytest
import torch

from onnxferry_train.engine.augment import AUGMENTATIONS, augment


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_changes_images_and_keeps_their_range(name):
    torch.manual_seed(0)
    images = torch.rand(16, 3, 20, 30)
    changed = augment(images.clone(), [name])
    assert changed.shape == images.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert not torch.equal(changed, images)
