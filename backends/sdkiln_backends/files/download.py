"""Downloads the files of a Hugging Face repository that an export needs, into that library's own cache."""

from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download
from tqdm import tqdm

from ..protocol.events import Reporter
from ..protocol.findings import explain_exception, failure
from ..protocol.steps import Download, Downloaded
from ..protocol.units import bytes_text


def download(request: Download, reporter: Reporter) -> Downloaded:
    # With the usual 10 MB between reports, a slow line would pass for a hang.
    constants.DOWNLOAD_CHUNK_SIZE = 256 * 1024
    total, finished, furthest = sum(request.sizes.values()), 0, 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})

        def update(self, count: int = 1) -> None:
            nonlocal furthest
            self.n += count
            furthest = min(total, max(furthest, finished + self.n))  # a file can have two bars: network and disk
            reporter.progress(furthest / total, f"{bytes_text(furthest)} of {bytes_text(total)}")

    for name, size in request.sizes.items():
        try:
            path = Path(
                hf_hub_download(
                    request.repository, name, revision=request.revision, cache_dir=request.cache, tqdm_class=Bar
                )
            )
        except Exception as error:  # the HTTP client's errors share no base class with the library's
            if explain_exception(error).category != "unknown":
                raise
            raise failure(
                "download-failed",
                "model-access",
                f"The download of {request.repository} broke off",
                f"{name}: {error}",
                "Check the connection and export again. Files that arrived whole are kept.",
            ) from error
        finished += size
    return Downloaded(path.parents[name.count("/")])
