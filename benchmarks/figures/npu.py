"""The whole of `onnxferry ship --target ryzen-ai` on the photos. It needs the quark extra."""

import subprocess
import time

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.model.folder import ExportedModel, read_model
from onnxferry.system.processes import python_command, python_environment
from onnxferry_bench import evaluate


def report(bench: Workbench) -> None:
    run, start = bench.work / "ship-npu", time.perf_counter()
    options = [str(bench.flowers), "--out", str(run), "--force", "--target", "ryzen-ai"]
    command = [*python_command("onnxferry_cli.main"), "ship", *options]
    subprocess.run(command, capture_output=True, env=python_environment(), check=True)
    print(f"It took {time.perf_counter() - start:.0f} s.\n")
    print_header("File", "Validation", "Test")
    model = read_model(run)
    for file in model.files:
        tested = evaluate(Classifier(ExportedModel((file,), folder=model.folder), "cpu"), bench.data("flowers"))
        print_row(file.name, f"{file.info.validation and file.info.validation.accuracy:.1%}", f"{tested.accuracy:.1%}")
