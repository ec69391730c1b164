"""A quantized graph whose integer weights can be trained, at the scales that it has."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.nn import functional

from onnxferry_export.graph.editing import Array, constant, data_input, name_of, nodes
from onnxferry_export.graph.in_torch import in_torch
from onnxferry_export.npu.formats import DEQUANTIZE, QUANTIZE


class TrainableGraph(nn.Module):
    """Raises NotImplementedError for an operator that it cannot run."""

    def __init__(self, quantized: ir.Model, original: ir.Model) -> None:
        """Each weight starts from its value in `original`, where that is still to be found."""
        super().__init__()
        self.model = quantized.clone()
        self.levels = nn.ParameterList()
        """In the order of their layers."""
        self.is_bias: list[bool] = []
        self._stored: list[ir.Value] = []
        self._steps: list[tuple[ir.Node, Callable[..., torch.Tensor]]] = []
        floats = {node.name: node for node in nodes(original, "Conv", "Gemm")}
        starts = {
            value: (position == 2, constant(twin.inputs[position]) if twin and position < len(twin.inputs) else None)
            for node in nodes(self.model, "Conv", "Gemm")
            for twin in [floats.get(node.name)]
            for position, value in enumerate(node.inputs)
            if position
        }
        values = {value: constant(value) for node in self.model.graph for value in node.inputs if value is not None}
        self._constants = {value: torch.tensor(array) for value, array in values.items() if array is not None}
        weights = [
            node for node in self.model.graph if node.op_type == DEQUANTIZE and data_input(node) in self._constants
        ]
        order = {value: position for position, value in enumerate(starts)}
        for node in sorted(weights, key=lambda node: order.get(node.outputs[0], 0)):
            self._add_weight(node, starts.get(node.outputs[0]))
        self._steps += [
            (node, _operator(node)) for node in self.model.graph if node not in weights and node.op_type != "Constant"
        ]

    def forward(self, images: torch.Tensor, outputs: list[ir.Value]) -> list[torch.Tensor]:
        tensors: dict[ir.Value | None, torch.Tensor | None] = {None: None, self.model.graph.inputs[0]: images}
        tensors |= self._constants.items()
        for node, operator in self._steps:
            tensors[node.outputs[0]] = operator(*(tensors[value] for value in node.inputs))
        return [tensor for value in outputs if (tensor := tensors[value]) is not None]

    def trained(self) -> ir.Model:
        for value, levels in zip(self._stored, self.levels, strict=True):
            dtype = np.asarray(constant(value)).dtype
            rounded = levels.detach().double().numpy().round().clip(-np.iinfo(dtype).max, np.iinfo(dtype).max)
            value.const_value = ir.tensor(rounded.astype(dtype, order="C"), name=name_of(value))
        return self.model

    def _add_weight(self, node: ir.Node, start: tuple[bool, Array | None] | None) -> None:
        stored, (scale, zero_point) = np.asarray(constant(data_input(node))), _scale_and_zero_point(node)
        if start is None or len(data_input(node).uses()) > 1:
            self._constants[node.outputs[0]] = torch.tensor((stored.astype(np.float32) - zero_point) * scale)
            return
        (is_bias, floats), most = start, np.iinfo(stored.dtype).max
        is_same = floats is not None and floats.shape == stored.shape
        exact = np.clip(floats / scale, -most, most) if floats is not None and is_same else stored
        levels = nn.Parameter(torch.tensor(np.where(np.abs(exact - stored) <= 1, exact, stored), dtype=torch.float32))
        self.levels.append(levels)
        self.is_bias.append(is_bias)
        self._stored.append(data_input(node))
        self._steps.append((node, lambda *_: _rounded(levels, 1.0, -most, most) * scale))


def _scale_and_zero_point(node: ir.Node) -> tuple[float, int]:
    scale, zero_point = (np.asarray(constant(value)).item() for value in node.inputs[1:])
    return scale, zero_point


def _operator(node: ir.Node) -> Callable[..., torch.Tensor]:
    if node.op_type == DEQUANTIZE:  # The Quantize before it has done both.
        return lambda tensor, *_: tensor
    if node.op_type == QUANTIZE:
        (scale, zero_point), limits = _scale_and_zero_point(node), np.iinfo(np.asarray(constant(node.inputs[2])).dtype)
        rounded = partial(_rounded, scale=scale, low=limits.min - zero_point, high=limits.max - zero_point)
        return lambda tensor, *_: rounded(tensor)
    if operator := in_torch(node):
        return operator
    raise NotImplementedError(node.op_type)


def _rounded(tensor: torch.Tensor, scale: float, low: int, high: int) -> torch.Tensor:
    """The gradient passes straight through the rounding, and stops where a value is clipped."""
    clipped = functional.hardtanh(tensor, (low - 0.49) * scale, (high + 0.49) * scale)
    clipped.data.div_(scale).round_().mul_(scale)
    return clipped
