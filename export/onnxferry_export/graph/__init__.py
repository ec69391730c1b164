"""Read, edit, run and measure ONNX graphs."""
