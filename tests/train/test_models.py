import torch

from onnxferry_train.models.pretrained import find_pretrained
from onnxferry_train.models.tutorials import FashionCnn, LeNet


def test_the_tutorial_models_keep_their_layer_names():
    def shapes(module):
        return {
            name.removesuffix(".weight"): list(p.shape) for name, p in module.named_parameters() if "weight" in name
        }

    assert shapes(LeNet(10)) == {"conv1": [20, 1, 5, 5], "conv2": [50, 20, 5, 5], "fc1": [500, 800], "fc2": [10, 500]}
    assert shapes(FashionCnn(10)) == {
        "layer1.0": [32, 1, 3, 3],
        "layer1.1": [32],
        "layer2.0": [64, 32, 3, 3],
        "layer2.1": [64],
        "fc1": [600, 2304],
        "fc2": [120, 600],
        "fc3": [10, 120],
    }


def test_torchvisions_vit_is_built_for_the_size_of_its_weights():
    published = find_pretrained("torchvision/vit_b_16.IMAGENET1K_SWAG_E2E_V1")
    with torch.device("meta"):
        module = published.build(3, published.native_preprocessing())
    assert module.encoder.pos_embedding.shape[1] == (384 // 16) ** 2 + 1
