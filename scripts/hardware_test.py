"""Test this PC's GPUs and NPU, and write one file to send back: python scripts/hardware_test.py [PROVIDER [MODEL]]

Run it with the Python that has onnxferry and that provider's ONNX Runtime. It needs no torch. With no PROVIDER, it
tests every accelerator that it finds. It prints a line for each check, and exits with 1 if any fails.
"""

import getpass
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onnxferry import Classifier, OnnxFerryError
from onnxferry.data import load_data
from onnxferry.model.folder import ExportedModel, ModelFile, read_model
from onnxferry.model.probes import probe_error
from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.model.variants import VARIANTS
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.request import Request
from onnxferry.providers.selection import survey_afresh
from onnxferry.system.machine import describe_machine

BATCH_SIZES = (1, 2, 7, 33, 300)
RESULT_NAME = "onnxferry-hardware-test.json"
_SECONDS_TO_RETURN, _SECONDS_TO_LOAD = 10, 60

Checks = Iterator[tuple[str, bool]]


def answers(provider: str, file: ModelFile, cache: Path) -> Checks:
    model, task, start = ExportedModel((file,)), file.info.task, time.perf_counter()
    on_device = Classifier(model, provider, cache_dir=cache)
    seconds = time.perf_counter() - start
    yield f"{file.name} loads on {on_device.provider} from the cache, in {seconds:.1f} s", seconds < _SECONDS_TO_LOAD
    images = load_data("fashion-sample").test.take(slice(max(BATCH_SIZES))).pixels(on_device.preprocessing)
    expected = Classifier(model, "cpu", cache_dir=cache).logits(images)
    allowed = max(file.variant.probe_tolerance, VARIANTS["fp16"].probe_tolerance, parse_provider(provider)[0].tolerance)

    def is_right(size: int) -> bool:
        return probe_error(on_device.logits(images[-size:]), expected[-size:], float(np.ptp(expected))) <= allowed

    for size in BATCH_SIZES:
        yield f"it matches the CPU in a batch of {size}", is_right(size)
    agreement = task.agreement(task.answers(on_device.logits(images)), task.answers(expected))
    yield f"{agreement:.1%} of {len(images)} labels are the CPU's", bool(agreement >= 0.98)
    with ThreadPoolExecutor(4) as pool:
        yield "four threads get their own answers", all(pool.map(is_right, BATCH_SIZES[:-1] * 10))


def background_load(provider: str, model: ExportedModel) -> Checks:
    """With an empty cache, so that it compiles."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        start, pixels = time.perf_counter(), np.zeros((1, *model.info.preprocessing.shape), np.uint8)
        with Classifier(model, provider, cache_dir=cache, wait=False) as classifier:
            seconds = time.perf_counter() - start
            yield f"wait=False returns in {seconds:.1f} s", seconds < _SECONDS_TO_RETURN
            longest = 0.0
            while classifier.provider == "pending":
                before = time.perf_counter()
                time.sleep(0.01)
                longest = max(longest, time.perf_counter() - before)
            yield f"meanwhile, the app stalls for {longest:.1f} s at most", longest < _SECONDS_TO_RETURN
            yield f"the first call then runs on {provider}", classifier.score(pixels).provider == provider


def outcomes(checks: Callable[[], Checks]) -> Checks:
    try:
        yield from checks()
    except OnnxFerryError as error:
        yield str(error), False


def anonymous(value: Any) -> Any:
    """Without paths and the user's name, which providers put in their errors."""
    if isinstance(value, dict):
        return {key: anonymous(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(anonymous, value))
    if not isinstance(value, str):
        return value
    text = re.sub(r"(?:\b[A-Za-z]:[\\/]|\\\\|(?<![\w.])/)(?:[^\\/\n\"']*[\\/])*[^\s\"']*", "<path>", value)
    return re.sub(rf"(?i)\b{re.escape(getpass.getuser())}\b", "<user>", text)


def main(provider: str = "auto", source: str = str(SELF_TEST_FOLDER)) -> int:
    model, before, results = read_model(source), set(Path().iterdir()), list[dict[str, Any]]()

    def record(checks: Callable[[], Checks]) -> None:
        for description, passed in outcomes(checks):
            print("ok    " if passed else "FAILED", description, flush=True)
            results.append({"check": description, "passed": passed})

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        request = Request.of(provider, cache_dir=cache)
        verdicts, _ = survey_afresh(model.files, request, lambda task, *_: print(f"{task}...", flush=True))
        print(*verdicts, sep="\n")
        tried = [each for each in verdicts if each.provider != "cpu" and (each.candidate or request.providers)]
        failures = [(str(each), False) for each in tried if not each.works]
        record(lambda: iter(failures if tried else [(f"none of {', '.join([*PROVIDERS][1:])} is here", False)]))
        working = {(each.provider, each.candidate.file.name): None for each in tried if each.works and each.candidate}
        for name, file_name in working:
            record(partial(answers, name, next(file for file in model.files if file.name == file_name), Path(cache)))
    for name in dict.fromkeys(name for name, _ in working):
        record(partial(background_load, name, model))
    record(lambda: iter([("no stray file is left in the working folder", set(Path().iterdir()) == before)]))
    candidates = [{"candidate": each.title, **asdict(each.outcome)} for each in verdicts]
    devices = {each.provider: each.candidate.device.description for each in verdicts if each.candidate}
    report = {"machine": describe_machine(), "devices": devices, "candidates": candidates, "checks": results}
    Path(RESULT_NAME).write_text(json.dumps(anonymous(report), indent=2))
    print(f"Wrote {RESULT_NAME}. It holds no path or user name: please send it back.")
    return int(not all(result["passed"] for result in results))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]) if len(sys.argv) <= 3 and "--help" not in sys.argv else __doc__)
    except OnnxFerryError as error:
        sys.exit(str(error))
