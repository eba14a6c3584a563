from ..onnx.binding import *  # noqa: F403
