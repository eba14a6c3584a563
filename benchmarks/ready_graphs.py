"""Our graphs as ONNX files with their weights: `python -m benchmarks.ready_graphs MODEL WIDTHxHEIGHT OUT`."""

import sys
from pathlib import Path

from sdkiln.build.tasks import EnginePlan, input_ranges
from sdkiln.models.opening import find_model
from sdkiln.models.sizes import parse_size
from sdkiln_backends.onnx.binding import BoundGraph
from sdkiln_backends.onnx.trace import graph_of
from sdkiln_backends.protocol.host import Target
from sdkiln_backends.protocol.steps import Build


def main(file: str, size: str, out: str) -> None:
    model = find_model(file)[1]
    for network in model.networks(parse_size(size)):
        (folder := Path(out, network.role)).mkdir(parents=True)
        blueprint = EnginePlan(network, "fp32" if network.spec.purpose == "decode" else "fp16").blueprint
        (path := folder / blueprint.file_name).write_bytes(graph_of(blueprint).SerializeToString())
        graph = BoundGraph(Build("", Target("", ""), network.title, path, model.parts[network.role].weights))
        graph.fix_axes(input_ranges(network))
        graph.save_with_weights(folder, lambda *_: None)


if __name__ == "__main__":
    main(*sys.argv[1:])
