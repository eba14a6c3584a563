"""What Hugging Face's refusals mean, and waiting out its rate limit. The app and the download step both use it."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .findings import Finding
from .units import duration_text

Value = TypeVar("Value")

REFUSAL_CODES = ("hub-gated", "hub-token-invalid", "model-not-found")  # those that a token can change
HUB_CODES = (*REFUSAL_CODES, "hub-busy", "hub-unreachable", "download-failed")
_TOO_MANY_REQUESTS, _TRIES = 429, 4
_TOKENS = "https://huggingface.co/settings/tokens"
_GIVE_TOKEN = f"make a read token at {_TOKENS}, and put it in HF_TOKEN or run `hf auth login`"


def explain_refusal(error: BaseException, repository: str, revision: str = "main") -> Finding | None:
    """Explains an error of huggingface_hub's by the server's answer. None if there was none, or it is no refusal."""
    if (response := _response(error)) is None:
        return None
    status, kind = response.status_code, response.headers.get("X-Error-Code")
    has_token = "authorization" in response.request.headers
    evidence = f"It answered {status}: {response.headers.get('X-Error-Message') or kind or 'no reason was given'}"[:400]
    if status == _TOO_MANY_REQUESTS:
        wait = f"Try again in {duration_text(_asked_wait(response) or 300)}."
        fix = wait if has_token else f"{wait} The limit is higher with a token: {_GIVE_TOKEN}."
        return Finding("hub-busy", "model-access", "Hugging Face is limiting this machine's requests", evidence, fix)
    if status == 401 and has_token:  # a good token that lacks a permission gets 403 or 404
        fix = f"It has expired, or was revoked or mistyped. Remove it, or {_GIVE_TOKEN}."
        return Finding("hub-token-invalid", "model-access", "Hugging Face does not accept your token", evidence, fix)
    if kind == "GatedRepo":
        terms = f"Accept its terms at https://huggingface.co/{repository}"
        with_token = f"{terms}, with the token's account. A fine-grained token must also allow gated repositories."
        fix = with_token if has_token else f"{terms}. Then {_GIVE_TOKEN}."
        return Finding("hub-gated", "model-access", f"{repository} needs its owner's permission", evidence, fix)
    if kind == "RevisionNotFound":
        title = f"{repository} has no branch, tag or commit called {revision}"
        fix = f"Give just {repository} for its main branch, or copy the link from its page again."
        return Finding("hub-revision-unknown", "model-access", title, evidence, fix)
    if status in (401, 403, 404):
        title = f"{repository} is neither a file here nor a Hugging Face repository that you can read"
        private = "your token's account needs access to it" if has_token else _GIVE_TOKEN
        fix = f"Check the spelling. If it is private, {private}."
        return Finding("model-not-found", "model-access", title, evidence, fix)
    return None


def patiently(
    request: Callable[[], Value], longest_wait: float, waiting: Callable[[float], None] = lambda _: None
) -> Value:
    """Repeats the request after a rate limit of at most `longest_wait` seconds. `waiting` is told what is left."""
    for attempt in range(_TRIES - 1):
        try:
            return request()
        except Exception as error:  # the HTTP client's errors share no base class with the library's
            response = _response(error)
            if response is None or response.status_code != _TOO_MANY_REQUESTS:
                raise
            asked = _asked_wait(response)
            if (wait := 2**attempt if asked is None else asked) > longest_wait:
                raise
        for left in range(wait, 0, -1):
            waiting(left)
            time.sleep(1)
    return request()


def _response(error: BaseException | None) -> Any:
    """The library wraps some answers in an error that blames the connection."""
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _asked_wait(response: Any) -> int | None:
    found = re.fullmatch(r"(\d{1,6})", response.headers.get("Retry-After", ""))
    found = found or re.search(r"\bt=(\d{1,6})", response.headers.get("RateLimit", ""))
    return int(found[1]) if found else None
