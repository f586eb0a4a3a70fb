"""The one picture loader, shared by training, the command line, the app and exported models."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from hybridcbm import limits
from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.encoders.pixels import is_deep_grey, upright_rgb
from hybridcbm.errors import HybridCBMError, first_line

with suppress(ImportError):  # An exported model may run with Pillow alone.
    from pillow_heif import register_heif_opener

    register_heif_opener()
# Pillow opens more, but some of those run other programs, and none comes from a camera.
_FORMATS = ("PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "PPM", "JPEG2000")
_DEEP_GREY_FORMATS = ("PNG", "HEIF", "TIFF", "PPM", "JPEG2000")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"} | {
    suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS
}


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


def load_picture(picture: Picture, side: int = AMPLE_SIDE) -> Image.Image:
    """The first frame, upright and in RGB. A large JPEG is decoded smaller, down to `side`."""
    try:
        if isinstance(picture, Image.Image):
            return upright_rgb(_within_limits(picture, limits.JPEG_PIXELS))
        with open_picture(picture) as file:
            return upright_rgb(_opened(file, side))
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


def holds_deep_grey(file: BinaryIO) -> bool:
    """Whether it is a grey picture of more than 8 bits. Only its header is read."""
    try:
        return is_deep_grey(Image.open(file, formats=_DEEP_GREY_FORMATS))
    except Exception:  # It is of another format, or damaged, which loading it will report.
        return False


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, damaged or not in a supported format"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {limits.OTHER_PIXELS:,}"
    return first_line(error)


def _opened(file: BinaryIO, side: int) -> Image.Image:
    is_jpeg = file.read(3) == b"\xff\xd8\xff"
    file.seek(0)
    if not is_jpeg:
        installed = [kind for kind in _FORMATS if kind in Image.OPEN]
        return _within_limits(Image.open(file, formats=installed), limits.OTHER_PIXELS)
    try:
        return _jpeg(file, side)
    except OSError:
        # If only the end marker is missing, nothing that comes before ours changes the picture.
        file.seek(0)
        content = file.read().removesuffix(b"\xff")
        ended, padded = (
            _jpeg(io.BytesIO(content + filler + b"\xff\xd9"), side) for filler in (b"", b"U" * 64)
        )
        if ended.tobytes() != padded.tobytes():
            raise
        return ended


def _jpeg(file: BinaryIO, side: int) -> Image.Image:
    # Image.open would refuse a 200-megapixel phone photo before it could be scaled down.
    image = _within_limits(JpegImagePlugin.JpegImageFile(file), limits.JPEG_PIXELS)
    image.draft(None, (side, side))
    image.load()
    return image


def _within_limits(image: Image.Image, pixels: int) -> Image.Image:
    limits.require_at_most(image.width * image.height, pixels, "pixels", "it")
    if max(image.size) > limits.ELONGATION * min(image.size):
        raise HybridCBMError(f"it is over {limits.ELONGATION} times as long as it is wide")
    return image
