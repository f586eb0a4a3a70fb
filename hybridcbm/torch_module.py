"""A model as a plain torch module."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from hybridcbm.backbones import Backbone
from hybridcbm.images import Picture, load_picture
from hybridcbm.records import Model


class TorchModule(nn.Module):
    """`encoder`, `concepts` and `head`, in a row. It starts frozen, and shares no weights."""

    def __init__(self, model: Model, backbone: Backbone) -> None:
        super().__init__()
        self.encoder = _picture_tower(backbone.model)
        self.concepts = _linear(model.bank.vectors, -model.head.score_means)
        self.head = _linear(model.head.weights, model.head.bias)
        # Wrapped, so that a copy of this module does not copy the whole backbone.
        self._pixels = lambda picture: backbone.pixels(picture)
        self.to(backbone.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on the CPU."""
        return self._pixels(load_picture(picture)).cpu()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        scores = self.concepts(self.encoder(pixels))
        return scores, self.head(scores)


class _Pooled(nn.Module):
    def __init__(self, vision: nn.Module) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, pixels: Tensor) -> Tensor:
        return self.vision(pixel_values=pixels).pooler_output


def _picture_tower(both: Any) -> nn.Module:
    if hasattr(both, "visual"):  # open_clip
        return deepcopy(both.visual)
    projection = getattr(both, "visual_projection", nn.Identity())  # SigLIP has none.
    return deepcopy(nn.Sequential(_Pooled(both.vision_model), projection))


def _linear(weight: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = (nn.Parameter(torch.tensor(each).float()) for each in (weight, bias))
    return layer
