"""Sets the environment up if need be, in a window or on the terminal, and then starts SD Kiln in it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from sdkiln.environments.pinned import NO_CONSOLE
from sdkiln_launcher.runtime import Runtime
from sdkiln_launcher.starting import (
    CANCELLED,
    REPAIR,
    SetupError,
    app_command,
    for_the_app,
    hand_over,
    report,
    say,
    saying_once,
)

# Menu entries pass these. Nobody reads their output, so all that they have to say goes into a window.
_DESKTOP, _COMMAND_LINE = "--desktop", "--command-line"
_EARLY_SECONDS = 30


def main(package: Path, arguments: list[str]) -> int:
    runtime = Runtime(package)
    if arguments[:1] in ([_DESKTOP], [_COMMAND_LINE]):
        repair = REPAIR in arguments
        if (repair or not runtime.can_start()) and not _set_up_in_window(runtime, repair):
            return CANCELLED
        return _open_window(runtime) if arguments[0] == _DESKTOP else _open_command_line(runtime)
    repair = arguments[:1] == [REPAIR]
    try:
        if repair or not runtime.can_start():
            say(f"Setting up SD Kiln in {runtime.folder}. This takes a few minutes, once.")
            runtime.set_up(repair, saying_once(), _say_downloads)
    except KeyboardInterrupt:
        return CANCELLED
    except SetupError as error:
        return report(error, arguments)
    return hand_over(app_command(runtime.environment, for_the_app(arguments)))


def _say_downloads(line: str) -> None:
    if line.startswith("Downloading"):
        say(f"  {line}")


def _set_up_in_window(runtime: Runtime, repair: bool, problem: SetupError | None = None) -> bool:
    from sdkiln_launcher.progress_window import ProgressWindow

    return ProgressWindow(runtime).run(repair, problem)


def _open_window(runtime: Runtime) -> int:
    """Runs the app's window, and offers a repair if it dies at start-up. The app reports later crashes itself."""
    while True:
        began = time.monotonic()
        with tempfile.TemporaryFile() as log:
            try:
                command = app_command(runtime.environment, [])
                status = subprocess.call(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, creationflags=NO_CONSOLE
                )
            except OSError as error:
                status = 1
                log.write(str(error).encode())
            log.seek(max(0, log.tell() - 4000))
            said = log.read().decode(errors="replace").replace("\r", "").strip()
        if status == 0 or time.monotonic() - began > _EARLY_SECONDS:
            return status
        fix = "Repair installs its packages again. Your exports and settings stay as they are."
        if not _set_up_in_window(runtime, True, SetupError("SD Kiln did not start", fix, evidence=said)):
            return status


def _open_command_line(runtime: Runtime) -> int:
    """Opens a Windows prompt with `sdkiln` on PATH. It is a copy, so that our python does not hide the user's."""
    programs = runtime.folder / "bin"
    programs.mkdir(exist_ok=True)
    with contextlib.suppress(PermissionError):  # it runs in another prompt
        shutil.copy(runtime.environment / "Scripts" / "sdkiln.exe", programs)
    variables = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"}
    prompt = [os.environ.get("COMSPEC", "cmd.exe"), "/k", "sdkiln", "--help"]
    subprocess.Popen(prompt, cwd=Path.home(), env=variables, creationflags=getattr(subprocess, "CREATE_NEW_CONSOLE", 0))
    return 0
