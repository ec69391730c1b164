"""A budget, and what a file costs on this machine."""

import logging
import math
import tempfile
from dataclasses import dataclass
from functools import cache, partial

from onnxferry import Classifier
from onnxferry.errors import OnnxFerryError
from onnxferry.model.folder import ExportedModel
from onnxferry.model.probes import probe_images
from onnxferry.system.timing import readable, time_calls
from onnxferry.system.units import file_size
from onnxferry_bench.disturbance import Round
from onnxferry_bench.harness.cpu_wait import with_wait_share
from onnxferry_bench.harness.rounds import ROUNDS
from onnxferry_bench.results import Timing

NEAR_MISS = 1.6
"""A host can slow a machine by this much for many seconds, and nothing in the machine shows it."""

_WARM_UP_SECONDS, _SECONDS_PER_ROUND = 0.2, 0.08
_ATTEMPTS, _MOST_ATTEMPTS = 3, 30

_log = logging.getLogger(__name__)


class BudgetError(OnnxFerryError):
    """No model meets the budget."""


@dataclass(frozen=True)
class Cost:
    precision: str
    seconds: float
    """For `logits` on one image."""
    file_bytes: int

    def __str__(self) -> str:
        return f"{readable(self.seconds)} and {file_size(self.file_bytes)} in {self.precision}"


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    file_bytes: float = math.inf

    def __bool__(self) -> bool:
        return self != Budget()

    def __str__(self) -> str:
        parts = [readable(self.seconds)] if self.seconds < math.inf else []
        return " and ".join([*parts, file_size(int(self.file_bytes))] if self.file_bytes < math.inf else parts)

    def allows(self, cost: Cost) -> bool:
        return self.used_by(cost) <= 1

    def used_by(self, cost: Cost) -> float:
        """The share of the tighter limit."""
        return max(cost.seconds / self.seconds, cost.file_bytes / self.file_bytes)


def measure(model: ExportedModel, provider: str = "cpu") -> Cost:
    """Of the file that a `Classifier` picks."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = scratch if provider == "cpu" else None  # An accelerator may need minutes to compile.
        with Classifier(model, provider, cache_dir=cache) as classifier:
            call = partial(classifier.logits, probe_images(model.info.preprocessing.shape)[:1])
            time_calls(call, _WARM_UP_SECONDS)
            rounds = [Round(*with_wait_share(partial(time_calls, call, _SECONDS_PER_ROUND))) for _ in range(ROUNDS)]
            file = next(file for file in model.files if file.info.kind == classifier.info.kind)
    timing = Timing.of(1, rounds)
    if timing.failure:
        _warn_once_of_other_work()
    return Cost(file.variant.precision, timing.p50, len(file.content))


@cache
def _warn_once_of_other_work() -> None:
    _log.warning("Other work disturbed a timing, so a model may be taken for slower than it is.")


def best_of_a_few(model: ExportedModel, provider: str = "cpu", goal: float = math.inf) -> Cost:
    """Other work, on this machine or its host, only ever adds time. Above `goal` seconds, it gets longer to pass."""
    costs = [measure(model, provider) for _ in range(_ATTEMPTS)]
    while len(costs) < _MOST_ATTEMPTS and goal < min(cost.seconds for cost in costs) < NEAR_MISS * goal:
        costs.append(measure(model, provider))
    return min(costs, key=lambda cost: cost.seconds)


def require_fit(budget: Budget, model: ExportedModel) -> Cost:
    cost = best_of_a_few(model, "auto", budget.seconds)
    if not budget.allows(cost):
        raise BudgetError(f"{model.folder} is written, but it takes {cost}, and the budget is {budget}.")
    return cost
