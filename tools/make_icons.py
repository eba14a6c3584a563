"""Draws the installers' icons from the app's own: `python tools/make_icons.py`."""

from pathlib import Path

from PIL import Image
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from sdkiln_resources import ICON

FOLDER = Path(__file__).resolve().parents[1] / "installers" / "icons"
SIDES = (256, 64, 48, 32, 24, 16)


def drawn(side: int) -> Image.Image:
    image = QImage(side, side, QImage.Format.Format_RGBA8888)
    image.fill(0)
    with QPainter(image) as painter:
        QSvgRenderer(str(ICON)).render(painter)
    return Image.frombytes("RGBA", (side, side), bytes(image.constBits()))


if __name__ == "__main__":
    largest, *smaller = map(drawn, SIDES)
    FOLDER.mkdir(exist_ok=True)
    largest.save(FOLDER / "icon.png", optimize=True)
    largest.save(FOLDER / "icon.ico", sizes=[(side, side) for side in SIDES], append_images=smaller)
