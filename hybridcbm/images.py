"""The one picture loader, shared by training, the command line and the app."""

import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hybridcbm.errors import HybridCBMError, first_line

Picture = Image.Image | str | os.PathLike[str]


def load_picture(picture: Picture) -> Image.Image:
    """Return the picture upright and in RGB, with any transparency laid on white."""
    try:
        if isinstance(picture, Image.Image):
            return _upright_rgb(picture)
        with Image.open(picture) as opened:
            return _upright_rgb(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise unreadable(picture, error) from error


def unreadable(picture: Picture, error: Exception) -> HybridCBMError:
    known = not isinstance(error, UnidentifiedImageError)
    cause = first_line(error) if known else "it is empty, damaged or not in a supported format"
    return HybridCBMError(f"Cannot read the picture {picture}: {cause}.")


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Plain conversion clips deep grey to white. Sensors fill 12 bits or all 16.
        levels = np.asarray(image).astype(np.float32)
        top = next((top for top in (255, 4095, 65535) if levels.max() <= top), levels.max())
        image = Image.fromarray((levels * (255 / top)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
