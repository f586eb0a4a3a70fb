"""What a `HybridCBM` holds, and how a caller's arguments are read."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import asdict, fields, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from hybridcbm.budgets import ROWS_AT_ONCE
from hybridcbm.config import DEFAULT_BACKBONE, Config
from hybridcbm.data.arrays import as_pictures, listing_of, settled
from hybridcbm.data.pipeline import Pipeline, translator_of
from hybridcbm.data.readers.listing import Listing
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.encoders.space import as_embeddings
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class
from hybridcbm.method import trained
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.data import TrainingData
from hybridcbm.method.explanation import encoded_batches
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo
from hybridcbm.runtime.processes import Runtime, as_device

Inputs = Picture | Iterable[Picture] | np.ndarray
Source = str | os.PathLike[str]
Which = int | str
"""A class or a concept, by its index or its text. A class's label, as text, serves too."""
SETTINGS = {field.name: field.default for field in fields(Config)}


class _NotFitted(HybridCBMError, NotFittedError):
    pass


class State(BaseEstimator):
    classes_: np.ndarray

    def __init__(
        self,
        *,
        backbone: Source = DEFAULT_BACKBONE,
        candidates: Source | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
        classes: Sequence[str] | Mapping[Any, str] | None = None,
        about: str | None = None,
        translator: Source | None = None,
        check_names: bool | None = None,
        encoder_mode: str | None = None,
        device: str | torch.device | None = None,
        **settings: Any,
    ) -> None:
        self.backbone, self.candidates, self.classes = backbone, candidates, classes
        self.translator, self.check_names, self.device = translator, check_names, device
        self.about, self.encoder_mode = about, encoder_mode
        require_known(settings)
        self.__dict__.update(SETTINGS | settings)
        self._encoders, self._memo = EncoderCache(), Memo(1)
        self._fitted: Model | None = None
        self._loaded: TrainingData | None = None
        # Cross-validation meets each picture again. A deployed model should not fill a disk.
        self._uses_cache = False

    @property
    def class_names(self) -> list[str]:
        return list(self._model.data.class_names)

    @property
    def weights(self) -> np.ndarray:
        """Classes by concepts. The logits are `transform(X) @ weights.T + bias`."""
        return self._model.head.weights

    @property
    def bias(self) -> np.ndarray:
        return self._model.head.bias

    @property
    def concepts(self) -> ConceptBank:
        return self._model.bank

    @property
    def config(self) -> Config:
        return self._model.config

    @property
    def has_regions(self) -> bool:
        """Whether it scores regions, and so takes pictures and no bare embeddings."""
        return self._model.has_regions

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {name: getattr(self, name) for name in SETTINGS}

    def __sklearn_clone__(self) -> Self:
        """Copies share the encoder, which takes seconds to load."""
        copy = super().__sklearn_clone__()
        copy._encoders, copy._memo, copy._loaded = self._encoders, self._memo, self._loaded
        return copy

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        usual = type(self)().get_params()
        changed = {k: repr(v) for k, v in self.get_params().items() if repr(v) != repr(usual[k])}
        return f"HybridCBM({', '.join(f'{k}={v[:60]}' for k, v in changed.items())})"

    @classmethod
    def _of(cls, model: Model, device: str | torch.device | None = None) -> Self:
        space, settings = model.data.space, asdict(model.config)
        made = cls(backbone=space.encoder, encoder_mode=space.mode, device=device, **settings)
        made._fitted, made._loaded = model, model.data
        made.classes_ = np.array(model.data.labels or model.data.class_names)
        return made

    def _with(self, model: Model) -> Self:
        made = self.__sklearn_clone__().set_params(**asdict(model.config))
        made._fitted, made.classes_, made._uses_cache = model, self.classes_, self._uses_cache
        if model.data.classes != self._model.data.classes:
            made.classes_ = np.array(model.data.labels or model.data.class_names)
        return made

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise _NotFitted("This model is not trained yet. Call fit, or use from_pretrained.")
        return self._fitted

    @property
    def _encoder(self) -> Encoder:
        return self._encoders.of(self._model.data.space, self.device)

    def _pipeline(self) -> Pipeline:
        runtime = Runtime(device=as_device(self.device))
        pipeline = Pipeline(translator_of(self._model), runtime, lambda: Embedder(self._encoder))
        return replace(pipeline, memo=self._memo)

    def _batches(self, x: Any, regions: bool) -> Iterator[trained.Inputs]:
        """The inputs as the model takes them, a few at a time. There is always one batch."""
        x = settled(x)
        if (pictures := as_pictures(x)) is not None:
            embedder, tiles = Embedder(self._encoder), self._model.tiles
            yield from encoded_batches(pictures, embedder, regions, self._uses_cache, tiles)
            return
        rows = self._embeddings(x)
        yield from np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)

    def _embeddings(self, x: Any) -> np.ndarray:
        """The caller's array, checked. A model with regions takes none."""
        if not _is_empty(x):
            self._refuse_embeddings_for_regions()
        rows = as_embeddings(x, self._model.data.space)
        self._model.require_usual_length(rows)
        return rows

    def _pictures(self, x: Any, purpose: str) -> list[Picture]:
        """For a method that no model answers from embeddings."""
        x = settled(x)
        if as_pictures(x) is None and not _is_empty(x):
            self._refuse_embeddings_for_regions()
        return pictures_in(x, purpose)

    def _labelled(self, x: Any, y: Any, groups: Any) -> tuple[Listing, list[Class], Any]:
        """The inputs with their classes, and their embeddings if that is what they are."""
        listing, classes, rows = listing_of(x, y, groups, self._model.data)
        return listing, classes, None if rows is None else self._embeddings(rows)

    def _refuse_embeddings_for_regions(self) -> None:
        """A model with regions raises its own message, which names the cure, at any embedding."""
        self._model.scores(np.ones((1, self._model.data.space.width)))

    def _concept(self, which: Which) -> int:
        return one_of(which, self.concepts.texts, "concept")

    def _class(self, which: Which) -> int:
        labels, codes = self.classes_.tolist(), self._model.data.class_codes
        if isinstance(which, str):
            for names in (self.class_names, list(map(str, labels)), codes):
                if which in names:
                    return one_of(which, names, "class")
        if which in labels and labels.index(which) != which:
            advice = f"A number is an index. For the class with the label {which}, give '{which}'."
            if which not in range(len(labels)):
                raise HybridCBMError(f"The model has no class {which}. {advice}")
            warnings.warn(
                f"{which} means the class {labels[int(which)]!r} here. {advice}", stacklevel=3
            )
        return one_of(which, self.class_names, "class")


def pictures_in(x: Any, purpose: str) -> list[Picture]:
    x = settled(x)
    if (pictures := as_pictures(x)) is None and not _is_empty(x):
        raise HybridCBMError(f"{purpose} takes pictures or their paths, and no embeddings.")
    return pictures or []


def all_of(which: Which, names: Sequence[str], what: str) -> list[int]:
    found = [
        at for at, name in enumerate(names) if which == (name if isinstance(which, str) else at)
    ]
    if not found:
        raise HybridCBMError(f"The model has no {what} {which!r}.")
    return found


def one_of(which: Which, names: Sequence[str], what: str) -> int:
    if len(found := all_of(which, names, what)) > 1:
        raise HybridCBMError(f"{which!r} is the {what} at each of {found}. Give one of those.")
    return found[0]


def require_known(settings: Mapping[str, Any]) -> None:
    if unknown := sorted(settings.keys() - SETTINGS.keys()):
        raise HybridCBMError(f"There is no setting {unknown[0]!r}. They are {', '.join(SETTINGS)}.")


def _is_empty(x: Any) -> bool:
    return isinstance(x, Sized) and len(x) == 0
