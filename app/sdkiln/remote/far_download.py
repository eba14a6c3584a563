"""What to say when another machine cannot download a Hugging Face model that this one can read."""

from dataclasses import replace

from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.hub import HUB_CODES, REFUSAL_CODES
from sdkiln_backends.protocol.remedies import ChangeOptions, Changes

_UPLOAD = ChangeOptions("Download it here, and send it there", Changes(upload=True))


def with_upload_offered(finding: Finding, address: str) -> Finding:
    """Changes the far side's failure to download, and returns any other finding as it is."""
    if finding.code not in HUB_CODES:
        return finding
    title, evidence = f"{address} cannot download the model", f"{finding.title}. {finding.evidence}".strip()
    if finding.code in REFUSAL_CODES:
        fix = "Your Hugging Face token stays on this machine. To give that one its own, run `hf auth login` there."
        return replace(finding, title=title, evidence=evidence, fix=fix).offering(_UPLOAD)
    return replace(finding, title=title, evidence=evidence).offering(_UPLOAD)
