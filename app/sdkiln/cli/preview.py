"""Draws a picture in the terminal, two pixels to a character, for machines with no screen."""

import sys
from pathlib import Path

from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

_LARGEST = (64, 40)


def show_picture(path: Path) -> None:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.color_system not in ("256", "truecolor") or console.no_color:
        return
    if not (path.is_file() and console.encoding.startswith("utf")):
        return
    from PIL import Image

    with Image.open(path) as file:
        image = file.convert("RGB")
    image.thumbnail((min(_LARGEST[0], console.width), _LARGEST[1]))
    data = image.tobytes()
    pixels = [Color.from_rgb(*data[start : start + 3]) for start in range(0, len(data), 3)]
    rows = [pixels[start : start + image.width] for start in range(0, len(pixels), image.width)]
    for upper, lower in zip(rows[::2], rows[1::2], strict=False):
        cells = (("▀", Style(color=top, bgcolor=bottom)) for top, bottom in zip(upper, lower, strict=True))
        console.print(Text.assemble(*cells))
