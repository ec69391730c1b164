"""ONNX files that tell red, green and blue apart, with any ending and metadata."""

import numpy as np
import onnx
import onnx.parser
from scipy import special

from onnxferry import Classifier, Preprocessing
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry_export import export
from support import cli
from support.pictures import swatch

EACH, LONE = np.array([[6, -3, -3], [-3, 6, -3], [-3, -3, 6]]), np.array([[-5, 0, 5]])

IMAGES = np.stack([swatch("red"), swatch("blue"), np.full((8, 8, 3), (130, 100, 110), np.uint8)])

NUMBERS = {"small": 0.01, "nearly": 0.999, "half": 0.5, "one": 1, "ten": 10, "minus": -10, "hundred": 100, "byte": 255}

PLAIN = Preprocessing((8, 8))


def onnx_file(folder, ending, rows=EACH, kind="float", **metadata):
    """`z` is `rows` times the mean of each channel."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g ({kind}[N,3,8,8] x) => ({kind}[N,{len(rows)}] y) {{
            p = GlobalAveragePool(x) f = Flatten(p) z = Gemm<transB = 1>(f, w) {ending} }}""")
    for name, value in {"w": rows, "eye": np.eye(len(rows)), **NUMBERS}.items():
        array = np.array(value, "f2" if kind == "float16" else "f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "original.onnx")
    return folder / "original.onnx"


def exported(tmp_path, ending, rows=EACH, kind="float", **options):
    original = PlainOnnx.parse(onnx_file(tmp_path, ending, rows, kind).read_bytes(), "colours", None, None)
    export(original, tmp_path / "m", labels=list("abc")[: max(2, len(rows))], preprocessing=PLAIN, **options)
    return np.array([each.probabilities for each in Classifier(tmp_path / "m").predict_many(IMAGES)])


def truth(rows):
    logits = IMAGES.mean(axis=(1, 2)) / 255 @ rows.T
    return special.softmax(logits if len(rows) > 1 else np.hstack([0 * logits, logits]), axis=1)


def export_file(path, *options):
    return cli("export", path, "--out", path.with_name("m"), *options)


UNIT = ("--mean", 0, "--std", 1)
