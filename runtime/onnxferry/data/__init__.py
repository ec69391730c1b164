"""Labelled images, read the same way for training, export and benchmarks."""

from onnxferry.data.dataset import Dataset, Samples
from onnxferry.data.loading import load_data

__all__ = ["Dataset", "Samples", "load_data"]
