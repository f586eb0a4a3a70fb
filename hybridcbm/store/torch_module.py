"""A model as a plain torch module."""

import numpy as np
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder, exclusive_use
from hybridcbm.encoders.graphs import own_copy
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.space import tensor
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
        self._pixels = encoder.preprocess
        with exclusive_use(encoder.device):
            self.to(encoder.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on this module's device."""
        return self._pixels(load_picture(picture)).to(self.head.weight.device)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        encoded = self.encoder(pixels)
        scores = self.concepts(*encoded) if isinstance(encoded, tuple) else self.concepts(encoded)
        return scores, self.head(scores)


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
