"""Finding the user's checkpoints where their other programs keep them."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdkiln.frontends.found_models import found_models
from sdkiln.models.app_configs import comfy_folders, json_text, webui_folders
from sdkiln.models.model_folders import model_folders


def put(path, text="x", size=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    if size:
        os.truncate(path, size)
    return path


def found():
    return {model.name: model for model in found_models(model_folders())}


def test_each_programs_models_are_found_with_their_previews(user_home, tmp_path):
    comfy, far = user_home / "Desktop/ComfyUI_windows_portable/ComfyUI", tmp_path / "far away"
    put(comfy / "models/checkpoints/people/Comfy.SafeTensors")
    preview = put(comfy / "models/checkpoints/people/comfy.preview.PNG")
    put(comfy / "models/loras/a-lora.safetensors")
    put(comfy / "extra_model_paths.yaml", f"other:\n  base_path: {far}\n  checkpoints: |\n    one\n    two\n")
    put(far / "two/extra.safetensors")
    webui = user_home / "ai/stable-diffusion-webui"
    put(webui / "models/Stable-diffusion/auto.safetensors")
    put(webui / "models/Stable-diffusion/auto.vae.safetensors")
    put(webui / "webui-user.bat", f'rem --ckpt-dir "{far}"\nset COMMANDLINE_ARGS=--xformers --ckpt-dir "{far}/ck pt"')
    put(far / "ck pt/option.CKPT")
    put(far / "commented-out.safetensors")
    put(user_home / "Documents/webui_forge/webui/models/Stable-diffusion/forge.safetensors")
    put(user_home / "Documents/webui_forge/webui/modules_forge/x")
    put(user_home / ".config/StabilityMatrix/library.json", json.dumps({"LibraryPath": str(far / "matrix")}))
    put(far / "matrix/Models/StableDiffusion/matrix.safetensors")
    put(user_home / ".config/ComfyUI/config.json", json.dumps({"basePath": str(far / "desktop")}))
    put(far / "desktop/models/checkpoints/desktop.safetensors")
    hub = user_home / "hf/hub"
    put(hub / "models--me--paint/snapshots/1/model_index.json", '{"_class_name": "StableDiffusionXLPipeline"}')
    put(hub / "models--me--paint/snapshots/1/unet/diffusion_pytorch_model.safetensors")
    put(hub / "models--me--single/snapshots/1/single.safetensors", size=2 << 30)
    put(hub / "models--me--chat/snapshots/1/model.safetensors", size=2 << 30)
    assert {name: model.source for name, model in found().items()} == {
        **dict.fromkeys(("Comfy", "extra", "desktop"), "ComfyUI"),
        **dict.fromkeys(("auto", "option"), "A1111"),
        **dict.fromkeys(("me/paint", "single"), "Hugging Face"),
        "forge": "Forge",
        "matrix": "Stability Matrix",
    }
    assert (found()["Comfy"].preview, found()["auto"].preview) == (preview, None)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_links_neither_loop_nor_repeat(user_home):
    folder = put(user_home / "ComfyUI/models/checkpoints/one.safetensors").parent
    (folder / "loop").symlink_to(folder)
    (folder / "again.safetensors").symlink_to(folder / "one.safetensors")
    (folder / "broken.safetensors").symlink_to(folder / "gone")
    assert len(found()) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", ["    ", "\t"])
def test_a_config_is_read_however_it_was_saved(tmp_path, encoding, newline, indent):
    config = tmp_path / "extra_model_paths.yaml"
    config.write_text(f"# mine\na:\n{indent}base_path: Zoë\\2024\n{indent}checkpoints: no\n", encoding, newline=newline)
    assert comfy_folders(config) == [tmp_path / "Zoë" / "2024" / "no"]


@pytest.mark.parametrize("option", ["--ckpt-dir a/b", '--ckpt-dir="a\\b"', "--ckpt-dir 'a/b'", '--ckpt-dir \\"a/b\\"'])
def test_launcher_options(tmp_path, option):
    assert webui_folders(put(tmp_path / "webui-user.sh", f'export COMMANDLINE_ARGS="--api {option}"')) == [
        tmp_path / "a/b"
    ]


PIECES = [
    "a:",
    "\n",
    "  ",
    "base_path: ",
    "checkpoints: ",
    "- ",
    "[",
    "{",
    "&a ",
    "*a",
    "!!python/none ",
    "~x",
    "\0",
    '"',
]


@given(
    st.one_of(st.binary(), st.lists(st.sampled_from([*PIECES, "--ckpt-dir "])).map(lambda each: "".join(each).encode()))
)
def test_any_config_gives_only_absolute_paths(tmp_path_factory, data):
    (config := tmp_path_factory.getbasetemp() / "any-config").write_bytes(data)
    assert all(path.is_absolute() for path in comfy_folders(config) + webui_folders(config))
    assert isinstance(json_text(config, "a"), str)


def test_the_command_adds_and_removes_a_folder(user_home, bare_app, tmp_path):
    model = put(tmp_path / "my models" / "Zoë.safetensors")
    assert bare_app("models", "--add-folder", model).finding["code"] == "folder-not-found"
    assert [each["path"] for each in bare_app("models", "ZOË", "--add-folder", model.parent).json["models"]] == [
        str(model)
    ]
    assert not bare_app("models", "zoë", "--remove-folder", model.parent).ok().json["models"]
