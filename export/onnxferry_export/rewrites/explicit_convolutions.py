"""Write out every attribute of every convolution: the Ryzen AI compiler aborts on a missing one."""

import onnx_ir as ir

from onnxferry_export.graph.editing import attribute, nodes, set_attributes


def explicit_convolutions(model: ir.Model) -> bool:
    changed = False
    for node in nodes(model, "Conv"):
        weight = node.inputs[1]
        if weight is None or weight.shape is None or not weight.shape.is_static():
            continue
        kernel = list(weight.shape[2:])
        wanted = {
            "kernel_shape": kernel,
            "strides": [1] * len(kernel),
            "dilations": [1] * len(kernel),
            "group": 1,
        }
        if not attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
            node.attributes.pop("auto_pad", None)
            wanted["pads"] = [0] * 2 * len(kernel)
        missing = {name: value for name, value in wanted.items() if name not in node.attributes}
        set_attributes(node, **missing)
        changed |= bool(missing)
    return changed
