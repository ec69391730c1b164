"""Search for the fastest int8 config of a graph that keeps its accuracy."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry_export.errors import LeftOutError
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import to_bytes
from onnxferry_export.graph.running import cpu_runner
from onnxferry_export.quantization.int8_builder import Int8Builder, QuantizationConfig
from onnxferry_export.verify.gate import Gate
from onnxferry_export.verify.splits import ENOUGH_FOR_GATE, ExportSplits

_QUANTILES = (1.0, 0.9, 0.5)
_SHARE_OF_BUDGET = 0.4  # The rest is a margin for the luck of the gate's sample, and of the user's.
_SHARE_OF_VARIATION = 0.7
_CHANGED_PER_POINT = 0.02  # The share of labels that pruning may change, for each point that the gate allows.
_ADDED_MISTAKES = 0.25  # As a share of the model's own, which for a very accurate one is the tighter bound.
_GATE_TO_RELY_ON = 3000
_WORTHWHILE = 1.015
_LEAST_INT8_WEIGHTS, _LEAST_INT8_PRODUCTS = 2 / 3, 1 / 2
_ERROR_STEP = 0.7


class Int8Search:
    def __init__(self, model: ir.Model, splits: ExportSplits, gate: Gate) -> None:
        self._images, self._gate, self._gate_size = splits.search, gate, len(splits.gate)
        self._size = (self._images.shape[1], self._images.shape[2])
        run = cpu_runner(to_bytes(model), self._size)
        self._baseline = replace(gate.baseline, logits=run(self._images))
        # A quarter of the images is enough to rank options by.
        self._few = replace(gate.baseline, logits=self._baseline.logits[::4])
        self._builder = Int8Builder(model, splits.calibration)
        self._results: dict[str, Floats] = {}

    def candidates(self) -> Iterator[BuiltGraph]:
        """Files to offer to the gate, fastest first. Each later one tries harder to be accurate."""
        offered = []
        for config in self._configs():
            if config in offered:
                continue
            work = (built := self._builder.build(config)).work
            # A small network's first convolution can be most of its arithmetic, and is faster in float.
            if work.int8_share("weights") >= _LEAST_INT8_WEIGHTS and (
                work.int8_share("products") >= _LEAST_INT8_PRODUCTS or not config.float_stages
            ):
                offered.append(config)
                yield built
            elif not offered:
                raise LeftOutError("its heavy layers cannot be put in int8")
            elif config.float_stages:
                return

    def _configs(self) -> Iterator[QuantizationConfig]:
        config = QuantizationConfig(self._builder.fastest_stem)
        if self._budget_used(config) <= 1:
            yield from self._pruned(config) if self._gate_size >= ENOUGH_FOR_GATE else ()
            yield config
        config = min([config, replace(config, equalized=True)], key=self._error)
        config = min((replace(config, quantile=quantile) for quantile in _QUANTILES), key=self._error)
        config = min([config, replace(config, refit=True)], key=self._error)
        yield config
        yield (config := replace(config, stem="float"))
        yield from self._partly_float(config)

    def _pruned(self, whole: QuantizationConfig) -> Iterator[QuantizationConfig]:
        """The most pruned config within the budget, if it is faster than `whole`, and then one half as pruned."""
        # A small gate would hardly notice a loss, so the search has to be the stricter.
        limit = min(1, self._gate_size / _GATE_TO_RELY_ON)

        def sensitivity(model: ir.Model) -> float:
            return self._few.total_variation(self._on_few(to_bytes(model))) ** 2

        def is_too_pruned(config: QuantizationConfig) -> bool:
            logits = self._logits(config)
            return bool(
                self._budget_used(config) > limit
                or self._baseline.changes(logits).mean() > limit * _CHANGED_PER_POINT * self._gate.max_drop
                or self._baseline.expected_drop(logits) > _ADDED_MISTAKES * self._baseline.expected_mistakes
            )

        schedule = self._builder.pruner.schedule(
            sensitivity, (_SHARE_OF_VARIATION * limit * self._gate.allowed_variation) ** 2
        )
        configs = [replace(whole, plan=plan, refit=True) for plan in schedule]
        within = bisect.bisect(configs, False, key=is_too_pruned)
        for count in filter(None, (within, within // 2)):
            if not is_too_pruned(config := configs[count - 1]) and self._is_faster(config, whole):
                yield config

    def _partly_float(self, config: QuantizationConfig) -> Iterator[QuantizationConfig]:
        """Leave more and more stages in float: any that is very sensitive, then the rest from the input on.

        That order needs few conversions, and the first stages gain least from int8.
        """
        stages = range(self._builder.stages)
        alone = [
            replace(config, refit=False, float_stages=tuple(other for other in stages if other != stage))
            for stage in stages
        ]
        errors = np.array(
            [self._mean_square(self._on_few(self._builder.build(each).content) - self._few.logits) for each in alone]
        )
        order, offered_error = sorted(stages, key=lambda stage: errors[stage] < errors.sum() / 2), errors.sum()
        for count in stages[1:]:
            # The stages' errors roughly add up.
            if (error := errors[order[count:]].sum()) <= _ERROR_STEP * offered_error or count == stages[-1]:
                offered_error = error
                yield replace(config, float_stages=tuple(sorted(order[:count])))

    def _on_few(self, content: bytes) -> Floats:
        return cpu_runner(content, self._size)(self._images[::4])

    def _logits(self, config: QuantizationConfig) -> Floats:
        if repr(config) not in self._results:
            self._results[repr(config)] = cpu_runner(self._builder.build(config).content, self._size)(self._images)
        return self._results[repr(config)]

    def _error(self, config: QuantizationConfig) -> float:
        return self._mean_square(self._logits(config) - self._baseline.logits)

    def _budget_used(self, config: QuantizationConfig) -> float:
        """How much of the search's budget the config uses; over 1 is too much."""
        logits = self._logits(config)
        drop = self._baseline.expected_drop(logits) / max(_SHARE_OF_BUDGET * self._gate.max_drop, 1e-6)
        return max(drop, self._baseline.total_variation(logits) / (_SHARE_OF_VARIATION * self._gate.allowed_variation))

    def _is_faster(self, config: QuantizationConfig, other: QuantizationConfig) -> bool:
        one, many = self._builder.build(config).work.gain_on_cpu(self._builder.build(other).work)
        return math.sqrt(one * many) > _WORTHWHILE

    def _mean_square(self, changes: Floats) -> float:
        return float(np.square(self._baseline.task.centred(changes)).mean())
