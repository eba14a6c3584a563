"""Finds private data in text by pattern."""

import functools
import ipaddress
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import re2

Kind = Literal["USER", "HOST", "HOME", "FOLDER", "ADDRESS", "EMAIL", "SECRET", "ID", "PROMPT", "MODEL"]

SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookie|(?:api|access|private)key|[-_](?:key|pass|pwd|auth))"
)
MODEL_OPTION = (
    r"--(?:[\w-]*model(?:[-_](?:id|name|dir|or|path))*|ckpt\w*|checkpoint|lora\w*|vae(?:[-_](?:path|file|dir))?)"
)
_QUOTED = r""""((?:[^"\\\n]|\\.)*)"?|'((?:[^'\\\n]|\\.)*)'?"""
_SET_TO = r"""\\?["']?[\t ]*[:=][\t ]*"""
_NAME = r"""[^\s/\\:"'<>|*?,;()\[\]=]+"""
_MODEL_FILE = r"\.(?:safetensors|ckpt|gguf|pth?|onnx|engine|trt|plan|neuron)\b"
_QUAD = r"\d{1,3}(?:\.\d{1,3}){3}"
_HEX = "[0-9a-fA-F]"
_MAYBE_ADDRESS = rf"({_QUAD}(?:\.\d+)*|(?:{_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}|(?:{_HEX}{{1,4}}:)+(?::{_HEX}{{1,4}})+)"
_MAYBE_KEY = r"([A-Za-z0-9+/]{32,}=*|[\w-]{32,})"
# In each, the groups that matched are the private part.
_PATTERNS: tuple[tuple[Kind, str], ...] = (
    ("SECRET", r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z))"),
    ("SECRET", r"(hf_[A-Za-z0-9]{16,}|api_org_\w{16,}|gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,})"),
    ("SECRET", r"\b(sk-[\w-]{16,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{12,}|AIza[\w-]{30,}|nvapi-[\w-]{16,})"),
    ("SECRET", r"\b(eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*)|ssh-(?:rsa|ed25519) (\S{20,})"),
    ("SECRET", rf"(?i)\b(?:authorization|cookie){_SET_TO}(?:(?:bearer|basic|token) )?([^\n]+)"),
    ("SECRET", r"(?i)\bbearer ([\w.~+/=-]{8,})"),
    ("SECRET", rf"""(?i){SECRET_NAME}(?:[-_]id)?{_SET_TO}(?:{_QUOTED}|([^\s&]+))"""),
    ("SECRET", rf"(?i)(?:^|\s)--?[\w-]*{SECRET_NAME} +(?:{_QUOTED}|([^\s-]\S*))|\s(?:-u|--user) +(\S+:\S+)"),
    ("SECRET", r"://([^\s/@:]*:[^\s]*|[^\s/@]+)@"),
    ("SECRET", r"""://[^\s?"']+\?([^\s"'<>]+)"""),
    ("ID", r"(?i)([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|\b((?:i|ami|subnet|vpc)-[0-9a-f]{8,17})\b"),
    ("ID", r"([0-9a-fA-F]{32,})|arn:aws[\w-]*:\w+:[\w-]*:(\d{12}\S*)|Loading weights \[(\w+)\]"),
    ("EMAIL", r"([\pL\pN._%+-]+(?:@|%40)[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,})"),
    ("ADDRESS", r"(?i)\b((?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2})\b"),
    ("USER", r"(?:^|[\s\[('\"=])([A-Za-z_][\w.-]*)@(?:[A-Za-z][\w-]|\d+\.\d+\.\d+\.|\[)"),
    ("HOST", r"(?:^|[\s\[('\"=])[A-Za-z_][\w.-]*@([A-Za-z][\w.-]*\w)"),
    ("USER", rf"(?i)[/\\](?:home|Users|media)[/\\]+(?:({_NAME}(?: {_NAME}){{1,2}})\\|({_NAME}))"),
    ("USER", rf"(?i)\b(?:user_?name|logname|login|user){_SET_TO}[\"']?({_NAME})|torchinductor_({_NAME})"),
    ("HOST", rf"(?i)\b(?:host_?name|nodename|computer_?name|host){_SET_TO}[\"']?([\w.-]*\w)"),
    ("HOST", r"(?:connect to|resolve) host(?:name)?:? ([\w.-]*\w)|Connection to ([\w.-]*\w) (?:closed|timed)"),
    ("HOST", r"://(?:[^\s/]*@)?([\pL][\pL\pN_.-]*[\pL\pN])|(?:^|[\s\"'])\\\\+([\w.-]{2,})\\|\b(?:s3|gs)://([\w.-]+)"),
    ("HOST", r"\b((?:ip|ec2)(?:-\d{1,3}){4}[\w.-]*|(?:DESKTOP|LAPTOP)-[A-Z0-9]{5,})"),
    ("HOST", r"(?i)\b([a-z][\w-]*(?:\.[\w-]+)*\.(?:local|lan|internal|corp|intranet|localdomain))(?:[\s:/,)\"']|$)"),
    ("PROMPT", rf"(?i)(?:^|\s)--[\w-]*prompt\w*[ =](?:{_QUOTED}|([^\n]+?)(?: --\w|\n|$))"),
    ("PROMPT", rf"(?i)prompts?(?:_\d)?{_SET_TO}(?:{_QUOTED}|([^\n]+))|\"text(?:_[gl])?\": *(?:{_QUOTED})"),
    ("PROMPT", r"Arguments: (\([^\n]*)|sequences up to \d+ tokens: ([^\n]+)|Left out: ([^\n]+)"),
    ("MODEL", rf"[/\\]([^/\\\n\"':<>|=]{{1,120}}?){_MODEL_FILE}"),
    ("MODEL", rf"""["']([^/\\\n"':]{{1,120}}){_MODEL_FILE}["']|([^\s/\\"':<>|=\[(,]+){_MODEL_FILE}"""),
    ("MODEL", r"<(?:lora|lyco|hypernet):([^:>\n]+)|models--([\w.-]+)|civitai\.com/(?:api/download/)?models/([\w/-]+)"),
    ("MODEL", r"(?:huggingface\.co|hf\.co)/(?:api/models/)?([\w.-]+/[\w.-]*\w)|Access to model (\S+) is"),
    ("MODEL", rf"(?:^|\s){MODEL_OPTION}[ =](?:{_QUOTED}|(\S+))"),
    ("MODEL", r"unet: \[TRT\] ([^\n]+)|Exporting (\S+) to TensorRT"),
    ("MODEL", r"(?:repo_id|model_id|name_or_path)\W{1,4}([\w.-]+/[\w./-]+)"),
    ("ADDRESS", _MAYBE_ADDRESS),
    ("SECRET", _MAYBE_KEY),
)

_PUBLIC_HOSTS = re.compile(
    r"(?i)(?:[\w-]+\.)*(?:huggingface\.co|hf\.co|github\.com|githubusercontent\.com|nvidia\.com|pytorch\.org"
    r"|python\.org|pypi\.org|apache\.org|civitai\.com|onnxruntime\.ai|onnx\.ai|neuron\.amazonaws\.com|localhost)"
)
_NOT_A_SECRET = re.compile(r"(?i)(?:none|null|true|false|\*+|<[|/\w]+>|\d{1,5})[,;)}]*")
_BEFORE_ADDRESS = re.compile(
    r"(?i)(?://|@|\b(?:ip|ipv4|inet|addr\w*|host\w*|server|peer|proxy|gateway|ssh|connect\w* (?:to|from))\W{0,4})$"
)
_BEFORE_VERSION = re.compile(
    r"(?i)(?:(?:version|release|\bver|tensorrt|\btrt|\brtx|cudnn|cublas|cuda|nvinfer|driver|runtime|neuron|opencv|nccl)"
    r"[\w-]*\W{0,4}(?:(?:is|of|to|library) )?|[=<>~]=\s?|\.so\.|\d\.\d+ (?:got|and|to|or|but loaded) )$"
)
_AFTER_VERSION = re.compile(r"\.(?:post|dev|dist-info|Linux|Windows)|[-+](?:cp|py|cu)\d|\+[0-9a-f]{6}")
# These versions look just like IP addresses, and logs often give them with no word before them.
_TENSORRT_RELEASES = (
    *("8.5.3.1", "8.6.1.6", "10.0.1.6", "10.1.0.27", "10.2.0.19", "10.3.0.26", "10.4.0.26", "10.5.0.18", "10.6.0.26"),
    *("10.7.0.23", "10.8.0.43", "10.9.0.34", "10.10.0.31", "10.11.0.33", "10.12.0.36", "10.13.0.35", "10.13.2.6"),
    *("10.13.3.9", "10.14.1.48", "10.16.0.72"),
)


@dataclass(frozen=True, order=True)
class Span:
    start: int
    end: int
    kind: Kind


def private_spans(text: str, versions: Collection[str]) -> Iterator[Span]:
    """Yields the spans that look private. `versions` are version numbers not to mistake for IP addresses."""
    for index in _any_pattern().Match(text) or []:
        kind, pattern = _PATTERNS[index]
        for span in _groups(text, kind, pattern):
            if pattern == _MAYBE_ADDRESS and not _is_address(text, span.start, span.end, versions):
                continue
            if pattern != _MAYBE_KEY or _is_random(text[span.start : span.end]):
                yield span


def _groups(text: str, kind: Kind, pattern: str) -> Iterator[Span]:
    for found in _compiled(pattern).finditer(text):
        for number, value in enumerate(found.groups(), 1):
            harmless = _PUBLIC_HOSTS if kind == "HOST" else _NOT_A_SECRET
            if value and not harmless.fullmatch(value) and not (kind == "HOST" and re.fullmatch(_QUAD, value)):
                yield Span(found.start(number), found.end(number), kind)


def _is_address(text: str, start: int, end: int, versions: Collection[str]) -> bool:
    value, before, after = text[start:end], text[max(0, start - 40) : start], text[end : end + 12]
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    if address.is_loopback or address.is_unspecified:
        return False
    if address.version == 6:  # C++ names such as c10::Dead have the same look
        return not re.search(r"\w$", before) and not re.match(r"\w|::", after) and len(value) > 6
    if _BEFORE_ADDRESS.search(before) or re.match(r":\d{2,5}\b", after):
        return True
    known = value in versions or value in _TENSORRT_RELEASES
    looks_like_version = int(value.partition(".")[0]) < 100 and (
        _BEFORE_VERSION.search(before) or _AFTER_VERSION.match(after)
    )
    return not (known or looks_like_version)


def _is_random(word: str) -> bool:
    """Whether a word looks like a key: it switches between capitals, small letters and digits more than names do."""
    classes = re.sub(r"[a-z]", "a", re.sub(r"[A-Z]", "A", re.sub(r"\d", "0", re.sub(r"[\W_]", "", word))))
    changes = len(re.findall(r"a+|A+|0+", classes))
    return len(set(classes)) > 1 and "A" in classes and changes > 0.42 * len(word) and not word.startswith(("_Z", "ZN"))


@functools.cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern)


@functools.cache
def _any_pattern() -> Any:
    options = re2.Options()
    options.max_mem = 64 << 20
    patterns = re2.Set.SearchSet(options)
    for _, pattern in _PATTERNS:
        patterns.Add(pattern)
    patterns.Compile()
    return patterns
