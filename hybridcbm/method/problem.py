"""What one fit sees: its share of the pictures, the settings, and the user's decisions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE, ROWS_AT_ONCE, SAMPLE
from hybridcbm.config import Config
from hybridcbm.encoders.space import tensor
from hybridcbm.method.bank import ConceptBank, learned_bank
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import Decisions, Repair, key_of_words
from hybridcbm.method.model import scores_of
from hybridcbm.method.pictures import NO_CLASS, FeatureSet, joined
from hybridcbm.method.regions import Layout, without_directions
from hybridcbm.runtime.memo import Memo, release_freed_memory

FOLDS = 5
# A class is studied on this many of its pictures, beside this many others.
STUDIED, _OTHER_PICTURES = 40, 120
_RESULTS_A_RELEASE = 32
Value = TypeVar("Value")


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

    def without(self, ids: np.ndarray) -> "Problem":
        """The problem of the fold that holds these pictures out."""
        train, others = self.data.splits["train"], self.data.others
        is_left_out = np.isin(train.ids, ids)
        stays = np.zeros(0, bool) if others is None else ~np.isin(others.ids, ids)
        splits = {**self.data.splits, "train": train.take(~is_left_out)}
        data = replace(self.data, splits=splits, others=others and others.take(stays))
        aside = replace(self.data, others=others and others.take(~stays))
        folds = self.shared.setdefault("folds", Memo(FOLDS))
        shared: dict = folds.get(is_left_out.tobytes(), dict)
        left_out = aside.with_others(train.take(is_left_out))
        return replace(self, data=data, shared=shared, left_out=left_out)

    def once(self, name: str, compute: Callable[[], Value], variant: Hashable = None) -> Value:
        """Compute a value once for all problems with these pictures.

        `variant` holds whatever else the value depends on. Only the latest variant is kept.
        """
        if name not in self.shared and (len(self.shared) + 1) % _RESULTS_A_RELEASE == 0:
            release_freed_memory()
        return self.shared.setdefault(name, Memo(1)).get(variant, compute)

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @cached_property
    def layout(self) -> Layout:
        return replace(self.data.layout(self.config), device=self.device)

    @property
    def held_out(self) -> FeatureSet:
        """The pictures on which this fit may be judged."""
        if self.left_out is None:
            return self.data.splits["val"].once_each().sample(LARGE_SAMPLE)
        return self.left_out.take(self.left_out.is_confirmed).once_each()

    @cached_property
    def train(self) -> FeatureSet:
        """All that it learns from, with repairs' altered copies. `NO_CLASS` labels the others."""
        parts = [self.data.splits["train"], *map(self._altered, self.decisions.repairs)]
        return self.data.with_others(joined(parts))

    @cached_property
    def sample(self) -> FeatureSet:
        """Training pictures to take statistics from, as many of each class as there can be."""
        return self.data.splits["train"].even_sample(
            SAMPLE if self.layout.has_places else LARGE_SAMPLE
        )

    @property
    def class_means(self) -> np.ndarray:
        """Of the training pictures' embeddings."""
        return self.once("class means", self._class_means)

    @cached_property
    def open_candidates(self) -> np.ndarray:
        """Classes by candidates: those listed under the class or under none, and not barred."""
        candidates = self.data.candidates
        listed = candidates.membership(self.class_count)
        is_open = listed | ~listed.any(0)
        if self.decisions.kept or self.decisions.retired or self.decisions.lessons:
            rows: dict[str, list[int]] = {}
            for row, text in enumerate(candidates.texts):
                rows.setdefault(key_of_words(text), []).append(row)
            for own, class_id in zip(is_open, self.data.class_ids, strict=True):
                own[[r for key in self.decisions.barred(class_id) for r in rows.get(key, ())]] = 0
        return is_open

    def study_of(self, label: int) -> tuple[FeatureSet, np.ndarray]:
        """Some of the class's pictures, then some others, and which of them are the class's.

        Half of the others are of the classes that are most like it, or of no class.
        """
        order, ranks = self._in_turn
        labels = self.train.labels[order]
        others = np.flatnonzero(~self.train.are_of(label)[order])
        nearest = np.isin(labels[others], [*self.neighbours[label], NO_CLASS])
        chosen = others[nearest][: _OTHER_PICTURES // 2]
        rest = np.setdiff1d(others[: 2 * _OTHER_PICTURES], chosen)
        own = np.flatnonzero((labels == label) & (ranks < STUDIED))
        rows = np.concatenate([own, chosen, rest[: _OTHER_PICTURES - len(chosen)]])
        return self.train.take(order[rows]), np.arange(len(rows)) < len(own)

    def pictures_of(self, label: int) -> FeatureSet:
        """Some of the class's own training pictures."""
        train = self.data.splits["train"]
        return train.take(train.labels == label).few_shot(STUDIED, self.config.seed)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each class, the few that are most like it."""
        offsets = F.normalize(tensor(self.class_means - self.class_means.mean(0)))
        likeness = (offsets @ offsets.T).fill_diagonal_(-2)
        return likeness.topk(min(6, self.class_count - 1)).indices.numpy()

    def blind(self, probes: Tensor) -> Tensor:
        """The probes, without the directions that repairs have ruled out."""
        return without_directions(probes, self.layout.ignored(self.decisions))

    def scores(self, bank: ConceptBank, pictures: FeatureSet) -> np.ndarray:
        return scores_of(bank, self.layout, pictures)

    def regions(self, pictures: FeatureSet) -> Tensor:
        """Pictures by regions by features, on the fit's device."""
        return self.layout.regions(pictures, self.device)

    def empty_bank(self) -> ConceptBank:
        return learned_bank([], np.zeros((0, self.layout.width), np.float32), self.data.space.width)

    @cached_property
    def _in_turn(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the training pictures, taking the classes in turn, and their turns."""
        ranks = self.train.ranks(self.config.seed)
        rows = np.flatnonzero(ranks < _OTHER_PICTURES)
        lots = np.random.default_rng(self.config.seed).random(len(rows))
        order = rows[np.lexsort((lots, ranks[rows]))]
        return order, ranks[order]

    def _class_means(self) -> np.ndarray:
        train = self.data.splits["train"].without_regions()
        sums = torch.zeros(self.class_count, self.data.space.width)
        for batch in train.batches(ROWS_AT_ONCE):
            sums.index_add_(0, torch.tensor(batch.labels).long(), tensor(batch.vectors))
        return sums.numpy() / np.bincount(train.labels)[:, None].astype(np.float32)

    def _altered(self, repair: Repair) -> FeatureSet:
        """Each takes its original's class and group. It goes with it when that is held out."""
        own = self.data.splits["train"]
        row_of = {id: row for row, id in enumerate(own.ids.tolist())}
        altered = repair.pictures.take(np.isin(repair.pictures.ids, own.ids))
        rows = np.array([row_of[id] for id in altered.ids.tolist()], int)
        return replace(altered, labels=own.labels[rows], groups=own.groups[rows])
