"""The main window: the choices on the left, and what they come to on the right."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtWidgets import QFileDialog, QFrame, QHBoxLayout, QMainWindow, QStackedWidget, QTabWidget, QWidget

from sdkiln.exports.placement import find_export, is_export
from sdkiln.gui.background import Background
from sdkiln.gui.cache_dialog import CacheDialog
from sdkiln.gui.export_form import ExportForm
from sdkiln.gui.export_panel import ExportPanel
from sdkiln.gui.job_list import JobList
from sdkiln.gui.job_panel import JobPanel
from sdkiln.gui.watch_dialog import WatchDialog
from sdkiln.gui.widgets import Text, column
from sdkiln.jobs.job import Job
from sdkiln.jobs.listing import running_job
from sdkiln.jobs.view import JobView, Result
from sdkiln.system.paths import home
from sdkiln_backends.protocol.findings import Finding, KilnError, explain_exception

_WELCOME = (
    "Choose a model, a size and a target, then press Export.\n"
    "SD Kiln builds the engines, and proves them with a picture."
)


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("SD Kiln")
        self.setAcceptDrops(True)
        self.resize(1160, 680)
        self.form, self.job_list = ExportForm(), JobList()
        self.job_panel, self.export_panel = JobPanel(self.form.limits), ExportPanel(self.form.limits)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(self.form, "New export")
        self.tabs.addTab(self.job_list, "Jobs")
        self.tabs.setFixedWidth(360)
        self.message = Text(_WELCOME, tone="muted")
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.pages = QStackedWidget()
        for page in (self.message, self.job_panel, self.export_panel):
            self.pages.addWidget(page)
        card = QFrame()
        card.setObjectName("card")
        card.setLayout(column(self.pages, margin=20))
        layout = QHBoxLayout(centre := QWidget())
        layout.setContentsMargins(18, 14, 18, 18)
        layout.setSpacing(18)
        layout.addWidget(self.tabs)
        layout.addWidget(card, 1)
        self.setCentralWidget(centre)

        menu = self.menuBar().addMenu("&File")
        menu.addAction("&Open an export…", QKeySequence.StandardKey.Open, self._browse_export)
        menu.addAction("&Watch a command…", self.ask_for_command)
        menu.addAction("&Cache…", self.show_cache)
        menu.addAction("&Quit", QKeySequence.StandardKey.Quit, self.close)
        self.form.started.connect(self.show_job)
        self.export_panel.started.connect(self.show_job)
        self.job_panel.ended.connect(self._job_ended)
        self.job_list.chosen.connect(self.show_job)
        self.job_list.counted.connect(lambda count: self.tabs.setTabText(1, f"Jobs ({count})" if count else "Jobs"))
        Background(self).run(running_job, self._rejoin, lambda _: None)

    def show_job(self, job: Job) -> None:
        self.pages.setCurrentWidget(self.job_panel)
        self.job_panel.follow(job)
        self.job_list.refresh()

    def ask_for_command(self) -> WatchDialog:
        dialog = WatchDialog(self)
        dialog.started.connect(self.show_job)
        dialog.open()
        return dialog

    def show_cache(self) -> CacheDialog:
        dialog = CacheDialog(self)
        dialog.open()
        return dialog

    def open_export(self, folder: Path) -> None:
        self.job_panel.stop_following()
        self._show_result(Result(folder), [])

    def closeEvent(self, event: QCloseEvent) -> None:
        self.job_panel.stop_following()
        self.job_list.stop()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: QDropEvent) -> None:
        url = event.mimeData().urls()[0]
        if not url.isLocalFile():
            self.form.set_model(url.toString())
        elif is_export(path := Path(url.toLocalFile())):
            self.open_export(path)
        else:
            self.form.set_model(str(path))

    def _rejoin(self, job: Job | None) -> None:
        if job and self.pages.currentWidget() is self.message:
            self.show_job(job)

    def _browse_export(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Open an export", str(home() / "exports")):
            self.open_export(Path(chosen))

    def _job_ended(self, view: JobView) -> None:
        if view.result.export:
            self._show_result(view.result, view.findings)

    def _show_result(self, result: Result, findings: list[Finding]) -> None:
        assert result.export
        try:
            self.export_panel.show_result(Result(find_export(result.export), result.check, result.picture), findings)
        except (KilnError, OSError) as error:
            self.message.say(str(KilnError(explain_exception(error))), "error")
            self.pages.setCurrentWidget(self.message)
        else:
            self.pages.setCurrentWidget(self.export_panel)
