"""Train and measure candidates, and keep the list of all that were tried."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

from onnxferry_bench.budget.graph_module import GraphModule
from onnxferry_bench.budget.limits import Cost, best_of_a_few
from onnxferry_bench.budget.screening import Student
from onnxferry_export.graph.head import find_head
from onnxferry_export.trial import gated_files, teacher_graph
from onnxferry_train import Checkpoint, TrainingOptions
from onnxferry_train.checkpoint import Candidate, Stage
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.loop import score
from onnxferry_train.fitting import Fitted, finish, starting_module
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.pretrained import is_pretrained
from onnxferry_train.plan import has_small_images
from onnxferry_train.students import student_recipe, training_length, views_for
from onnxferry_train.transfer.distillation import Distiller, Fidelity, Teacher
from onnxferry_train.transfer.probe import probe_batches, probe_samples

_MOST_SMALL_IMAGES = 100_000
_CALIBRATION_IMAGES = 64


@dataclass(frozen=True)
class Finalist:
    """A finished model, measured as it would ship."""

    checkpoint: Checkpoint
    cost: Cost
    row: Candidate


class Candidates:
    def __init__(self, teacher: Fitted, options: TrainingOptions, max_drop: float, job: TrainingJob) -> None:
        self._teacher, self._options, self._max_drop, self._job = teacher, options, max_drop, job
        self.rows: list[Candidate] = []
        self._trials: dict[str, float] = {}

    def teacher(self, cost: Cost | None) -> Finalist:
        """With its `cost`, if that is known and it will not be shipped."""
        fitted, checkpoint = self._teacher, self._teacher.checkpoint
        if cost:
            return Finalist(checkpoint, cost, self._note(checkpoint.spec, cost, _accuracy(fitted), "teacher"))
        own = replace(checkpoint, module=copy.deepcopy(checkpoint.module))  # The students still need it as it is.
        return self._finalist(replace(fitted, checkpoint=own), "teacher")

    def run_teacher(self) -> None:
        self._distiller.prepare()

    def trial(self, student: Student) -> float:
        """How far from the teacher a short distillation leaves it. That varies far less than an accuracy."""
        spec = student.spec
        if spec.description not in self._trials:
            fitted, fidelity = self._student(spec, is_trial=True)
            self._note(spec, student.cost, _accuracy(fitted), "trial")
            self._trials[spec.description] = fidelity.divergence
        return self._trials[spec.description]

    def distilled(self, spec: ModelSpec, goal: float = math.inf) -> tuple[Finalist, Fidelity]:
        fitted, fidelity = self._student(spec, is_trial=False)
        return self._finalist(fitted, "distilled", goal), fidelity

    def unmeasured(self, spec: ModelSpec) -> Checkpoint:
        return self._finished(self._student(spec, is_trial=False)[0])

    @cached_property
    def _distiller(self) -> Distiller:
        job, module, spec = self._job, self._teacher.checkpoint.module, self._teacher.checkpoint.spec
        samples, probe = probe_samples(job.data), self._teacher.probe
        features = probe.features if probe else None
        if has_small_images(job.data, self._options) and len(samples) < len(job.data.train):
            samples, features = job.data.train.balanced(_MOST_SMALL_IMAGES), None
        if is_pretrained(spec.name) and job.context.device.type == "cpu":
            # A student gains most from more views, and ONNX Runtime gets through them about twice as fast.
            job.progress("Preparing the teacher", 0, 0)
            graph = teacher_graph(module, spec, samples.take(slice(_CALIBRATION_IMAGES)).pixels(spec.preprocessing))
            if find_head(graph):
                module = GraphModule(graph, len(spec.labels), spec.preprocessing)
        views = views_for(len(samples), spec.preprocessing, training_length(self._options.recipe, job.context.device))
        return Distiller(Teacher(module, spec.preprocessing, features), samples, views, job)

    def _student(self, spec: ModelSpec, is_trial: bool) -> tuple[Fitted, Fidelity]:
        job, options, distiller = self._job, self._options, self._distiller
        module = starting_module(spec, options.weights if options.model else None, job)
        recipe, views = student_recipe(spec, options, job, distiller.images, distiller.views, is_trial)
        title = f"{'Trying' if is_trial else 'Distilling into'} {spec.description}"
        history = distiller.distil(module, spec, recipe.for_layers_of(module), views, title)
        fitted = Fitted(Checkpoint(module, spec, history, len(history), is_distilled=True), *probe_batches(spec, job))
        return fitted, distiller.fidelity(module, spec)

    def _finished(self, fitted: Fitted) -> Checkpoint:
        return finish(fitted, self._job, is_for_npu=self._options.target == "ryzen-ai")

    def _finalist(self, fitted: Fitted, stage: Stage, goal: float = math.inf) -> Finalist:
        checkpoint = self._finished(fitted)
        self._job.progress(f"Measuring {checkpoint.spec.description}", 0, 0)
        model = gated_files(checkpoint.module, checkpoint.spec, self._job.data, self._max_drop)
        cost = best_of_a_few(model, goal=goal)
        gated = next(file for file in model.files if file.variant.precision == cost.precision).info.validation
        return Finalist(checkpoint, cost, self._note(checkpoint.spec, cost, gated.accuracy if gated else None, stage))

    def _note(self, spec: ModelSpec, cost: Cost, accuracy: float | None, stage: Stage) -> Candidate:
        self.rows.append(Candidate(spec.description, cost.precision, cost.seconds, cost.file_bytes, accuracy, stage))
        return self.rows[-1]


def _accuracy(fitted: Fitted) -> float | None:
    if fitted.probe and len(fitted.validation):
        return float(fitted.probe.right_on_validation.mean())
    return score(fitted.checkpoint.module, fitted.checkpoint.spec.task, fitted.validation)[1]
