"""The operators of a convolutional network in PyTorch, so that a graph can be trained."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch.nn import functional

from onnxferry_export.graph.editing import attributes

Operator = Callable[..., torch.Tensor]
"""Takes a node's attributes, and then its inputs. A graph for one image then also runs a batch."""


def _padded(given: dict[str, Any], images: torch.Tensor, value: float = 0.0) -> tuple[torch.Tensor, tuple[int, int]]:
    """The images, and any padding that is left for the layer to add."""
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    if (top, left) == (bottom, right):
        return images, (top, left)
    return functional.pad(images, (left, right, top, bottom), value=value), (0, 0)


def _conv(given: dict[str, Any], images: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    images, padding = _padded(given, images)
    geometry = given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1)
    return functional.conv2d(images, weight, bias, *geometry)


def _gemm(given: dict[str, Any], rows: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    return functional.linear(rows, weight if given.get("transB") else weight.T, bias)


def _max_pool(given: dict[str, Any], images: torch.Tensor) -> torch.Tensor:
    images, padding = _padded(given, images, -torch.inf)
    window = given["kernel_shape"], given.get("strides", 1), padding
    return functional.max_pool2d(images, *window, ceil_mode=bool(given.get("ceil_mode")))


def _average_pool(given: dict[str, Any], images: torch.Tensor) -> torch.Tensor:
    images, padding = _padded(given, images)
    window = given["kernel_shape"], given.get("strides", 1), padding
    return functional.avg_pool2d(images, *window, bool(given.get("ceil_mode")), bool(given.get("count_include_pad")))


def _reshape(given: dict[str, Any], tensor: torch.Tensor, shape: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(len(tensor), *shape.tolist()[1:])


def _slice(given: dict[str, Any], tensor: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
    index = [slice(None)] * tensor.ndim
    for start, end, axis, *step in zip(*(each.tolist() for each in bounds), strict=True):
        index[axis] = slice(start, end, *step)
    return tensor[tuple(index)]


_OPERATORS: dict[str, Operator] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "Reshape": _reshape,
    "Slice": _slice,
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: a / b,
    "MatMul": lambda _, a, b: a @ b,
    "Identity": lambda _, x: x,
    "Relu": lambda _, x: x.relu(),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Tanh": lambda _, x: x.tanh(),
    "Clip": lambda _, x, *ends: x.clamp(*ends),
    "LeakyRelu": lambda given, x: functional.leaky_relu(x, given.get("alpha", 0.01)),
    "HardSwish": lambda _, x: functional.hardswish(x),
    "HardSigmoid": lambda given, x: (given.get("alpha", 0.2) * x + given.get("beta", 0.5)).clamp(0, 1),
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "ReduceMean": lambda given, x: x.mean(given["axes"], keepdim=bool(given.get("keepdims", 1))),
    "Flatten": lambda _, x: x.flatten(1),
    "Transpose": lambda given, x: x.permute(given["perm"]),
    "Concat": lambda given, *parts: torch.cat(parts, given["axis"]),
}


def in_torch(node: ir.Node) -> Callable[..., torch.Tensor] | None:
    """None if its operator is not among these. Rare attributes are ignored, so check the whole against the graph."""
    return partial(_OPERATORS[node.op_type], attributes(node)) if node.op_type in _OPERATORS else None
