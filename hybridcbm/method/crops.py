"""A concept shown by what it is: crops of the training pictures that show it most."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from hybridcbm.budgets import AMPLE_SIDE, SMALL_SAMPLE, THUMBNAIL_SIDE
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture
from hybridcbm.encoders.tiles import side_for
from hybridcbm.method.explanation import sights
from hybridcbm.method.pictures import original
from hybridcbm.method.trained import Model

CROPS = 4


class Exemplar(NamedTuple):
    """`box` is within what the encoder saw of the picture, or None for all of it."""

    picture: Picture
    box: tuple[float, ...] | None


def exemplars(model: Model, index: int, count: int = CROPS) -> list[Exemplar]:
    """Each from another group of copies. There are none if the model's pictures are not known."""
    train, concept = model.data.splits["train"], model.bank[index]
    if train.files is None:
        return []
    is_known = np.array([file is not None for file in train.files], bool)
    is_own = np.isin(train.labels, concept.classes) | (concept.origin == "taught")
    rows = np.flatnonzero(is_known & is_own)
    pictures = train.take(rows[:: len(rows) // SMALL_SAMPLE + 1])
    order = np.argsort(-model.fit.take([index]).scores(pictures)[:, 0], kind="stable")
    firsts = np.sort(np.unique(pictures.groups[order], return_index=True)[1])
    at_hand = (row for row in order[firsts].tolist() if original(pictures, row) is not None)
    best = pictures.take(np.array(list(islice(at_hand, count)), int))
    boxes = (sight.box(index) for sight in sights(model, best))
    return [Exemplar(best.file(row), box) for row, box in enumerate(boxes)]


def crops(
    model: Model, index: int, encoder: Encoder | None, count: int = CROPS
) -> list[Image.Image]:
    """Those whose files can still be read. The `encoder` says what it cuts off a picture."""
    found = []
    for file, box in exemplars(model, index, count):
        try:
            picture = load_picture(file, max(AMPLE_SIDE, side_for(model.tiles)))
        except UnreadablePicture:
            continue
        frame = model.frame(encoder, picture.size)
        found.append(
            cut(picture, box and ((np.array(box) - 0.5) * np.tile(frame, 2) + 0.5).tolist())
        )
    return found


def cut(
    picture: Image.Image, box: Sequence[float] | None, side: int = THUMBNAIL_SIDE
) -> Image.Image:
    """What is in the box, scaled so that its longer side has this length."""
    left, top, right, bottom = np.multiply(box or (0, 0, 1, 1), picture.size * 2).tolist()
    scale = side / max(right - left, bottom - top)
    size = max(1, round(scale * (right - left))), max(1, round(scale * (bottom - top)))
    return picture.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
