"""The default recipe's model, exported, against ONNX Runtime on the stock export of the tutorial's network."""

from functools import partial

from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry.cpus import usable_cpus
from onnxferry.model_files import read_model
from onnxferry.progress import silent
from onnxferry_bench.contenders import Contender, open_ours
from onnxferry_bench.race import race
from onnxferry_bench.results import timing_failure
from onnxferry_bench.torch_contenders import torch_contenders

_BATCHES = (1, 256)


def report(bench: Workbench) -> None:
    tutorial, threads = bench.subject("fashion-cnn"), usable_cpus()
    stock = torch_contenders(tutorial.module, read_model(tutorial.model).info, threads, False, None)[0][-1]
    files = read_model(bench.subject("compact").model).files[:2]
    ours = [Contender(file.name, "cpu", file.info.kind, partial(open_ours, file, "cpu", threads)) for file in files]
    (reference, *results), _ = race([stock, *ours], tutorial.data.test.images[:256], _BATCHES, (), None, silent)
    if failure := timing_failure([reference, *results]):
        print(failure)
        return
    print_header("`compact`", "One image", "Batches of 256")
    for result in results:
        print_row(result.name, *(with_range(*result.speed_over(reference, batch)) for batch in _BATCHES))
