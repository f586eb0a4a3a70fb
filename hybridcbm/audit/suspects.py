"""What the detectors share. A suspect goes with one class, and can be put on any picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a picture."""
WHOLE: Box = (0, 0, 1, 1)
Put = Callable[[Image.Image, np.random.Generator], Image.Image]


@dataclass(frozen=True, eq=False)
class Suspect:
    """`places` has its box in each of the class's pictures that show it, by their position."""

    kind: str
    description: str
    places: dict[int, Box]
    put: Put
    undo: Put | None = None


def pasted(picture: Image.Image, layer: Image.Image, mask: Image.Image) -> Image.Image:
    """Both are stretched over the picture."""
    return Image.composite(layer.resize(picture.size), picture, mask.resize(picture.size))


def box_mask(box: Box, side: int = 200) -> Image.Image:
    mask = Image.new("L", (side, side))
    mask.paste(255, tuple(round(side * edge) for edge in box))  # type: ignore[arg-type]
    return mask


def where(box: Box) -> str:
    across, down = (min(2, int(1.5 * (box[at] + box[at + 2]))) for at in (0, 1))
    words = f"{('top', '', 'bottom')[down]} {('left', '', 'right')[across]}".strip()
    return f"at the {words}" if words else "in the middle"


def in_pixels(box: Box, picture: Image.Image) -> tuple[int, int, int, int]:
    left, top, right, bottom = np.multiply(box, picture.size * 2).round().astype(int).tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)


def is_small(box: Box) -> bool:
    return (box[2] - box[0]) * (box[3] - box[1]) < 0.2


def hidden(picture: Image.Image, box: Box) -> Image.Image:
    """With the box filled from just above or below it."""
    (left, top, right, bottom), covered = in_pixels(box, picture), picture.copy()
    start = 2 * top - bottom if 2 * top >= bottom else bottom
    covered.paste(
        ImageOps.flip(picture.crop((left, start, right, start + bottom - top))), (left, top)
    )
    return covered
