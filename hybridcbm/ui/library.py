"""The models that visitors start from. They never change, so all visitors share them."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.examples import stored_examples
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import CHECKPOINT
from hybridcbm.store.sources import bundled, from_hub, is_hub_id
from hybridcbm.translator.model import Translator, find_translator, translator_of
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.quota import Quota

_KEPT = 6


@dataclass(eq=False)
class LoadedModel:
    """A model as it was loaded or first trained."""

    name: str
    model: Model
    translator: Translator | None
    encoder: BackgroundEncoder
    probe_accuracy: float | None = None

    @cached_property
    def examples(self) -> dict[str, np.ndarray]:
        return stored_examples(self.model.data.space)


class Library:
    """`offered` are the owner's own choices. The first is what every visitor starts with."""

    def __init__(self, offered: Sequence[str], translator: str | None, quota: Quota) -> None:
        self._quota, self._lock = quota, threading.Lock()
        self._encoders: list[BackgroundEncoder] = []
        self._kept: OrderedDict[str, LoadedModel] = OrderedDict()
        # A visitor sees only the last part of a path.
        self.offered = {_title(source): source for source in [*offered, *bundled(CHECKPOINT)][::-1]}
        self.offered = dict(reversed(self.offered.items()))
        self.first = self._load(offered[0], translator)

    def open(self, source: str) -> LoadedModel:
        """What a visitor chose or typed."""
        source = source.strip()
        if source == self.first.name:
            return self.first
        if self._quota.is_public and source not in self.offered and not is_hub_id(source):
            raise HybridCBMError("On this server, give a listed model or a Hub id, owner/name.")
        if not source:
            raise HybridCBMError("Type a folder, a zip or a Hub id.")
        with self._lock:
            # A folder may have been trained into again since it was last opened.
            base = self._kept.pop(source, None) if not os.path.exists(source) else None  # noqa: PTH110
            if base is None and (source in self.offered or not self._quota.is_public):
                base = self._load(self.offered.get(source, source))
            self._kept[source] = base = base or self._load_a_strangers(source)
            while len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return base

    def _load(self, source: str, chosen_translator: str | None = None) -> LoadedModel:
        model = checkpoint.load(source)
        if chosen_translator:
            translator = find_translator(model.data.space, chosen_translator)
            model = Pipeline(translator).rename(model)
        else:
            translator = translator_of(model)
        return LoadedModel(_title(source), model, translator, self._encoder(model.data.space))

    def _load_a_strangers(self, name: str) -> LoadedModel:
        """Its manifest could name any folder or any huge encoder, so it gets those already here."""
        model = checkpoint.load(from_hub(name, CHECKPOINT, self._quota.model_bytes))
        space, classes = model.data.space, len(model.data.class_names)
        encoder = next((each for each in self._encoders if each.space.matches(space)), None)
        if encoder is None:
            raise HybridCBMError(f"{name} needs the encoder {space.encoder}, which is not served.")
        if classes > self._quota.classes:
            raise HybridCBMError(f"{name} has over {self._quota.classes} classes, the limit here.")
        return LoadedModel(name, model, find_translator(space, None), encoder)

    def _encoder(self, space: EmbeddingSpace) -> BackgroundEncoder:
        for encoder in self._encoders:
            if encoder.space.matches(space):
                return encoder
        self._encoders.append(encoder := BackgroundEncoder(space))
        if len(self._encoders) > 1:  # The first waits until the page is being served.
            threading.Thread(target=encoder.load, daemon=True).start()
        return encoder


def _title(source: str) -> str:
    path = Path(source)
    return path.resolve().name if os.path.exists(path) else source  # noqa: PTH110
