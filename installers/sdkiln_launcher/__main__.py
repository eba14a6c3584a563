"""In a package this file lies in lib/, which Python is given to run."""

import sys
from pathlib import Path

from sdkiln_launcher.main import main

sys.exit(main(Path(__file__).resolve().parents[1], sys.argv[1:]))
