"""The public face of a trained model."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm import checkpoint
from hybridcbm.backbones import Backbone, load_backbone
from hybridcbm.config import Config
from hybridcbm.explain import Explanation, explain
from hybridcbm.images import Picture
from hybridcbm.records import ConceptBank, Model, as_embeddings, softmax
from hybridcbm.space import EmbeddingSpace

Inputs = Picture | Iterable[Picture] | np.ndarray
_PICTURE = Image.Image | str | os.PathLike


def backbone_for(space: EmbeddingSpace) -> Backbone:
    """Load the encoder of these embeddings, and refuse it if it has changed since."""
    backbone = load_backbone(space.encoder)
    space.require(backbone.space, "The loaded backbone")
    return backbone


class HybridCBM:
    """An image classifier that shows its reasons. Get one from `from_pretrained`.

    Methods take pictures, paths, or an N by d array of the encoder's embeddings as it returns
    them (not normalised). The encoder loads when the first picture needs it.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str]) -> "HybridCBM":
        """Load a bundled model (`cifar10`, `cifar100`), a folder or a Hub id."""
        return cls(checkpoint.load(source))

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        checkpoint.save(self._model, Path(folder))

    @property
    def class_names(self) -> list[str]:
        return list(self._model.data.class_names)

    @property
    def weights(self) -> np.ndarray:
        """Classes by concepts. They multiply the concept scores less their training means."""
        return self._model.head.weights

    @property
    def concepts(self) -> ConceptBank:
        return self._model.bank

    @property
    def config(self) -> Config:
        return self._model.config

    def predict_proba(self, x: Inputs) -> np.ndarray:
        """Inputs by classes."""
        return softmax(self._model.logits(self._embed(x)))

    def explain(self, x: Inputs, *, top_k: int = 5) -> list[Explanation]:
        """One explanation an input, with its `top_k` static and `top_k` dynamic concepts."""
        return [explain(self._model, row, top_k) for row in self._embed(x)]

    def refit(self, **settings: Any) -> "HybridCBM":
        """Train a new model on the stored embeddings, with these `Config` fields changed."""
        from hybridcbm.fitting import Fitter, translator_of

        config = replace(self.config, **settings)
        return HybridCBM(Fitter(translator_of(self._model)).fit(self._model.data, config))

    def ground(self) -> "HybridCBM":
        """A new model in which every concept is its phrase, with the head refitted."""
        from hybridcbm.fitting import Fitter, translator_of

        return HybridCBM(Fitter(translator_of(self._model)).ground(self._model))

    @cached_property
    def _backbone(self) -> Backbone:
        return backbone_for(self._model.data.space)

    def _embed(self, x: Any) -> np.ndarray:
        if isinstance(x, _PICTURE):
            x = [x]
        elif isinstance(x, Iterable) and not hasattr(x, "shape"):
            x = list(x)
        if np.iterable(x) and isinstance(next(iter(x), None), _PICTURE):
            x = self._backbone.encode_images(list(x))
        return as_embeddings(x, self._model.data.space)
