"""The ways of running a model that a benchmark compares. Each opens in a process of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxferry.arrays import Floats
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.tasks import SINGLE_LABEL, Answers
from onnxferry.providers.base import Verdict
from onnxferry.system.cpus import usable_cpus
from onnxferry_bench.predictions import Predictions


@dataclass(frozen=True)
class Runner:
    run: Callable[[Any], Any]
    """The code that is timed: a host array in, host scores out."""
    prepare: Callable[[Any], Any] = np.asarray
    """From pixels to what `run` takes. It is not timed, which favours the backends that want floats."""
    compiles_each_size: bool = False
    oversubscribes: bool = False
    """Whether it means to run more threads or processes than CPUs, so that waiting for one shows no disturbance."""


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    precision: str
    open: Callable[[], Runner] = field(repr=False)
    """Must survive pickling."""
    file_bytes: int | None = None
    info: ModelInfo | None = None
    """The metadata of its file, if that is one of ours."""
    default: bool = False
    """Whether it is what a `Classifier` with default settings runs."""
    answers: Callable[[Floats], Answers] = field(default=SINGLE_LABEL.answers, repr=False)
    """What its scores mean, if its file is not ours."""
    threads: int = field(default_factory=usable_cpus)
    checked: Verdict | None = field(default=None, repr=False)
    """The runtime's verdict, if this backend goes through it."""

    @property
    def ours(self) -> bool:
        return self.info is not None

    def predictions(self, scores: Floats) -> Predictions:
        return Predictions.of(scores, self.info) if self.info else Predictions(self.answers(scores))
