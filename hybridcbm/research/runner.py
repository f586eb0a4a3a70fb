"""Fitting and scoring on one data set. Each fit is a result, and runs only once."""

import logging
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from hybridcbm.budgets import LARGE_SAMPLE, ROWS_AT_ONCE
from hybridcbm.config import VERSION, Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.data import digest_of_data
from hybridcbm.method.trained import Model
from hybridcbm.published_settings import VlgCbm
from hybridcbm.research.baselines.interface import Fitted, Readout, Task
from hybridcbm.research.baselines.registry import METHODS
from hybridcbm.research.results import Key, Result, ResultStore
from hybridcbm.research.study_data import StudyData
from hybridcbm.runtime.processes import Runtime, default_device
from hybridcbm.runtime.progress import Progress, silent
from hybridcbm.runtime.training_loop import RESUME
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model
from hybridcbm.workbench.evaluation import nec

log = logging.getLogger(__name__)
# A quick run only shows that the `paper` solver works.
_QUICK_EPOCHS = 20


class _Timed(NamedTuple):
    """A rival's fit, and its CPU time with its tuning and the method that it builds on."""

    fitted: Fitted
    seconds: float


@dataclass(eq=False)
class Runner:
    study: StudyData
    store: ResultStore
    quick: bool = False
    progress: Progress = silent
    device: torch.device = field(default_factory=default_device)
    # The fits that other rivals build on, by name, shots and seed.
    _bases: dict[tuple[str, int | None, int], _Timed] = field(default_factory=dict)

    def config(self, **settings: Any) -> Config:
        """The study's settings, with these changes."""
        config = replace(self.study.config, **settings)
        epochs = min(config.epochs, _QUICK_EPOCHS) if self.quick else config.epochs
        return replace(config, shots=self.study.effective(config.shots), epochs=epochs)

    def rival(self, name: str, seed: int, shots: int | None = None) -> Result:
        method, shots = METHODS[name], self.study.effective(shots)
        seed = seed if method.seeded or shots else 0
        key = {"data": self.study.digest, "method": name, "shots": shots, "seed": seed}
        key |= {"quick": self.quick}
        if method.before_projection and self.study.probe_data is not self.study.data:
            key |= {"features": "before the projection"}

        def measure() -> Result:
            fitted, seconds = self._fit_rival(name, seed, shots, searching=seed == 0)
            data = self.study.probe_data if method.before_projection else self.study.data
            logits = self._read(fitted.logits, data.splits["test"].vectors)
            figures = {"seconds": seconds, "settings": dict(fitted.settings)}
            right = {"own": logits.argmax(1).cpu().numpy() == self.study.held_out.labels}
            if concepts := fitted.bottleneck:
                right["short"], reached = self._short(concepts.scores, shots, seed)
                figures |= _sizes(concepts.weights.cpu().numpy()) | {"short_nec": reached}
            return Result(figures, right)

        title = f"{self.study.name}: {method.title}, shots {shots or 'all'}, seed {seed}"
        return self.store.get(key, title, measure)

    def ours(self, config: Config) -> Result:
        return self.store.get(self._key(config), self.title(config), lambda: self._fit(config)[1])

    def ours_short(self, config: Config) -> Result:
        """Our bank under the fresh NEC 5 head that the rivals' banks get."""

        def measure() -> Result:
            probes = tensor(self.model(config).bank.probes).to(self.device)
            right, reached = self._short(lambda rows: rows @ probes.T, config.shots, config.seed)
            return Result({"short_nec": reached}, {"short": right})

        key = {**self._key(config), "head": "short"}
        return self.store.get(key, f"{self.title(config)}, fresh head at NEC 5", measure)

    def model(self, config: Config) -> Model:
        """The model itself, kept on disk for the experiments that look inside it."""
        folder = self.store.place("models", self._key(config))
        if checkpoint.CHECKPOINT.is_in(folder):
            try:
                return load_model(folder)
            except HybridCBMError as error:
                log.warning("Fitting it again: %s", error)
        log.info("%s", self.title(config))
        model, result = self._fit(config)
        self.store.put(self._key(config), result)
        checkpoint.save(model, folder)
        return model

    def title(self, config: Config) -> str:
        """The data set, and the settings that differ from the study's."""
        usual = asdict(self.study.config)
        changed = [f"{name} {v}" for name, v in asdict(config).items() if v != usual[name]]
        return ", ".join([f"{self.study.name}: HybridCBM", *changed])

    @cached_property
    def release_key(self) -> Key:
        """What else a result of the `fast` solver depends on: the release, and groups of copies.

        The rivals and the `paper` solver stay as they are, so their results outlast a release.
        """
        return {"release": VERSION, "groups": digest_of_data(self.study.data, with_phrases=False)}

    def _key(self, config: Config) -> Key:
        settings = asdict(config)
        for name in ("regions", "tiles", "multi_label"):  # The paper's experiments have none.
            del settings[name]
        key = {"data": self.study.digest, "config": settings}
        return key if config.solver == "paper" else {**key, **self.release_key}

    def _fit(self, config: Config) -> tuple[Model, Result]:
        figures: dict[str, Any] = {}

        def progress(stage: str, done: int, total: int) -> None:
            if config.solver == "paper":
                figures["steps"] = done
                self.progress(stage, done, total)

        stopped = self.store.place("stopped", self._key(config))
        runtime = Runtime(progress, device=self.device, resume_dir=stopped)
        resumed, started = RESUME.is_in(stopped), time.process_time()
        pipeline = Pipeline(self.study.translator, runtime)
        model = pipeline.fit(self.study.data, config, cross_validate=False)
        figures["seconds"] = None if resumed else time.process_time() - started
        RESUME.remove(stopped)
        right = model.logits(self.study.held_out).argmax(1) == self.study.held_out.labels
        return model, Result(figures | _sizes(model.head.weights), {"own": right})

    def _fit_rival(
        self, name: str, seed: int, shots: int | None, *, searching: bool = False
    ) -> _Timed:
        """A method that is tuned once takes the first seed's settings, unless it is `searching`."""
        method, study = METHODS[name], self.study
        seed = seed if method.seeded or shots else 0
        tuned = self.rival(name, 0, shots) if method.tuned_once and not searching else None
        if tuned and tuned.failure:
            raise HybridCBMError(tuned.failure)
        if (name, shots, seed) in self._bases:
            return self._bases[name, shots, seed]
        base = self._fit_rival(method.builds_on, seed, shots) if method.builds_on else None
        data = study.probe_data if method.before_projection else study.data
        task = Task(
            data.for_fitting(shots, seed),
            seed,
            self.device,
            study.translator,
            embed=lambda texts: study.embedder().phrases(texts),
            base=base.fitted if base else None,
            quick=self.quick,
            settings=tuned.figures["settings"] if tuned else None,
        )
        started = time.process_time()
        fitted = method.fit(task)
        seconds = time.process_time() - started + (base.seconds if base else 0)
        timed = _Timed(fitted, tuned.figures["seconds"] if tuned else seconds)
        if any(other.builds_on == name for other in METHODS.values()):
            self._bases[name, shots, seed] = timed
        return timed

    def _short(self, scores: Readout, shots: int | None, seed: int) -> tuple[np.ndarray, float]:
        """Which pictures a fresh head at NEC 5 gets right, and the NEC that it reached."""
        train = self.study.data.splits["train"].few_shot(shots, seed)
        train = train.take(slice(None, None, len(train) // LARGE_SAMPLE + 1))
        seen, held_out = (self._read(scores, part.vectors) for part in (train, self.study.held_out))
        labels = torch.tensor(train.labels, device=self.device).long()
        as_they_are = torch.eye(seen.shape[1], device=self.device)
        found = nec.predictions_by_nec(seen, labels, as_they_are, held_out, [VlgCbm.SHORT_NEC])
        predicted, reached = found[VlgCbm.SHORT_NEC]
        return predicted == self.study.held_out.labels, reached

    @torch.no_grad()
    def _read(self, readout: Readout, vectors: np.ndarray) -> torch.Tensor:
        """What the readout gives for these embeddings, a batch at a time."""
        batches = np.array_split(vectors, len(vectors) // ROWS_AT_ONCE + 1)
        rows = (torch.tensor(batch, device=self.device).float() for batch in batches)
        found = torch.cat(list(map(readout, rows)))
        if not found.isfinite().all():
            raise HybridCBMError("The fit gave NaN or infinity.")
        return found


def _sizes(weights: np.ndarray) -> dict[str, Any]:
    """How many concepts a head has, and how many of them a class uses on average."""
    used = np.abs(weights) > VlgCbm.NON_ZERO
    return {"concepts": weights.shape[1], "nec": float(used.sum(1).mean())}
