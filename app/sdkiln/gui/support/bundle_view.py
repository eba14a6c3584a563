"""An opened bundle: the same job view as a live job's, with the bundle's verdict."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from PySide6.QtWidgets import QWidget

from sdkiln.gui.findings import FindingList
from sdkiln.gui.jobs.display import JobDisplay, Snapshot
from sdkiln.gui.support.file_browser import FileBrowser
from sdkiln.gui.widgets import column, tabs
from sdkiln.jobs.job import Job
from sdkiln.jobs.view import State
from sdkiln.support.bundles.contents import JOURNAL, Bundle
from sdkiln.support.bundles.reading import unpack_job
from sdkiln_backends.protocol.findings import Finding

_MOST_LINES = 6


@dataclass(frozen=True)
class OpenedBundle:
    """A bundle whose job is unpacked into a temporary folder, which lasts as long as this object."""

    path: Path
    bundle: Bundle
    snapshot: Snapshot | None
    folder: tempfile.TemporaryDirectory[str]

    @classmethod
    def of(cls, path: Path, bundle: Bundle) -> "OpenedBundle":
        folder = tempfile.TemporaryDirectory(prefix="sdkiln-bundle-", ignore_cleanup_errors=True)
        if JOURNAL not in bundle.files:
            return cls(path, bundle, None, folder)
        view, findings = bundle.view(), bundle.index.findings
        if bundle.index.state == "interrupted" and findings:  # its journal just stops
            view.interrupt(findings[0])
        view.state = next((state for state in get_args(State) if state == bundle.index.state), view.state)
        view.findings, view.asking = findings[1:], False
        return cls(path, bundle, Snapshot.of(Job(unpack_job(bundle, Path(folder.name))), view), folder)


class BundleView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.opened: OpenedBundle | None = None
        self.verdict, self.display, self.files = FindingList(), JobDisplay(), FileBrowser()
        self.tabs = tabs("Parts of the bundle", {"Job": self.display, "Summary and files": self.files})
        self.setLayout(layout := column(self.verdict, spacing=10))
        layout.addWidget(self.tabs, 1)

    def show_bundle(self, opened: OpenedBundle) -> None:
        self.verdict.show_findings(map(_brief, opened.bundle.index.findings[:1]))
        self.files.show_files(opened.bundle.files)
        if opened.snapshot:
            self.display.show_snapshot(opened.snapshot)
        self.tabs.setTabVisible(0, opened.snapshot is not None)
        self.tabs.setCurrentIndex(0 if opened.snapshot else 1)
        self.opened = opened


def _brief(finding: Finding) -> Finding:
    """Shortens a finding, so that its stacks do not crowd out the job. The bundle's files have it in full."""

    def start(text: str, length: int) -> str:
        shown = "\n".join(text[:length].split("\n")[:_MOST_LINES])
        return shown if shown == text else f"{shown}…"

    return replace(
        finding, title=start(finding.title, 300), evidence=start(finding.evidence, 700), fix=start(finding.fix, 700)
    )
