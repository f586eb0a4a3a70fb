"""Suspects that have no place: colour casts, exposure, blur, grain, size and format."""

import colorsys
import io
from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image, ImageFilter
from PIL.JpegImagePlugin import JpegImageFile
from scipy import ndimage

from hybridcbm.encoders.pictures import PICTURE_SIDE, Picture, load_picture, open_picture
from hybridcbm.workbench.audit.checks import STANDS_OUT
from hybridcbm.workbench.audit.study import FEWEST_PICTURES, Alter, Photo, Study, Suspect

_SEEN_SIDE = PICTURE_SIDE // 2
# The least gap that is worth a trial: in levels of 255 for the first two, and else in logs.
_LEAST_GAPS = {
    "cast": 25,
    "exposure": 45,
    "colourfulness": 0.7,
    "sharpness": 0.3,
    "size": 0.25,
    "coarseness": 0.4,
}
Traits = dict[str, np.ndarray]


def trait_suspects(study: Study) -> Iterator[Suspect]:
    """A suspect for each trait in which most of a class's photos stand out from the others."""
    photos = study.track("Measuring colour, sharpness and size", study.photos)
    measured = [_measure(photo.row.file(0)) for photo in photos]
    traits = {name: np.array([row[name] for row in measured]) for name in measured[0]}

    def usual(is_among: np.ndarray) -> Traits:
        return {name: np.median(values[is_among], 0) for name, values in traits.items()}

    for label in study.by_class:
        is_own = study.pictures.labels == label
        own, others = usual(is_own), usual(~is_own)
        for name, least_gap in _LEAST_GAPS.items():
            gap = own[name] - others[name]
            along = traits[name] @ gap
            shows = is_own & (along > np.quantile(along[~is_own], STANDS_OUT))
            is_common = shows.sum() >= max(FEWEST_PICTURES, 0.6 * is_own.sum())
            if is_common and np.linalg.norm(gap) >= least_gap:
                cells = {study.photos[row]: np.ones((1, 1), bool) for row in shows.nonzero()[0]}
                hosts = study.others([label], 8)
                for kind, description, put, hide in _imitate(name, usual(shows), others, hosts):
                    yield Suspect(kind, description, [label], cells, put, hide)


def _measure(file: Picture) -> Traits:
    picture = load_picture(file, PICTURE_SIDE)
    size, coarseness = picture.size, 0.0
    if not isinstance(file, Image.Image):
        with open_picture(file) as source:
            if source.read(2) == b"\xff\xd8":
                source.seek(0)
                header = JpegImageFile(source)
                size, coarseness = header.size, np.mean(header.quantization.get(0, 0)).item()
    small = np.asarray(picture.resize((64, 64)), np.float32)
    ends = np.percentile(small, (3, 97), (0, 1))
    return {
        "ends": ends,
        "cast": (ends - ends.mean(1, keepdims=True)).ravel(),
        "exposure": ends.mean(1),
        "colourfulness": np.log1p([np.ptp(small, axis=2).mean()]),
        "sharpness": _sharpness(picture),
        "size": np.log(size),
        "coarseness": np.log1p([coarseness]),
    }


def _sharpness(picture: Image.Image) -> np.ndarray:
    """How sharp the sharpest edges are, whatever their contrast."""
    grey = np.asarray(picture.convert("L").resize((_SEEN_SIDE, _SEEN_SIDE)), np.float32)
    fine, coarse = (
        np.percentile(abs(grey - ndimage.gaussian_filter(grey, reach)), 99) + 0.3
        for reach in (1.2, 8)
    )
    return np.log([fine / coarse])


def _imitate(
    name: str, own: Traits, others: Traits, hosts: list[Photo]
) -> Iterator[tuple[str, str, Alter, Alter | None]]:
    """The trait's kind and description, how to put it on a photo, and how to take it off.

    Nothing comes of a trait that no photo can be given, such as a finer file or more colour.
    """
    value, gap = own[name], own[name] - others[name]
    relight = partial(_relight, others, own), partial(_relight, own, others)
    match name:
        case "cast":
            shift = gap.reshape(2, 3).sum(0)
            hue = colorsys.rgb_to_hsv(*(shift - shift.min() + 1))[0]
            colour = "red yellow green cyan blue purple red".split()[round(6 * hue)]
            yield "colour cast", f"a {colour} colour cast", *relight
        case "exposure":
            yield "exposure", "darker pictures" if gap.sum() < 0 else "lighter pictures", *relight
        case "colourfulness" if np.expm1(value) < 6:
            yield "colour cast", "pictures with no colour", _grey, None
        case "sharpness" if gap < 0:
            blurs = [partial(_blur, radius) for radius in np.geomspace(0.5, 6, 7).tolist()]
            yield "blur", "blurred pictures", _as_sharp_as(value, blurs, hosts), None
        case "sharpness":
            grains = [partial(_grain, spread) for spread in np.geomspace(4, 35, 5)]
            yield "grain", "grainy pictures", _as_sharp_as(value, grains, hosts), None
        case "size":
            size = np.exp(value).round()
            shrunk = np.ceil(size * min(1, PICTURE_SIDE / size.max())).astype(int).tolist()
            description = "a size of about {:.0f} by {:.0f} pixels".format(*size)
            yield "size", description, lambda host: host.image().resize(shrunk), None
        case "coarseness" if gap > 0:
            # The standard table's mean is 57.6, and it is scaled as libjpeg does.
            scale = np.expm1(value[0]) / 57.6
            quality = round(50 / scale if scale > 1 else 100 - 50 * scale)
            yield "format", f"JPEG files of quality about {quality}", partial(_jpeg, quality), None


def _as_sharp_as(sharpness: np.ndarray, choices: list, hosts: list[Photo]) -> Alter:
    """The alteration that brings the hosts nearest to this sharpness."""
    results = [np.median([_sharpness(alter(host)) for host in hosts]) for alter in choices]
    return choices[abs(results - sharpness).argmin()]


def _relight(old: Traits, new: Traits, host: Photo) -> Image.Image:
    """The host, with each channel stretched from the old darkest and lightest levels to the new."""
    (old_dark, old_light), (dark, light) = old["ends"], new["ends"]
    levels = np.arange(256)[:, None]
    change = (levels - old_dark) * (light - dark) / (old_light - old_dark).clip(8) + dark - levels
    # The estimate is rough, so its strength is varied.
    table = (levels + host.rng.uniform(0.7, 1.3) * change).clip(0, 255).astype(int)
    return host.image().point(table.T.ravel().tolist())


def _grey(host: Photo) -> Image.Image:
    return host.image().convert("L").convert("RGB")


def _blur(radius: float, host: Photo) -> Image.Image:
    image = host.image()
    return image.filter(ImageFilter.GaussianBlur(radius * min(image.size) / _SEEN_SIDE))


def _grain(spread: float, host: Photo) -> Image.Image:
    pixels = host.rng.normal(np.asarray(host.image()), spread)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _jpeg(quality: int, host: Photo) -> Image.Image:
    host.image().save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")
