"""The models on offer, and what any model needs beside it. All visitors share these."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import CHECKPOINT
from hybridcbm.store.sources import bundled, from_hub, is_hub_id
from hybridcbm.translator.model import Translator, find_translator, translator_of
from hybridcbm.ui.encoder import BackgroundEncoder
from hybridcbm.ui.quota import Quota


@dataclass(frozen=True, eq=False)
class Offered:
    name: str
    model: Model


class Library:
    """`offered` are the owner's own choices. The first is what every visitor starts with."""

    def __init__(self, offered: Sequence[str], translator: str | None, quota: Quota) -> None:
        self._quota, self._lock = quota, threading.RLock()
        self._encoders: list[BackgroundEncoder] = []
        self._weights = EncoderCache()  # An encoder's two modes share them.
        self._translators: dict[tuple[EmbeddingSpace, str | None], Translator | None] = {}
        # A visitor sees only the last part of a path.
        self.sources: dict[str, str] = {}
        for source in (*offered, *bundled(CHECKPOINT)):
            self.sources.setdefault(title_of(source), source)
        model = checkpoint.load(offered[0])
        if translator:
            model = Pipeline(find_translator(model.data.space, translator)).rename(model)
        self.first = Offered(title_of(offered[0]), model)
        self._loaded = {self.first.name: self.first}
        self.encoder(model)

    def offered(self, name: str) -> Offered:
        with self._lock:
            if name not in self._loaded:
                self._loaded[name] = Offered(name, checkpoint.load(self.sources[name]))
            return self._loaded[name]

    def open(self, source: str) -> Model:
        """What a visitor typed."""
        if not self._quota.is_public:
            return checkpoint.load(source)
        if not is_hub_id(source):
            raise HybridCBMError("On this server, give a Hub id, owner/name, or upload a zip.")
        return self.vetted(checkpoint.load(from_hub(source, CHECKPOINT, self._quota.model_bytes)))

    def vetted(self, model: Model) -> Model:
        """A stranger's manifest could name any folder or any huge encoder, so it gets ours."""
        if not self._quota.is_public:
            return model
        space = model.data.space
        encoder = next((each for each in self._encoders if each.space.matches(space)), None)
        if encoder is None:
            raise HybridCBMError(f"It needs the encoder {space.encoder}, which is not served here.")
        require_at_most(len(model.data.class_names), self._quota.classes, "classes", "It")
        return replace(
            model,
            data=replace(model.data, space=replace(encoder.space, mode=space.mode)),
            translator=None,
        )

    def translator(self, model: Model) -> Translator | None:
        with self._lock:
            if (key := (model.data.space, model.translator)) not in self._translators:
                self._translators[key] = translator_of(model)
            return self._translators[key]

    def encoder(self, model: Model, mode: str | None = None) -> BackgroundEncoder:
        space = replace(model.data.space, mode=mode or model.data.space.mode)
        with self._lock:
            for encoder in self._encoders:
                if encoder.space.matches(space) and encoder.space.mode == space.mode:
                    return encoder
            self._encoders.append(encoder := BackgroundEncoder(space, self._weights))
            if len(self._encoders) > 1:  # The first waits until the page is being served.
                threading.Thread(target=encoder.load, daemon=True).start()
            return encoder

    @property
    def state(self) -> list[str]:
        return [encoder.state for encoder in self._encoders]


def title_of(source: str) -> str:
    if not os.path.exists(source):  # noqa: PTH110
        return source
    return Path(source).resolve().name.removesuffix(".zip").removesuffix(".hybridcbm")
