"""The training data as one fit sees it: on a device, with its statistics."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.model.data import FeatureSet, TrainingData
from hybridcbm.model.memo import Memo, Value
from hybridcbm.model.moments import Moments
from hybridcbm.model.space import unit

_MOST_VALIDATION = 5000


@dataclass(frozen=True, eq=False)
class Problem:
    """Problems with the same data, `shots`, `seed` and `balanced` may have one `shared`."""

    data: TrainingData
    config: Config
    device: torch.device
    shared: dict[str, Memo] = field(default_factory=dict)

    def once(self, name: str, compute: Callable[[], Value], variant: Hashable = None) -> Value:
        """For what no other setting changes. Only the latest variant is kept."""
        return self.shared.setdefault(name, Memo(1)).get(variant, compute)

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @cached_property
    def moments(self) -> Moments:
        train = self.data.splits["train"]
        return self.once("moments", lambda: Moments.of(train, self.class_count, self.device))

    @cached_property
    def class_names(self) -> Tensor:
        return self.tensor(unit(self.data.class_vectors))

    @cached_property
    def class_means(self) -> np.ndarray:
        return (self.moments.mean + self.moments.offsets).cpu().numpy()

    @cached_property
    def open_candidates(self) -> np.ndarray:
        """Classes by candidates: those listed under the class, or under none."""
        listed = self.data.candidates.membership(self.class_count)
        return listed | ~listed.any(0)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def centred(self, pictures: FeatureSet) -> Tensor:
        return self.tensor(pictures.vectors) - self.moments.mean

    def validation(self) -> FeatureSet:
        """The validation pictures, or a seeded sample of them."""
        val = self.data.splits["val"]
        return val.take(np.sort(np.random.default_rng(0).permutation(len(val))[:_MOST_VALIDATION]))

    def importance(self, labels: Tensor) -> Tensor:
        """How much each picture counts: alike, or so that each class counts alike."""
        if not self.config.balanced:
            return torch.ones(len(labels), device=self.device)
        inverse = 1 / labels.bincount()[labels]
        return inverse / inverse.mean()
