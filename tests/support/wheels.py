"""Wheels for a package index that a test serves."""

import zipfile
from pathlib import Path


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
