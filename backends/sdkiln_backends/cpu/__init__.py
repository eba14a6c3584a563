"""The `cpu` target, on ONNX Runtime."""
