"""The loader node. It runs inside ComfyUI, from a copy of this folder and of the few modules that it imports."""
