"""Small ONNX files that are not classifiers."""

import numpy as np
import onnx.parser

LOOKUP = """
lookup (float[rows, 3] table, int64[count] keys) => (float[count, 3] found, int64[count] squares) {
    found = Gather(table, keys)
    squares = Mul(keys, keys)
}"""


def graph(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>{text}')


def encoder(path, width=16, **options):
    """A text encoder with 50 words."""
    model = graph(f"""
        encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, {width}] text) {{
            words = Gather(table, input_ids)
            mixed = MatMul(words, weight)
            mask = Cast<to = 1>(attention_mask)
            text = Einsum<equation = "bl,blw->bw">(mask, mixed)
        }}""")
    random = np.random.default_rng(0)
    for name, shape in {"table": (50, width), "weight": (width, width)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path
