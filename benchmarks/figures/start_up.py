"""From the start of a process to one label, with warm caches: our command against two short scripts."""

import sys

import numpy as np
import torch

from figures.other_load import OtherLoad
from figures.processes import ONNXFERRY, measure
from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry import Classifier
from onnxferry.image.decoding import from_array
from onnxferry.model.variants import VARIANTS

_ROUNDS = 7
_READ = """
import sys, numpy
from PIL import Image
pixels = numpy.array(Image.open(sys.argv[2]).convert({mode!r}).resize({size})).reshape(1, *{shape})
"""
_PYTORCH = """
import torch
images = ((torch.from_numpy(pixels) / 255 - torch.tensor({mean})) / torch.tensor({std})).permute(0, 3, 1, 2)
with torch.inference_mode():
    print(torch.load(sys.argv[1], weights_only=False)(images).argmax())
"""
_BARE = """
import onnxruntime
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, {{"image": pixels}})[0].argmax())
"""


def report(bench: Workbench) -> None:
    print_header("Model", "Ours", "PyTorch's time over ours", "Ours over bare ONNX Runtime's", "Memory", "PyTorch's")
    for name in bench.rows(["fashion-cnn", "mobilenetv3"]):
        subject, folder = bench.subject(name), bench.work / name
        classifier = Classifier(subject.model)
        prepared, picture = classifier.preprocessing, subject.data.test.images[0]
        if not isinstance(picture, str):
            from_array(picture).save(picture := folder / "picture.png")
        torch.save(subject.module, folder / "module.pt")
        facts = vars(prepared) | {"mode": "L" if prepared.channels == 1 else "RGB", "shape": prepared.shape}
        pytorch, bare = ((_READ + script).format(**facts) for script in (_PYTORCH, _BARE))
        commands = [
            (ONNXFERRY, "predict", subject.model, picture),
            (sys.executable, "-c", pytorch, folder / "module.pt", picture),
            (sys.executable, "-c", bare, subject.model / VARIANTS[classifier.precision].file_name, picture),
        ]
        load = OtherLoad()
        seconds, megabytes = np.array([[measure(*each) for each in commands] for _ in range(1 + _ROUNDS)])[1:].T
        if failure := load.failure():
            print_row(name, failure)
            continue
        ratios = (seconds[1] / seconds[0], seconds[0] / seconds[2])
        print_row(
            name,
            f"{np.median(seconds[0]):.2f} s",
            *(with_range(np.median(each), each.min(), each.max()) for each in ratios),
            *(f"{np.median(each):.0f} MB" for each in megabytes[:2]),
        )
