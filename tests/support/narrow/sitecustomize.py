"""On an app's PYTHONPATH, this gives it the configs and vocabulary of tests/support/single_files.py."""

import os
from pathlib import Path

import sdkiln_resources

sdkiln_resources.ARCHITECTURES = Path(os.environ["SDKILN_TEST_NARROW"])
sdkiln_resources.CLIP_VOCABULARY = sdkiln_resources.ARCHITECTURES / "vocabulary"
