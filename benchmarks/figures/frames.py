"""From a 1080p frame to a label, against OpenCV's `resize` and a bare ONNX Runtime call. It needs opencv-python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import onnxruntime

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.arrays import Pixels
from onnxferry.model.variants import VARIANTS
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.timing import readable, time_calls


def report(bench: Workbench) -> None:
    print_header("Model", "Ours", "With `INTER_LINEAR`", "With `INTER_AREA`")
    for name in bench.rows(["mobilenetv3", "dinov2"]):
        subject = bench.subject(name)
        classifier, options = Classifier(subject.model, "cpu"), onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cpus()
        session = onnxruntime.InferenceSession(subject.model / VARIANTS[classifier.info.kind].file_name, options)
        frame: Any = cv2.resize(np.asarray(cv2.imread(subject.data.test.images[0])), (1920, 1080))
        bare = partial(_bare, session, frame, classifier.preprocessing.size[::-1])
        calls: list[Callable[[], object]] = [partial(classifier.predict, frame, channel_order="bgr")]
        calls += [partial(bare, method) for method in (cv2.INTER_LINEAR, cv2.INTER_AREA)]
        rounds = [[np.median(time_calls(call, 0.4)) for call in calls] for _ in range(5)]
        print_row(name, *map(readable, np.median(rounds, axis=0)))


def _bare(session: onnxruntime.InferenceSession, frame: Pixels, size: tuple[int, int], method: int) -> int:
    pixels = cv2.cvtColor(cv2.resize(frame, size, interpolation=method), cv2.COLOR_BGR2RGB)
    return int(session.run(None, {"image": pixels[None]})[0].argmax())
