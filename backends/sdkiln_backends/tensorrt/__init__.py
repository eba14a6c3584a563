"""TensorRT-RTX and classic TensorRT: one builder and one runtime for both."""
