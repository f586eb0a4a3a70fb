"""Where in a picture a concept's score comes from. docs/app.md describes the method."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from hybridcbm.encoders.base import Encoder

GRID, COARSE = 14, 7
_FADED, _MOST_FADED = 0.35, 0.8
_OUTLIERS = 0.03


def heat_map(encoder: Encoder, picture: Image.Image, vector: np.ndarray) -> np.ndarray:
    """A grid over the whole picture. Hiding its high cells lowers the score most."""
    pixels, concept = encoder.pixels(picture), torch.tensor(vector, device=encoder.device)
    regions = region_embeddings(encoder, pixels)
    if regions is None:
        first = _slope(encoder, pixels, concept, pixels.new_full((GRID, GRID), _FADED))
    else:
        first = _standard(regions @ concept)
    # The slope at the whole picture is mostly noise: it must be taken on the way to hiding.
    visible = 1 - _MOST_FADED * torch.sigmoid(3 * first - 1)
    heat = first + _slope(encoder, pixels, concept, visible)
    return _over_the_whole(heat, encoder.seen_box(picture.size))


@torch.no_grad()
def region_embeddings(encoder: Encoder, pixels: Tensor) -> Tensor | None:
    """What the encoder makes of each cell alone, if it can say."""
    if (patches := encoder.embed_patches(pixels[None])) is None:
        return None
    side = round(len(patches) ** 0.5)
    grid = F.normalize(patches).T.reshape(1, -1, side, side)
    return F.adaptive_avg_pool2d(grid, GRID)[0].permute(1, 2, 0)


@torch.no_grad()
def hiding_losses(encoder: Encoder, pixels: Tensor) -> Tensor:
    """How the embedding changes when each cell is hidden with its neighbours. It takes a minute."""
    cells = torch.eye(COARSE**2, device=pixels.device).view(-1, 1, COARSE, COARSE)
    hidden = F.max_pool2d(F.interpolate(cells, 2 * COARSE), 3, 1, 1)
    rows = [encoder.embed_pixels(faded(pixels, 1 - mask[0])[None])[0] for mask in hidden]
    return (encoder.embed_pixels(pixels[None]) - torch.stack(rows)).view(COARSE, COARSE, -1)


def stored_heat_map(regions: np.ndarray, losses: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Both are linear in the concept, so they serve any concept with no encoder."""
    alone, lost = (torch.tensor(each).float() @ torch.tensor(vector) for each in (regions, losses))
    return (_standard(alone) + _standard(F.interpolate(lost[None, None], GRID)[0, 0])).numpy()


def faded(pixels: Tensor, visible: Tensor) -> Tensor:
    """Towards the picture's mean colour, where `visible` is 0."""
    mask = F.interpolate(visible[None, None], pixels.shape[1:], mode="bilinear")[0]
    return torch.lerp(pixels.mean((1, 2), keepdim=True), pixels, mask)


def _slope(encoder: Encoder, pixels: Tensor, concept: Tensor, visible: Tensor) -> Tensor:
    with torch.enable_grad():
        visible = visible.detach().requires_grad_()
        score = encoder.embed_pixels(faded(pixels, visible)[None])[0] @ concept
        (slope,) = torch.autograd.grad(score, visible)
    # Vision transformers park what they know in a few empty patches, whose slopes are huge.
    most = slope.abs().quantile(1 - _OUTLIERS)
    return _standard(slope.clamp(-most, most))


def _standard(grid: Tensor) -> Tensor:
    taps = grid.new_tensor([1, 2, 1])
    padded = F.pad(grid[None, None], (1, 1, 1, 1), mode="replicate")
    smooth = F.conv2d(padded, taps.outer(taps)[None, None])[0, 0]
    return (smooth - smooth.mean()) / smooth.std().clamp(min=1e-12)


def _over_the_whole(heat: Tensor, seen: tuple[float, float]) -> np.ndarray:
    """What a cropping encoder never sees is as cold as can be."""
    across, down = (round(GRID * (1 / share - 1) / 2) for share in seen)
    return F.pad(heat, (across, across, down, down), value=float(heat.min())).cpu().numpy()
