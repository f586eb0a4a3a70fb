"""What the page does, apart from how it looks."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.examples import example_path, stored_embeddings
from hybridcbm.explain import Explanation, explain
from hybridcbm.features import Embedder
from hybridcbm.fitting import Fitter
from hybridcbm.images import Picture, load_picture
from hybridcbm.progress import Progress
from hybridcbm.records import Model
from hybridcbm.translator import Translator
from hybridcbm.ui.encoder import BackgroundEncoder

_SHOWN = 5
# Few, so that a retrain never waits long for the cores.
_CHECKED_AT_ONCE = 5


@dataclass
class Visit:
    """One visitor's state. Models are never changed in place, so visitors can share them."""

    model: Model | None = None
    embedding: np.ndarray | None = None
    label: int = 0
    fits: int = 0


class Service:
    def __init__(self, model: Model, translator: Translator | None) -> None:
        self.first_model, self._translator = model, translator
        self.encoder = BackgroundEncoder(model.data.space)
        self.examples = stored_embeddings(model.data.space)
        self._swap, self._can_fit = threading.Lock(), threading.Event()

    def warm_up(self) -> None:
        """Do the slow imports and load the encoder. Imports in two threads at once can break."""
        try:
            import_module("geomloss")
            import_module("torch._dynamo")  # Any torch optimiser imports it.
        finally:
            self._can_fit.set()
            self.encoder.load()

    def model(self, visit: Visit) -> Model:
        return visit.model or self.first_model

    def explanation(self, visit: Visit) -> Explanation | None:
        embedding = visit.embedding
        return None if embedding is None else explain(self.model(visit), embedding, _SHOWN)

    def look_at(self, visit: Visit, picture: Picture | None) -> None:
        visit.embedding = None
        if picture is not None:
            image = load_picture(picture)
            self._see(visit, self.encoder.wait().encode_images([image])[0])

    def look_at_example(self, visit: Visit, name: str) -> None:
        if name in self.examples:
            self._see(visit, self.examples[name])
        else:
            self.look_at(visit, example_path(name))

    def retrain(self, visit: Visit, ratio: float, progress: Progress) -> None:
        """Always with the fast solver: the paper's would take minutes."""
        visit.fits += 1
        self._can_fit.wait()
        first = self.first_model
        config = replace(first.config, ratio=ratio, solver="fast")
        self._adopt(visit, Fitter(self._translator, progress).fit(first.data, config))

    def ground(self, visit: Visit, progress: Progress) -> None:
        model = self.model(visit)
        if model.config.grounded or not model.bank.is_dynamic.any():
            raise HybridCBMError("Every concept of this model is its phrase already.")
        visit.fits += 1
        self._can_fit.wait()
        self._adopt(visit, Fitter(self._translator, progress).ground(model))

    def check_names(self, visit: Visit) -> Iterator[int]:
        """Check provisional names, those on screen first. Yields how many are left.

        It ends as soon as the visitor starts another fit.
        """
        fits = visit.fits
        while self._translator and visit.fits == fits and (waiting := self._provisional(visit)):
            yield len(waiting)
            checker = Embedder(self.encoder.wait())
            if visit.fits != fits:
                return
            some = waiting[:_CHECKED_AT_ONCE]
            checked = Fitter(self._translator).check(self.model(visit), some, checker)
            with self._swap:
                if visit.fits == fits:
                    visit.model = checked

    def _provisional(self, visit: Visit) -> list[int]:
        model, why = self.model(visit), self.explanation(visit)
        weights = np.abs(model.head.weights)
        order = [evidence.index for evidence in why.dynamic + why.absent] if why else []
        order += np.flatnonzero(weights[visit.label]).tolist()
        order += np.flatnonzero(weights.any(0)).tolist()
        return [i for i in dict.fromkeys(order) if model.bank[i].origin == "provisional"]

    def _see(self, visit: Visit, embedding: np.ndarray) -> None:
        visit.embedding = embedding
        visit.label = explain(self.model(visit), embedding, 0).class_index

    def _adopt(self, visit: Visit, model: Model) -> None:
        with self._swap:
            visit.fits += 1
            visit.model = model
