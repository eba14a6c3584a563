"""The environments that are here, and those that can be installed."""

from PySide6.QtWidgets import QWidget

from sdkiln.environments.listing import Environments, EnvironmentSummary
from sdkiln.environments.sets import VersionSet
from sdkiln.environments.store import find_toolchain, remove_toolchain
from sdkiln.gui.background import Background
from sdkiln.gui.dialogs import Question, TextDialog
from sdkiln.gui.machine.difference import DifferenceDialog
from sdkiln.gui.machine.sections import Section, entry
from sdkiln.gui.machine.setting_up import offer_install
from sdkiln.gui.machine.state import MachineState
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import Text, button, column
from sdkiln_backends.protocol.units import bytes_text


class EnvironmentsView(QWidget):
    def __init__(self, shell: Shell, machine_state: MachineState) -> None:
        super().__init__()
        self._shell, self._machine_state, self._removing = shell, machine_state, Background(self)
        self._shown: Environments | None = None
        self.compare = button("Compare two…", lambda: DifferenceDialog(self, machine_state), icon="compare")
        self.here = Section("Installed", "An export uses the first that suits it.", self.compare)
        self.available = Section("Can be installed", "Each goes into a folder of its own, beside the others.")
        self.setLayout(column(self.here, self.available, spacing=12))

    def show_environments(self, found: Environments) -> None:
        if found != self._shown:
            self._shown = found
            self.here.show_rows(list(map(self._installed_row, found.environments)))
            self.available.show_rows(list(map(self._offer_row, found.available)))
            self.available.setVisible(bool(found.available))

    def _installed_row(self, each: EnvironmentSummary) -> QWidget:
        packages = "\n".join(f"{name}=={version}" for name, version in each.packages.items())
        ends: list[QWidget] = [Text(bytes_text(each.size_bytes), tone="muted", wrap=False)] if each.size_bytes else []
        ends.append(button("Packages", lambda: TextDialog(self, each.name, each.title, packages), look="quiet"))
        if each.kind != "base":
            ends.append(button("Forget" if each.kind == "external" else "Remove…", lambda: self._ask_to_remove(each)))
        ends[-1].setAccessibleDescription(each.name)
        tone = "error" if each.problem else "muted"
        return entry("terminal", each.name, each.problem or each.summary, *ends, tone=tone)

    def _offer_row(self, offer: VersionSet) -> QWidget:
        size = f"{'Roughly' if offer.rough else 'About'} {bytes_text(offer.download_bytes)} to download"
        install = button("Install…", lambda: offer_install(self, self._shell, self._machine_state, offer.name))
        install.setAccessibleDescription(offer.title)
        return entry("download", offer.title, "", Text(size, tone="muted", wrap=False), install)

    def _ask_to_remove(self, each: EnvironmentSummary) -> None:
        def remove() -> None:
            self._removing.run(
                lambda: remove_toolchain(find_toolchain(each.name)),
                lambda _: self._machine_state.refresh(),
                self._shell.refused.emit,
            )

        if each.kind == "external":  # only forgotten, so there is nothing to confirm
            remove()
        else:
            text = "Exports that were built with it are kept, but may not run until it is installed again."
            Question(self, f"Remove {each.title}?", text, "Remove", remove)
