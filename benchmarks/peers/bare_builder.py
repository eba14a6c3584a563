"""TensorRT-RTX and nothing else: `bare_builder.py MODEL.onnx WIDTHxHEIGHT ENGINE [verbose]`, with our settings."""

import sys
from pathlib import Path
from typing import Any

import tensorrt_rtx as trt  # type: ignore[import-untyped]


def main(graph: str, size: str, engine: str, verbose: str = "") -> bool:
    logger = trt.Logger(trt.Logger.VERBOSE if verbose else trt.Logger.INFO)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(graph):
        return False
    for tensor in map(network.get_input, range(network.num_inputs)):
        tensor.shape = _fixed(tuple(tensor.shape), Path(graph).parent.name, size)
    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    with Path(engine).open("wb") as file:

        class Writer(trt.IStreamWriter):  # type: ignore[misc]
            def write(self, data: bytes) -> int:
                return file.write(data)

        return bool(builder.build_serialized_network_to_stream(network, config, Writer()))


def _fixed(shape: tuple[int, ...], part: str, size: str) -> Any:
    width, height = (int(side) // 8 for side in size.split("x"))
    wanted = [2 if part == "unet" else 1, *([4, height, width] if len(shape) == 4 else [77, 0])]
    return [side if side > 0 else other for side, other in zip(shape, wanted, strict=False)]


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
