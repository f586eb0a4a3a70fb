"""Colour casts, blur, surroundings, size and format: what holds for a picture as a whole."""

import colorsys
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from scipy import ndimage

from hybridcbm.audit.suspects import WHOLE, Put, Suspect, box_mask, pasted
from hybridcbm.encoders.pictures import Picture, load_picture, open_picture

_SIDE, _RIM = 224, 0.12
_MOST_OF_CLASS, _RARE_IN_OTHERS = 0.6, 0.93
_BLURS, _GRAINS = (0.5, 1, 1.5, 2, 3, 4, 6), (4, 8, 14, 22, 35)
_AROUND = ImageOps.invert(box_mask((_RIM, _RIM, 1 - _RIM, 1 - _RIM)))


@dataclass(frozen=True, eq=False)
class Sample:
    """A picture, shrunk if it is large, and what was measured on its file."""

    picture: Image.Image
    size: tuple[int, int]
    format: str
    traits: dict[str, np.ndarray]


def sample_of(file: Picture, most_pixels_a_side: int) -> Sample:
    picture = load_picture(file)
    size, kind, coarseness = picture.size, "", 0.0
    if not isinstance(file, Image.Image):
        with open_picture(file) as source:
            is_jpeg = source.read(2) == b"\xff\xd8"
            source.seek(0)
            tables = JpegImageFile(source).quantization if is_jpeg else {}
        kind = "JPEG" if is_jpeg else Path(str(file)).suffix[1:].upper()
        coarseness = float(np.mean(tables.get(0, 0)))
    picture = picture.copy()
    picture.thumbnail((most_pixels_a_side, most_pixels_a_side))
    small = np.asarray(picture.resize((64, 64)), np.float32)
    ends = np.percentile(small, (3, 97), (0, 1))
    traits = {
        "ends": ends,
        "cast": (ends - ends.mean(1, keepdims=True)).ravel(),
        "exposure": ends.mean(1),
        "grey": np.log1p([np.ptp(small, axis=2).mean()]),
        "detail": np.array([_detail(picture)]),
        "rim": np.median(small[np.asarray(_AROUND.resize((64, 64))) > 127], 0),
        "size": np.log(size),
        "format": np.log1p([coarseness]),
    }
    return Sample(picture, size, kind, traits)


def traits(own: Sequence[Sample], others: Sequence[Sample]) -> Iterator[Suspect]:
    for name, (least_gap, describe) in _TRAITS.items():
        ours, theirs = (np.array([each.traits[name] for each in some]) for some in (own, others))
        gap = np.median(ours, 0) - np.median(theirs, 0)
        showing = np.flatnonzero(ours @ gap > np.quantile(theirs @ gap, _RARE_IN_OTHERS)).tolist()
        if np.linalg.norm(gap) < least_gap or len(showing) < max(3, _MOST_OF_CLASS * len(own)):
            continue
        if found := describe([own[at] for at in showing], others, gap):
            undo = _levels(others, own) if name in ("cast", "exposure") else None
            yield Suspect(found[0], found[1], dict.fromkeys(showing, WHOLE), found[2], undo)


Found = tuple[str, str, Put] | None
"""The kind, the description, and how to put it on a picture."""
Samples = Sequence[Sample]


def _usual(samples: Samples, name: str) -> np.ndarray:
    return np.median([each.traits[name] for each in samples], 0)


def _detail(picture: Image.Image) -> float:
    """How sharp the sharpest edges are, whatever their contrast."""
    grey = np.asarray(picture.resize((_SIDE, _SIDE)).convert("L"), np.float32)
    gaps = (np.abs(grey - ndimage.gaussian_filter(grey, reach)) for reach in (1.2, 8))
    fine, coarse = (np.percentile(each, 99) + 0.3 for each in gaps)
    return float(np.log(fine / coarse))


def _levels(own: Samples, others: Samples) -> Put:
    """Stretch each channel from the others' darkest and lightest to the class's."""
    old, new = (8 * np.round(_usual(some, "ends") / 8) for some in (others, own))
    gain = (new[1] - new[0]) / np.maximum(old[1] - old[0], 8)
    levels = np.arange(256)[:, None]
    change = (levels - old[0]) * gain + new[0] - levels

    def put(host: Image.Image, rng: np.random.Generator) -> Image.Image:
        # The estimate is rough, so its strength is varied.
        table = (levels + rng.uniform(0.7, 1.3) * change).clip(0, 255).T.astype(int)
        return host.point(table.ravel().tolist())

    return put


def _cast(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    shift = gap.reshape(2, 3).sum(0)
    hue = colorsys.rgb_to_hsv(*(shift - shift.min() + 1))[0]
    name = ("red", "yellow", "green", "cyan", "blue", "purple")[round(6 * hue) % 6]
    return "colour cast", f"a {name} colour cast", _levels(own, others)


def _exposure(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    text = "darker pictures" if gap.sum() < 0 else "lighter pictures"
    return "exposure", text, _levels(own, others)


def _grey(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    if _usual(own, "grey")[0] > np.log1p(6):
        return None
    return (
        "colour cast",
        "pictures with no colour",
        lambda host, _: host.convert("L").convert("RGB"),
    )


def _blur_or_grain(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    def blurred(radius: float) -> Put:
        return lambda host, _: host.filter(
            ImageFilter.GaussianBlur(radius * min(host.size) / _SIDE)
        )

    def grainy(spread: float) -> Put:
        def put(host: Image.Image, rng: np.random.Generator) -> Image.Image:
            noisy = np.asarray(host) + rng.normal(0, spread, (host.height, host.width, 3))
            return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))

        return put

    def miss(put: Put) -> float:
        made = [_detail(put(each.picture, np.random.default_rng(0))) for each in others[:8]]
        return abs(np.median(made) - _usual(own, "detail")[0])

    if gap[0] < 0:
        return "blur", "blurred pictures", min(map(blurred, _BLURS), key=miss)
    return "grain", "grainy pictures", min(map(grainy, _GRAINS), key=miss)


def _rim(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    def put(host: Image.Image, rng: np.random.Generator) -> Image.Image:
        return pasted(host, own[int(rng.integers(len(own)))].picture, _AROUND)

    return "background", "what lies around the edges", put


def _size(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    width, height = np.median([each.size for each in own], 0).astype(int).tolist()
    kept = own[0].picture.size
    return "size", f"a size of about {width} by {height} pixels", lambda host, _: host.resize(kept)


def _format(own: Samples, others: Samples, gap: np.ndarray) -> Found:
    kind, coarseness = own[0].format, np.expm1(_usual(own, "format")[0])
    # The standard table's mean is 57.6, and it is scaled as libjpeg does.
    scale = max(100 * coarseness / 57.6, 1)
    quality = round(np.clip(5000 / scale if scale > 100 else 100 - scale / 2, 1, 100))

    def put(host: Image.Image, _: object) -> Image.Image:
        host.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file).convert("RGB")

    return (
        "format",
        f"JPEG files of quality about {quality}" if kind == "JPEG" else f"{kind} files",
        put,
    )


# Each with the least gap, in its own unit, that is worth a trial.
_TRAITS = {
    "cast": (25, _cast),
    "exposure": (45, _exposure),
    "grey": (0.7, _grey),
    "detail": (0.3, _blur_or_grain),
    "rim": (50, _rim),
    "size": (0.25, _size),
    "format": (0.4, _format),
}
