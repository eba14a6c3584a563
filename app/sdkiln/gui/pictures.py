"""Pictures from disk, decoded off the event loop."""

import contextlib
import queue
import threading
from collections import OrderedDict
from pathlib import Path

from PySide6.QtCore import QObject, QRect, QSize, Qt, Signal
from PySide6.QtGui import QImage, QImageReader, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from sdkiln.gui.background import Background, ignore
from sdkiln.gui.painting import CENTRE, paint_box, paint_cover, paint_line

_MOST_THUMBNAILS = 300
_MOST_MAGNIFICATION = 3


def read_image(path: Path, least_side: int | None = None) -> QImage:
    """Returns a null image on failure. The content decides the format, since previews are often misnamed JPEGs."""
    reader = QImageReader(str(path))
    reader.setDecideFormatFromContent(True)
    reader.setAutoTransform(True)
    size = reader.size()
    if least_side and min(size.width(), size.height()) > least_side:
        reader.setScaledSize(size.scaled(least_side, least_side, Qt.AspectRatioMode.KeepAspectRatioByExpanding))
    return reader.read()


class Thumbnails(QObject):
    """Loads and caches thumbnails. The latest request is read first, so scrolling leaves no backlog."""

    _arrived = Signal(str, QImage)

    def __init__(self, painted: QWidget, side: int) -> None:
        super().__init__(painted)
        self._painted, self._side = painted, side
        self._images: OrderedDict[str, QImage | None] = OrderedDict()
        self._wanted: queue.LifoQueue[tuple[str, int]] = queue.LifoQueue()
        self._reading = threading.Lock()
        self._arrived.connect(self._keep)

    def get(self, path: Path | None) -> QImage | None:
        if path is None:
            return None
        if (name := str(path)) not in self._images:
            self._images[name] = None
            self._wanted.put((name, round(self._side * self._painted.devicePixelRatioF())))
            if self._reading.acquire(blocking=False):
                threading.Thread(target=self._read, daemon=True).start()
            if len(self._images) > _MOST_THUMBNAILS:
                self._images.popitem(last=False)
        self._images.move_to_end(name)
        return self._images[name]

    def _read(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty, RuntimeError):  # RuntimeError: the widget was deleted
                while True:
                    name, side = self._wanted.get_nowait()
                    if name in self._images:
                        self._arrived.emit(name, read_image(Path(name), side))
            self._reading.release()
            if self._wanted.empty() or not self._reading.acquire(blocking=False):
                return

    def _keep(self, name: str, image: QImage) -> None:
        if name in self._images:
            self._images[name] = image
            self._painted.update()


class PictureView(QWidget):
    """Shows one picture whole, or with `cover` cropped to fill the widget."""

    def __init__(self, name: str = "Picture", placeholder: str = "picture", cover: bool = False) -> None:
        super().__init__()
        self.image, self.note, self._placeholder, self._cover = QImage(), "", placeholder, cover
        self._reading = Background(self)
        self.setMinimumSize(60, 60)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAccessibleName(name)

    def show_file(self, path: Path | None, note: str = "") -> None:
        """`note` describes the picture, or says why there is none."""
        self.note = note
        self.setAccessibleDescription(note)
        if path:
            self._reading.run(lambda: read_image(path, 400 if self._cover else None), self._show, ignore)
        else:
            self._reading.forget()
            self._show(QImage())

    def _show(self, image: QImage) -> None:
        self.image = image
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self._cover or self.image.isNull():
                paint_cover(painter, self.rect(), self.image, self._placeholder)
                paint_line(painter, self.rect().adjusted(8, 70, -8, 0), self.note, "muted", align=CENTRE)
                return
            paint_box(painter, self.rect(), "well", radius=7)
            room = (self.size() - QSize(16, 16)).boundedTo(self.image.size() * _MOST_MAGNIFICATION)
            place = QRect(self.rect().topLeft(), self.image.size().scaled(room, Qt.AspectRatioMode.KeepAspectRatio))
            place.moveCenter(self.rect().center())
            paint_cover(painter, place, self.image)
            paint_box(painter, place, "", "line", radius=7)
