"""A tiny copy of a picture, by which its resized and altered versions are recognised."""

import numpy as np
from PIL import Image

_SIDE = 24
SKETCH_BYTES = _SIDE * _SIDE
SKETCH_VERSION = 1


def sketch(picture: Image.Image) -> np.ndarray:
    """`SKETCH_BYTES` values of one byte."""
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("L")).ravel()
