"""What every method is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.data import TrainingData
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import pick_by_class
from hybridcbm.published_settings import Labo

# From picture embeddings, one a row, to one row of numbers each.
Readout = Callable[[Tensor], Tensor]
# Validation accuracy, then minus the validation loss: a small split ties on accuracy.
Merit = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Bottleneck:
    """A method's concept layer, and its head's weights (classes by concepts)."""

    texts: tuple[str, ...]
    scores: Readout
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Fitted:
    """`settings` are those that the validation pictures chose."""

    logits: Readout
    settings: Mapping[str, float] = field(default_factory=dict)
    bottleneck: Bottleneck | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """`data` holds no test picture. `base` is the fit of the method that this one builds on.

    With `settings`, a search takes those and tries no others.
    """

    data: TrainingData
    seed: int
    device: torch.device
    translator: Translator | None
    embed: Callable[[Sequence[str]], np.ndarray]
    base: Fitted | None = None
    quick: bool = False
    settings: Mapping[str, float] | None = None

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @cached_property
    def pictures(self) -> Tensor:
        return self.tensor(self.data.splits["train"].vectors)

    @cached_property
    def labels(self) -> Tensor:
        return self.tensor(self.data.splits["train"].labels).long()

    @cached_property
    def held_out(self) -> Tensor:
        if len(self.data.splits["val"]) == 0:
            raise HybridCBMError("There are no validation pictures to tune on.")
        return self.tensor(self.data.splits["val"].vectors)

    @cached_property
    def candidates(self) -> Phrases:
        if len(self.data.candidates) == 0:
            raise HybridCBMError("There are no candidate phrases to choose concepts from.")
        return self.data.candidates

    @cached_property
    def problem(self) -> Problem:
        return Problem(replace(self.data, candidates=self.candidates), Config(), self.device)

    def submodular(self, count: int, coverage: float = Labo.COVERAGE_WEIGHT) -> Phrases:
        """LaBo's choice of `count` candidates a class."""
        return pick_by_class(self.problem, self.problem.open_candidates, count, coverage)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def steps(self, full: int) -> int:
        """A budget of steps or epochs. A quick run only shows that the code works."""
        return max(2, full // 10) if self.quick else full

    @torch.no_grad()
    def merit(self, logits: Readout) -> Merit:
        """How well a fit does on the validation pictures. One that gives NaN is the worst."""
        found = logits(self.held_out)
        labels = self.tensor(self.data.splits["val"].labels).long()
        if not found.isfinite().all():
            return -1.0, -np.inf
        right = float((found.argmax(1) == labels).float().mean())
        return right, -float(F.cross_entropy(found, labels))


@dataclass(frozen=True)
class Method:
    """A rival, and how it is run.

    One that is not `seeded` draws nothing at random, so one fit serves every seed. One that is
    `tuned_once` takes its settings, and its fit time, from the first seed's search. It starts from
    the fit of the method that it `builds_on`. With `before_projection`, it gets the encoder's
    features in place of the embeddings.
    """

    title: str
    fit: Callable[[Task], Fitted]
    interpretable: bool
    seeded: bool = True
    tuned_once: bool = False
    builds_on: str | None = None
    before_projection: bool = False
