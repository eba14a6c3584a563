"""Weightless ONNX graphs, and the binding of a checkpoint's weights to them."""
