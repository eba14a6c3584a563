"""Downloads the files of a Hugging Face repository that an export needs, into that library's own cache."""

import functools
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from tqdm import tqdm

from ..protocol.events import Reporter
from ..protocol.findings import KilnError, explain_exception, failure
from ..protocol.hub import explain_refusal, patiently
from ..protocol.steps import Download, Downloaded
from ..protocol.units import bytes_text

_LONGEST_WAIT = 330  # Hugging Face counts requests over five minutes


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

    def waiting(seconds: float) -> None:
        reporter.progress(furthest / total, f"Hugging Face asks for a pause: {seconds:.0f} s")

    for name, size in request.sizes.items():
        try:
            # The library waits out a rate limit too, but in a silence that would pass for a hang.
            if not try_to_load_from_cache(request.repository, name, request.cache, request.revision):
                url = hf_hub_url(request.repository, name, revision=request.revision)
                patiently(functools.partial(get_hf_file_metadata, url), _LONGEST_WAIT, waiting)
            path = Path(
                hf_hub_download(
                    request.repository, name, revision=request.revision, cache_dir=request.cache, tqdm_class=Bar
                )
            )
        except Exception as error:  # the HTTP client's errors share no base class with the library's
            if refusal := explain_refusal(error, request.repository, request.revision):
                raise KilnError(refusal) from error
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
