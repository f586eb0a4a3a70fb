"""A tiny grey copy of a picture, by which its resized and altered versions are recognised."""

import numpy as np
from PIL import Image

SKETCH_SIDE = 24
SKETCH_BYTES = SKETCH_SIDE * SKETCH_SIDE
SKETCH_VERSION = 1


def sketch(picture: Image.Image) -> np.ndarray:
    """`SKETCH_BYTES` grey values of one byte, row by row."""
    # A box filter is jagged on thumbnails, so that a resized one would get another sketch.
    small = picture.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small).ravel()
