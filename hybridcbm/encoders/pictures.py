"""The one picture loader, shared by training, the command line and the app."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from hybridcbm import limits
from hybridcbm.errors import HybridCBMError, first_line

register_heif_opener()
# Pillow opens more, but some of those run other programs, and none comes from a camera.
_FORMATS = ("PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "PPM", "JPEG2000")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"} | {
    suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS
}
# Far more than any encoder looks at.
_ENOUGH_PIXELS_A_SIDE = 1024
_DARK = 64


@dataclass(frozen=True, eq=False, slots=True)
class Packed:
    """A picture inside a zip or a table. It is read from there, and never unpacked to disk."""

    name: str
    read: Callable[[], bytes]

    def __str__(self) -> str:
        return self.name


Picture = Image.Image | str | os.PathLike[str] | Packed
PICTURE_TYPES = (Image.Image, str, os.PathLike, Packed)


class UnreadablePicture(HybridCBMError):
    def __init__(self, picture: object, cause: str) -> None:
        super().__init__(str(picture), cause)
        self.cause = cause

    def __str__(self) -> str:
        return "Cannot read the picture {}: {}.".format(*self.args)


def load_picture(picture: Picture) -> Image.Image:
    """Return the first frame, upright and in RGB, with any transparency laid on white."""
    try:
        if isinstance(picture, Image.Image):
            return _upright_rgb(_within_limits(picture, limits.JPEG_PIXELS))
        with open_picture(picture) as file:
            return _upright_rgb(_opened(file))
    except UnreadablePicture:
        raise
    except Exception as error:  # Decoders raise all manner of things on damaged files.
        raise UnreadablePicture(picture, _cause(error)) from error


def open_picture(picture: str | os.PathLike[str] | Packed) -> BinaryIO:
    try:
        if isinstance(picture, Packed):
            return io.BytesIO(picture.read())
        limits.require_at_most(Path(picture).stat().st_size, limits.PICTURE_BYTES, "bytes", "it")
        return Path(picture).open("rb")
    except (OSError, ValueError) as error:
        raise UnreadablePicture(picture, first_line(error)) from error


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, damaged or not in a supported format"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {limits.OTHER_PIXELS:,}"
    return first_line(error)


def _opened(file: BinaryIO) -> Image.Image:
    is_jpeg = file.read(3) == b"\xff\xd8\xff"
    file.seek(0)
    if not is_jpeg:
        return _within_limits(Image.open(file, formats=_FORMATS), limits.OTHER_PIXELS)
    # Image.open would refuse a 200-megapixel phone photo before it could be scaled down.
    image = _within_limits(JpegImagePlugin.JpegImageFile(file), limits.JPEG_PIXELS)
    image.draft(None, (_ENOUGH_PIXELS_A_SIDE, _ENOUGH_PIXELS_A_SIDE))
    return image


def _within_limits(image: Image.Image, pixels: int) -> Image.Image:
    limits.require_at_most(image.width * image.height, pixels, "pixels", "it")
    if max(image.size) > limits.ELONGATION * min(image.size):
        raise HybridCBMError(f"it is over {limits.ELONGATION} times as long as it is wide")
    return image


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _as_printed(image, profile)
    if image.has_transparency_data:
        front, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Plain conversion clips deep grey to white. Sensors fill 12 bits or all 16."""
    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    tops = (1, 255, 4095, 65535) if image.mode == "F" else (255, 4095, 65535)
    levels *= 255 / next((top for top in tops if levels.max() <= top), levels.max())
    # Microscopes and scanners often use a sliver of their range, which would show as black.
    low, high = np.percentile(levels, [0.1, 99.9])
    if low < high < _DARK:
        levels -= low
        levels *= 255 / (high - low)
    return Image.fromarray(levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8))


def _as_printed(image: Image.Image, profile: bytes) -> Image.Image:
    screen = ImageCms.createProfile("sRGB")
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.profileToProfile(image, source, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image  # The plain formula is near enough.
