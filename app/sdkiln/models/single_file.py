"""A model as one .safetensors file, with the configs and tokenizer that we keep for its family."""

from dataclasses import replace
from pathlib import PurePosixPath

from sdkiln.models.configs import read_configs
from sdkiln.models.header import read_header
from sdkiln.models.ldm_names import split_checkpoint
from sdkiln.models.model import Model, Part, UnusableModelError, other_variant
from sdkiln.models.recognise import checkpoint_family
from sdkiln.models.sources import LocalFolder, Source
from sdkiln_backends.protocol.manifest import ModelFacts
from sdkiln_backends.protocol.model import FAMILY_TITLES, ROLE_TITLES, Family, Role, Weights
from sdkiln_resources import ARCHITECTURES, CLIP_VOCABULARY

_UNET_TENSORS = {"sd15": 686, "sdxl": 1680}
_SIGN_OF_PART: dict[Role, str] = {
    "text_encoder": "text_model.embeddings.token_embedding.weight",
    "text_encoder_2": "text_model.embeddings.token_embedding.weight",
    "unet": "conv_out.weight",
    "vae_decoder": "decoder.conv_out.weight",
}


def read_single_file(source: Source, file: str) -> Model:
    path = PurePosixPath(file)
    tensors = read_header(source, file)
    family = checkpoint_family(path.name, tensors)
    weights = split_checkpoint(tensors, family)
    _require_whole(path.name, family, weights)
    configs = read_configs(LocalFolder(ARCHITECTURES), family, path.stem)
    tokenizer_files = {
        f"{folder.name}/{shipped.name}": shipped
        for folder in sorted((ARCHITECTURES / family).glob("tokenizer*"))
        for shipped in (
            folder / "tokenizer_config.json",
            CLIP_VOCABULARY / "vocab.json",
            CLIP_VOCABULARY / "merges.txt",
        )
    }
    parts = {role: Part(config, weights[role]) for role, config in configs.parts.items()}
    return Model(_with_markers(configs.facts, tensors), parts, tokenizer_files, [file])


def _require_whole(name: str, family: Family, weights: dict[Role, Weights]) -> None:
    if missing := [ROLE_TITLES[role] for role, part in weights.items() if _SIGN_OF_PART[role] not in part]:
        raise UnusableModelError(
            "checkpoint",
            "model-part-missing",
            f"{name} has no {' and no '.join(missing)}",
            f"It is an {FAMILY_TITLES[family]} checkpoint that was published without every part.",
            'Download its full version, which is often marked "baked VAE".',
            family,
        )
    unet = weights["unet"]
    if len(unet) < _UNET_TENSORS[family]:
        evidence = f"Its UNet has {len(unet)} tensors, and {FAMILY_TITLES[family]}'s has {_UNET_TENSORS[family]}."
        raise other_variant(name, "a model with a smaller UNet", evidence, family)
    if extra := next((key for key in unet if "cond_proj" in key), None):
        raise other_variant(name, "a model whose UNet takes extra inputs", f"It holds {extra}.", family)


def _with_markers(facts: ModelFacts, tensors: Weights) -> ModelFacts:
    """Trainers mark a v-prediction checkpoint with empty tensors. Run as an ordinary one, it draws noise."""
    if "v_pred" not in tensors:
        return facts
    scheduler = facts.scheduler | {"prediction_type": "v_prediction"}
    if "ztsnr" in tensors:
        scheduler |= {
            "_class_name": "EulerDiscreteScheduler",
            "rescale_betas_zero_snr": True,
            "timestep_spacing": "trailing",
        }
    return replace(facts, prediction="v_prediction", scheduler=scheduler)
