"""Which components need more range than fp16 has."""

from sdkiln.build.recipe import Recipe
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.model import FP16_LIMIT, Network, Precision

# A VAE's activations swing widely with the picture, and only one is measured. fp32 costs it little.
_VAE_MARGIN = 8


def choose_precision(recipe: Recipe, network: Network, peak: float | None) -> tuple[Precision, Finding | None]:
    """`peak` is the largest activation that PyTorch saw, or None if it was not run."""
    is_vae = network.role == "vae_decoder"
    if is_vae and recipe.vae_precision:
        return recipe.vae_precision, None
    if recipe.precision != "fp16":
        return recipe.precision, None
    if is_vae and network.family == "sdxl" and network.config.get("force_upcast", True):
        return "fp32", raised_to_fp32(network, "SDXL's VAE overflows in fp16.")
    if is_vae and peak is None:
        return "fp32", raised_to_fp32(network, "Many VAEs overflow in fp16, and --no-check skips the test for that.")
    if peak is not None and peak * (_VAE_MARGIN if is_vae else 1) > FP16_LIMIT:
        return "fp32", raised_to_fp32(network, f"Its activations reach {peak:,.0f}; fp16 ends at {FP16_LIMIT:,.0f}.")
    return "fp16", None


def likely_precision(recipe: Recipe, network: Network, peak: float = 0) -> Precision:
    """Until PyTorch has run it, a component is taken not to overflow."""
    return choose_precision(recipe, network, peak if recipe.check else None)[0]


def may_raise_precision(recipe: Recipe, network: Network, precision: Precision) -> bool:
    return precision != "fp32" and not (network.role == "vae_decoder" and recipe.vae_precision)


def raised_to_fp32(network: Network, evidence: str) -> Finding:
    return Finding("precision-raised", "numerics", f"The {network.title} is built in fp32", evidence, severity="info")
