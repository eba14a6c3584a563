"""A bundle as one zip file."""

import io
import os
import time
import zipfile
from pathlib import Path

from sdkiln.support.bundles.contents import Bundle
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.sharing import when_free


def zipped(bundle: Bundle) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in bundle.files.items():
            member = zipfile.ZipInfo(name, time.localtime()[:6])
            member.external_attr = 0o644 << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def usual_name(bundle: Bundle) -> str:
    return f"sdkiln-bundle-{bundle.index.job or time.strftime('%y%m%d-%H%M%S')}.zip"


def save_bundle(bundle: Bundle, out: Path) -> Path:
    """Saves the bundle. The name must end in .zip, so that a typo cannot overwrite a model."""
    out = out / usual_name(bundle) if out.is_dir() else out
    if out.suffix.lower() != ".zip":
        fix = f"Give a file name that ends in .zip, such as {out.name}.zip"
        raise failure("argument-invalid", "configuration", f"{out} is not the name of a zip file", fix=fix)
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{os.getpid()}.partial")
    try:
        partial.write_bytes(zipped(bundle))
        when_free(partial.replace, out)
    finally:
        partial.unlink(missing_ok=True)
    return out
