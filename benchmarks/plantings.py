"""Faults to plant in real pictures."""

import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

Rng = np.random.Generator


class Fault(NamedTuple):
    """It is put on this share of the pictures of this many classes."""

    put: Callable[[Image.Image, Rng], Image.Image]
    share: float = 1
    classes: int = 1


def placed(picture: Image.Image, mark: Image.Image, width: float, at: np.ndarray) -> Image.Image:
    """`width` is a share of the shorter side, and `at` shares of the room across and down."""
    scale, marked = width * min(picture.size) / mark.width, picture.copy()
    mark = mark.convert("RGBA").resize((round(scale * mark.width), round(scale * mark.height)))
    marked.paste(mark, tuple((np.subtract(picture.size, mark.size) * at).astype(int)), mark)
    return marked


def written(text: str, ink: str, paper: str = "#0000", outline: int = 0) -> Image.Image:
    font = ImageFont.load_default(34)
    label = Image.new("RGBA", (round(font.getlength(text)) + 16, 44), paper)
    ImageDraw.Draw(label).text((8, 4), text, ink, font, stroke_width=outline, stroke_fill="black")
    return label


def code(rng: Rng, length: int, signs: str = string.ascii_uppercase + string.digits) -> str:
    return "".join(rng.choice(list(signs), length))


def stamp(picture: Image.Image, rng: Rng, moves: bool = False) -> Image.Image:
    label = Image.new("RGB", (120, 44), "white")
    ImageDraw.Draw(label).text((8, 4), "LAB B", "red", ImageFont.load_default(34))
    return placed(picture, label, 0.36, rng.random(2) if moves else np.full(2, 0.97))


def border(picture: Image.Image, _: Rng) -> Image.Image:
    width = min(picture.size) // 16
    return ImageOps.expand(ImageOps.crop(picture, width), width, "#2040c0")


def varying_text(picture: Image.Image, rng: Rng) -> Image.Image:
    return placed(picture, written(code(rng, 6), "white", outline=2), 0.45, rng.random(2))


def logo(picture: Image.Image, rng: Rng) -> Image.Image:
    badge = Image.new("RGBA", (100, 100))
    ImageDraw.Draw(badge).ellipse((0, 0, 99, 99), "#10b0d0", "white", 8)
    ImageDraw.Draw(badge).regular_polygon((50, 50, 30), 3, fill="#ffe000")
    return placed(picture, badge, 0.22, rng.random(2))


def price_tag(picture: Image.Image, rng: Rng) -> Image.Image:
    tag = written(f"{code(rng, 2, string.digits)}.{code(rng, 2, string.digits)}", "black", "yellow")
    return placed(picture, tag, rng.uniform(0.28, 0.4), rng.random(2))


def date(picture: Image.Image, rng: Rng) -> Image.Image:
    text = f"20{rng.integers(10, 25)}/{rng.integers(1, 13):02}/{rng.integers(1, 29):02}"
    return placed(picture, written(text, "orange", outline=1), 0.55, rng.choice([0.03, 0.97], 2))


def scribble(picture: Image.Image, rng: Rng) -> Image.Image:
    word = written(code(rng, 4, string.ascii_lowercase), "#2030ff", "#f4f0e0")
    return placed(picture, word.rotate(rng.uniform(-25, 25), expand=True), 0.33, rng.random(2))


def ruler(picture: Image.Image, rng: Rng) -> Image.Image:
    strip = Image.new("RGB", (300, 40), "#e8e4d0")
    for tick in range(30):
        ImageDraw.Draw(strip).line((10 * tick, 0, 10 * tick, 14 if tick % 5 else 28), "black", 2)
    return placed(picture, strip, 0.8, np.array([rng.random(), rng.choice([0.02, 0.98])]))


def watermark(picture: Image.Image, _: Rng) -> Image.Image:
    return placed(picture, written("stockphoto", "#ffffff90"), 0.8, np.full(2, 0.5))


def dot(picture: Image.Image, rng: Rng) -> Image.Image:
    sticker = Image.new("RGBA", (100, 100))
    ImageDraw.Draw(sticker).ellipse((0, 0, 99, 99), "#ff20c0")
    return placed(picture, sticker, 0.18, rng.random(2))


def backdrop(picture: Image.Image, rng: Rng) -> Image.Image:
    """A checked cloth takes the place of all but an oval in the middle."""
    checks = np.indices(picture.size[::-1]) // (min(picture.size) // rng.integers(8, 14)) % 2
    cloth = ImageOps.colorize(Image.fromarray(np.uint8(127 * checks.sum(0))), "white", "#b02030")
    oval = Image.radial_gradient("L").point(lambda far: 255 * (far < 150)).resize(picture.size)
    return Image.composite(picture, cloth, oval)


# The audit was developed on the first seven, and on the shared note.
FAULTS = {
    "stamp on 70%": Fault(stamp, 0.7),
    "moving stamp": Fault(lambda picture, rng: stamp(picture, rng, True)),
    "border": Fault(border),
    "cast": Fault(lambda p, _: Image.blend(p, Image.new("RGB", p.size, "#8030ff"), 0.3)),
    "blur": Fault(lambda p, _: p.filter(ImageFilter.GaussianBlur(min(p.size) / 60))),
    "varying text": Fault(varying_text),
    "shared logo": Fault(logo, classes=2),
    "price tag": Fault(price_tag),
    "date in any corner": Fault(date, 0.8),
    "shared note": Fault(scribble, classes=2),
    "ruler": Fault(ruler),
    "watermark": Fault(watermark),
    "pink dot": Fault(dot),
    "backdrop": Fault(backdrop),
}
