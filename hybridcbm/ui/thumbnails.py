"""Pictures inside the HTML itself, so that no file has to be served. They carry no EXIF."""

import base64
import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps

from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture

_HEAT_SIDE, _COLD_SHARE = 448, 0.6


def thumbnail(picture: Picture, side: int) -> str:
    image = load_picture(picture).copy()
    image.thumbnail((side, side))
    return data_url(image, "JPEG")


@lru_cache(maxsize=1024)
def small(picture: Picture | None, side: int = 128) -> str:
    """Empty if the picture has been moved since training."""
    try:
        return "" if picture is None else thumbnail(picture, side)
    except UnreadablePicture:
        return ""


def data_url(image: Image.Image, kind: str) -> str:
    image.info.clear()
    image.save(buffer := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def heat_picture(picture: Image.Image, heat: np.ndarray, side: int = _HEAT_SIDE) -> str:
    """The hottest regions keep their light and take a glow, and the rest is dimmed."""
    low = np.quantile(heat, _COLD_SHARE)
    strength = ((heat - low) / max(heat.max() - low, 1e-12) * 1.5).clip(0, 1)
    image = ImageOps.contain(picture, (side, side))
    mask = Image.fromarray((255 * strength).astype(np.uint8)).resize(
        image.size, Image.Resampling.BICUBIC
    )
    dim = image.convert("L").point(lambda level: level // 3).convert("RGB")
    glowing = Image.blend(image, Image.new("RGB", image.size, "#ffe600"), 0.3)
    return data_url(Image.composite(glowing, dim, mask), "JPEG")
