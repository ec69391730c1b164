"""An ONNX graph as a teacher."""

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxferry.image.preprocessing import Preprocessing
from onnxferry_export.graph.editing import to_bytes
from onnxferry_export.graph.head import find_head, up_to_features
from onnxferry_export.graph.running import cpu_runner


class GraphModule(nn.Module):
    """ONNX Runtime runs all but the last layer, which is in PyTorch so that it can be read or replaced."""

    def __init__(self, graph: ir.Model, classes: int, preprocessing: Preprocessing) -> None:
        super().__init__()
        layer = find_head(graph)
        weight, bias = (layer.weight, layer.bias) if layer else (np.eye(classes), np.zeros(classes))
        self._run = cpu_runner(to_bytes(up_to_features(graph) if layer else graph), preprocessing.size)
        self._mean, self._std = (255 * np.array(each, np.float32) for each in (preprocessing.mean, preprocessing.std))
        self.head = nn.Linear(weight.shape[1], classes)
        self.head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = images.permute(0, 2, 3, 1).float().cpu().numpy() * self._std + self._mean
        features = self._run(np.ascontiguousarray(pixels.round().clip(0, 255), np.uint8))
        logits: torch.Tensor = self.head(torch.from_numpy(features).to(images.device))
        return logits
