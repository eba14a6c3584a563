"""Wheels for a package index that a test serves."""

import functools
import http.server
import threading
import zipfile
from pathlib import Path


class Index(http.server.ThreadingHTTPServer):
    """A package index on loopback. It serves the wheels in its `folder`, or `hangs`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
        self.folder, self.hangs, self.url = folder, False, f"http://127.0.0.1:{self.server_port}"
        self.asked, self.stopped = threading.Event(), threading.Event()
        # It stands in for the vendors' indexes too, so that none of them is ever asked.
        mirrors = ("UV_DEFAULT_INDEX", "SDKILN_NEURON_INDEX", "SDKILN_TORCH_INDEX", "WHEEL_STUB_PIP_INDEX_URL")
        self.variables = {**dict.fromkeys(mirrors, self.url), "UV_HTTP_RETRIES": "0"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.set()
        return self.server.stopped.wait() if self.server.hangs else super().do_GET()

    def log_message(self, *_):
        pass


def add_wheel(folder, pin, files):
    name, version = pin.split("==")
    stem = f"{name.replace('-', '_')}-{version}"
    (folder / name).mkdir(parents=True, exist_ok=True)
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{path},,\n" for path in files),
    }
    with zipfile.ZipFile(folder / name / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in (files | {f"{stem}.dist-info/{key}": text for key, text in metadata.items()}).items():
            wheel.writestr(path, text)
    return Path(wheel.filename)
