"""A few training pictures of each class, side by side, to show to a vision model."""

import math
import random

from PIL import Image, ImageOps

from hybridcbm.budgets import PICTURE_SIDE
from hybridcbm.data.readers.listing import Listing
from hybridcbm.encoders.pictures import Picture, load_picture


def samples_of(listing: Listing, count: int, seed: int) -> dict[str, Picture]:
    """One sheet for each class code. Validation and test pictures are never shown."""
    by_code: dict[str, list[Picture]] = {}
    for each in listing.examples:
        if each.split in (None, "train"):
            by_code.setdefault(each.code, []).append(each.picture)
    rng = random.Random(seed)
    return {code: _sheet(rng.sample(own, min(count, len(own)))) for code, own in by_code.items()}


def _sheet(pictures: list[Picture]) -> Image.Image:
    across = math.ceil(math.sqrt(len(pictures)))
    side = 2 * PICTURE_SIDE // max(across, 2)
    sheet = Image.new("RGB", (side * across, side * math.ceil(len(pictures) / across)), "white")
    for at, picture in enumerate(pictures):
        tile = ImageOps.contain(load_picture(picture), (side - 4, side - 4))
        sheet.paste(tile, (at % across * side, at // across * side))
    return sheet
