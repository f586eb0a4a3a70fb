"""Text, logos, stamps and borders: pixels that the pictures of one class have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

from hybridcbm.audit.suspects import Box, Put, Suspect, in_pixels, is_small, pasted, where

_SIDE, _SAME_COLOUR, _CLEAR_EDGE, _FEWEST_PIXELS = 224, 14, 60, 60
_MOST_OF_CLASS, _FEW_OF_OTHERS, _FEWEST_PICTURES = 0.55, 0.15, 4
_CORNERS, _PATCH, _SAME_PATCH, _SAME_DRAWING, _WINDOW = 200, 7, 0.87, 0.79, 80
_BUSY, _BUSIER, _MOSTLY_BUSY = 100, 3, 0.65
Pictures = Sequence[Image.Image]


def marks(own: Pictures, others: Pictures) -> Iterator[Suspect]:
    if len(own) < _FEWEST_PICTURES:
        return
    # A stamp may have one size in pixels, or grow with its picture.
    found = _moving(own, others, False), _moving(own, others, True), _fixed(own, others)
    yield from filter(None, (*found, _faint(own, others), _busy(own, others)))


def _squares(pictures: Pictures) -> np.ndarray:
    return np.stack([np.asarray(each.resize((_SIDE, _SIDE)), np.int16) for each in pictures])


def _box(mask: np.ndarray) -> Box:
    (rows, columns), (height, width) = mask.nonzero(), mask.shape
    return (
        columns.min() / width,
        rows.min() / height,
        (columns.max() + 1) / width,
        (rows.max() + 1) / height,
    )


def _outlines(colours: np.ndarray) -> np.ndarray:
    return ndimage.morphological_gradient(colours[..., :3], (3, 3, 1)).max(2) > _CLEAR_EDGE


def _without_specks(mask: np.ndarray) -> np.ndarray:
    parts, _ = ndimage.label(ndimage.binary_dilation(mask, iterations=3))
    return mask & (np.bincount(parts.ravel(), mask.ravel())[parts] >= _FEWEST_PIXELS)


def _as_layer(colours: np.ndarray, mask: np.ndarray) -> tuple[Image.Image, Image.Image]:
    filled = ndimage.binary_closing(np.pad(mask, 2, "edge"), iterations=2)[2:-2, 2:-2] | mask
    return Image.fromarray(colours.astype(np.uint8)), Image.fromarray(filled.astype(np.uint8) * 255)


def _padded(edges: Any) -> Box:
    left, top, right, bottom = np.add(edges, (-0.015, -0.015, 0.015, 0.015)).clip(0, 1).tolist()
    return left, top, right, bottom


def _cut_from(own: Pictures, places: dict[int, Box]) -> Put:
    """The mark as it really is in one of the pictures: an average of them would blur its text."""
    cuts = [
        (own[n].crop(in_pixels(box, own[n])), box, min(own[n].size)) for n, box in places.items()
    ]

    def put(host: Image.Image, rng: np.random.Generator) -> Image.Image:
        (cut, box, side), marked = cuts[rng.integers(len(cuts))], host.copy()
        width, height = (max(1, length * min(host.size) // side) for length in cut.size)
        left, top, *_ = in_pixels(box, host)
        corner = max(0, min(left, host.width - width)), max(0, min(top, host.height - height))
        marked.paste(cut.resize((width, height)), corner)
        return marked

    return put


def _in_one_place(text: str, own: Pictures, showing: list[int], box: Box, put: Put) -> Suspect:
    """A large one is drawn by `put`, since its box would hold the subject too."""
    places = dict.fromkeys(showing, _padded(box))
    return Suspect(
        "mark", f"{text} {where(box)}", places, _cut_from(own, places) if is_small(box) else put
    )


def _fixed(own: Pictures, others: Pictures) -> Suspect | None:
    usual = np.median(squares := _squares(own), 0).astype(np.int16)
    agree, rest = (
        np.abs(each - usual).max(3) < _SAME_COLOUR for each in (squares, _squares(others))
    )
    mask = _without_specks((agree.mean(0) > _MOST_OF_CLASS) & (rest.mean(0) < _FEW_OF_OTHERS))
    if not mask.any():
        return None
    showing = np.flatnonzero(agree[:, mask].mean(1) > 0.6).tolist()
    if len(showing) < _FEWEST_PICTURES:
        return None
    # It goes on wherever these pictures agree, even if others happen to have that colour there.
    mask = ndimage.binary_propagation(mask, mask=mask | (agree[showing].mean(0) > 0.85))
    layer, box = _as_layer(np.median(squares[showing], 0), mask), _box(mask)

    def put(host: Image.Image, _: object) -> Image.Image:
        return pasted(host, *layer)

    if min(box[2] - box[0], box[3] - box[1]) > 0.9:
        return Suspect("border", "the same border or background", dict.fromkeys(showing, box), put)
    if (_outlines(usual) & mask).sum() < _FEWEST_PIXELS / 6:
        return None  # Only a colour that the subject has.
    return _in_one_place("the same mark", own, showing, box, put)


def _faint(own: Pictures, others: Pictures) -> Suspect | None:
    """A watermark lets the picture through, so only its edges are the same."""
    greys = (_squares(each).mean(3, dtype=np.float32) for each in (own, others))
    detail, rest = (each - ndimage.gaussian_filter(each, (0, 4, 4)) for each in greys)
    usual = np.median(detail, 0)
    agree = detail * np.sign(usual) > 2
    mask = (np.abs(usual) > 7) & (agree.mean(0) > 0.7) & (np.abs(np.median(rest, 0)) < 3)
    mask = _without_specks(mask & (np.abs(usual) > 2 * np.median(np.abs(detail - usual), 0)))
    if mask.sum() < _FEWEST_PIXELS * max(1, 16 / len(own)) ** 3.5:
        return None  # Few pictures agree somewhere by chance.
    layer = Image.fromarray(1.5 * usual * ndimage.binary_dilation(mask, iterations=3))

    def put(host: Image.Image, _: object) -> Image.Image:
        marked = np.asarray(host) + np.asarray(layer.resize(host.size))[..., None]
        return Image.fromarray(marked.clip(0, 255).astype(np.uint8))

    showing = np.flatnonzero(agree[:, mask].mean(1) > 0.6).tolist()
    return _in_one_place("the same faint mark", own, showing, _box(mask), put) if showing else None


def _busy(own: Pictures, others: Pictures) -> Suspect | None:
    """Text may differ in size or wording, but it puts sharp edges where others have none."""
    greys = (_squares(each).mean(3, dtype=np.float32) for each in (own, others))
    edges = (np.abs(each - ndimage.uniform_filter(each, (1, 7, 7))) for each in greys)
    ours, theirs = (ndimage.uniform_filter(each**2, (1, 17, 29)) for each in edges)
    above = ours > np.maximum(np.quantile(theirs, 1 - _FEW_OF_OTHERS, 0), _BUSY)
    # The subject is in the middle. If that is as busy, this is only more of it.
    middle = slice(_SIDE // 4, -_SIDE // 4)
    above &= ours > _BUSIER * ours[:, middle, middle].mean((1, 2), keepdims=True)
    shares = above.mean(0)
    shares[middle, middle] = 0
    peak = np.unravel_index(shares.argmax(), shares.shape)
    showing = np.flatnonzero(above[:, peak[0], peak[1]]).tolist()
    if shares[peak] < _MOSTLY_BUSY or len(showing) < _FEWEST_PICTURES:
        return None
    parts, _ = ndimage.label(above[showing].mean(0) > _MOSTLY_BUSY)
    if not is_small(box := _padded(_box(parts == parts[peak]))):
        return None
    places = dict.fromkeys(showing, box)
    return Suspect("mark", f"text or a mark {where(box)}", places, _cut_from(own, places))


def _moving(own: Pictures, others: Pictures, is_scaled: bool) -> Suspect | None:
    """One small patch that recurs, wherever it lies. The pictures are then laid over each other."""

    def view(picture: Image.Image) -> Image.Image:
        scale = _SIDE / min(picture.size) if is_scaled else 1
        return picture.resize((round(scale * picture.width), round(scale * picture.height)))

    views = list(map(view, own))
    points, patches = zip(*map(_corners, views), strict=True)
    every = torch.cat(patches)
    matches = [(every @ each.T).max(1) for each in patches]
    shares = torch.stack([values > _SAME_PATCH for values, _ in matches]).float().mean(0)
    seeds = shares.topk(min(50, len(shares))).indices
    if shares.max() < max(_MOST_OF_CLASS, _FEWEST_PICTURES / len(own)):
        return None
    rest = [(every[seeds] @ _corners(view(each))[1].T).amax(1) > _SAME_PATCH for each in others]
    merit = shares[seeds] * (torch.stack(rest).float().mean(0) < _FEW_OF_OTHERS)
    if merit.max() < _MOST_OF_CLASS:
        return None
    seed = int(seeds[merit.argmax()])
    at = {
        n: points[n][rows[seed]]
        for n, (best, rows) in enumerate(matches)
        if best[seed] > _SAME_PATCH
    }
    return _lined_up(views, at)


def _lined_up(views: Pictures, at: dict[int, np.ndarray]) -> Suspect | None:
    def window(number: int) -> np.ndarray:
        (y, x), inside = at[number], views[number].convert("RGBA")
        return np.asarray(
            inside.crop((x - _WINDOW, y - _WINDOW, x + _WINDOW, y + _WINDOW)), np.int16
        )

    windows = np.stack(list(map(window, at)))
    usual = np.median(windows, 0)
    agree = (np.abs(windows - usual).max(3) < 2 * _SAME_COLOUR) & (windows[..., 3] > 0)
    mask = agree.mean(0) > 0.7
    parts, _ = ndimage.label(ndimage.binary_dilation(mask, iterations=6))
    mask &= parts == (parts[_WINDOW, _WINDOW] or -1)
    outlines = _outlines(usual) & ndimage.binary_dilation(mask, iterations=2)
    if outlines.sum() < 2 * _FEWEST_PIXELS:
        return None
    drawn = np.array([*windows, usual])[:, ndimage.binary_dilation(outlines, iterations=2), :3]
    if np.median(np.corrcoef(drawn.mean(2))[-1, :-1]) < _SAME_DRAWING:
        return None  # A part of the subject, photographed again, does not line up so well.
    edges = np.array(_box(mask)) * 2 * _WINDOW - _WINDOW
    places = {n: _padded((edges + np.tile(at[n][::-1], 2)) / np.tile(views[n].size, 2)) for n in at}
    centre = np.median(boxes := np.array(list(places.values())), 0)
    moves = np.median(np.abs(boxes - centre).max(1)) > 0.12
    place = "in varying places" if moves else where(_padded(centre))
    return Suspect("mark", f"the same mark {place}", places, _cut_from(views, places))


def _corners(picture: Image.Image) -> tuple[np.ndarray, torch.Tensor]:
    """The sharpest corners, as rows and columns, and the patch about each at unit contrast."""
    grey = np.pad(np.asarray(picture.convert("L"), np.float32), _PATCH, "edge")
    down, across = ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)
    a, b, c = (ndimage.uniform_filter(each, 5) for each in (down**2, across**2, down * across))
    sharpness = (a + b - np.hypot(a - b, 2 * c))[_PATCH:-_PATCH, _PATCH:-_PATCH]
    peaks = sharpness * (sharpness == ndimage.maximum_filter(sharpness, 7))
    best = torch.tensor(peaks).flatten().topk(min(_CORNERS, peaks.size)).indices.numpy()
    rows, columns = np.unravel_index(best, peaks.shape)
    patches = np.lib.stride_tricks.sliding_window_view(grey, (2 * _PATCH + 1,) * 2)[rows, columns]
    flat = torch.tensor(patches).flatten(1)
    return np.stack([rows, columns], 1), F.normalize(flat - flat.mean(1, keepdim=True), eps=100)
