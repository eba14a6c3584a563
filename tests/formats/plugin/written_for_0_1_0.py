"""Two backends as 0.1.0's manual had them written. This file is never brought up to date."""

import pickle
from typing import ClassVar

from sdkiln_backends.protocol.backend import Backend, Rung, Runtime
from sdkiln_backends.protocol.costs import Cost
from sdkiln_backends.protocol.findings import Finding, failure, install_advice
from sdkiln_backends.protocol.host import Choice, Target
from sdkiln_backends.protocol.model import GUIDANCE_BATCH, Size
from sdkiln_backends.protocol.steps import Source


class GraphBackend(Backend):
    name = "old-graph"
    title = "A backend that takes graphs"
    check_steps = 4
    speed = 1
    needs: ClassVar[dict[str, str]] = Backend.needs | {"onnxruntime": "1"}

    def preference(self, host):
        return 0

    def choose(self, host, architecture):
        return Choice(Target(self.name, "1"), "It was asked for.")

    def precisions(self, target):
        return ("fp32",)

    def cannot_run(self, target, host):
        missing = Finding("missing", "missing-dependency", "It is not installed", fix=install_advice(self.name))
        return None if "onnxruntime" in host.packages else missing

    def build_cost(self, load):
        return Cost(1 + (load.network.role == "unet"), load.weight_bytes + load.activation_values)

    def run_memory(self, loads):
        return sum(load.weight_bytes for load in loads), 0

    def device_memory(self, host):
        return 1 << 40, 1 << 40

    def build(self, request, folder, progress):
        from sdkiln_backends.graph.binding import MODEL_NAME, BoundGraph

        graph = BoundGraph(request)
        graph.fix_axes(request.inputs)
        graph.save_with_weights(folder, progress)
        return MODEL_NAME

    def open(self, export):
        return GraphRuntime(export)


class GraphRuntime(Runtime):
    device = "old device"

    def __init__(self, export):
        self._export = export

    def run(self, component, inputs):
        import onnxruntime

        names = [spec.name for spec in component.tensors_at(component.shape_of(inputs))[1]]
        session = onnxruntime.InferenceSession(self._export / component.engine)
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))

    def close(self):
        pass


class ModuleBackend(GraphBackend):
    name = "old-module"
    takes_graph = False

    def ladder(self, network):
        return [Rung("slow", {"slow": True}, "It was built the slow way.")] if network.role == "vae_decoder" else []

    def build(self, request, folder, progress):
        from sdkiln_backends.graph.modules import empty_module, weight_name
        from sdkiln_backends.graph.weights import WeightReader

        source, network = request.source, request.source.network
        assert isinstance(source, Source)
        assert [each.size for each in source.siblings] == [None, Size(64, 64), Size(64, 64)]
        assert network.batch == (GUIDANCE_BATCH if network.role == "unet" else 1)
        if network.role == "vae_decoder" and not source.options:
            raise failure("old-failed", "compiler-bug", "The compiler failed")
        reader, parameters = WeightReader(request.weights, request.title), empty_module(network).named_parameters()
        weights = {name: reader.read(weight_name(network, name), each.shape).astype("f4") for name, each in parameters}
        (folder / "module.pickle").write_bytes(pickle.dumps((network, weights)))
        return "module.pickle"

    def open(self, export):
        return ModuleRuntime(export)


class ModuleRuntime(GraphRuntime):
    def run(self, component, inputs):
        import torch

        from sdkiln_backends.graph.modules import empty_module

        network, weights = pickle.loads((self._export / component.engine).read_bytes())
        module, given = empty_module(network), [torch.from_numpy(inputs[spec.name]) for spec in component.inputs]
        module.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()}, assign=True)
        if component.role == "text_encoder":
            output = module(given[0].long(), position_ids=torch.arange(77)[None])
        else:
            output = (module if component.role == "unet" else module.decode)(*given)
        return {component.outputs[0].name: output[0].detach().numpy()}
