"""What a model makes of each picture in a pile."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.readers.sidecars import sidecars
from hybridcbm.data.readers.trees import is_zip, read_tree
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.pictures import id_of
from hybridcbm.method.trained import SURE_FROM, Judged, Model

Status = Literal["sure", "unsure", "none of these", "unreadable"]


@dataclass(frozen=True)
class Suggestion:
    """What to do with one picture. Only a sure or an unsure one has a class and a probability.

    `note` says why a picture is unreadable. Sorting fills in `copy`, the file that it wrote, and
    `label_next`, the picture's place in the list of those to label, from 1. Where a picture may
    have several classes, `class_indices` and `class_names` are all of them, the likeliest first.
    """

    picture: Picture
    status: Status
    class_index: int | None = None
    class_name: str | None = None
    probability: float | None = None
    note: str = ""
    copy: Path | None = None
    label_next: int | None = None
    class_indices: tuple[int, ...] = ()
    class_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Pile:
    """Pictures as a model sees them. The arrays have a row for each one that can be read.

    `failures` say why the others cannot, by their place in `pictures`.
    """

    model: Model
    pictures: Sequence[Picture]
    ids: np.ndarray
    vectors: np.ndarray
    scores: np.ndarray
    failures: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def readable(self) -> list[int]:
        """For each row of the arrays, its place in `pictures`."""
        return [at for at in range(len(self.pictures)) if at not in self.failures]

    @property
    def logits(self) -> np.ndarray:
        return self.model.head.logits(self.scores)

    @property
    def judged(self) -> Judged:
        return self.model.judged(self.vectors, self.logits)

    @property
    def known_labels(self) -> np.ndarray:
        """Pictures by classes: what a person gave each picture when the model was trained."""
        row_of = {id: row for row, id in enumerate(self.ids.tolist())}
        known = np.zeros((len(self.ids), len(self.model.data.class_names)), bool)
        for split in self.model.data.splits.values():
            is_here = split.is_confirmed & np.isin(split.ids, self.ids)
            known[[row_of[id] for id in split.ids[is_here].tolist()], split.labels[is_here]] = True
        return known[[row_of[id] for id in self.ids.tolist()]]


def pictures_under(sources: Iterable[Picture]) -> tuple[list[Picture], list[Skipped]]:
    """The pictures in these files, folders and zips, each once, and the other files in them."""
    pictures: dict[object, Picture] = {}
    others = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            pictures[id(source)] = source
        elif not (path := Path(source)).exists():
            raise HybridCBMError(f"There is no file or folder {path}.")
        elif path.is_dir() or is_zip(path):
            if not (tree := read_tree(path)).pictures:
                raise HybridCBMError(f"{path} has no pictures.")
            pictures |= {Path(str(each)).absolute(): each for each in tree.pictures.values()}
            unread = sorted(tree.other_files.keys() - sidecars(tree))
            others += [Skipped(tree.name(parts), "it is not a picture") for parts in unread]
            others += tree.skipped
        else:
            pictures[path.absolute()] = source
    return list(pictures.values()), others


def look_at(model: Model, pictures: Sequence[Picture], embedder: Embedder) -> Pile:
    """Encode and score the pictures, a few at a time. One that cannot be read stops nothing."""
    found = embedder.readable_pictures(pictures, regions=model.has_regions and model.tiles == 1)
    rows = [row for row in range(len(pictures)) if row not in found.failures]
    digests, vectors = [found.digests[row] for row in rows], found.vectors[rows]
    if not rows:
        scores = np.zeros((0, len(model.bank)), np.float32)
    elif model.has_regions:
        readable = [pictures[row] for row in rows]
        batches = embedder.regions(readable, "Scoring pictures", digests, model.tiles)
        scores = np.concatenate([model.scores(batch) for batch in batches])
    else:
        scores = model.scores(vectors)
    ids = np.array(list(map(id_of, digests)), np.int64)
    return Pile(model, pictures, ids, vectors, scores, found.failures)


def suggestions(pile: Pile) -> list[Suggestion]:
    """One for each picture, in order. A picture that a person has labelled keeps that class."""
    model, names = pile.model, pile.model.data.class_names
    sure_from = SURE_FROM if model.review_below is None else model.review_below
    found = {
        at: Suggestion(pile.pictures[at], "unreadable", note=cause)
        for at, cause in pile.failures.items()
    }
    logits, judged = pile.logits, pile.judged
    is_sure = (model.confidence(logits) >= sure_from) & ~judged.needs_review
    facts = model.chances(logits), model.found(logits), pile.known_labels, judged.out_of_scope
    for row, (chances, is_found, is_known, is_out) in enumerate(zip(*facts, strict=True)):
        at, labels = pile.readable[row], np.flatnonzero(is_known if is_known.any() else is_found)
        if is_out and not is_known.any():
            found[at] = Suggestion(pile.pictures[at], "none of these")
            continue
        ranked = labels[np.argsort(-chances[labels])][: None if model.data.is_multi_label else 1]
        found[at] = Suggestion(
            pile.pictures[at],
            "sure" if is_sure[row] or is_known.any() else "unsure",
            int(ranked[0]),
            names[ranked[0]],
            float(chances[ranked[0]]),
            note="you have labelled it before" * bool(is_known.any()),
            class_indices=tuple(ranked.tolist()),
            class_names=tuple(names[label] for label in ranked),
        )
    return [found[at] for at in range(len(pile.pictures))]
