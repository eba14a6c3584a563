"""The workflow that draws with an export's UNet engine, with the model set up as the export has it."""

from dataclasses import dataclass, field

from sdkiln.frontends.graph import Graph, Output
from sdkiln_backends.protocol.manifest import Manifest, ModelFacts
from sdkiln_backends.protocol.records import Json
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS

_SAMPLERS = {
    "EulerAncestralDiscreteScheduler": "euler_ancestral",
    "DDIMScheduler": "ddim",
    "DPMSolverMultistepScheduler": "dpmpp_2m",
    "HeunDiscreteScheduler": "heun",
    "LCMScheduler": "lcm",
    "LMSDiscreteScheduler": "lms",
    "UniPCMultistepScheduler": "uni_pc",
}
# ComfyUI's schedulers that visit the same timesteps as diffusers' spacings do.
_SPACINGS = {"leading": "ddim_uniform", "trailing": "simple", "linspace": "normal"}
_STOCK_TYPES = {"sd15": "sd1.x", "sdxl": "sdxl_base"}


@dataclass(frozen=True)
class Names:
    """The names of the workflow's files, as ComfyUI lists them."""

    engine: str
    stock: bool  # the engine is for ComfyUI_TensorRT's loader
    model: str
    model_is_folder: bool
    vae: str | None = None
    text_loras: list[tuple[str, float]] = field(default_factory=list)


def make_workflow(manifest: Manifest, names: Names) -> Json:
    graph, facts, size = Graph(), manifest.model, manifest.sizes[0]
    model = _engine(graph, facts, names)
    clip, vae = _text_encoder_and_vae(graph, facts, names)
    graph.add(0, "Note", [_note(manifest, names)], title="About this engine", height=230)
    (positive,), (negative,) = (
        graph.add(1, "CLIPTextEncode", [text], "CONDITIONING", title, 150, clip=clip)
        for title, text in (("Prompt", facts.check_prompt), ("Negative prompt", ""))
    )
    (empty,) = graph.add(1, "EmptyLatentImage", [size.width, size.height, 1], "LATENT")
    guidance = 1.0 if facts.guidance_built_in else max(1.0, facts.guidance)
    settings = [1, "randomize", facts.steps or DEFAULT_STEPS, guidance, *_sampling(facts.scheduler), 1.0]
    (latent,) = graph.add(
        2, "KSampler", settings, "LATENT", model=model, positive=positive, negative=negative, latent_image=empty
    )
    (image,) = graph.add(2, "VAEDecode", [], "IMAGE", samples=latent, vae=vae)
    graph.add(3, "SaveImage", ["SDKiln"], height=560, images=image)
    return graph.as_json()


def _engine(graph: Graph, facts: ModelFacts, names: Names) -> Output:
    if not names.stock:
        return graph.add(0, "SDKilnEngineLoader", [names.engine], "MODEL")[0]
    (model,) = graph.add(0, "TensorRTLoader", [names.engine, _STOCK_TYPES[facts.family]], "MODEL")
    if facts.prediction == "v_prediction":
        (model,) = graph.add(0, "ModelSamplingDiscrete", ["v_prediction", facts.zero_snr], "MODEL", model=model)
    return model


def _text_encoder_and_vae(graph: Graph, facts: ModelFacts, names: Names) -> tuple[Output, Output]:
    loader = "DiffusersLoader" if names.model_is_folder else "CheckpointLoaderSimple"
    unused, clip, vae = graph.add(0, loader, [names.model], "MODEL CLIP VAE", "Text encoder and VAE")
    for name, strength in names.text_loras:
        title = "A baked LoRA's text layers"
        unused, clip = graph.add(0, "LoraLoader", [name, 0.0, strength], "MODEL CLIP", title, model=unused, clip=clip)
    if facts.clip_skip and facts.clip_skip > 1:
        (clip,) = graph.add(0, "CLIPSetLastLayer", [-facts.clip_skip], "CLIP", clip=clip)
    if names.vae:
        (vae,) = graph.add(0, "VAELoader", [names.vae], "VAE")
    return clip, vae


def _sampling(scheduler: Json) -> tuple[str, str]:
    """ComfyUI's sampler and scheduler for a diffusers config. Euler stands in for a sampler that ComfyUI lacks."""
    sampler = _SAMPLERS.get(str(scheduler.get("_class_name")), "euler")
    if scheduler.get("use_karras_sigmas"):
        return sampler, "karras"
    spacing = "trailing" if sampler == "lcm" else str(scheduler.get("timestep_spacing", "leading"))
    return sampler, _SPACINGS.get(spacing, "normal")


def _note(manifest: Manifest, names: Names) -> str:
    facts, favourite = manifest.model, manifest.component("denoise", manifest.sizes[0]).profile
    sizes = favourite.sizes_text if names.stock else manifest.sizes_text  # that loader takes one engine
    lines = [f"{facts.name}, compiled by SD Kiln for {sizes} and prompts of up to {favourite.prompt_room} tokens."]
    if facts.loras:
        lines.append(f"Baked in: {', '.join(f'{lora.name} at {lora.strength:g}' for lora in facts.loras)}.")
    lines.append("ControlNet, IP-Adapter and further LoRAs cannot reach a compiled UNet.")
    if names.stock:
        lines.append("This loader does not check any of that: it ignores them, and draws noise outside the limits.")
    return "\n\n".join(lines)
