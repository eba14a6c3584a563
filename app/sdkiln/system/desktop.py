"""What a job asks of the desktop: to stay awake, and to show a notification. A server has neither, which is fine."""

import contextlib
import html
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

from sdkiln.system.processes import apart
from sdkiln_resources import ICON

_PATIENCE = 5
# The texts arrive in variables, so nothing in them is ever read as script or XML.
_TOAST = """
$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime]
$content = $manager::GetTemplateContent('ToastText02')
$lines = $content.GetElementsByTagName('text')
$lines.Item(0).InnerText = $env:SDKILN_TITLE
$lines.Item(1).InnerText = $env:SDKILN_TEXT
$sender = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\\WindowsPowerShell\\v1.0\\powershell.exe'
$manager::CreateToastNotifier($sender).Show([Windows.UI.Notifications.ToastNotification]::new($content))
"""


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keeps the machine from sleeping during the block. The screen may still lock and turn off."""
    with contextlib.ExitStack() as held:
        if sys.platform != "linux" or os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
            with contextlib.suppress(Exception):  # a fault in the desktop must not fail the build
                from wakepy import keep

                held.enter_context(keep.running(on_fail="pass"))
        try:
            yield
        finally:
            with contextlib.suppress(Exception):
                held.close()


def notify(title: str, text: str, environment: Mapping[str, str]) -> None:
    """Shows a desktop notification. `environment` is that of the session in which the user started the job."""
    with contextlib.suppress(Exception):
        if sys.platform == "win32":
            command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", "; ".join(_TOAST.strip().split("\n"))]
            variables = {**environment, "SDKILN_TITLE": title, "SDKILN_TEXT": text}
            subprocess.run(command, env=variables, timeout=_PATIENCE, check=False, capture_output=True, **apart())
        elif bus := environment.get("DBUS_SESSION_BUS_ADDRESS"):
            _notify_on_bus(bus, title, text)


def _notify_on_bus(bus: str, title: str, text: str) -> None:
    from jeepney import DBusAddress, new_method_call
    from jeepney.io.blocking import open_dbus_connection

    name = "org.freedesktop.Notifications"
    service = DBusAddress("/org/freedesktop/Notifications", name, name)
    body = html.escape(text.encode(errors="replace").decode(), quote=False)  # desktops read it as markup
    call = new_method_call(service, "Notify", "susssasa{sv}i", ("SD Kiln", 0, str(ICON), title, body, [], {}, -1))
    with open_dbus_connection(bus) as connection:
        connection.send_and_get_reply(call, timeout=_PATIENCE)
