"""The first start's progress window. It uses Tk, because Qt is not installed yet."""

from __future__ import annotations

import functools
import queue
import sys
import threading
import tkinter as tk
from tkinter import font, ttk
from typing import Callable

from sdkiln_launcher.runtime import CancelledError, Runtime
from sdkiln_launcher.starting import SetupError

_PAPER, _INK, _MUTED, _CLAY, _WELL = "#f7f5f2", "#241f1b", "#6a6159", "#b8420f", "#e7e2db"
_COLUMNS, _POLL_MS = 62, 50


class ProgressWindow:
    """Making one raises tk.TclError if there is no display."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._working, self._ready, self._repair = runtime, False, False, False
        self._news: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.root = root = tk.Tk(className="sdkiln")
        root.title("SD Kiln")
        root.resizable(False, False)
        root.configure(background=_PAPER, padx=28, pady=24)
        self._icon = tk.PhotoImage(file=runtime.package / "icon.png")
        self._small_icon = self._icon.subsample(4)
        root.iconphoto(True, self._icon)
        self._style()
        self._lay_out()
        root.protocol("WM_DELETE_WINDOW", self._leave)
        root.bind("<Escape>", lambda _: self._leave())

    def run(self, repair: bool, problem: SetupError | None = None) -> bool:
        """Sets up at once, or shows `problem` and waits for the user. Returns whether SD Kiln is ready."""
        self._repair = repair
        if problem:
            self._fail(problem, "Repair")
        else:
            self._begin()
        self.root.eval("tk::PlaceWindow . center")
        self._poll()
        self.root.mainloop()
        self.root.destroy()
        return self._ready

    def _style(self) -> None:
        style, plain = ttk.Style(self.root), font.nametofont("TkDefaultFont")
        if sys.platform != "win32":
            style.theme_use("clam")
        self._large, self._width = plain.copy(), plain.measure("0") * _COLUMNS
        self._large.configure(size=round(plain.cget("size") * 1.4), weight="bold")
        style.configure("TFrame", background=_PAPER)
        style.configure("TLabel", background=_PAPER, foreground=_INK)
        style.configure("Muted.TLabel", foreground=_MUTED)
        style.configure("Horizontal.TProgressbar", background=_CLAY, troughcolor=_WELL, bordercolor=_WELL)

    def _lay_out(self) -> None:
        ttk.Label(self.root, image=self._small_icon).grid(row=0, column=0, sticky="n", padx=(0, 20))
        body = ttk.Frame(self.root)
        body.grid(row=0, column=1)
        body.columnconfigure(0, minsize=self._width)
        self.heading = ttk.Label(body, font=self._large, wraplength=self._width)
        self.advice = ttk.Label(body, wraplength=self._width)
        self._step = ttk.Label(body)
        self._bar = ttk.Progressbar(body, mode="indeterminate")
        self._detail = ttk.Label(body, style="Muted.TLabel", width=1)
        self.evidence = tk.Text(body, width=1, height=9, wrap="word", relief="flat", background=_WELL, foreground=_INK)
        buttons = ttk.Frame(body)
        self.again = ttk.Button(buttons, command=self._begin)
        self.leave = ttk.Button(buttons, command=self._leave)
        self.again.grid(row=0, column=0, padx=8)
        self.leave.grid(row=0, column=1)
        for row, widget in enumerate((self.heading, self.advice, self._step, self._bar, self._detail, self.evidence)):
            widget.grid(row=row, sticky="ew", pady=(0, 18 if widget is self.advice else 6))
        buttons.grid(row=6, sticky="e", pady=(10, 0))

    def _show(self, working: bool, heading: str, advice: str) -> None:
        self._working = working
        self.heading["text"], self.advice["text"] = heading, advice
        self.leave["text"] = "Cancel" if working else "Close"
        for widget in (self._step, self._bar, self._detail, self.evidence, self.again):
            if (widget in (self.evidence, self.again)) == working:
                widget.grid_remove()
            else:
                widget.grid()

    def _begin(self) -> None:
        advice = f"This downloads about 500 MB, once, and takes 2 GB in {self._runtime.folder}"
        self._show(True, "Repairing SD Kiln" if self._repair else "Setting up SD Kiln", advice)
        self._bar.start()
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        """Runs the set-up in a thread. It queues its updates, since only the main thread may touch Tk."""

        def writing(label: ttk.Label) -> Callable[[str], None]:
            return lambda text: self._news.put(functools.partial(label.configure, text=text))

        ending: Callable[[], object] = self.root.quit
        try:
            self._runtime.set_up(self._repair, writing(self._step), writing(self._detail))
            self._ready = True
        except CancelledError:
            pass
        except SetupError as error:
            ending = functools.partial(self._fail, error, "Try again")
        finally:
            self._news.put(ending)

    def _fail(self, error: SetupError, offer: str) -> None:
        self._bar.stop()
        self._show(False, error.title, error.fix)
        self.again["text"] = offer
        self.again.focus_set()
        self.evidence.configure(state="normal")
        self.evidence.replace("1.0", "end", error.evidence)
        self.evidence.configure(state="disabled")
        self.evidence.see("end")
        if not error.evidence:
            self.evidence.grid_remove()

    def _leave(self) -> None:
        if self._working:
            self._step["text"] = "Stopping"
            self._runtime.cancel()
        else:
            self.root.quit()

    def _poll(self) -> None:
        while not self._news.empty():
            self._news.get()()
        self.root.after(_POLL_MS, self._poll)
