"""From a module or someone else's ONNX file to a graph that takes pixels and gives logits."""
