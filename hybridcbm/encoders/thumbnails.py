"""Pictures so small that the encoder enlarges them over twice. They have no parts to look at."""

import random
from collections.abc import Sequence
from contextlib import suppress

from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture

_LEAST_SIDE, _SAMPLE = 112, 61


def is_thumbnail(picture: Picture) -> bool:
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
