"""Suspects that have no place: colour casts, exposure, blur, grain, size and format."""

import colorsys
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from PIL.JpegImagePlugin import JpegImageFile
from scipy import ndimage

from hybridcbm.budgets import PICTURE_SIDE
from hybridcbm.encoders.pictures import Picture, load_picture, open_picture
from hybridcbm.workbench.audit.study import Alter, Photo, Study
from hybridcbm.workbench.audit.suspects import FEWEST_PICTURES, STANDS_OUT, Suspect

_SEEN_SIDE = PICTURE_SIDE // 2
_EVERYWHERE = np.ones((1, 1), bool)
Traits = dict[str, np.ndarray]


class _Change(NamedTuple):
    kind: str
    description: str
    put: Alter
    undo: Alter | None = None


@dataclass(frozen=True, eq=False)
class _Contrast:
    """The usual traits of a class and of the others, and a few of the others' pictures."""

    own: Traits
    others: Traits
    hosts: Callable[[], list[Photo]]

    def gap(self, name: str) -> np.ndarray:
        return self.own[name] - self.others[name]


def trait_suspects(study: Study) -> Iterator[Suspect]:
    pictures, measured = study.pictures, []
    for row in range(len(pictures)):
        study.embedder.progress("Measuring colour, sharpness and size", row, len(pictures))
        measured.append(_traits_of(pictures.file(row)))
    study.embedder.progress("Measuring colour, sharpness and size", 1, 1)
    traits = {name: np.array([each[name] for each in measured]) for name in measured[0]}
    for label in np.unique(pictures.labels).tolist():
        yield from _of_class(study, traits, label)


def _of_class(study: Study, traits: Traits, label: int) -> Iterator[Suspect]:
    is_own = study.pictures.labels == label
    hosts = study.in_turn[~is_own[study.in_turn]][:8]
    for name, (least_gap, describe) in _KINDS.items():
        values = traits[name]
        gap = np.median(values[is_own], 0) - np.median(values[~is_own], 0)
        shows = is_own & (values @ gap > np.quantile(values[~is_own] @ gap, STANDS_OUT))
        is_usual = shows.sum() >= max(FEWEST_PICTURES, 0.6 * is_own.sum())
        if np.linalg.norm(gap) < least_gap or not is_usual:
            continue
        contrast = _Contrast(
            {key: np.median(own[shows], 0) for key, own in traits.items()},
            {key: np.median(own[~is_own], 0) for key, own in traits.items()},
            lambda: [study.photo(study.pictures, row) for row in hosts],
        )
        if change := describe(contrast):
            cells = dict.fromkeys(np.flatnonzero(shows).tolist(), _EVERYWHERE)
            hide = dict.fromkeys(cells, change.undo) if change.undo else {}
            yield Suspect(change.kind, change.description, (label,), cells, change.put, hide)


def _traits_of(file: Picture) -> Traits:
    picture, coarseness = load_picture(file, PICTURE_SIDE), 0.0
    size = picture.size
    if not isinstance(file, Image.Image):
        with open_picture(file) as source:
            if source.read(2) == b"\xff\xd8":
                source.seek(0)
                header = JpegImageFile(source)
                size, coarseness = header.size, float(np.mean(header.quantization.get(0, 0)))
    small = np.asarray(picture.resize((64, 64)), np.float32)
    ends = np.percentile(small, (3, 97), (0, 1))
    return {
        "ends": ends,
        "cast": (ends - ends.mean(1, keepdims=True)).ravel(),
        "exposure": ends.mean(1),
        "colourfulness": np.log1p([np.ptp(small, axis=2).mean()]),
        "sharpness": np.array([_sharpness(picture)]),
        "size": np.log(size),
        "format": np.log1p([coarseness]),
    }


def _sharpness(picture: Image.Image) -> float:
    """How sharp the sharpest edges are, whatever their contrast."""
    grey = np.asarray(picture.convert("L").resize((_SEEN_SIDE, _SEEN_SIDE)), np.float32)
    gaps = (np.abs(grey - ndimage.gaussian_filter(grey, reach)) for reach in (1.2, 8))
    fine, coarse = (np.percentile(each, 99) + 0.3 for each in gaps)
    return float(np.log(fine / coarse))


def _levels(old: Traits, new: Traits) -> Alter:
    """Stretches each channel from the old darkest and lightest levels to the new."""
    gain = np.diff(new["ends"], axis=0)[0] / np.diff(old["ends"], axis=0)[0].clip(min=8)
    levels = np.arange(256)[:, None]
    change = (levels - old["ends"][0]) * gain + new["ends"][0] - levels

    def put(host: Photo, rng: np.random.Generator) -> Image.Image:
        # The estimate is rough, so its strength is varied.
        table = (levels + rng.uniform(0.7, 1.3) * change).clip(0, 255).T.astype(int)
        return host.image.point(table.ravel().tolist())

    return put


def _by_levels(kind: str, description: str, contrast: _Contrast) -> _Change:
    own, others = contrast.own, contrast.others
    return _Change(kind, description, _levels(others, own), _levels(own, others))


def _cast(contrast: _Contrast) -> _Change:
    shift = contrast.gap("cast").reshape(2, 3).sum(0)
    hue = colorsys.rgb_to_hsv(*(shift - shift.min() + 1))[0]
    name = ("red", "yellow", "green", "cyan", "blue", "purple")[round(6 * hue) % 6]
    return _by_levels("colour cast", f"a {name} colour cast", contrast)


def _exposure(contrast: _Contrast) -> _Change:
    word = "darker" if contrast.gap("exposure").sum() < 0 else "lighter"
    return _by_levels("exposure", f"{word} pictures", contrast)


def _no_colour(contrast: _Contrast) -> _Change | None:
    def put(host: Photo, _: object) -> Image.Image:
        return host.image.convert("L").convert("RGB")

    is_grey = np.expm1(contrast.own["colourfulness"][0]) < 6
    return _Change("colour cast", "pictures with no colour", put) if is_grey else None


def _blurred(radius: float) -> Alter:
    return lambda host, _: host.image.filter(
        ImageFilter.GaussianBlur(radius * min(host.image.size) / _SEEN_SIDE)
    )


def _grainy(spread: float) -> Alter:
    def put(host: Photo, rng: np.random.Generator) -> Image.Image:
        pixels = np.asarray(host.image)
        noisy = pixels + rng.normal(0, spread, pixels.shape)
        return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))

    return put


def _blur_or_grain(contrast: _Contrast) -> _Change:
    hosts = contrast.hosts()

    def closest(tried: Sequence[Alter]) -> Alter:
        def miss(put: Alter) -> float:
            made = [_sharpness(put(host, np.random.default_rng(0))) for host in hosts]
            return abs(np.median(made) - contrast.own["sharpness"][0])

        return min(tried, key=miss)

    if contrast.gap("sharpness")[0] < 0:
        radii = np.geomspace(0.5, 6, 7).tolist()
        return _Change("blur", "blurred pictures", closest([*map(_blurred, radii)]))
    return _Change("grain", "grainy pictures", closest([*map(_grainy, np.geomspace(4, 35, 5))]))


def _size(contrast: _Contrast) -> _Change:
    width, height = np.exp(contrast.own["size"]).round().astype(int).tolist()
    scale = min(1, PICTURE_SIDE / max(width, height))
    size = max(1, round(scale * width)), max(1, round(scale * height))
    description = f"a size of about {width} by {height} pixels"
    return _Change("size", description, lambda host, _: host.image.resize(size))


def _format(contrast: _Contrast) -> _Change | None:
    """Finer files cannot be made of coarser ones, so only coarser ones are tried."""
    if contrast.gap("format")[0] < 0:
        return None
    # The standard table's mean is 57.6, and it is scaled as libjpeg does.
    scale = max(100 * np.expm1(contrast.own["format"][0]) / 57.6, 1)
    quality = round(np.clip(5000 / scale if scale > 100 else 100 - scale / 2, 1, 100))

    def put(host: Photo, _: object) -> Image.Image:
        host.image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file).convert("RGB")

    return _Change("format", f"JPEG files of quality about {quality}", put)


# Each with the least gap that is worth a trial: in levels of 255 for the first two, else in logs.
_KINDS: dict[str, tuple[float, Callable[[_Contrast], _Change | None]]] = {
    "cast": (25, _cast),
    "exposure": (45, _exposure),
    "colourfulness": (0.7, _no_colour),
    "sharpness": (0.3, _blur_or_grain),
    "size": (0.25, _size),
    "format": (0.4, _format),
}
