"""Pictures so small that the encoder enlarges them over twice. They have no parts to look at."""

from collections.abc import Sequence
from contextlib import suppress

from hybridcbm.budgets import A_GLANCE
from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture

_LEAST_SIDE = 112


def is_thumbnail(picture: Picture) -> bool:
    # A long, narrow picture may still have plenty to see along its length.
    width, height = load_picture(picture, _LEAST_SIDE).size
    return width * height < _LEAST_SIDE**2


def are_thumbnails(pictures: Sequence[Picture]) -> bool:
    """A few stand for all."""
    verdicts = []
    for picture in pictures[:: len(pictures) // A_GLANCE or 1]:
        with suppress(UnreadablePicture):  # It is reported when it is embedded.
            verdicts.append(is_thumbnail(picture))
    return 2 * sum(verdicts) > len(verdicts)
