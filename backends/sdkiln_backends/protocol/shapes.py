"""The sizes, batches and prompt lengths that an engine serves."""

from dataclasses import dataclass
from typing import Literal

Dimension = Literal["batch", "height", "width", "tokens"]  # the fields of a Shape

PROMPT_TOKENS = 77  # one chunk, with its start and end tokens
CHUNK_ROOM = PROMPT_TOKENS - 2
MOST_PROMPT_TOKENS, MOST_PICTURES = 10 * CHUNK_ROOM, 16


@dataclass(frozen=True)
class Size:
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class Shape:
    """The dimensions of one call. Height and width are in pixels; one that the component does not have is None."""

    batch: int
    height: int | None
    width: int | None
    tokens: int | None

    @property
    def size(self) -> Size | None:
        return Size(self.width, self.height) if self.width and self.height else None

    def __str__(self) -> str:
        parts = [self.size, f"batch {self.batch}", self.tokens and f"{self.tokens} tokens"]
        return ", ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Profile:
    """An engine takes every shape from `min` to `max`, and is tuned for `opt`."""

    min: Shape
    opt: Shape
    max: Shape

    @staticmethod
    def fixed(shape: Shape) -> "Profile":
        return Profile(shape, shape, shape)

    def holds(self, shape: Shape) -> bool:
        """Whether the shape is within the profile. A dimension that is None on either side is ignored."""
        axes = zip(*(vars(each).values() for each in (self.min, shape, self.max)), strict=True)
        return all(None in (least, value) or least <= value <= most for least, value, most in axes)

    def holds_size(self, size: Size) -> bool:
        return self.holds(Shape(self.min.batch, size.height, size.width, None))

    @property
    def sizes_text(self) -> str:
        return " to ".join(dict.fromkeys(str(shape.size) for shape in (self.min, self.max) if shape.size))

    @property
    def prompt_room(self) -> int:
        """The length of the longest prompt in tokens, as A1111 counts them."""
        return (self.max.tokens or 0) // PROMPT_TOKENS * CHUNK_ROOM
