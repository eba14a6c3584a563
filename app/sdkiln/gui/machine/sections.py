"""The page's building blocks: a titled card of rows, and a row."""

from PySide6.QtWidgets import QWidget

from sdkiln.gui.widgets import Bar, Frame, Glyph, Line, Text, column, refill, row, rule, stack
from sdkiln_backends.protocol.units import bytes_text


class Section(Frame):
    def __init__(self, title: str, note: str = "", *buttons: QWidget) -> None:
        super().__init__("card")
        holder, self._rows = QWidget(), column(spacing=9)
        holder.setLayout(self._rows)
        heading = row(Text(title, "large", wrap=False), Line(note, tone="muted"), *buttons, stretched=1, spacing=12)
        self.setLayout(column(heading, holder, spacing=10, margin=16))

    def show_rows(self, rows: list[QWidget]) -> None:
        refill(self._rows, [widget for each in rows for widget in (rule(), each)])


def entry(icon: str, title: str, detail: str, *ends: QWidget, tone: str = "muted") -> QWidget:
    texts = stack(Line(title, "heading"), *([Text(detail, tone=tone)] if detail else []), spacing=1)
    return row(Glyph(icon, side=22), texts, *ends, stretched=1, spacing=12)


def meter(name: str, free: int, total: int) -> QWidget:
    bar = Bar(name)
    bar.fill(min(1, (total - free) / total) if total else 0)
    made = stack(Line(f"{bytes_text(free)} free of {bytes_text(total)}", "small", "muted"), bar, spacing=4)
    made.setFixedWidth(200)
    return stack(made)
