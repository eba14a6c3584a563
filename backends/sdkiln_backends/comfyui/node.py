"""Presents an export's UNet engine to ComfyUI as a model."""

from pathlib import Path
from typing import Any

import comfy.model_base  # type: ignore[import-not-found]
import comfy.model_management  # type: ignore[import-not-found]
import comfy.model_patcher  # type: ignore[import-not-found]
import comfy.supported_models  # type: ignore[import-not-found]
import folder_paths  # type: ignore[import-not-found]

from ..protocol.findings import failure
from ..protocol.manifest import MANIFEST_NAME, Manifest, read_manifest
from .compiled_unet import CompiledUnet

_NODE_FOLDER = Path(__file__).parents[1]
_UNET_WIDTH, _SDXL_CONDITION_WIDTH = 320, 2816


class EngineLoader:
    CATEGORY = "loaders"
    DESCRIPTION = "Loads a UNet that SD Kiln compiled with TensorRT-RTX."
    FUNCTION = "load"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"engine": (sorted(_delivered()),)}}

    def load(self, engine: str) -> tuple[Any]:
        if not (folder := _delivered().get(engine)):
            fix = "Send it to ComfyUI again from SD Kiln."
            raise failure("export-not-found", "configuration", f"There is no engine {engine} in models/sdkiln", fix=fix)
        manifest, management = read_manifest(folder), comfy.model_management
        device = management.get_torch_device()

        def make_room(needed: int) -> None:
            management.free_memory(needed, device)
            management.soft_empty_cache()  # TensorRT cannot use what PyTorch holds in reserve

        model = _model_without_unet(manifest)
        compiled = model.diffusion_model = CompiledUnet(folder, manifest, _NODE_FOLDER, make_room)
        model.memory_required = lambda *_, **__: compiled.working_bytes
        return (_FixedWeights(model, load_device=device, offload_device=management.unet_offload_device()),)


class _FixedWeights(comfy.model_patcher.ModelPatcher):  # type: ignore[misc]
    def add_patches(self, patches: Any, strength_patch: float = 1.0, *others: Any, **named: Any) -> Any:
        if strength_patch:  # ComfyUI would go on, and the LoRA would reach only the text encoder
            fix = "Bake the LoRA in with SD Kiln. For its text layers alone, set strength_model to 0."
            raise failure("engine-fixed", "configuration", "A LoRA or a merge cannot change a compiled UNet", fix=fix)
        return super().add_patches(patches, strength_patch, *others, **named)


def _delivered() -> dict[str, Path]:
    # A launcher can move the models' folder away from that of the nodes.
    roots = (Path(folder_paths.models_dir), _NODE_FOLDER.parents[1] / "models")
    return {path.parent.name: path.parent for root in roots for path in root.glob(f"sdkiln/*/{MANIFEST_NAME}")}


def _model_without_unet(manifest: Manifest) -> Any:
    facts, is_xl = manifest.model, manifest.model.family == "sdxl"
    families, bases = comfy.supported_models, comfy.model_base
    config = families.SDXL({"adm_in_channels": _SDXL_CONDITION_WIDTH}) if is_xl else families.SD15({})
    # Patching nodes read the width, and must get as far as the UNet, which says why it cannot be patched.
    config.unet_config |= {"disable_unet_model_creation": True, "model_channels": _UNET_WIDTH}
    config.sampling_settings = {"zsnr": facts.zero_snr}
    if facts.scheduler.get("beta_schedule") == "scaled_linear":
        ends = {f"linear_{end}": facts.scheduler.get(f"beta_{end}") for end in ("start", "end")}
        config.sampling_settings |= {name: value for name, value in ends.items() if value}
    predicts = bases.ModelType.V_PREDICTION if facts.prediction == "v_prediction" else bases.ModelType.EPS
    return (bases.SDXL if is_xl else bases.BaseModel)(config, model_type=predicts)


NODE_CLASS_MAPPINGS = {"SDKilnEngineLoader": EngineLoader}
NODE_DISPLAY_NAME_MAPPINGS = {"SDKilnEngineLoader": "Load SD Kiln Engine"}
