"""What the report says of each model file, from the comparison."""

from dataclasses import dataclass
from typing import NamedTuple

from onnxferry.model.folder import ExportedModel, ModelFile
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.report.galleries import Galleries, Gallery
from onnxferry_bench.results import Comparison, Result, SpeedUp


@dataclass(frozen=True)
class Headline:
    """The file that was evaluated, against PyTorch on the CPU if that ran."""

    result: Result
    faster: SpeedUp | None
    smaller: float | None


class Disagreement(NamedTuple):
    gallery: Gallery
    right: dict[str, int]
    """For each of the two, on how many of those images it is the right one."""


def headline(comparison: Comparison, evaluation: Evaluation) -> Headline | None:
    ran = evaluation.provider, evaluation.precision
    same = [result for result in comparison.results if result.ours and (result.device, result.precision) == ran]
    if not same:
        return None
    ours, reference = max(same, key=lambda result: result.default), comparison.results[0]
    if not reference.name.startswith("PyTorch"):
        return Headline(ours, None, None)
    faster = None if comparison.timing_failure else ours.speed_over(reference, comparison.batch_sizes[0])
    return Headline(ours, faster, (reference.file_bytes or 0) / (ours.file_bytes or 1))


def file_rows(model: ExportedModel, comparison: Comparison | None) -> list[tuple[ModelFile, Result | None]]:
    """Each file, once for each device on which it ran."""
    rows: list[tuple[ModelFile, Result | None]] = []
    for file in model.files:
        results = [each for each in (comparison.results if comparison else ()) if each.ours and each.name == file.name]
        rows += [(file, result) for result in results] if results else [(file, None)]
    return rows


def disagreement(comparison: Comparison, galleries: Galleries) -> Disagreement | None:
    """From the comparison's own answers, if they are for the images of the evaluation."""
    scored, evaluation = [result for result in comparison.results if result.predictions], galleries.evaluation
    int8 = next((result for result in scored[1:] if result.ours and result.precision == "int8"), None)
    if not (
        int8 and int8.predictions and (reference := scored[0]).predictions and comparison.count == evaluation.count
    ):
        return None
    answers = {"int8": int8.predictions.answers, "fp32" if reference.ours else "PyTorch": reference.predictions.answers}
    task, targets = evaluation.task, evaluation.samples.targets
    differs = ~task.same(*answers.values())
    right = {name: int((task.same(each, targets) & differs).sum()) for name, each in answers.items()}
    return Disagreement(galleries.disagreements(answers), right)
