"""A model as a plain torch module."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.model.trained import Model


class TorchModule(nn.Module):
    """`encoder`, `concepts` and `head`, in a row. It starts frozen, and shares no weights."""

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = deepcopy(encoder.picture_tower())
        self.concepts = _linear(model.bank.vectors, -model.head.score_means)
        self.head = _linear(model.head.weights, model.head.bias)
        self._pixels, self._normalises = encoder.preprocess, model.normalises
        self.to(encoder.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on the CPU."""
        return self._pixels(load_picture(picture))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        embeddings = self.encoder(pixels)
        scores = self.concepts(
            nn.functional.normalize(embeddings) if self._normalises else embeddings
        )
        return scores, self.head(scores)


def _linear(weight: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = (nn.Parameter(torch.tensor(each).float()) for each in (weight, bias))
    return layer
