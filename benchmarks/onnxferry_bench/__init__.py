"""Measure accuracy, and compare speed with PyTorch. Nothing here loads torch until it is needed."""

import logging

from onnxferry_bench.comparison import compare
from onnxferry_bench.evaluation import Evaluation, evaluate
from onnxferry_bench.results import Comparison, Result

__all__ = ["Comparison", "Evaluation", "Result", "compare", "evaluate"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
