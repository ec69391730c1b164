"""Choose the model to ship from a teacher and its students."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from onnxferry.errors import SettingError
from onnxferry.model.variants import MAX_DROP
from onnxferry_bench.budget.candidates import Candidates, Finalist
from onnxferry_bench.budget.limits import Budget, BudgetError, Cost, best_of_a_few
from onnxferry_bench.budget.screening import Screen
from onnxferry_bench.budget.teachers import TrainedTeacher, load_teacher
from onnxferry_train import Checkpoint, TrainingOptions
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.state import Saver
from onnxferry_train.fitting import fit_model
from onnxferry_train.models import ModelSpec
from onnxferry_train.plan import Plan, has_small_images, make_plan
from onnxferry_train.run import AS_PLANNED, Method
from onnxferry_train.students import families
from onnxferry_train.transfer.paired import MARGIN

_MOST_ROUNDS = 3
_WORTH_A_STUDENT = 1.2
"""How many times as fast as its teacher."""

_log = logging.getLogger(__name__)


def method_for(options: TrainingOptions, budget: Budget, teacher: str | None, max_drop: float) -> Method:
    """How `train` is to come by its model."""
    if not budget and teacher is None:
        has_a_choice = options.recipe in ("default", "best") and not (options.model or options.weights)
        return Method(partial(_npu_student, options)) if options.target == "ryzen-ai" and has_a_choice else AS_PLANNED
    if options.recipe == "tutorial":
        raise SettingError("The tutorial recipe trains one model in one way, so it takes no budget and no teacher.")
    trained = None if teacher is None else load_teacher(teacher)
    search = _Search(options, budget, teacher, trained, max_drop)
    settings = {"budget": repr(budget), "teacher": trained.identity if trained else teacher}
    return Method(search.run, settings, lambda data: [trained.seen(data)] if trained else [])


def _npu_student(options: TrainingOptions, plan: Plan, job: TrainingJob, saver: Saver) -> Checkpoint:
    """The planned model, distilled from the default one for photos, whose operators the NPU does not take."""
    if has_small_images(job.data, options) or job.context.size > 1:
        return AS_PLANNED.fit(plan, job, saver)
    teacher = fit_model(make_plan(job.data, replace(options, size=None, epochs=None, target="any")), job, saver)
    student = Candidates(teacher, options, MAX_DROP, job).unmeasured(plan.spec)
    return replace(student, choices=[f"It was distilled for the NPU from {teacher.checkpoint.spec.description}."])


@dataclass(frozen=True)
class _Search:
    options: TrainingOptions
    budget: Budget
    teacher_name: str | None
    trained: TrainedTeacher | None
    max_drop: float

    def run(self, _plan: Plan, job: TrainingJob, saver: Saver) -> Checkpoint:
        if job.context.size > 1:
            raise SettingError("A budget or a teacher needs timings of an idle machine: run it without torchrun.")
        plan, screen = self._teachers_plan(job), Screen(families(job.data, self.options), job)
        screen.weights[self.options.model or plan.spec.name] = self.options.weights
        if self.budget:
            screen.require_possible(self.budget)
            if self.trained or not (self._may_ship_teacher and screen.fits(plan.spec, self.budget)):
                screen.students(self.budget)  # Now, so that a failure costs no training.
        fitted = self.trained.for_classes_of(job) if self.trained else fit_model(plan, job, saver)
        candidates = Candidates(fitted, self.options, self.max_drop, job)
        teacher = candidates.teacher(self._cost_of_unfit_teacher(fitted.checkpoint.spec, screen))
        if not self.budget:
            winner, reason = self._fastest_match(teacher, screen, candidates)
        elif self._may_ship_teacher and self.budget.allows(teacher.cost):
            winner, reason = teacher, f"It fits in {self.budget} as it is, so no student was needed."
        else:
            winner = self._most_accurate(screen, candidates)
            reason = f"Of the models that fit in {self.budget}, it came nearest to its teacher."
        choices = [reason, *(teacher.checkpoint.choices if winner is teacher else self._about(teacher))]
        rows = [replace(row, is_chosen=row is winner.row) for row in candidates.rows]
        return replace(winner.checkpoint, choices=choices, candidates=rows)

    @property
    def _may_ship_teacher(self) -> bool:
        options, is_only_exported = self.options, bool(self.trained and self.trained.exported)
        own_size = self.trained.spec.preprocessing.size if self.trained else None
        is_another_size = self.teacher_name and options.size not in (None, own_size)
        return not (options.model or is_another_size or options.target == "ryzen-ai" or is_only_exported)

    def _cost_of_unfit_teacher(self, spec: ModelSpec, screen: Screen) -> Cost | None:
        """None if it may be shipped, and so needs the gate."""
        if self.trained:
            return best_of_a_few(self.trained.exported) if self.trained.exported else None
        may_fit = not self.budget or self.budget.allows(screen.cost(spec))
        return None if self._may_ship_teacher and may_fit else screen.cost(spec)

    def _teachers_plan(self, job: TrainingJob) -> Plan:
        """`--model` is the student, and takes `--size`, `--epochs` and `--weights` with it."""
        options, model = self.options, None if self.trained else self.teacher_name
        if options.model:
            size = options.size if has_small_images(job.data, options) else None
            options = replace(options, size=size, epochs=None, weights=None)
        return make_plan(job.data, replace(options, model=model, size=None if model else options.size, target="any"))

    def _most_accurate(self, screen: Screen, candidates: Candidates) -> Finalist:
        screen.students(self.budget)
        candidates.run_teacher()  # Between two screenings, so that one slow spell cannot rule a candidate out.
        for _ in range(_MOST_ROUNDS):
            students = screen.students(self.budget)
            spec = (min(students, key=candidates.trial) if len(students) > 1 else students[0]).spec
            finalist, _ = candidates.distilled(spec, self.budget.seconds)
            if self.budget.allows(finalist.cost):
                return finalist
            cause = " (its int8 file did not pass the gate)" * (finalist.cost.precision != screen.cost(spec).precision)
            _log.warning("%s takes %s once it is trained%s, so it is not used.", spec.description, finalist.cost, cause)
            screen.correct(spec, finalist.cost)
        raise BudgetError(f"{_MOST_ROUNDS} models were over {self.budget} once trained. Is the machine busy?")

    def _fastest_match(self, teacher: Finalist, screen: Screen, candidates: Candidates) -> tuple[Finalist, str]:
        """By bisection, on the assumption that a slower student is more accurate."""
        students = screen.usual_students()
        if self._may_ship_teacher:
            students = [each for each in students if _WORTH_A_STUDENT * each.cost.seconds < teacher.cost.seconds]
        matches, misses = [], []
        while students:
            middle = (len(students) - 1) // 2
            finalist, fidelity = candidates.distilled(students[middle].spec)
            lost = max(fidelity.accuracy_lost, (teacher.row.accuracy or 0) - (finalist.row.accuracy or 0))
            if round(lost, 6) <= MARGIN:
                matches.append(finalist)
                students = students[:middle]
            else:
                misses.append((lost, finalist))
                students = students[middle + 1 :]
        if matches:
            fastest = min(matches, key=lambda match: match.cost.seconds)
            return fastest, "It is the fastest student that came within a point of its teacher."
        if self._may_ship_teacher and not misses:
            return teacher, "No student would be clearly faster than the teacher, so this is the teacher itself."
        if self._may_ship_teacher:
            return teacher, "No faster student came within a point of the teacher, so this is the teacher itself."
        lost, nearest = min(misses, key=lambda miss: miss[0])
        how_far = f"it loses {100 * lost:.1f} points on the validation images or on altered views of them"
        _log.warning("No student came within a point of the teacher. This is the nearest, and %s.", how_far)
        return nearest, f"It is the student that came nearest to its teacher: {how_far}."

    def _about(self, teacher: Finalist) -> list[str]:
        accuracy = teacher.row.accuracy
        right = "" if accuracy is None else f", and gets {accuracy:.1%} of the validation images right"
        changes = teacher.checkpoint.choices if self.trained else []
        return [*changes, f"Its teacher, {teacher.row.description}, takes {teacher.cost}{right}."]
