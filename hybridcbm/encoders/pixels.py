"""From a picture to an encoder's input. Exported models carry this file, so it needs no torch."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms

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


class Preprocessing(NamedTuple):
    """The short side is scaled to `shortest` and the middle cut out, or else all is squashed.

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
        pixels = (self.middle(levels) / 255 - self.mean) / self.std
        return pixels.astype(np.float32).transpose(2, 0, 1)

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


def upright_rgb(image: Image.Image) -> Image.Image:
    """Any transparency is laid on white."""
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
    """Plain conversion clips deep grey to white. Levels outside 0 to `white` widen the range."""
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
