"""The models and example photos on offer, and the encoders. All visitors share these."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL import Image

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.region_tower import unpack
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.translator.model import Translator, find_translator
from hybridcbm.limits import require_at_most
from hybridcbm.method.trained import Model
from hybridcbm.runtime.files import assets_dir, example_photos
from hybridcbm.runtime.formats import Format
from hybridcbm.runtime.processes import Device
from hybridcbm.runtime.sources import bundled, from_hub, is_hub_id
from hybridcbm.store import CHECKPOINT
from hybridcbm.store.checkpoint import load_model
from hybridcbm.store.gate import is_of_public_data
from hybridcbm.store.space_files import EXAMPLES_VARIABLE
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.ui.workspace.projects import READY_MADE, Project, Step

EXAMPLES = Format("set of HybridCBM examples", "examples.json", 2, ("examples",))


class BackgroundEncoder:
    """An encoder that one thread loads while the page is already being served.

    Until it is `ready`, the `notice` says why not.
    """

    def __init__(self, space: EmbeddingSpace, weights: EncoderCache, device: Device) -> None:
        self.space, self._weights, self._device = space, weights, device
        self.finished, self.seconds_a_picture = threading.Event(), 0.0
        self.ready: Encoder | None = None
        self.notice = (
            f"Loading the encoder {space.encoder}, which can take minutes the first time. "
            "Your own pictures wait for it."
        )

    def require(self) -> Encoder:
        if self.ready is None:
            raise HybridCBMError(self.notice)
        return self.ready

    def load(self) -> None:
        try:
            encoder = self._weights.of(self.space, self._device)
            for _ in ("to warm it up", "to time it"):
                started = time.perf_counter()
                encoder.encode_images(Image.new("RGB", (8, 8)))
            self.seconds_a_picture = time.perf_counter() - started
            self.ready, self.notice = encoder, ""
        except Exception as error:
            cause = getattr(error, "message", f"The encoder did not load: {first_line(error)}.")
            self.notice = f"{cause} Your own pictures cannot be explained; the rest works."
        self.finished.set()


class Library:
    """`offered` are the owner's own choices. The first is what every visitor starts with.

    Two threads that ask for one thing at once may both load it, and both get the first that is
    loaded. So nobody waits for another's download.
    """

    def __init__(
        self, offered: Sequence[str], translator: str | None, quota: Quota, device: Device = None
    ) -> None:
        self._quota, self._device = quota, device
        self.encoders: list[BackgroundEncoder] = []
        self._listing_encoders = threading.Lock()
        self._weights = EncoderCache()  # An encoder's two modes share them.
        self._translators: dict[tuple[EmbeddingSpace, str | None], Translator | None] = {}
        self._sources: dict[str, str] = {}
        for source in (*offered, *bundled(CHECKPOINT)):
            self._sources.setdefault(READY_MADE + title_of(source), source)
        # A visitor sees only the last part of a path.
        self.names = {key: key.removeprefix(READY_MADE) for key in self._sources}
        model = load_model(offered[0])
        if translator:
            model = Pipeline(find_translator(model.data.space, translator)).rename(model)
        self.first_key, self.first = next(iter(self._sources)), model
        self._loaded = {self.first_key: (self._as_project(self.first_key, model), model)}
        self.encoder(model.data.space)

    @cached_property
    def private_ids(self) -> np.ndarray:
        """Of the pictures in those of the owner's models that are not of a public data set."""
        own = (key for key, source in self._sources.items() if source not in bundled(CHECKPOINT))
        models = [model for key in own if not is_of_public_data(model := self.offered(key)[1])]
        splits = (split for model in models for split in model.data.splits.values())
        return np.concatenate([np.zeros(0, np.int64), *(split.ids for split in splits)])

    def offered(self, key: str) -> tuple[Project, Model]:
        if key not in self._sources:
            raise HybridCBMError("That model is no longer on offer.")
        if key not in self._loaded:
            model = load_model(self._sources[key])
            self._loaded.setdefault(key, (self._as_project(key, model), model))
        return self._loaded[key]

    def open(self, source: str) -> Model:
        """The model that a visitor named."""
        if not self._quota.is_public:
            return load_model(source)
        if not is_hub_id(source):
            raise HybridCBMError("On this server, give a Hub id, owner/name, or upload a zip.")
        return self.vetted(load_model(from_hub(source, CHECKPOINT, self._quota.model_bytes)))

    def vetted(self, model: Model) -> Model:
        """A stranger's manifest could name any folder or any huge encoder, so it gets ours."""
        space = model.data.space
        encoder = next((each for each in self.encoders if each.space.matches(space)), None)
        if encoder:  # A download names only the last part of its encoder's folder.
            space = replace(encoder.space, mode=space.mode)
            model = replace(model, data=replace(model.data, space=space))
        if not self._quota.is_public:
            return model
        if encoder is None:
            raise HybridCBMError(f"It needs the encoder {space.encoder}, which is not served here.")
        require_at_most(len(model.data.class_names), self._quota.classes, "classes", "It")
        return replace(model, translator=None)

    def translator(self, space: EmbeddingSpace, source: str | None) -> Translator | None:
        """The one that is named, or else the bundled one if it suits the encoder."""
        if (key := (space, source)) not in self._translators:
            try:
                found = find_translator(space, source)
            except HybridCBMError:  # A model is whole without its translator.
                found = find_translator(space, None)
            self._translators.setdefault(key, found)
        return self._translators[key]

    def encoder(self, space: EmbeddingSpace) -> BackgroundEncoder:
        with self._listing_encoders:
            for encoder in self.encoders:
                if encoder.space.matches(space) and encoder.space.mode == space.mode:
                    return encoder
            self.encoders.append(encoder := BackgroundEncoder(space, self._weights, self._device))
            if len(self.encoders) > 1:  # The first waits until the page is being served.
                threading.Thread(target=encoder.load, daemon=True).start()
            return encoder

    def _as_project(self, key: str, model: Model) -> Project:
        cards = None if self._sources[key] in bundled(CHECKPOINT) else Cards.of(model, key)
        step = Step("", cards=cards, trained_on=cards, model=key, basis=mark_of(model))
        return Project(key, self.names[key], step, model.data.space, model.translator)


def mark_of(model: Model) -> str:
    """A digest that tells this model from any other."""
    return sha256(repr(model.bank.texts).encode() + model.head.weights.tobytes()).hexdigest()


def title_of(source: str) -> str:
    if not os.path.exists(source):  # noqa: PTH110
        return source
    return Path(source).resolve().name.removesuffix(".zip").removesuffix(".hybridcbm")


def shown_examples() -> list[Path]:
    """The owner's example photos, if a folder is named, and otherwise the bundled ones."""
    if folder := os.environ.get(EXAMPLES_VARIABLE):
        return example_pictures(Path(folder).resolve())
    return example_photos(of_all_models=True)


@cache
def encoded_ahead(space: EmbeddingSpace) -> dict[Path, Encoded]:
    """The bundled photos by their paths. Empty for any other encoder than the default."""
    with EXAMPLES.read(assets_dir() / "examples") as (fields, groups):
        if not space.matches(EmbeddingSpace(**fields["space"])):
            return {}
        arrays = groups["examples"]
        return {
            path: unpack(arrays[path.stem][None], [arrays[f"{path.stem}.regions"].tobytes()])
            for path in example_photos(of_all_models=True)
        }
