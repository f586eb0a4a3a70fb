"""Where in a picture the thing that a concept names is. docs/reasons.md has the method."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor

from hybridcbm.encoders.base import Encoder
from hybridcbm.explain.presence import average_phrase, can_be_checked
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model

GRID = 14
_BLUR, _PATCH_WEIGHT = 1.1, 1.5


def heat_map(encoder: Encoder, picture: Image.Image, model: Model, index: int) -> np.ndarray:
    """A grid over the whole picture, from one pass through the encoder and part of the way back."""
    direction = torch.tensor(_direction(model, index), device=encoder.device)
    with torch.enable_grad():
        embedding, inner, patches = encoder.look_inside(encoder.pixels(picture))
        (slope,) = torch.autograd.grad(F.normalize(embedding, dim=0) @ direction, inner)
    inner, slope = _cells(inner.detach()), _cells(slope)
    # How much each place adds, and how much the score hangs on it.
    heat = _standard((slope * (inner - inner.median(0).values)).sum(1))
    heat += _standard(slope.norm(dim=1).clamp(min=1e-20).log())
    if patches is not None:
        heat += _PATCH_WEIGHT * _standard(F.normalize(patches) @ direction)
    return _over_the_whole(gaussian_filter(heat, _BLUR), encoder.seen_box(picture.size))


def _direction(model: Model, index: int) -> np.ndarray:
    """The name, less what all phrases share: that would light up the whole subject."""
    names = unit(model.bank.name_vectors)
    own = names[index] if can_be_checked(model.bank[index]) else model.bank.vectors[index]
    return own - (names.mean(0) + average_phrase(model.data)) / 2


def _cells(layer: Tensor) -> Tensor:
    """Places by channels, from a convolution's output or a transformer's, less its class token."""
    if layer.ndim == 4:
        return layer[0].flatten(1).T
    return layer[0, -(math.isqrt(layer.shape[1]) ** 2) :]


def _standard(cells: Tensor) -> np.ndarray:
    side = math.isqrt(len(cells))
    grid = F.adaptive_avg_pool2d(cells.cpu().view(1, side, side), GRID)[0]
    return ((grid - grid.mean()) / grid.std().clamp(min=1e-12)).numpy()


def _over_the_whole(heat: np.ndarray, seen: tuple[float, float]) -> np.ndarray:
    """What a cropping encoder never sees is as cold as can be."""
    across, down = (round(GRID * (1 / share - 1) / 2) for share in seen)
    return np.pad(heat, ((down, down), (across, across)), constant_values=heat.min())
