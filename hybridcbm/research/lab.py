"""Fitting and scoring on one data set. Each fit is a cell, and runs only once."""

import logging
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from hybridcbm import checkpoint, nec
from hybridcbm.backbones import default_device
from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.fidelity import sample
from hybridcbm.fitting import Fitter
from hybridcbm.progress import Progress, silent
from hybridcbm.records import Model
from hybridcbm.research.baselines import METHODS, Fitted, Task
from hybridcbm.research.baselines.interface import Readout
from hybridcbm.research.cells import Cell, Key, Store
from hybridcbm.research.short_head import short_head
from hybridcbm.research.subject import Subject
from hybridcbm.training import RESUME

log = logging.getLogger(__name__)
_QUICK_EPOCHS, _ROWS_A_BATCH = 20, 4096


@dataclass(eq=False)
class Lab:
    subject: Subject
    store: Store
    quick: bool = False
    progress: Progress = silent
    device: torch.device = field(default_factory=default_device)
    _bases: dict[tuple[str, int | None, int], tuple[Fitted, float]] = field(default_factory=dict)

    def config(self, **settings: Any) -> Config:
        config = replace(self.subject.config, **settings)
        epochs = min(config.epochs, _QUICK_EPOCHS) if self.quick else config.epochs
        return replace(config, shots=self.subject.effective(config.shots), epochs=epochs)

    def rival(self, name: str, seed: int, shots: int | None = None) -> Cell:
        method, shots = METHODS[name], self.subject.effective(shots)
        seed = seed if method.seeded or shots else 0
        key = {"data": self.subject.digest, "method": name, "shots": shots, "seed": seed}
        key |= {"quick": self.quick}
        if method.before_projection and self.subject.probe_data is not self.subject.data:
            key |= {"features": "before the projection"}

        def measure() -> Cell:
            fitted, seconds = self._fit_rival(name, seed, shots, searching=seed == 0)
            data = self.subject.probe_data if method.before_projection else self.subject.data
            logits = self._read(fitted.logits, data.splits[self.subject.split].vectors)
            figures = {"seconds": seconds, "settings": dict(fitted.settings)}
            right = {"own": self._right(logits.argmax(1))}
            if concepts := fitted.bottleneck:
                right["short"], reached = self._short(concepts.scores, shots, seed)
                figures |= _sizes(concepts.weights.cpu().numpy()) | {"short_nec": reached}
            return Cell(figures, right)

        title = f"{self.subject.name}: {method.title}, shots {shots or 'all'}, seed {seed}"
        return self.store.get(key, title, measure)

    def ours(self, config: Config) -> Cell:
        return self.store.get(self._key(config), self.title(config), lambda: self._fit(config)[1])

    def ours_short(self, config: Config) -> Cell:
        """Our bank under the fresh NEC 5 head that the rivals' banks get."""

        def measure() -> Cell:
            bank = torch.tensor(self.model(config).bank.vectors, device=self.device)
            right, reached = self._short(lambda rows: rows @ bank.T, config.shots, config.seed)
            return Cell({"short_nec": reached}, {"short": right})

        key = {**self._key(config), "head": "short"}
        return self.store.get(key, f"{self.title(config)}, fresh head at NEC 5", measure)

    def model(self, config: Config) -> Model:
        """The model itself, kept on disk for the experiments that look inside it."""
        folder = self.store.place("models", self._key(config))
        if checkpoint.CHECKPOINT.is_in(folder):
            try:
                return checkpoint.load(folder)
            except HybridCBMError as error:
                log.warning("Fitting it again: %s", error)
        log.info("%s", self.title(config))
        model, cell = self._fit(config)
        self.store.put(self._key(config), cell)
        checkpoint.save(model, folder)
        return model

    def title(self, config: Config) -> str:
        usual = asdict(self.subject.config)
        changed = [f"{name} {v}" for name, v in asdict(config).items() if v != usual[name]]
        return ", ".join([f"{self.subject.name}: HybridCBM", *changed])

    def _key(self, config: Config) -> Key:
        return {"data": self.subject.digest, "config": asdict(config)}

    def _fit(self, config: Config) -> tuple[Model, Cell]:
        progress = self.progress if config.solver == "paper" else silent
        fitter = Fitter(self.subject.translator, progress, device=self.device)
        stopped = self.store.place("stopped", self._key(config))
        resumed, started = RESUME.is_in(stopped), time.process_time()
        # Stored proposals were written with every training picture in view.
        model = fitter.fit(self.subject.data.without_proposals(), config, resume_dir=stopped)
        figures = {"seconds": None if resumed else time.process_time() - started}
        RESUME.remove(stopped)
        held_out = self.subject.held_out
        right = model.logits(held_out.vectors).argmax(1) == held_out.labels
        return model, Cell(figures | _sizes(model.head.weights), {"own": right})

    def _fit_rival(
        self, name: str, seed: int, shots: int | None, *, searching: bool = False
    ) -> tuple[Fitted, float]:
        """The fit and its CPU time, with the tuning and the method that it builds on."""
        method, subject = METHODS[name], self.subject
        seed = seed if method.seeded or shots else 0
        first = self.rival(name, 0, shots) if method.tuned_once and not searching else None
        if first and first.failure:
            raise HybridCBMError(first.failure)
        if (name, shots, seed) in self._bases:
            return self._bases[name, shots, seed]
        base, before = None, 0.0
        if method.builds_on:
            base, before = self._fit_rival(method.builds_on, seed, shots)
        data = subject.probe_data if method.before_projection else subject.data
        task = Task(
            data.without_proposals().for_fitting(shots, seed),
            seed,
            self.device,
            subject.translator,
            lambda texts: subject.embedder().phrases(texts),
            base,
            self.quick,
            first.figures["settings"] if first else None,
        )
        started = time.process_time()
        fitted = method.fit(task)
        result = (
            fitted,
            first.figures["seconds"] if first else before + time.process_time() - started,
        )
        if any(other.builds_on == name for other in METHODS.values()):
            self._bases[name, shots, seed] = result
        return result

    def _short(self, scores: Readout, shots: int | None, seed: int) -> tuple[np.ndarray, float]:
        train = sample(self.subject.data.splits["train"].few_shot(shots, seed))
        predicted, reached = short_head(
            self._read(scores, train.vectors),
            torch.tensor(train.labels, device=self.device).long(),
            self._read(scores, self.subject.held_out.vectors),
        )
        return self._right(predicted), reached

    @torch.no_grad()
    def _read(self, readout: Readout, vectors: np.ndarray) -> torch.Tensor:
        parts = np.array_split(vectors, len(vectors) // _ROWS_A_BATCH + 1)
        found = torch.cat([readout(torch.tensor(p, device=self.device).float()) for p in parts])
        if not found.isfinite().all():
            raise HybridCBMError("The fit gave NaN or infinity.")
        return found

    def _right(self, predicted: torch.Tensor) -> np.ndarray:
        return predicted.cpu().numpy() == self.subject.held_out.labels


def _sizes(weights: np.ndarray) -> dict[str, Any]:
    used = np.abs(weights) > nec.NON_ZERO
    return {"concepts": weights.shape[1], "nec": float(used.sum(1).mean())}
