"""The concepts of a model."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError

# A name that the user gave is weak if it follows its concept less closely than this.
USUAL_FIDELITY = 0.5
# A concept is scored on its four best regions, which is about the size of an eye or a spot.
REACH = 4
LIKE = "like "
Origin = Literal[
    "phrase",  # A static concept, which is its phrase.
    "taught",  # Learnt from the user's examples.
    "nearest candidate",  # Named from the candidates, since the encoder has no translator.
    "provisional",  # Named from the candidates and the phrases that the translator remembers.
    "checked",  # The same, but names that the translator's decoder wrote competed too.
    "grounded",  # Replaced by its name.
    "unnamed",  # Still to be named, or left so by an earlier release.
]


@dataclass(frozen=True)
class Concept:
    """One concept: what it is called, whose it is, and how it is scored.

    Its `id` stays the same through renames and later fits. Its score is the mean over the `reach`
    regions that match it best. `levels` are the scores that stand for "this is not there" and
    "this is there". A taught concept's `calibration` turns its score into log odds.

    `fidelity` correlates the name's scores with the concept's. A doubtful name is a
    `likeness`, and `other_names` are the next best. `edit` says what a user did, and `former_text`
    is the name that they replaced.
    """

    text: str
    classes: tuple[int, ...]
    origin: Origin = "phrase"
    fidelity: float | None = None
    fidelity_split: str | None = None
    other_names: tuple[str, ...] = ()
    edit: Literal["added", "renamed"] | None = None
    former_text: str | None = None
    id: str = ""
    likeness: bool = False
    reach: int = REACH
    levels: tuple[float, float] | None = None
    calibration: tuple[float, float] | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.origin not in ("phrase", "taught")

    @property
    def is_unnamed(self) -> bool:
        return self.origin == "unnamed" and self.edit is None

    @property
    def kind(self) -> str:
        return "taught" if self.origin == "taught" else "dynamic" if self.is_dynamic else "static"

    @property
    def is_class_name(self) -> bool:
        """Whether it is the static concept that only says its class's name."""
        return self.id.startswith("name-")

    @property
    def phrase(self) -> str:
        """The text that its name's embedding was made from."""
        if self.is_unnamed and self.other_names:
            return self.other_names[0]
        return self.text.removeprefix(LIKE) if self.likeness else self.text

    @property
    def is_weak(self) -> bool:
        """Whether its name may say something else than its score does."""
        if self.edit == "renamed":
            return self.fidelity is None or self.fidelity < USUAL_FIDELITY
        return self.likeness or self.is_unnamed


@dataclass(frozen=True, eq=False)
class ConceptBank:
    """Concepts, static ones first.

    `vectors` are unit vectors in the space that pictures share with text, which say what each
    concept means. `probes` are what a picture's regions are multiplied by. A row of
    `name_vectors` is the embedding of a concept's name, or zeros if it has none.
    """

    entries: tuple[Concept, ...]
    vectors: np.ndarray
    name_vectors: np.ndarray
    probes: np.ndarray

    def __post_init__(self) -> None:
        counts = {len(self.entries), len(self.vectors), len(self.probes)}
        if len(counts) > 1 or self.vectors.shape != self.name_vectors.shape:
            raise HybridCBMError("A bank needs one vector, and one name, for each concept.")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int | np.integer) -> Concept:
        return self.entries[index]

    @property
    def texts(self) -> list[str]:
        return [concept.text for concept in self.entries]

    @property
    def ids(self) -> list[str]:
        return [concept.id for concept in self.entries]

    @property
    def is_dynamic(self) -> np.ndarray:
        return np.array([concept.is_dynamic for concept in self.entries], bool)

    @property
    def dynamic_indices(self) -> list[int]:
        return np.flatnonzero(self.is_dynamic).tolist()

    @property
    def names(self) -> Phrases:
        classes = tuple(concept.classes for concept in self.entries)
        return Phrases(tuple(each.phrase for each in self.entries), self.name_vectors, classes)

    def take(self, indices: Iterable[int]) -> "ConceptBank":
        rows = np.fromiter(indices, int)
        entries = tuple(self.entries[row] for row in rows)
        return ConceptBank(entries, self.vectors[rows], self.name_vectors[rows], self.probes[rows])

    def changed(self, index: int, concept: Concept) -> "ConceptBank":
        return replace(self, entries=(*self.entries[:index], concept, *self.entries[index + 1 :]))

    def only_for_scoring(self) -> "ConceptBank":
        """Without the meanings and the names' embeddings, which take most of the room."""
        return replace(self, vectors=self.vectors[:, :0], name_vectors=self.name_vectors[:, :0])


def combined(banks: Sequence[ConceptBank]) -> ConceptBank:
    """One after another. If any is only for scoring, so is the result."""
    width = min(bank.vectors.shape[1] for bank in banks)
    return ConceptBank(
        tuple(concept for bank in banks for concept in bank.entries),
        np.concatenate([bank.vectors[:, :width] for bank in banks]),
        np.concatenate([bank.name_vectors[:, :width] for bank in banks]),
        np.concatenate([bank.probes for bank in banks]),
    )


def learned_bank(
    labels: Sequence[int], probes: np.ndarray, width: int, reach: int = REACH
) -> ConceptBank:
    """Dynamic concepts of these classes. They are given their meanings when they are named."""
    entries = tuple(
        Concept("", (label,), "unnamed", id=concept_id(f"learned{at}", probe), reach=reach)
        for at, (label, probe) in enumerate(zip(labels, probes, strict=True))
    )
    blank = np.zeros((len(probes), width), np.float32)
    return ConceptBank(entries, blank, blank.astype(np.float16), probes)


def concept_id(kind: str, content: str | np.ndarray) -> str:
    """A phrase or a taught concept is known by its first text, and a learned one by its probe.

    The id starts with its `kind`, which so tells how a concept arose even after it is renamed.
    """
    data = (
        content.casefold().encode(errors="replace")
        if isinstance(content, str)
        else content.tobytes()
    )
    return f"{kind}-{hashlib.sha256(data).hexdigest()[:12]}"


def with_levels(bank: ConceptBank, scores: np.ndarray, labels: np.ndarray) -> ConceptBank:
    """The bank, with each concept's mean score on its classes' pictures, and on the others'.

    A taught concept keeps the levels of its examples.
    """
    own = bank.names.membership(int(labels.max()) + 1)[labels]
    # Where every class has a concept, its lower and upper halves stand in.
    own = np.where(own.all(0) | ~own.any(0), scores >= np.median(scores, 0), own)
    present, absent = ((scores * side).sum(0) / side.sum(0).clip(min=1) for side in (own, ~own))
    levels = zip(
        np.minimum(absent, present).tolist(), np.maximum(absent, present).tolist(), strict=True
    )
    entries = (
        each if each.origin == "taught" else replace(each, levels=pair)
        for each, pair in zip(bank.entries, levels, strict=True)
    )
    return replace(bank, entries=tuple(entries))
