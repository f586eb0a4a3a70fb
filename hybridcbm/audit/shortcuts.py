"""Shortcuts: pixels suggest them, and the model proves them by being fooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.audit.marks import marks
from hybridcbm.audit.suspects import Box, Put, Suspect
from hybridcbm.audit.traits import Sample, sample_of, traits
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.trained import Model
from hybridcbm.runtime.progress import Progress, silent

_A_CLASS, _REFERENCE, _FOR_MARKS, _LONGEST_SIDE = 24, 120, 24, 640
_FIRST_TRIES, _TRIES, _USED_FROM = 5, 15, 0.3
# Each trial is a pass through the encoder. There may be this many for each picture of the model.
_TRIALS_A_PICTURE, _EXAMPLES = 1.6, 4
_STAGE = "Trying what was found on other pictures"


@dataclass(frozen=True, eq=False)
class Shortcut:
    """Put on `tried` pictures of other classes, it made the model give `fooled` to this class."""

    label: int
    suspect: Suspect
    examples: list[tuple[Picture, Box]]
    share: float
    tried: int = 0
    fooled: int = 0

    @property
    def is_used(self) -> bool:
        return self.tried > 0 and self.fooled >= max(2, _USED_FROM * self.tried)

    def to_dict(self, class_names: Sequence[str]) -> dict[str, Any]:
        examples = [
            {"picture": str(file), "box": list(map(float, box))}
            for file, box in self.examples[:_EXAMPLES]
        ]
        fields = {"kind": self.suspect.kind, "description": self.suspect.description}
        counts = {"share": self.share, "tried": self.tried, "fooled": self.fooled}
        return {"class": class_names[self.label], **fields, **counts, "examples": examples}


def find_shortcuts(model: Model, pictures: FeatureSet, embedder: Embedder) -> list[Shortcut]:
    """The most fooling first. Of those that one class's pictures show in one way, only the best."""
    found = list(_suspects(pictures, embedder.progress))
    found.sort(key=lambda each: {"border": 0, "mark": 1}.get(each.suspect.kind, 2))
    quiet, predicted = replace(embedder, progress=silent), model.logits(pictures.vectors).argmax(1)
    budget = _TRIALS_A_PICTURE * sum(map(len, model.data.splits.values()))
    for turn in (slice(_FIRST_TRIES), slice(_FIRST_TRIES, _TRIES)):
        for at, each in enumerate(found):
            embedder.progress(_STAGE, at, len(found))
            rows = hosts_for(pictures, each.label, predicted != each.label)[turn]
            is_open = (each.fooled or not turn.start) and not any(
                _explains(e, each) for e in found[:at]
            )
            if is_open and budget >= len(rows) > 0:
                budget -= len(rows)
                marked = with_suspect(pictures, rows, each.suspect.put, quiet)
                fooled = int((model.logits(marked).argmax(1) == each.label).sum())
                found[at] = replace(each, tried=each.tried + len(rows), fooled=each.fooled + fooled)
        found.sort(key=lambda each: -each.fooled / max(each.tried, 1))
    embedder.progress(_STAGE, 1, 1)
    best: list[Shortcut] = []
    for each in sorted(found, key=lambda each: -each.fooled):
        if not any(_is_alike(other, each) for other in best):
            best.append(each)
    return best


def hosts_for(
    pictures: FeatureSet, label: int | None, among: np.ndarray | bool = True
) -> np.ndarray:
    """Rows of the other classes, taking the classes in turn."""
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(pictures)), pictures.ranks(0)))
    return order[((pictures.labels != label) & among)[order]]


def with_suspect(
    pictures: FeatureSet, rows: np.ndarray, put: Put, embedder: Embedder
) -> np.ndarray:
    """Embeddings of altered copies. They are the same at each run, so the cache resumes them."""

    def altered(row: int) -> Image.Image:
        picture = load_picture(pictures.file(row)).copy()
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return put(picture, np.random.default_rng(row))

    return embedder.pictures(list(map(altered, rows.tolist())), "Embedding altered pictures")


def _explains(known: Shortcut, other: Shortcut) -> bool:
    return _is_alike(known, other) and known.fooled > 0.5 * known.tried


def _is_alike(one: Shortcut, other: Shortcut) -> bool:
    """One fault shows in several ways: a border is also a rim, and a small picture is blurred."""
    families = (
        {"mark", "border", "background"},
        {"size", "blur", "format"},
        {"colour cast", "exposure"},
    )
    kinds = {one.suspect.kind, other.suspect.kind}
    return one.label == other.label and (len(kinds) == 1 or any(kinds <= each for each in families))


def _suspects(pictures: FeatureSet, progress: Progress) -> Iterator[Shortcut]:
    def samples(rows: np.ndarray) -> list[Sample]:
        return [sample_of(pictures.file(row), _LONGEST_SIDE) for row in rows]

    reference = hosts_for(pictures, None)[:_REFERENCE]
    known, labels = samples(reference), np.unique(pictures.labels).tolist()
    for done, label in enumerate(labels):
        progress("Looking for what goes with a class", done, len(labels))
        rows = np.flatnonzero((pictures.labels == label) & (pictures.ranks(0) < _A_CLASS))
        own = samples(rows)
        others = [
            each
            for each, row in zip(known, reference, strict=True)
            if pictures.labels[row] != label
        ]
        if not others:
            continue
        drawn = ([each.picture for each in some] for some in (own, others[:_FOR_MARKS]))
        for suspect in (*marks(*drawn), *traits(own, others)):
            examples = [(pictures.file(rows[at]), box) for at, box in suspect.places.items()]
            yield Shortcut(label, suspect, examples, len(examples) / len(own))
    progress("Looking for what goes with a class", 1, 1)
