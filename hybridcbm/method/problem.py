"""What one fit sees: its share of the pictures, the settings, and the user's decisions."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.data import ENOUGH_HELD_OUT, TrainingData
from hybridcbm.method.decisions import Decisions, Kept, key_of_words
from hybridcbm.method.model import scores_of
from hybridcbm.method.pictures import NO_CLASS, FeatureSet, concatenate
from hybridcbm.method.regions import Layout, without_directions
from hybridcbm.runtime.cache import Memo

FOLDS = 5
# A class is studied on this many of its pictures, beside this many others.
STUDIED, _OTHERS_STUDIED = 40, 120
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Problem:
    """One fit's inputs. `data` has no test picture, nor those that a fold has `left_out`.

    Problems with the same pictures may have one `shared`, so that a change of ratio or an edit does
    not repeat the slow steps.
    """

    data: TrainingData
    config: Config
    device: torch.device
    decisions: Decisions = field(default_factory=Decisions)
    shared: dict[str, Memo] = field(default_factory=dict)
    left_out: FeatureSet | None = None

    def once(self, name: str, compute: Callable[[], Value], variant: Hashable = None) -> Value:
        """A value that is computed once for all problems with these pictures.

        `variant` holds whatever else the value depends on. Only the latest variant is kept.
        """
        return self.shared.setdefault(name, Memo(1)).get(variant, compute)

    def without(self, ids: np.ndarray) -> "Problem":
        """The problem of the fold that holds these pictures out."""
        train, others = self.data.splits["train"], self.data.others
        known = self.data.with_others(train)
        data = self.data.with_splits(train=train.take(~np.isin(train.ids, ids)))
        return replace(
            self,
            data=replace(data, others=others and others.take(~np.isin(others.ids, ids))),
            shared=self.shared.setdefault("folds", Memo(FOLDS)).get(ids.tobytes(), dict),
            left_out=known.take(np.isin(known.ids, ids)),
        )

    def folds(self, has_own_figure: bool) -> list["Problem"]:
        """The problem without each fold in turn, until enough pictures have been held out.

        Far fewer are enough if a test or validation split gives the model's accuracy.
        """
        train, others, problems = self.data.splits["train"], self.data.others, list[Problem]()
        # A third as many pictures say how sure the model may be, but not which answers need review.
        enough = ENOUGH_HELD_OUT if self.config.needed_accuracy else ENOUGH_HELD_OUT / 3
        if len(self.data.splits["val"]) >= enough:
            return problems
        fold_of = train.folds(FOLDS, self.config.seed)
        wanted = ENOUGH_HELD_OUT if has_own_figure else 2000
        for fold in np.unique(fold_of[fold_of >= 0]):
            ids = train.ids[fold_of == fold]
            if others and self.data.is_multi_label:  # "No class" is then an answer to be tested.
                ids = np.append(ids, others.ids[others.ids % FOLDS == fold])
            problems.append(self.without(ids))
            wanted -= train.is_confirmed[fold_of == fold].sum()
            if wanted <= 0:
                break
        return problems

    @property
    def class_count(self) -> int:
        return len(self.data.class_names)

    @cached_property
    def layout(self) -> Layout:
        return replace(self.data.layout(self.config), device=self.device)

    @cached_property
    def held_out(self) -> FeatureSet:
        """The pictures on which this fit may be judged."""
        if self.left_out is None:
            return self.data.splits["val"].once_each().sample(10_000)
        return self.left_out.take(self.left_out.is_confirmed).once_each()

    @cached_property
    def train(self) -> FeatureSet:
        """All that it learns from, with repairs' altered copies. `NO_CLASS` labels the others."""
        parts = [own := self.data.splits["train"]]
        for repair in self.decisions.repairs:  # A copy follows its original's class and fold.
            row_of = {id: row for row, id in enumerate(own.ids)}
            copies = repair.pictures.take(np.isin(repair.pictures.ids, own.ids))
            rows = [row_of[id] for id in copies.ids]
            parts.append(replace(copies, labels=own.labels[rows], groups=own.groups[rows]))
        return self.data.with_others(concatenate(parts))

    @cached_property
    def sample(self) -> FeatureSet:
        """Training pictures to take statistics from, as many of each class as there can be."""
        return self.data.splits["train"].even_sample(2000 if self.layout.has_places else 10_000)

    @cached_property
    def class_means(self) -> np.ndarray:
        """Each class's mean embedding."""
        train = self.data.splits["train"]
        return means_by_class(train.vectors, train.labels)

    @cached_property
    def class_offsets(self) -> Tensor:
        """How each class's mean embedding differs from the mean of them all."""
        return tensor(self.class_means - self.class_means.mean(0))

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each class, the few that are most like it."""
        offsets = F.normalize(self.class_offsets)
        likeness = (offsets @ offsets.T).fill_diagonal_(-2)
        return likeness.topk(min(6, self.class_count - 1)).indices.numpy()

    @cached_property
    def open_candidates(self) -> np.ndarray:
        """Classes by candidates: whether the class may have the phrase."""
        is_open, texts = self.data.class_candidates, np.array(self.data.candidates.texts, object)
        for label, own in enumerate(is_open):
            own[own] = self.allows(label, texts[own])
        return is_open

    @property
    def kept(self) -> list[Kept]:
        """The concepts that the user added or renamed. A fold gets no dynamic one: it saw all."""
        is_whole = self.left_out is None
        return [kept for kept in self.decisions.kept if is_whole or not kept.concept.is_dynamic]

    def allows(self, label: int, texts: Iterable[str]) -> list[bool]:
        """Whether the user's edits leave each phrase free for a fit to give to the class."""
        barred = self.decisions.barred(self.data.class_ids[label])
        return [key_of_words(text) not in barred for text in texts]

    def study_of(self, label: int) -> tuple[FeatureSet, np.ndarray]:
        """Some of the class's pictures, then some others, and which of them are the class's.

        Half of the others are of the classes that are most like it, or of no class.
        """
        train, order = self.train, self._in_turn
        labels = train.labels[order]
        is_own = labels == label if train.targets is None else train.targets[order, label]
        is_near = np.isin(labels, [*self.neighbours[label], NO_CLASS])
        own = order[labels == label][:STUDIED]
        near = order[is_near & ~is_own][: _OTHERS_STUDIED // 2]
        rest = order[~is_own & ~np.isin(order, near)][: _OTHERS_STUDIED - len(near)]
        rows = np.concatenate([own, near, rest])
        return train.take(rows), np.arange(len(rows)) < len(own)

    def pictures_of(self, label: int) -> FeatureSet:
        """Some of the class's own training pictures."""
        train = self.data.splits["train"]
        return train.take(np.flatnonzero(train.labels == label)).few_shot(STUDIED, self.config.seed)

    def blind(self, probes: Tensor) -> Tensor:
        """The probes, without the directions that repairs have ruled out."""
        return without_directions(probes, self.layout.ignored(self.decisions))

    def scores(self, bank: ConceptBank, pictures: FeatureSet) -> np.ndarray:
        return scores_of(bank, self.layout, pictures)

    def regions(self, pictures: FeatureSet) -> Tensor:
        """Pictures by regions by features, on the fit's device."""
        return self.layout.regions(pictures, self.device)

    def empty_bank(self) -> ConceptBank:
        names = np.zeros((0, self.data.space.width), np.float16)
        return ConceptBank((), unit(names), names, self.layout.probes_of(names).numpy())

    @cached_property
    def _in_turn(self) -> np.ndarray:
        """Rows of the training pictures in a seeded order, in which the classes take turns."""
        ranks = self.train.ranks(self.config.seed)
        rows = np.flatnonzero(ranks < _OTHERS_STUDIED)
        lots = np.random.default_rng(self.config.seed).random(len(rows))
        return rows[np.lexsort((lots, ranks[rows]))]


def means_by_class(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([rows[labels == label].mean(0, np.float32) for label in np.unique(labels)])
