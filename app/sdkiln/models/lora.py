"""Bakes a LoRA into a model: each weight that it changes gets a note of the change, which a worker then adds."""

import math
from dataclasses import replace
from pathlib import Path

from sdkiln.models.adjustments import Lora
from sdkiln.models.companions import lora_files, read_companion
from sdkiln.models.lora_file import LoraLayer, layer_scale, read_lora
from sdkiln.models.model import Model, Part, UnusableModelError
from sdkiln.models.peft_settings import peft_settings
from sdkiln.models.recognise import lora_marker
from sdkiln_backends.protocol.bounded_json import CONFIG_BYTES
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.manifest import BakedLora
from sdkiln_backends.protocol.model import FAMILY_TITLES, Family, LoraFile, LowRank, StoredTensor
from sdkiln_backends.protocol.sharing import read_range
from sdkiln_backends.protocol.spec import spec_of, specs


def with_lora(model: Model, lora: Lora) -> Model:
    """Returns the model with the LoRA applied. If one layer does not fit, the whole file is refused."""
    path, *config = lora_files(lora.file)
    header = read_companion(path)
    if not lora_marker(header.tensors):
        evidence, fix = "None of its tensors is named as a LoRA's are.", "`sdkiln inspect` says what the file is."
        raise UnusableModelError("unknown", "lora-expected", f"{path.name} is not a LoRA", evidence, fix)
    contents = read_lora(path.name, header)
    settings = peft_settings(path.name, header, read_range(config[0], 0, CONFIG_BYTES + 1) if config else None)
    weights = {role: dict(part.weights) for role, part in model.parts.items()}
    names = {role: _layer_names(part) for role, part in model.parts.items()}
    misfits = []
    for layer in contents.layers:
        spec, part_config = spec_of(layer.role), model.parts[layer.role].config if layer.role in names else {}
        name = names.get(layer.role, {}).get(own_path := spec.lora_layer(layer.path, part_config))
        if name and _fits(layer, tensor := weights[layer.role][name]):
            scale = lora.strength * layer_scale(path.name, layer, settings)
            change = LowRank(layer.down, layer.up, scale, layer.middle)
            weights[layer.role][name] = replace(tensor, changes=(*tensor.changes, change))
        elif name or not spec.never_runs(own_path, model.facts.family, part_config):
            misfits.append(layer)
    # The families share a text encoder, so a LoRA for that alone fits either.
    only_text = all(spec_of(role).purpose == "encode-text" for role in contents.layers_by_part)
    if (family := contents.family) and family != model.facts.family and (misfits or only_text):
        raise _for_other_family(path.name, family, model)
    if misfits:
        raise _misfit(path.name, misfits, len(contents.layers), model)
    baked = BakedLora(Path(lora.file).stem, lora.strength, contents.layers_by_part)
    model = replace(model, facts=replace(model.facts, loras=[*model.facts.loras, baked]))
    model = model.noting(_report(baked))
    if not lora.strength:
        return model
    parts = {role: replace(part, weights=weights[role]) for role, part in model.parts.items()}
    return replace(model, parts=parts, loras=[*model.loras, LoraFile(header.tensors, lora.strength, settings)])


def layers_text(layers: dict[str, int]) -> str:
    return ", ".join(f"{layers[role]} in the {spec.title}" for role, spec in specs().items() if role in layers)


def _layer_names(part: Part) -> dict[str, str]:
    return {
        name.removesuffix(".weight").removeprefix("text_model.").replace(".", "_"): name
        for name, tensor in part.weights.items()
        if len(tensor.shape) > 1 and ".embeddings." not in name
    }


def _fits(layer: LoraLayer, weight: StoredTensor) -> bool:
    outputs, inputs, *kernel = weight.shape[::-1] if weight.transposed else weight.shape
    area = math.prod(kernel)
    if layer.middle and layer.middle.shape != (layer.rank, layer.rank, *kernel):
        return False
    return (layer.up.shape[0], layer.down.elements) == (outputs, layer.rank * inputs * (1 if layer.middle else area))


def _report(lora: BakedLora) -> Finding:
    total = sum(lora.layers.values())
    title = f"The LoRA {lora.name} is applied at {lora.strength:g}: {total} of {total} layers matched"
    evidence = f"{layers_text(lora.layers)}."
    if not lora.strength:
        return Finding("lora-applied", "configuration", title, evidence, "At 0 it changes nothing.", "warning")
    return Finding("lora-applied", "harmless", title, evidence, severity="info")


def _for_other_family(name: str, family: Family, model: Model) -> UnusableModelError:
    theirs, ours = FAMILY_TITLES[family], FAMILY_TITLES[model.facts.family]
    title = f"{name} is a LoRA for {theirs}, and {model.facts.name} is an {ours} model"
    fix = f"Download the LoRA's {ours} version, or choose an {theirs} checkpoint."
    return UnusableModelError("lora", "lora-family-different", title, "None of it was applied.", fix, family)


def _misfit(name: str, misfits: list[LoraLayer], total: int, model: Model) -> UnusableModelError:
    title = f"The LoRA {name} does not fit {model.facts.name}: {total - len(misfits)} of {total} layers matched"
    evidence = f"The model has no layer with the name and shape of {misfits[0].stem}. None of it was applied."
    return UnusableModelError("lora", "lora-misfit", title, evidence, "Choose the checkpoint that it was made for.")
