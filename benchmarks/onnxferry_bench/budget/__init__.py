"""The most accurate model that fits a budget of latency or size, or the fastest that matches a teacher."""

from onnxferry_bench.budget.limits import Budget, Cost, require_fit
from onnxferry_bench.budget.search import method_for

__all__ = ["Budget", "Cost", "method_for", "require_fit"]
