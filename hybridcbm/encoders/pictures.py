"""From a picture's file to the pixels that an encoder sees.

Exports carry this file, so it needs no torch, and is valid in Python 3.10.
"""

import base64
import io
import math
import os
import random
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, UnidentifiedImageError

from hybridcbm import limits
from hybridcbm.errors import HybridCBMError, first_line

with suppress(ImportError):  # An exported model may run with Pillow alone.
    from pillow_heif import register_heif_opener

    register_heif_opener()
# Pillow would refuse a 200-megapixel phone photo before it could be scaled down. It warns above
# this count and refuses above twice as many, where `_within_limits` has the product's own limits.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.JPEG_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Far more than any encoder sees. A larger JPEG is decoded at a fraction of its size.
AMPLE_SIDE = 1024
# A picture in a grid, and one that is looked at or altered: twice what the default encoder sees.
PREVIEW_SIDE, PICTURE_SIDE = 160, 448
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


def jpeg_bytes(picture: Image.Image, side: int = AMPLE_SIDE, quality: int = 90) -> bytes:
    """The picture as a JPEG of at most this `side`, without a camera's notes of time and place."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.info.clear()
    small.save(file, "JPEG", quality=quality)
    return file.getvalue()


def data_url(picture: Image.Image, side: int = PICTURE_SIDE) -> str:
    """The picture as an address that holds it."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes(picture, side, 85)).decode()}"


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
        most = f"{limits.OTHER_PIXELS:,}, or {limits.JPEG_PIXELS:,} for a JPEG"
        return f"it has more pixels than the limit of {most}"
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
    image = _within_limits(JpegImagePlugin.JpegImageFile(file), limits.JPEG_PIXELS)
    image.draft(None, (side, side))
    image.load()
    return image


def _within_limits(image: Image.Image, pixels: int) -> Image.Image:
    limits.require_at_most(image.width * image.height, pixels, "pixels", "it")
    if max(image.size) > limits.ELONGATION * min(image.size):
        raise HybridCBMError(f"it is over {limits.ELONGATION} times as long as it is wide")
    return image


# From any colour mode to upright RGB.


_DEEP_WHITE, _MID_GREY = 65535, 0.5
# Of a dim picture's darkest level, this much is taken for the sensor's offset.
_OFFSET_SHARE = 0.75
# By EXIF's orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OF_THE_PIXELS = ("icc_profile", "transparency")


def upright_rgb(image: Image.Image) -> Image.Image:
    """An upright copy in RGB, with any transparency laid on white."""
    is_twelve_bit = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
    image = _upright(image)
    if is_deep_grey(image):
        white = 1 if image.mode == "F" else 4095 if is_twelve_bit else _DEEP_WHITE
        image = _eight_bit(image, white)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _as_printed(image, profile)
    if image.has_transparency_data:
        front, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """A copy. Pillow's own function also rewrites the other tags, and fails on a mistyped one."""
    image.load()
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # The parser raises all manner of things on a broken header.
        turn = None
    if turn is None:
        return image.copy()
    turned = image.transpose(turn)
    # Without its metadata, it is not turned a second time.
    turned.info = {key: own for key, own in image.info.items() if key in _OF_THE_PIXELS}
    return turned


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _eight_bit(image: Image.Image, white: int) -> Image.Image:
    """Deep grey in 8 bits, which plain conversion would clip. Stray levels widen the range."""
    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    lowest, highest = min(float(levels.min()), 0), max(float(levels.max()), white)
    levels -= lowest
    levels *= _DEEP_WHITE / (highest - lowest)
    deep = levels.round(out=levels).clip(0, _DEEP_WHITE, out=levels).astype(np.uint16)
    shares = np.bincount(deep.ravel(), minlength=_DEEP_WHITE + 1) / deep.size
    return Image.fromarray((255 * _tones(shares)).round().astype(np.uint8)[deep])


def _tones(shares: np.ndarray) -> np.ndarray:
    """The brightness, from 0 to 1, of each 16-bit level, given its share of the pixels.

    Microscopes and scanners often use a sliver of their range, which would show as black. Such a
    picture is lifted to the mean that it has on a logarithmic scale. That mean rises smoothly with
    every pixel, so pictures from one camera keep their order of brightness.
    """
    levels = np.arange(len(shares))
    linear = levels / _DEEP_WHITE
    mean = shares @ linear
    wanted_mean = _MID_GREY * shares @ np.log1p(levels) / np.log1p(_DEEP_WHITE)
    if mean >= wanted_mean:
        return linear
    darkest = linear[np.searchsorted(shares.cumsum(), 0.001)]
    signal = (linear - _OFFSET_SHARE * darkest * (1 - mean / wanted_mean)).clip(min=0)
    low, high = 1.0, float(_DEEP_WHITE)
    for _ in range(20):  # A search by halves for the gain that gives the wanted mean.
        gain = (low * high) ** 0.5
        tones = gain * signal / (1 + (gain - 1) * signal)  # It bends, so highlights do not clip.
        low, high = (gain, high) if shares @ tones < wanted_mean else (low, gain)
    return tones


def _as_printed(image: Image.Image, profile: bytes) -> Image.Image:
    screen = ImageCms.createProfile("sRGB")
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.profileToProfile(image, source, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image  # The plain formula is near enough.


# Thumbnails, sketches and tiles.


_LEAST_SIDE, _SAMPLE = 112, 61


def is_thumbnail(picture: Picture) -> bool:
    """Whether it is so small that it has no parts to look at."""
    # A long, narrow picture may still have plenty to see along its length.
    width, height = load_picture(picture, _LEAST_SIDE).size
    return width * height < _LEAST_SIDE**2


def are_thumbnails(pictures: Sequence[Picture]) -> bool:
    """Whether most are. A sample by lot stands for all, so no order of the files can mislead."""
    verdicts = []
    for picture in random.Random(0).sample(list(pictures), min(len(pictures), _SAMPLE)):
        with suppress(UnreadablePicture):  # It is reported when it is embedded.
            verdicts.append(is_thumbnail(picture))
    return 2 * sum(verdicts) > len(verdicts)


SKETCH_SIDE = 24
SKETCH_BYTES = SKETCH_SIDE * SKETCH_SIDE


def sketch(picture: Image.Image) -> np.ndarray:
    """A tiny grey copy, row by row, by which resized and altered versions are recognised."""
    # A box filter is jagged on thumbnails, so that a resized one would get another sketch.
    small = picture.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small).ravel()


# Neighbours share this much of their side, so that a thing on one's border is inside the other.
_OVERLAP = 0.15


def tile_boxes(size: tuple[int, int], count: int) -> np.ndarray:
    """Rows of left, top, right and bottom shares, with `count` along the picture's longer side.

    A tile is square, unless the picture is too narrow for that.
    """
    side = max(size) / (count - (count - 1) * _OVERLAP)

    def along(length: int) -> list[tuple[float, float]]:
        share = min(1, side / length)
        steps = math.ceil((1 - share) / (share * (1 - _OVERLAP)) - 0.1)
        if steps < 1:
            return [(0, 1)]
        return [(start, start + share) for start in np.linspace(0, 1 - share, steps + 1).tolist()]

    across, down = map(along, size)
    boxes = [(left, top, right, bottom) for top, bottom in down for left, right in across]
    return np.array(boxes, np.float32)


def tile_edges(size: tuple[int, int], count: int) -> list[list[int]]:
    """`tile_boxes` in pixels."""
    return np.round(tile_boxes(size, count) * (size * 2)).astype(int).tolist()


def load_tiles(picture: Picture, count: int) -> tuple[list[Image.Image], np.ndarray]:
    """A picture's tiles and their boxes. Each is made square, so that no encoder crops it."""
    image = load_picture(picture, side_for(count))
    tiles = map(image.crop, tile_edges(image.size, count))  # type: ignore[arg-type]
    return [tile.resize((max(tile.size),) * 2) for tile in tiles], tile_boxes(image.size, count)


def side_for(count: int) -> int:
    """The size at which to decode a picture that is read in so many tiles."""
    return count * AMPLE_SIDE // 2


# An encoder's resizing, without its library.


class Preprocessing(NamedTuple):
    """How a picture becomes an encoder's input.

    The short side is scaled to `shortest` and the middle cut out, or else all is squashed.
    Libraries round the cut's corner and the filter otherwise, and a probability can show it.
    """

    width: int
    height: int
    shortest: int | None
    rounds_corner: bool
    resample: int
    like_torchvision: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, image: Image.Image) -> np.ndarray:
        """The encoder's input, 3 by height by width."""
        width, height = self.scaled_size(image.size)
        if self.like_torchvision:
            across = _resized(np.asarray(image).swapaxes(0, 1), width, self.resample)
            levels = _resized(across.swapaxes(0, 1), height, self.resample)
        else:
            levels = np.asarray(image.resize((width, height), self.resample))
        return self.normalised(self.middle(levels))

    def normalised(self, levels: np.ndarray) -> np.ndarray:
        """The input for these bytes, which are height by width by 3."""
        return ((levels / 255 - self.mean) / self.std).astype(np.float32).transpose(2, 0, 1)

    def scaled_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height to which a picture is scaled, before its middle is cut out."""
        if not self.shortest:
            return self.width, self.height
        return int(self.shortest * size[0] / min(size)), int(self.shortest * size[1] / min(size))

    def middle(self, levels: np.ndarray) -> np.ndarray:
        """What is kept of a scaled picture, which is height by width by 3."""
        top, left = (
            round(spare / 2) if self.rounds_corner else spare // 2
            for spare in (levels.shape[0] - self.height, levels.shape[1] - self.width)
        )
        return levels[top : top + self.height, left : left + self.width]


def _resized(levels: np.ndarray, count: int, resample: int) -> np.ndarray:
    """Along the first axis: Pillow's filter, with its weights rounded to 16 bits."""
    scale = len(levels) / count
    centres = scale * (np.arange(count)[:, None] + 0.5)
    # Only the rows within the filter's reach are looked at, or a long picture would take gigabytes.
    reach = math.ceil(2 * max(scale, 1))
    rows = centres.astype(int) + np.arange(-reach, reach + 1)
    x = np.abs(rows + 0.5 - centres) / max(scale, 1)
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, -0.5 * (x - 1) * (x - 2) ** 2 * (x < 2))
    weights = cubic if resample == Image.Resampling.BICUBIC else (1 - x).clip(min=0)
    weights *= (rows >= 0) & (rows < len(levels))
    weights /= weights.sum(1, keepdims=True)
    one = 2 ** next((n for n in range(22) if weights.max() * 2 ** (n + 1) + 0.5 >= 2**15), 22)
    weights = np.trunc(weights * one + np.copysign(0.5, weights))
    resized = np.empty((count, *levels.shape[1:]), np.uint8)
    for at, near in enumerate(rows.clip(0, len(levels) - 1)):
        resized[at] = np.floor(np.tensordot(weights[at], levels[near], 1) / one + 0.5).clip(0, 255)
    return resized
