from ..weights.reader import *  # noqa: F403
