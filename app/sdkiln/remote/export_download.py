"""Downloads a remote job's export as soon as it is built, and verifies it."""

from pathlib import Path

from sdkiln.exports.checks import store_check
from sdkiln.exports.placement import Destination, choose_destination, existing_export, export_name, publish
from sdkiln.exports.recipe import recipe_of
from sdkiln.exports.staging import empty_staging, staging_folder
from sdkiln.remote.link import Link
from sdkiln.remote.orders import RemoteOrder
from sdkiln.remote.transfer import OnProgress, download
from sdkiln.system.paths import remove_tree
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.manifest import MANIFEST_NAME, Manifest, read_manifest
from sdkiln_backends.protocol.units import MIB

_LONGEST_MANIFEST = 16 * MIB
_INCOMING = "incoming"


class ExportDownload:
    def __init__(self, order: RemoteOrder, job_folder: Path) -> None:
        self._order, self._job_folder = order, job_folder
        self._text, self._is_ours = b"", False
        self._staging: Path | None = None
        self.export: Path | None = None
        self.total_bytes = 1

    def fetch(self, link: Link, on_progress: OnProgress) -> None:
        """Downloads the export if it changed. Call it again at the end: a part that fails its check is rebuilt."""
        text = link.call("read", job=self._job_folder.name, name=MANIFEST_NAME, offset=0, size=_LONGEST_MANIFEST)[1]
        if not text or (self.export and text == self._text):
            return
        manifest = self._parsed(text)
        if self.export and self._is_ours:
            empty_staging(self.export)
        self.export, destination = None, self._destination(manifest)
        same = existing_export(destination, lambda _, found: found.identity == manifest.identity)
        if same and read_manifest(same).files == manifest.files:
            self.export, self._text, self._is_ours = same, text, False
            return
        self._staging = staging = staging_folder(destination.folder, self._job_folder.name)
        self.total_bytes = max(1, sum(record.size for record in manifest.files.values()))
        download(link, self._job_folder.name, manifest.files, staging, on_progress)
        (staging / MANIFEST_NAME).write_bytes(text)
        store_check(staging, Check("not-run", f"Its check on {self._order.machine.address} had not ended."))
        self.export, self._text, self._is_ours = publish(staging, destination), text, True

    def discard_partial(self) -> None:
        if self._staging:
            empty_staging(self._staging)

    def _parsed(self, text: bytes) -> Manifest:
        folder = self._job_folder / _INCOMING
        folder.mkdir(exist_ok=True)
        (folder / MANIFEST_NAME).write_bytes(text)
        try:
            return read_manifest(folder)
        finally:
            remove_tree(folder)

    def _destination(self, manifest: Manifest) -> Destination:
        recipe = recipe_of(self._job_folder, manifest)
        name = export_name(manifest.model, recipe, manifest.target)
        return choose_destination(self._order.options.out, name, self._order.one_of_several, recipe)
