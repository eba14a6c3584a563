"""Tells from the denoiser's own answers whether it predicts epsilon or v.

Given pure noise at the highest level, an epsilon model returns nearly that noise, and a v model a guess at the
picture. Halfway down, with noise on an empty picture, any trained model returns the noise; random weights never do.
"""

import numpy as np

from ..protocol.findings import Finding
from ..protocol.remedies import Changes, Rebuild
from .denoiser import Denoiser
from .engines import Engines
from .prompts import PromptEncoder

_SEED = 1
_HALFWAY_NOISE = 0.85  # the deviation of the noise halfway through Stable Diffusion's schedule
_SURELY_NOISE, _SURELY_NOT, _TRAINED = 0.97, 0.6, 0.75  # correlations of the output with the input


def doubt_prediction(engines: Engines) -> Finding | None:
    """A warning if the model clearly predicts something else than the export says. None if it is unclear."""
    model, size = engines.manifest.model, engines.manifest.sizes[0]
    component = engines.manifest.component("denoise", size)
    conditions = PromptEncoder(engines, lambda _: None).encode(model.check_prompt, None, size, guided=False)
    denoise, last = Denoiser(engines, component, [conditions], 1), model.scheduler.get("num_train_timesteps", 1000) - 1
    shape = component.outputs[0].at(component.spec.shape_for(size, 1)).shape
    noise = np.random.default_rng(_SEED).standard_normal(shape, np.float32)

    def correlation(timestep: float, deviation: float) -> float:
        with np.errstate(invalid="ignore", divide="ignore"):  # a constant output gives NaN, which decides nothing
            return float(np.corrcoef(denoise(noise * np.float32(deviation), timestep).ravel(), noise.ravel())[0, 1])

    highest = correlation(last, 1)
    evidence = f"At the highest noise level, its output has a correlation of {highest:.3f} with its input."
    if model.prediction == "v_prediction" and highest > _SURELY_NOISE:
        title = "The model seems to predict epsilon, and is run with v-prediction"
        remedy = Rebuild("Rebuild with epsilon prediction", Changes(prediction="epsilon"))
    elif model.prediction == "epsilon" and highest < _SURELY_NOT and correlation(last / 2, _HALFWAY_NOISE) > _TRAINED:
        title = "The model seems to use v-prediction, and is run with epsilon"
        remedy = Rebuild("Rebuild with v-prediction", Changes(prediction="v_prediction"))
    else:
        return None
    evidence += " An epsilon model's is near 1, and a v-prediction model's near 0."
    fix = "With the wrong type its pictures are noise or mush."
    return Finding("prediction-doubtful", "configuration", title, evidence, fix, "warning").offering(remedy)
