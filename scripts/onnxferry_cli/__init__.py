"""The `onnxferry` command. Only this package prints."""
