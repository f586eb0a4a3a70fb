"""A model as a plain torch module."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder, exclusive_use
from hybridcbm.encoders.graphs import own_copy
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.region_tower import joined_tiles
from hybridcbm.encoders.space import tensor
from hybridcbm.encoders.tiles import side_for, tile_boxes
from hybridcbm.method.model import ConceptLayer
from hybridcbm.method.trained import Model


class TorchModule(nn.Module):
    """`encoder`, `concepts` and `head`, in a row. It starts frozen, and shares no weights."""

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__()
        tower = encoder.region_tower() if model.has_regions else encoder.picture_tower()
        self.encoder = own_copy(tower)
        self.concepts = ConceptScores(model)
        self.head = linear(model.head.weights, model.head.bias)
        self._pixels, self._tiles = encoder.preprocess, model.tiles
        self._sizing = encoder.preprocessing() if model.tiles > 1 else None
        with exclusive_use(encoder.device):
            self.to(encoder.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on this module's device.

        For a model of tiles it keeps its own size, so a batch takes pictures of one size.
        """
        if (sizing := self._sizing) is None:
            return self._pixels(load_picture(picture)).to(self.head.weight.device)
        levels = np.asarray(load_picture(picture, side_for(self._tiles))) / 255
        return tensor(((levels - sizing.mean) / sizing.std).transpose(2, 0, 1), self.head.weight)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        pixels = pixels.to(self.head.weight.device)
        encoded = self._in_tiles(pixels) if self._sizing else self.encoder(pixels)
        scores = self.concepts(*encoded) if isinstance(encoded, tuple) else self.concepts(encoded)
        return scores, self.head(scores)

    def _in_tiles(self, pixels: Tensor) -> tuple[Tensor, ...]:
        assert self._sizing
        size, side = (pixels.shape[3], pixels.shape[2]), (self._sizing.height, self._sizing.width)
        boxes, joined = tile_boxes(size, self._tiles), []
        for picture in pixels:
            edges = np.round(boxes * (size * 2)).astype(int).tolist()
            cuts = (picture[None, :, top:bottom, left:right] for left, top, right, bottom in edges)
            tiles = [F.interpolate(each, side, mode="bicubic", antialias=True) for each in cuts]
            whole, *grids = self.encoder(torch.cat(tiles))
            joined.append((whole[0], *joined_tiles(grids, tensor(boxes, pixels), self._tiles)))
        return tuple(map(torch.stack, zip(*joined, strict=True)))


class ConceptScores(nn.Module):
    """From what the encoder gives, to the concepts' scores less their training means."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.layout, self.normalises = model.layout, model.normalises
        self.layer = ConceptLayer(model.bank)
        self.means = nn.Buffer(tensor(model.head.score_means))

    def forward(self, whole: Tensor, *grids: Tensor) -> Tensor:
        # Regions are made in 32 bits, whatever type a caller has cast this module to.
        parts = (each.float() for each in (self.as_stored(whole), *grids))
        return self.layer(self.layout.of_encoded(*parts).to(whole.dtype)) - self.means

    def as_stored(self, whole: Tensor) -> Tensor:
        """The package keeps embeddings in 16 bits. Gradients pass as if nothing were rounded."""
        whole = whole + (whole.half().to(whole.dtype) - whole).detach()
        return nn.functional.normalize(whole) if self.normalises else whole


def linear(weights: np.ndarray, bias: np.ndarray) -> nn.Linear:
    """A layer with its own copy of these weights."""
    layer = nn.Linear(weights.shape[1], weights.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(tensor(weights)), nn.Parameter(tensor(bias))
    return layer
