"""A picture's features before the projection into the space that it shares with text."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image

from hybridcbm.backbones import Backbone
from hybridcbm.errors import HybridCBMError
from hybridcbm.space import EmbeddingSpace


class _Unprojected(Backbone):
    """A Backbone itself, so that its features are cached as embeddings are."""

    def __init__(self, inner: Backbone, embed: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__(inner.name, inner.model, inner.device)
        self._inner, self._embed = inner, embed

    @cached_property
    def space(self) -> EmbeddingSpace:
        width = self.encode_images([Image.new("RGB", (32, 32))]).shape[1]
        return EmbeddingSpace(self.name, width, ())

    def _pixels(self, picture: Image.Image) -> torch.Tensor:
        return self._inner._pixels(picture)

    def _embed_pixels(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._embed(pixels)

    def _tokens(self, phrases: Sequence[str]) -> torch.Tensor:
        return self._inner._tokens(phrases)

    def _embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        raise HybridCBMError("Phrases have no features in the picture encoder's own space.")

    def _crops(self) -> bool:
        return self._inner._crops()

    def _settings(self) -> str:
        return f"{self._inner._settings()} before the projection"


def before_projection(backbone: Backbone) -> Backbone | None:
    """None if the encoder has no separate projection, as SigLIP and CLIP's ResNets have none."""
    model: Any = backbone.model
    if hasattr(model, "visual_projection"):
        return _Unprojected(backbone, lambda pixels: model.vision_model(pixels).pooler_output)
    if not isinstance(getattr(getattr(model, "visual", None), "proj", None), torch.Tensor):
        return None

    def embed(pixels: torch.Tensor) -> torch.Tensor:
        projection, model.visual.proj = model.visual.proj, None
        try:
            return model.visual(pixels)
        finally:
            model.visual.proj = projection

    return _Unprojected(backbone, embed)
