"""Fitting and scoring methods on one data set. Each fit is kept on disk, and so runs only once."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from hybridcbm.config import VERSION, Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.splits import draw_splits
from hybridcbm.encoders.base import before_projection
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import tensor
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.accuracy import held_out_for_accuracy
from hybridcbm.method.data import SPLIT_NAMES, SPLITS, TrainingData, digest_of_data
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet, object_array
from hybridcbm.method.trained import Model
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.tuning import Fitted, Readout, Task
from hybridcbm.runtime.formats import Format
from hybridcbm.runtime.training_loop import RESUME
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench.evaluation.corrections import ORDERS, correction_curve
from hybridcbm.workbench.evaluation.nec import effective_concepts, predictions_by_nec

log = logging.getLogger(__name__)
RESULT = Format("HybridCBM result", "cell.json", 1, ("cell",))
Key = dict[str, Any]
# A fit's figures, by name. An array says which test pictures it got right.
Result = dict[str, Any]
T = TypeVar("T")


class NotMeasured(Exception):
    """A figure cannot be had. The message says why, and stands in the table in its place."""


@dataclass
class ResultStore:
    """The results in a folder. A failure is remembered for this run only, by its title."""

    folder: Path
    failures: dict[str, str] = field(default_factory=dict)

    def place(self, kind: str, key: Key) -> Path:
        """The folder for one kind of thing that belongs to a fit: its "cells", or its "models"."""
        # Change the first item when no earlier result holds any longer.
        text = json.dumps(["0.1.0", key], sort_keys=True)
        return self.folder / kind / hashlib.sha256(text.encode()).hexdigest()[:20]

    def read(self, key: Key) -> Result:
        """The stored result, with 100 for a right answer. It is empty if missing or damaged."""
        if RESULT.is_in(folder := self.place("cells", key)):
            try:
                with RESULT.read(folder) as (fields, groups):
                    arrays = {name: 100.0 * right for name, right in groups["cell"].items()}
                    return fields["figures"] | arrays
            except HybridCBMError as error:
                log.warning("Measuring it again: %s", error)
                shutil.rmtree(folder)
        return {}

    def write(self, key: Key, result: Result) -> None:
        arrays = {name: value for name, value in result.items() if isinstance(value, np.ndarray)}
        figures = {name: value for name, value in result.items() if name not in arrays}
        RESULT.write(self.place("cells", key), {"key": key, "figures": figures}, {"cell": arrays})

    def attempt(self, title: str, work: Callable[[], T]) -> T:
        """What `work` returns. If it fails, now or earlier in this run, `NotMeasured` is raised."""
        if title not in self.failures:
            try:
                return work()
            except NotMeasured:
                raise
            except Exception as error:  # Whatever one method runs into, the others must go on.
                kind = "" if isinstance(error, HybridCBMError) else f"{type(error).__name__}: "
                self.failures[title] = kind + first_line(error)
                log.warning("%s failed: %s.", title, self.failures[title])
        raise NotMeasured(f"it failed: {self.failures[title]}")


@dataclass(eq=False)
class Study:
    """One data set, with the settings from which its fits start. `taught` holds concept labels.

    `test` has every confirmed test picture, and `held_out` those with no copy in an earlier split.
    In a result, the array "own" is for `held_out`, and the one named `with_copies` is for `test`.
    """

    name: str
    given: TrainingData
    pipeline: Pipeline
    store: ResultStore
    config: Config
    taught: Decisions
    quick: bool = False

    def __post_init__(self) -> None:
        self.given.require_one_class_each("Each of the paper's experiments")
        # Stored proposals were written with every training picture in view.
        self.given = with_both_splits(self.given.without_proposals(), self.name, self.config.seed)
        # The paper's methods all see a picture as one vector.
        splits = {name: split.without_regions() for name, split in self.given.splits.items()}
        self.data = replace(self.given, splits=splits, projection=None)
        self.test = splits["test"].take(splits["test"].is_confirmed)
        self.held_out = self.data.unseen("test")
        self.with_copies = "all " + _digest(b"", self.test.ids, self.test.labels)
        concepts = len(self.taught.lessons) or len(self.data.class_names) * self.config.per_class
        self.correction_counts = [0, *(2**power for power in range((concepts - 1).bit_length()))]

    def rival(self, name: str, config: Config, figure: str) -> Any:
        """One figure of a rival's fit with the config's shots and seed. None if it has no such."""
        method, shots = METHODS[name], self._effective(config).shots
        seed = config.seed if method.seeded or shots else 0
        key = {"data": self._data_key, "method": name, "shots": shots, "seed": seed}
        key["quick"] = self.quick
        data = self._unprojected if name == "probe" else self.data
        if data is not self.data:
            key["features"] = "before the projection"

        def measure() -> Result:
            fitted, seconds = self._fit_rival(name, data, shots, seed)
            test = data.splits["test"]
            logits = self._apply(fitted.logits, test.take(test.is_confirmed))
            result = self._scored(logits.argmax(1).cpu().numpy(), fitted.weights)
            result |= self._at_nec_5(fitted.scores, shots, seed) if fitted.scores else {}
            return result | {"seconds": seconds, "settings": fitted.settings}

        title = f"{self.name}: {method.title}, shots {shots or 'all'}, seed {seed}"
        return self._figure(key, title, measure, figure)

    def ours(self, config: Config, figure: str) -> Any:
        """One figure of HybridCBM. Those that start with "short" are of a fresh head at NEC 5."""
        config = self._effective(config)
        key, title = self._key(config), self._title(config)
        if not figure.startswith("short"):
            return self._figure(key, title, lambda: self._fit(config)[1], figure)

        def measure() -> Result:
            probes = tensor(self.model(config).bank.probes)
            return self._at_nec_5(lambda rows: rows @ probes.T.to(rows), config.shots, config.seed)

        return self._figure(key | {"head": "short"}, f"{title}, at NEC 5", measure, figure)

    def corrected(self, config: Config, figure: str) -> Any:
        """One figure of a model with regions, as its concepts are corrected.

        "random, 4" is for four corrections in a random order, and "random, all" for all of them.
        """
        regions = config.solver == "fast" and self.given.projection is not None
        config = replace(self._effective(config), regions=regions)

        def measure() -> Result:
            model = self.pipeline.fit(self.given, config, self.taught, cross_validate=False)
            held_out, result = held_out_for_accuracy(model), {}
            assert held_out
            for order in ORDERS:
                truth, is_right = correction_curve(held_out, self.taught, order, config.seed)
                for count in self.correction_counts:
                    result[f"{order}, {count}"] = is_right[: count + 1][-1]
                result[f"{order}, all"] = is_right[-1]
            return result | {"truth": truth, "regions": "yes" if regions else "no"}

        key = self._key(config) | {"taught": self._teaching_key, "release": VERSION}
        return self._figure(key, f"{self._title(config)}, with corrections", measure, figure)

    def model(self, config: Config) -> Model:
        """The model itself, kept on disk for the experiments that look inside it."""
        config = self._effective(config)
        key, title = self._key(config), self._title(config)
        if checkpoint.CHECKPOINT.is_in(folder := self.store.place("models", key)):
            try:
                return load_model(folder)
            except HybridCBMError as error:
                log.warning("Fitting it again: %s", error)
        log.info("%s", title)
        model, result = self.store.attempt(title, lambda: self._fit(config))
        self.store.write(key, result)
        checkpoint.save(model, folder)
        return model

    def _figure(self, key: Key, title: str, measure: Callable[[], Result], figure: str) -> Any:
        result = self.store.read(key)
        if not result or (figure == self.with_copies and figure not in result):
            log.info("%s", title)
            self.store.write(key, self.store.attempt(title, measure))
            result = self.store.read(key)
        return result.get(figure)

    def _effective(self, config: Config) -> Config:
        """The config, with no shots if they are all the pictures, and few epochs if quick."""
        most = np.bincount(self.data.splits["train"].labels).max()
        shots = config.shots if config.shots and config.shots < most else None
        return replace(config, shots=shots, epochs=20 if self.quick else config.epochs)

    def _title(self, config: Config) -> str:
        """The data set's name, and the settings that differ from the study's."""
        usual = asdict(self.config)
        changed = [f"{name} {v}" for name, v in asdict(config).items() if v != usual[name]]
        return ", ".join([f"{self.name}: HybridCBM", *changed])

    def _key(self, config: Config) -> Key:
        """What a fit depends on. Only the `fast` solver changes from one release to the next."""
        settings = asdict(config)
        for name in ("regions", "tiles", "multi_label"):  # The paper's experiments have none.
            del settings[name]
        key: Key = {"data": self._data_key, "config": settings}
        if config.solver == "fast":
            key |= {"release": VERSION, "groups": digest_of_data(self.data, with_phrases=False)}
        return key

    # A table asks for several figures of each seed's fit, and some rivals build on others.
    @lru_cache(16)  # noqa: B019
    def _fit(self, config: Config) -> tuple[Model, Result]:
        stopped = self.store.place("stopped", self._key(config))
        runtime = replace(self.pipeline.runtime, resume_dir=stopped)
        resumed, started = RESUME.is_in(stopped), time.process_time()
        # A new pipeline, so that no work from an earlier fit shortens this one's time.
        pipeline = Pipeline(self.pipeline.translator, runtime)
        model = pipeline.fit(self.data, config, cross_validate=False)
        seconds = None if resumed else time.process_time() - started
        RESUME.remove(stopped)
        result = self._scored(model.logits(self.test).argmax(1), model.head.weights)
        return model, result | {"seconds": seconds}

    @lru_cache(16)  # noqa: B019
    def _fit_rival(
        self, name: str, data: TrainingData, shots: int | None, seed: int
    ) -> tuple[Fitted, float]:
        """The fit, and its CPU seconds with its tuning and the method that it builds on."""
        fit, seconds = METHODS[name].fit, 0.0
        if base := METHODS[name].builds_on:
            base_fit, seconds = self._fit_rival(base, data, shots, seed)
            fit = partial(fit, base=base_fit)
        task = Task(data.for_fitting(shots, seed), self.pipeline, seed, self.quick)
        started = time.process_time()
        return fit(task), seconds + time.process_time() - started

    def _scored(self, predicted: np.ndarray, weights: Any) -> Result:
        """Which of the `test` pictures are right, and the size of the head, if there is one."""
        right = predicted == self.test.labels
        is_held_out = np.isin(self.test.groups, self.held_out.groups)
        result: Result = {"own": right[is_held_out], self.with_copies: right}
        if weights is not None:
            result |= {"concepts": weights.shape[1], "nec": effective_concepts(weights)}
        return result

    def _at_nec_5(self, scores: Readout, shots: int | None, seed: int) -> Result:
        """Which pictures a fresh head on these scores gets right, and the NEC that it reached."""
        train = self.data.splits["train"].few_shot(shots, seed).sample(10_000)
        seen, unseen = self._apply(scores, train), self._apply(scores, self.held_out)
        labels = seen.new_tensor(train.labels).long()
        identity = torch.eye(seen.shape[1]).to(seen)
        predicted, reached = predictions_by_nec(seen, labels, identity, unseen, [5])[5]
        return {"short": predicted == self.held_out.labels, "short_nec": reached}

    @torch.no_grad()
    def _apply(self, readout: Readout, pictures: FeatureSet) -> torch.Tensor:
        batches = torch.tensor(pictures.vectors, device=self.pipeline.runtime.device).split(8192)
        outputs = torch.cat([readout(batch.float()) for batch in batches])
        if not outputs.isfinite().all():
            raise HybridCBMError("The fit gave NaN or infinity.")
        return outputs

    @cached_property
    def _unprojected(self) -> TrainingData:
        """The data with the features before the encoder's projection, where those can be had."""
        if self.test.files is None:
            return self.data
        if not (encoder := before_projection(self.pipeline.embedder.encoder)):
            return self.data
        embedder = Embedder(encoder, progress=self.pipeline.runtime.progress)
        splits = {
            name: replace(split, vectors=embedder.pictures(split.files, "Probe features"))  # type: ignore[arg-type]
            for name, split in self.data.splits.items()
        }
        # These features share no space with text.
        blank = np.zeros((len(self.data.class_names), encoder.space.width), np.float16)
        nothing = replace(self.data.candidates.take([]), vectors=blank[:0])
        return TrainingData(encoder.space, self.data.class_names, blank, splits, nothing, nothing)

    @cached_property
    def _data_key(self) -> str:
        """A digest of the embeddings, labels, phrases and translator, but not of the name."""
        data, translator = self.data, self.pipeline.translator
        memory = translator._memory.texts if translator else ()
        texts = data.class_names, data.candidates.texts, data.candidates.classes, memory
        arrays = [data.class_vectors, data.candidates.vectors]
        for split in (data.splits["train"], data.unseen("val"), self.held_out):
            arrays += [split.vectors, split.labels.astype(np.int64)]
        if translator:
            arrays += [array for _, array in sorted(translator._weights.items())]
        header = repr((*texts, data.doubtful)).encode()
        return _digest(header, *arrays, np.array(data.suggested, np.int64))

    @cached_property
    def _teaching_key(self) -> str:
        """A digest of the regions and the concept labels, which only corrections read."""
        lessons = [
            (lesson.id, lesson.text, lesson.family, sorted(lesson.answers.items()))
            for lesson in self.taught.lessons
        ]
        return _digest(repr((digest_of_data(self.given), lessons)).encode())


def _digest(header: bytes, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(header)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def with_both_splits(data: TrainingData, name: str, seed: int) -> TrainingData:
    """The data with validation and test splits. One that it lacks is drawn from training."""
    if missing := [split for split in ("val", "test") if not data.splits[split]]:
        pictures = data.pictures
        sides = object_array([split for split in SPLITS for _ in range(len(data.splits[split]))])
        may_move = (sides == "train") & pictures.is_confirmed
        sides = draw_splits(sides, pictures.labels, pictures.groups, may_move, missing, seed)
        data = replace(data, splits={split: pictures.take(sides == split) for split in SPLITS})
    for split in ("val", "test"):
        if (count := len(data.unseen(split))) < 2:
            raise HybridCBMError(
                f"{name} has too few different pictures for a {SPLIT_NAMES[split]} split, which "
                "the experiments need."
            )
        if split in missing:
            log.info("Drew %d %s pictures from those of %s.", count, SPLIT_NAMES[split], name)
    return data
