"""The few names of ComfyUI's that the node uses, with their real arguments. They only keep what they are given."""

import enum
import sys
from types import ModuleType

import torch

ModelType = enum.Enum("ModelType", ["EPS", "V_PREDICTION"])


class SD15:
    def __init__(self, unet_config):
        self.unet_config, self.sampling_settings = unet_config, {}


class BaseModel:
    def __init__(self, model_config, model_type=ModelType.EPS, device=None):
        assert model_config.unet_config["disable_unet_model_creation"], "it would fill the memory with a second UNet"
        self.model_config, self.model_type = model_config, model_type


class ModelPatcher:
    def __init__(self, model, load_device, offload_device, size=0):
        self.model = model

    def add_patches(self, patches, strength_patch=1.0, strength_model=1.0):
        return []


def install(patch, models_dir):
    """Returns the amounts of memory that it is asked to free."""
    freed, cpu = [], torch.device("cpu")
    contents = {
        "comfy": {},
        "comfy.model_base": {"BaseModel": BaseModel, "ModelType": ModelType},
        "comfy.model_management": {
            "get_torch_device": lambda: cpu,
            "unet_offload_device": lambda: cpu,
            "free_memory": lambda memory_required, device: freed.append(memory_required),
            "soft_empty_cache": lambda: None,
        },
        "comfy.model_patcher": {"ModelPatcher": ModelPatcher},
        "comfy.supported_models": {"SD15": SD15},
        "folder_paths": {"models_dir": str(models_dir)},
    }
    for name, names in contents.items():
        vars(module := ModuleType(name)).update(names)
        patch.setitem(sys.modules, name, module)
        if name.startswith("comfy."):
            setattr(sys.modules["comfy"], name.removeprefix("comfy."), module)
    return freed
