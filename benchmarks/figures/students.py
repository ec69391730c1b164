"""`ship --teacher` on each photo model: the student against the fastest way to run its teacher."""

from functools import partial
from pathlib import Path

from figures.photos import rival_engines
from figures.shipping import seconds_to_ship
from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry import Classifier
from onnxferry.arrays import with_rows
from onnxferry.model.probes import probe_images
from onnxferry.system.progress import silent
from onnxferry_bench import evaluate
from onnxferry_bench.backends.base import Backend, Runner
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import timing_failure
from onnxferry_train import load_checkpoint

_BATCH_SIZES = (1, 16)


def report(bench: Workbench) -> None:
    print_header("Teacher", "Accuracy", "Student", "Accuracy", "Time", *(f"Batch {size}" for size in _BATCH_SIZES))
    for name in bench.rows(["resnet18", "mobilenetv3", "dinov2"]):
        teacher, run = bench.subject(name), bench.work / f"student-{name}"
        seconds = seconds_to_ship(bench.flowers, run, "--teacher", teacher.model.parent)
        engines, pixels = rival_engines(teacher)
        student = Backend("student", "cpu", "", partial(_open_student, run))
        (ours, *peers), _ = run_benchmark([student, *engines], pixels, _BATCH_SIZES, (), None, silent)
        fastest = {size: min(peers, key=lambda peer: peer.timing(size).p50) for size in _BATCH_SIZES}
        leads = [f"{with_range(*ours.speed_over(peer, size))} {peer.name}" for size, peer in fastest.items()]
        before, after = (
            f"{evaluate(each, bench.flowers).accuracy:.1%}"
            for each in (Classifier(teacher.model, "cpu", "fp32"), Classifier(run, "cpu"))
        )
        failure, description = timing_failure([ours, *peers]), load_checkpoint(run).spec.description
        print_row(name, before, description, after, f"{seconds:.0f} s", *([failure] if failure else leads))


def _open_student(run: Path) -> Runner:
    """Its images may be of another size than its teacher's."""
    classifier = Classifier(run, "cpu")
    images = probe_images(classifier.preprocessing.shape)
    return Runner(classifier.logits, lambda batch: with_rows(images, len(batch)))
