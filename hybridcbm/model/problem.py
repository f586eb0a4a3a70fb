"""What one fit sees: its share of the pictures, the settings, and the user's decisions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE
from hybridcbm.config import Config
from hybridcbm.model.data import TrainingData
from hybridcbm.model.decisions import Decisions, Repair
from hybridcbm.model.memo import Memo, Value
from hybridcbm.model.moments import Moments
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.regions import View, tensor
from hybridcbm.model.scope import without_directions
from hybridcbm.model.space import unit
from hybridcbm.model.trained import uses_regions

FOLDS = 5
# A class is studied on this many of its pictures, beside this many of other classes.
STUDIED, _OTHER_PICTURES = 40, 120


@dataclass(frozen=True, eq=False)
class Problem:
    """`data` has no test picture. A fold's problem lacks the training pictures that it `left_out`.

    Problems with the same pictures may have one `shared`, which keeps what no setting changes.
    """

    data: TrainingData
    config: Config
    device: torch.device
    decisions: Decisions = field(default_factory=Decisions)
    shared: dict[str, Memo] = field(default_factory=dict)
    left_out: FeatureSet | None = None

    @classmethod
    def of(
        cls,
        data: TrainingData,
        config: Config,
        device: torch.device,
        decisions: Decisions,
        shared: dict[str, Memo],
    ) -> "Problem":
        seen = data.for_fitting(config.shots, config.seed)
        if not uses_regions(data, config):
            splits = {k: replace(v, patches=None, blocks=None) for k, v in seen.splits.items()}
            seen = replace(seen, splits=splits, projection=None)
        return cls(seen, config, device, decisions, shared)

    def without(self, is_left_out: np.ndarray) -> "Problem":
        train = self.data.splits["train"]
        data = replace(self.data, splits={**self.data.splits, "train": train.take(~is_left_out)})
        folds = self.shared.setdefault("folds", Memo(FOLDS))
        shared: dict = folds.get(is_left_out.tobytes(), dict)
        return replace(self, data=data, shared=shared, left_out=train.take(is_left_out))

    def once(self, name: str, compute: Callable[[], Value], variant: Hashable = None) -> Value:
        """Compute a value once for all problems with these pictures.

        `variant` holds whatever else the value depends on. Only the latest variant is kept.
        """
        return self.shared.setdefault(name, Memo(1)).get(variant, compute)

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @property
    def has_regions(self) -> bool:
        return self.data.projection is not None

    @property
    def held_out(self) -> FeatureSet:
        """The pictures on which this fit may be judged."""
        if self.left_out is None:
            return self.validation()
        return self.left_out.take(self.left_out.is_confirmed)

    @cached_property
    def train(self) -> FeatureSet:
        """The training pictures and any repair's altered copies, as a fit may see them."""
        own = self.data.splits["train"]
        pictures = joined([own, *(self._altered(each) for each in self.decisions.repairs)])
        return self._blinded(pictures)

    def validation(self) -> FeatureSet:
        return self._blinded(self.data.splits["val"].sample(LARGE_SAMPLE))

    @cached_property
    def moments(self) -> Moments:
        return self.once("moments", lambda: Moments.of(self.train, self.class_count, self.device))

    @cached_property
    def class_names(self) -> Tensor:
        return self.tensor(unit(self.data.class_vectors))

    @cached_property
    def class_means(self) -> np.ndarray:
        return (self.moments.mean + self.moments.offsets).cpu().numpy()

    @cached_property
    def open_candidates(self) -> np.ndarray:
        """Classes by candidates: those listed under the class or under none, and not barred."""
        candidates = self.data.candidates
        listed = candidates.membership(self.class_count)
        is_open = listed | ~listed.any(0)
        if self.decisions.kept or self.decisions.removals or self.decisions.lessons:
            rows: dict[str, list[int]] = {}
            for row, text in enumerate(candidates.texts):
                rows.setdefault(text.casefold(), []).append(row)
            for own, class_id in zip(is_open, self.data.class_ids, strict=True):
                own[[r for text in self.decisions.barred(class_id) for r in rows.get(text, ())]] = 0
        return is_open

    def study_of(self, label: int) -> tuple[FeatureSet, np.ndarray]:
        """Some of the class's pictures, then some others, and which of them are the class's.

        Half of the others are from the classes that are most like it.
        """
        order, ranks = self._in_turn
        labels = self.train.labels[order]
        others = np.flatnonzero(labels != label)
        nearest = np.isin(labels[others], self.rivals[label])
        chosen = others[nearest][: _OTHER_PICTURES // 2]
        rest = np.setdiff1d(others[: 2 * _OTHER_PICTURES], chosen)
        own = np.flatnonzero((labels == label) & (ranks < STUDIED))
        rows = np.concatenate([own, chosen, rest[: _OTHER_PICTURES - len(chosen)]])
        return self.train.take(order[rows]), np.arange(len(rows)) < len(own)

    @cached_property
    def rivals(self) -> np.ndarray:
        """For each class, the few that are most like it."""
        directions = F.normalize(self.moments.offsets)
        likeness = (directions @ directions.T).fill_diagonal_(-2)
        return likeness.topk(min(6, self.class_count - 1)).indices.cpu().numpy()

    def blind(self, probes: Tensor, view: View) -> Tensor:
        """Without the directions that repairs have ruled out."""
        return without_directions(probes, self.decisions.ignored(view))

    def tensor(self, array: np.ndarray) -> Tensor:
        return tensor(array).to(self.device)

    def centred(self, pictures: FeatureSet) -> Tensor:
        return self.tensor(pictures.vectors) - self.moments.mean

    def importance(self, labels: Tensor) -> Tensor:
        """How much each picture counts: alike, or so that each class counts alike."""
        if not self.config.balanced:
            return torch.ones(len(labels), device=labels.device)
        inverse = 1 / labels.bincount()[labels]
        return inverse / inverse.mean()

    @cached_property
    def _in_turn(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the training pictures, taking the classes in turn, and their turns."""
        ranks = self.train.ranks(self.config.seed)
        rows = np.flatnonzero(ranks < _OTHER_PICTURES)
        lots = np.random.default_rng(self.config.seed).random(len(rows))
        order = rows[np.lexsort((lots, ranks[rows]))]
        return order, ranks[order]

    def _altered(self, repair: Repair) -> FeatureSet:
        """Each takes its original's class and group. It goes with it when that is held out."""
        own, altered = self.data.splits["train"], repair.pictures
        if not self.has_regions:
            altered = replace(altered, patches=None, blocks=None)
        row_of = {id: row for row, id in enumerate(own.ids.tolist())}
        altered = altered.take(np.isin(altered.ids, own.ids))
        rows = np.array([row_of[id] for id in altered.ids.tolist()], int)
        return replace(altered, labels=own.labels[rows], groups=own.groups[rows])

    def _blinded(self, pictures: FeatureSet) -> FeatureSet:
        if not self.decisions.ignored("whole"):
            return pictures
        return replace(pictures, vectors=self.blind(tensor(pictures.vectors), "whole").numpy())
