"""A model as a plain torch module."""

import numpy as np
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder, exclusive_use
from hybridcbm.encoders.graphs import own_copy
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.model.regions import Regions, tensor
from hybridcbm.model.scoring import ConceptLayer
from hybridcbm.model.trained import Model


class TorchModule(nn.Module):
    """`encoder`, `concepts` and `head`, in a row. It starts frozen, and shares no weights."""

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__()
        tower = encoder.region_tower() if model.has_regions else encoder.picture_tower()
        self.encoder = own_copy(tower)
        self.concepts = ConceptScores(model)
        self.head = linear(model.head.weights, model.head.bias)
        self._pixels = encoder.preprocess
        with exclusive_use(encoder.device):
            self.to(encoder.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on the CPU."""
        return self._pixels(load_picture(picture))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        encoded = self.encoder(pixels)
        scores = self.concepts(*encoded) if isinstance(encoded, tuple) else self.concepts(encoded)
        return scores, self.head(scores)


class ConceptScores(nn.Module):
    """From what the encoder gives, to the concepts' scores less their training means."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.projection = model.data.projection if model.has_regions else None
        self.normalises = model.normalises
        self.layer = ConceptLayer(model.bank)
        self.means = nn.Buffer(tensor(model.head.score_means))

    def forward(self, whole: Tensor, *grids: Tensor) -> Tensor:
        return self.layer(self.regions(whole, *grids)) - self.means

    def regions(
        self, whole: Tensor, patches: Tensor | None = None, blocks: Tensor | None = None
    ) -> Regions:
        """What the concepts are scored on."""
        # The package keeps embeddings in 16 bits. Gradients pass as if nothing were rounded.
        whole = whole + (whole.half().to(whole.dtype) - whole).detach()
        if self.normalises:
            whole = nn.functional.normalize(whole)
        if self.projection is None or patches is None or blocks is None:
            return Regions(whole)
        # The projection works in 32 bits, whatever type a caller has cast this module to.
        projected = self.projection.patches(patches.float()), self.projection.blocks(blocks.float())
        return Regions(whole, *(grid.to(whole.dtype) for grid in projected))


def linear(weights: np.ndarray, bias: np.ndarray) -> nn.Linear:
    """A layer with its own copy of these weights."""
    layer = nn.Linear(weights.shape[1], weights.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(tensor(weights)), nn.Parameter(tensor(bias))
    return layer
