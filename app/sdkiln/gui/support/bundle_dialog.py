"""Shows all that a bundle holds, then saves it."""

from pathlib import Path

from PySide6.QtCore import QStandardPaths
from PySide6.QtWidgets import QWidget

from sdkiln.gui.background import Background
from sdkiln.gui.dialogs import Dialog, copy_button, save_path
from sdkiln.gui.findings import FindingList
from sdkiln.gui.support.file_browser import FileBrowser
from sdkiln.gui.widgets import Text, button
from sdkiln.jobs.job import Job
from sdkiln.support.bundles.contents import SUMMARY, Bundle
from sdkiln.support.bundles.making import latest_job, make_bundle
from sdkiln.support.bundles.saving import save_bundle, usual_name
from sdkiln_backends.protocol.findings import Finding

_PROMISE = (
    "This is all that the file will hold. Names, addresses, keys, prompts and models are masked. Nothing is uploaded."
)


class BundleDialog(Dialog):
    def __init__(self, parent: QWidget | None, job: Job | None) -> None:
        super().__init__(parent, "Support bundle", _PROMISE)
        self.bundle: Bundle | None = None
        self._work = Background(self)
        self.status, self.problems, self.files = Text("Gathering…", "heading"), FindingList(), FileBrowser()
        self.copy = copy_button("Copy text for a ticket", lambda: self.bundle.files[SUMMARY] if self.bundle else "")
        self.save = button("Save…", self._choose_place, primary=True, icon="download")
        for widget in (self.status, self.problems):
            self.body.addWidget(widget)
        self.body.addWidget(self.files, 1)
        self.add_buttons(self.copy, button("Close", self.reject), self.save)
        for waiting in (self.copy, self.save):
            waiting.setEnabled(False)
        self.resize(980, 620)
        self._work.run(lambda: make_bundle(job or latest_job()), self._show, self._refuse)

    def save_to(self, path: Path) -> None:
        if bundle := self.bundle:
            self.problems.clear()
            self._work.run(lambda: save_bundle(bundle, path), self._saved, self.problems.refuse)

    def _show(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.status.say(f"Verdict: {bundle.index.findings[0].title}")
        if gaps := bundle.index.left_out:
            evidence = "\n".join(f"{gap.part}: {gap.reason}" for gap in gaps)
            self.problems.show_findings([Finding("bundle-incomplete", "harmless", "Left out", evidence, "", "warning")])
        self.files.show_files(bundle.files)
        for ready in (self.copy, self.save):
            ready.setEnabled(True)

    def _refuse(self, finding: Finding) -> None:
        self.status.say("No bundle could be made")
        self.problems.refuse(finding)

    def _choose_place(self) -> None:
        assert self.bundle
        folder = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DownloadLocation))
        suggested = (folder if folder.is_dir() else Path.home()) / usual_name(self.bundle)
        if path := save_path(self, "Save the bundle", str(suggested), "Bundles (*.zip)"):
            self.save_to(path)

    def _saved(self, path: Path) -> None:
        self.status.say(f"Saved as {path}", "good")


def open_bundle_dialog(parent: QWidget | None, job: Job | None = None) -> BundleDialog:
    """Opens the dialog for `job`, or for the latest job if it is None."""
    dialog = BundleDialog(parent, job)
    dialog.open()
    return dialog
