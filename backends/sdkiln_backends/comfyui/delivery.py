"""What the app and the ComfyUI node agree on about the node's folder."""

from pathlib import Path

NODE_VERSION = 1
NODE_RECORD = "sdkiln-node.json"
# The files that the node imports, as glob patterns under this package.
NODE_SOURCES = (
    *("comfyui/*.py", "components/*.py", "protocol/*.py"),
    *("tensorrt/__init__.py", "tensorrt/loading.py", "tensorrt/log.py", "tensorrt/refit.py"),
    *("weights/__init__.py", "weights/slots.py"),
)
NODE_ENTRY = '''"""SD Kiln's loader node. Sending an engine from SD Kiln writes this folder anew."""

from .comfyui.node import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
'''


def runtime_folder(node_folder: Path, release: str, python: str) -> Path:
    """The node's folder for one TensorRT-RTX release. Its bindings are compiled for one release of Python."""
    return node_folder / "runtimes" / f"{release}-py{python}"
