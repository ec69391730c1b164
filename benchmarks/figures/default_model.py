"""The default recipe's model, exported, against ONNX Runtime on the stock export of the tutorial's network."""

from functools import partial

from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry.model.folder import read_model
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.progress import silent
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.from_pytorch import pytorch_backends
from onnxferry_bench.backends.ours import open_ours
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import timing_failure

_BATCHES = (1, 256)


def report(bench: Workbench) -> None:
    tutorial, threads = bench.subject("fashion-cnn"), usable_cpus()
    stock = pytorch_backends(tutorial.module, read_model(tutorial.model).info, threads, False, None)[0][-1]
    files = read_model(bench.subject("compact").model).files[:2]
    ours = [Backend(file.name, "cpu", file.info.kind, partial(open_ours, file, "cpu", threads)) for file in files]
    (reference, *results), _ = run_benchmark(
        [stock, *ours], tutorial.data.test.images[:256], _BATCHES, (), None, silent
    )
    if failure := timing_failure([reference, *results]):
        print(failure)
        return
    print_header("`compact`", "One image", "Batches of 256")
    for result in results:
        print_row(result.name, *(with_range(*result.speed_over(reference, batch)) for batch in _BATCHES))
