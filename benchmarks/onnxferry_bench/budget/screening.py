"""Time candidates before any is trained, so that no training goes into one that cannot fit."""

import logging
import math
from dataclasses import dataclass, replace

import torch

from onnxferry.errors import DownloadError
from onnxferry.model.folder import ExportedModel
from onnxferry.model.probes import probe_images
from onnxferry.system.storage import StrPath
from onnxferry_bench.budget.limits import NEAR_MISS, Budget, BudgetError, Cost, best_of_a_few, measure
from onnxferry_export.trial import timing_files
from onnxferry_train.engine.job import TrainingJob, on_cpu
from onnxferry_train.fitting import starting_module
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.head import give_prototypes, head_of
from onnxferry_train.models.pretrained import is_pretrained
from onnxferry_train.students import Family
from onnxferry_train.transfer.prototypes import prototype_counts

HEADROOM = 0.75
"""The share of the latency that a candidate may use, since the same file's time varies from minute to minute."""

_ROOM_TO_REPEAT = 1.7  # So that the budget that an error names still does when it is timed again.
_SIZE_ACROSS_A_FAMILY, _AREA_IN_DOUBT = 1.1, 1.15
_METADATA_BYTES = 2000  # That of the gate's figures and notes.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Student:
    spec: ModelSpec
    cost: Cost


class Screen:
    def __init__(self, ranks: list[list[Family]], job: TrainingJob) -> None:
        self._ranks, self._job = ranks, job
        self._failures: dict[str, DownloadError | None] = {}
        self._costs: dict[str, list[Cost]] = {}
        self._timed: dict[str, ExportedModel] = {}
        self._without_int8: set[str] = set()
        self.weights: dict[str, StrPath | None] = {}
        """Local ones, by the model's name."""

    def cost(self, spec: ModelSpec) -> Cost:
        """Of the file that would run."""
        key = spec.description
        if key not in self._costs:
            self._job.progress(f"Timing {spec.description}", 0, 0)
            self._costs[key] = self._measured(spec)
        return self._costs[key][0 if spec.name in self._without_int8 else -1]

    def correct(self, spec: ModelSpec, real: Cost) -> None:
        """Take account of what a trained model turned out to cost."""
        self._timed.pop(spec.description, None)
        if real.precision != self.cost(spec).precision:
            self._without_int8.add(spec.name)
        self._costs[spec.description] = [
            real if each.precision == real.precision else each for each in self._costs[spec.description]
        ]

    def fits(self, spec: ModelSpec, budget: Budget) -> bool:
        return replace(budget, seconds=HEADROOM * budget.seconds).allows(self.cost(spec))

    def require_possible(self, budget: Budget) -> None:
        """Refuse, by timing only the smallest models, a budget that none meets."""
        smallest = self._ranks[-1][0]
        specs = smallest.specs[:1] if smallest.differs_in_size else smallest.specs
        if any(self.fits(spec, budget) for spec in specs):
            return
        spec = min(specs, key=lambda each: budget.used_by(self.cost(each)))
        cost, needed = self.cost(spec), []
        if budget.seconds < math.inf:
            needed.append(f"--max-latency {math.ceil(1e6 * max(budget.seconds, cost.seconds * _ROOM_TO_REPEAT))}us")
        if budget.file_bytes < math.inf:
            needed.append(f"--max-size {math.ceil(max(budget.file_bytes, cost.file_bytes) / 1e3)}kB")
        raise BudgetError(
            f"No model fits in {budget} on this machine. The nearest, {spec.description}, takes {cost}, "
            f"so the smallest budget that would do is {' '.join(needed)}."
        )

    def students(self, budget: Budget) -> list[Student]:
        """The dearest that fits of each family, in the first rank that has any."""
        self._time_near_misses_again(budget)
        self.require_possible(budget)
        by_rank = ([self._dearest(family, budget) for family in self._at_hand(rank)] for rank in self._ranks)
        specs = next((list(filter(None, found)) for found in by_rank if any(found)), self._ranks[-1][0].specs[:1])
        return [Student(spec, self.cost(spec)) for spec in specs]

    def usual_students(self) -> list[Student]:
        """Fastest first."""
        families = self._at_hand([family for family in self._ranks[0] if family.usual])
        students = [Student(spec, self.cost(spec)) for family in families for spec in family.usual]
        return sorted(students, key=lambda student: student.cost.seconds)

    def _time_near_misses_again(self, budget: Budget) -> None:
        for key, model in self._timed.items():
            *others, cost = self._costs[key]
            if 1 < cost.seconds / (HEADROOM * budget.seconds) < NEAR_MISS:
                self._costs[key] = [*others, replace(cost, seconds=min(cost.seconds, best_of_a_few(model).seconds))]

    def _at_hand(self, rank: list[Family]) -> list[Family]:
        """Without those whose weights cannot be had, unless that is all of them."""
        for spec in (family.specs[0] for family in rank if family.specs[0].name not in self._failures):
            try:
                starting_module(spec, self.weights.get(spec.name), self._job)
                self._failures[spec.name] = None
            except DownloadError as error:
                _log.warning("Cannot get the weights of %s, so it is not tried.", spec.name)
                self._failures[spec.name] = error
        failures = [self._failures[family.specs[0].name] for family in rank]
        if all(failures):
            raise next(filter(None, failures))
        return [family for family, failure in zip(rank, failures, strict=True) if not failure]

    def _dearest(self, family: Family, budget: Budget) -> ModelSpec | None:
        """Each timing takes seconds, so the next size is guessed from the last: time goes roughly by the area."""
        specs = family.specs
        if not family.differs_in_size:
            return next((spec for spec in reversed(specs) if self.fits(spec, budget)), None)
        low, high = -1, len(specs)  # The dearest that is known to fit, and the cheapest that is known not to.
        at = next((at for at, spec in enumerate(specs) if spec.description in self._costs), len(specs) // 2)
        while high - low > 1:
            cost = self.cost(specs[at])
            if cost.file_bytes > _SIZE_ACROSS_A_FAMILY * budget.file_bytes:
                return None
            low, high = (at, high) if self.fits(specs[at], budget) else (low, at)
            area = _area(specs[at]) * HEADROOM * budget.seconds / cost.seconds
            high = min(high, max(low + 1, sum(_area(spec) <= _AREA_IN_DOUBT * area for spec in specs)))
            at = max(low + 1, min(high, sum(_area(spec) <= area for spec in specs)) - 1)
        return specs[low] if low >= 0 else None

    @torch.no_grad()
    def _measured(self, spec: ModelSpec) -> list[Cost]:
        """With weights like the real ones: an optimiser would drop a bias of zeros, and merge equal ones."""
        module = on_cpu(starting_module(spec, self.weights.get(spec.name), self._job))
        if not is_pretrained(spec.name):
            probes = spec.preprocessing.normalise(probe_images(spec.preprocessing.shape))
            torch.optim.swa_utils.update_bn([torch.from_numpy(probes)], module)
        elif isinstance(head_of(module)[1], torch.nn.Linear) and not spec.multi_label:
            count = int(prototype_counts(torch.from_numpy(self._job.data.train.targets)).sum())
            head = give_prototypes(module, count)
            for tensor in (*head.parameters(), head.prototypes):
                tensor.normal_(0, 0.1)
        *others, default = (ExportedModel((file,)) for file in timing_files(module, spec))
        self._timed[spec.description] = default
        costs = [*map(measure, others), best_of_a_few(default)]
        return [replace(cost, file_bytes=cost.file_bytes + _METADATA_BYTES) for cost in costs]


def _area(spec: ModelSpec) -> int:
    return math.prod(spec.preprocessing.size)
