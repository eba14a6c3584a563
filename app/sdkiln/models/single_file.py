"""A model as one file, with the configs and tokenizer that we keep for its family."""

from pathlib import PurePosixPath

from sdkiln.models.configs import read_configs
from sdkiln.models.file_source import FileSource, LocalFolder
from sdkiln.models.header import read_tensor_file
from sdkiln.models.ldm_names import GUIDANCE_LAYER, split_checkpoint
from sdkiln.models.model import Model, Part, UnusableModelError, other_variant
from sdkiln.models.prediction import with_stated_prediction
from sdkiln.models.recognise import checkpoint_family
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.model import FAMILY_TITLES, ROLE_TITLES, Family, Role, Weights
from sdkiln_resources import ARCHITECTURES, CLIP_VOCABULARY

_UNET_TENSORS = {"sd15": 686, "sdxl": 1680}
# A missing VAE can be made up for, so it is refused later.
_SIGN_OF_PART: dict[Role, str] = {
    "text_encoder": "text_model.embeddings.token_embedding.weight",
    "text_encoder_2": "text_model.embeddings.token_embedding.weight",
    "unet": "conv_out.weight",
}


def read_single_file(source: FileSource, file: str) -> Model:
    path = PurePosixPath(file)
    header = read_tensor_file(source, file)
    family = checkpoint_family(path.name, header)
    weights = split_checkpoint(header.tensors, family)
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
    if guidance := weights["unet"].get(GUIDANCE_LAYER):
        parts["unet"].config["time_cond_proj_dim"] = guidance.shape[-1]
    model = _with_ema_note(Model(configs.facts, parts, tokenizer_files, [file]), header.tensors)
    return with_stated_prediction(model, header, source, file)


def _require_whole(name: str, family: Family, weights: dict[Role, Weights]) -> None:
    if missing := [ROLE_TITLES[role] for role, sign in _SIGN_OF_PART.items() if sign not in weights.get(role, [sign])]:
        raise UnusableModelError(
            "checkpoint",
            "model-part-missing",
            f"{name} has no {' and no '.join(missing)}",
            f"It is an {FAMILY_TITLES[family]} checkpoint that was published without every part.",
            "Download its full version.",
            family,
        )
    unet = weights["unet"]
    if len(unet) < _UNET_TENSORS[family]:
        evidence = f"Its UNet has {len(unet)} tensors, and {FAMILY_TITLES[family]}'s has {_UNET_TENSORS[family]}."
        raise other_variant(name, "a model with a smaller UNet", evidence, family)


def _with_ema_note(model: Model, tensors: Weights) -> Model:
    if not any(name.startswith("model_ema.") and tensor.shape for name, tensor in tensors.items()):
        return model
    title = "The file also holds an EMA copy of the UNet; the ordinary weights are used"
    fix = 'For the EMA weights, download the version marked "emaonly".'
    return model.noting(Finding("ema-unused", "harmless", title, "A1111 and ComfyUI do the same.", fix, "info"))
