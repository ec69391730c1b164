"""Run files on the gate's images, and on no more views of them than a verdict needs."""

from collections.abc import Iterable

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.system.progress import Progress
from onnxferry_export.graph.running import Runner
from onnxferry_export.verify.gate import Gate
from onnxferry_export.verify.splits import ExportSplits


class Evidence:
    def __init__(self, run_fp32: Runner, splits: ExportSplits, progress: Progress) -> None:
        self._run_fp32, self._splits, self._progress = run_fp32, splits, progress
        self._fp32_on_views: list[Floats] = []
        self.fp32_logits = self._run(run_fp32, splits.gate.batches(), "Checking fp32")

    def gather(self, gate: Gate, run: Runner, kind: str) -> tuple[Gate, Floats]:
        """The file's logits, and the gate that has fp32's for the same images and views."""
        logits = self._run(run, self._splits.gate.batches(), f"Checking {kind}")
        for number, views in enumerate(self._splits.rounds_of_views()):
            if gate.is_decided(logits):
                break
            runs = [run] if number < len(self._fp32_on_views) else [run, self._run_fp32]
            own, *fp32 = self._run_each(runs, views, f"Checking {kind} on altered views, round {number + 1}")
            self._fp32_on_views += fp32
            gate, logits = gate.with_views(self._fp32_on_views[number]), np.vstack([logits, own])
        return gate, logits

    def _run(self, run: Runner, batches: Iterable[Pixels], task: str) -> Floats:
        return self._run_each([run], batches, task)[0]

    def _run_each(self, runs: list[Runner], batches: Iterable[Pixels], task: str) -> list[Floats]:
        parts, done = [], 0
        for batch in batches:
            self._progress(task, done, len(self._splits.gate))
            parts.append([run(batch) for run in runs])
            done += len(batch)
        return [np.concatenate(each) for each in zip(*parts, strict=True)]
