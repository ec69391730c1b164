"""A tiny vision transformer with random weights, built as DINOv2 is."""

import numpy as np
import timm
import torch

from onnxferry import Preprocessing
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.fp32 import Source, make_fp32
from support.pictures import scene

PREPROCESSING = Preprocessing((32, 32), 3, [0.5], [0.25])
TOKENS = 17
IMAGES = np.stack([PREPROCESSING.apply(scene(number)) for number in range(48)])


def vit(**options):
    torch.manual_seed(0)
    module = timm.models.VisionTransformer(
        32, 8, num_classes=3, embed_dim=96, depth=3, num_heads=3, init_values=0.5, **options
    )
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module.eval()


def exported(module):
    """It has passed the parity check."""
    return make_fp32(Source(ScoreModule(module), "rgb", "logits"), 3, PREPROCESSING, IMAGES)
