"""Test a real GPU or NPU: python scripts/hardware_test.py PROVIDER [MODEL]

Run it with the Python that has onnxferry and that provider's ONNX Runtime. It needs no torch. It prints the
providers page and one line for each check, and exits with 1 if any fails.
"""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from onnxferry import Classifier, OnnxFerryError
from onnxferry.data import load_data
from onnxferry.model.folder import ExportedModel, read_model
from onnxferry.model.probes import probe_error
from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.model.variants import VARIANTS

BATCH_SIZES = (1, 2, 7, 33, 300)


def checks(provider: str, model: ExportedModel) -> Iterator[tuple[str, bool]]:
    on_device = Classifier(model, provider)
    (file,) = (file for file in model.files if file.info is on_device.info)
    images = load_data("fashion-sample").test.take(slice(max(BATCH_SIZES))).pixels(on_device.preprocessing)
    expected = Classifier(ExportedModel((file,)), "cpu").logits(images)

    task = file.info.task

    def is_right(size: int) -> bool:
        error = probe_error(on_device.logits(images[-size:]), expected[-size:], float(np.ptp(expected)))
        return error <= max(file.info.variant.probe_tolerance, VARIANTS["fp16"].probe_tolerance)

    for size in BATCH_SIZES:
        yield f"{file.name} on {on_device.provider} matches the CPU in a batch of {size}", is_right(size)
    agreement = task.agreement(task.answers(on_device.logits(images)), task.answers(expected))
    yield f"{agreement:.1%} of {len(images)} labels are the CPU's", bool(agreement >= 0.98)
    with ThreadPoolExecutor(4) as pool:
        yield "four threads get their own answers", all(pool.map(is_right, BATCH_SIZES[:-1] * 10))


def main(provider: str, model: str = str(SELF_TEST_FOLDER)) -> int:
    subprocess.call([sys.executable, "-m", "onnxferry_cli", "providers", model])
    failures = 0
    try:
        for description, passed in checks(provider, read_model(model)):
            print("ok    " if passed else "FAILED", description)
            failures += not passed
    except OnnxFerryError as error:
        print("FAILED", error)
        failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
