"""On PYTHONPATH, it shows the app the tree that SDKILN_TEST_ROOT names in place of /sys, /proc and /dev."""

import importlib.util
import os
import sys
from pathlib import Path


class _Redirect:
    def find_spec(self, name, path, target=None):
        if name != "sdkiln.machine.detect":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_redirect(module):
            execute(module)
            module.ROOT = Path(os.environ["SDKILN_TEST_ROOT"])

        spec.loader.exec_module = execute_and_redirect
        return spec


sys.meta_path.insert(0, _Redirect())
