"""The concepts of a model. They can be listed without importing torch."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from hybridcbm.errors import HybridCBMError

if TYPE_CHECKING:
    from hybridcbm.encoders.space import Phrases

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
    def kind(self) -> str:
        """`static`, `taught` or `dynamic`. The `origin` of the last says how it was named."""
        return {"phrase": "static", "taught": "taught"}.get(self.origin, "dynamic")

    @property
    def is_dynamic(self) -> bool:
        return self.kind == "dynamic"

    @property
    def is_phrase(self) -> bool:
        """Whether its probe comes from words, as that of a static or a grounded concept does."""
        return self.origin in ("phrase", "grounded")

    @property
    def is_unnamed(self) -> bool:
        return self.origin == "unnamed" and self.edit is None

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
            return (self.fidelity or 0) < 0.5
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
        return self.where(lambda concept: concept.is_dynamic)

    @property
    def dynamic_indices(self) -> list[int]:
        return np.flatnonzero(self.is_dynamic).tolist()

    @property
    def names(self) -> "Phrases":
        from hybridcbm.encoders.space import Phrases  # It needs torch.

        classes = tuple(concept.classes for concept in self.entries)
        return Phrases(
            tuple(concept.phrase for concept in self.entries), self.name_vectors, classes
        )

    def where(self, test: Callable[[Concept], object]) -> np.ndarray:
        """Whether each concept passes the test."""
        return np.fromiter(map(test, self.entries), bool)

    def owners(self, class_count: int) -> np.ndarray:
        """Classes by concepts: whether it is the class's own. A taught concept is nobody's."""
        return self.names.membership(class_count) & self.where(lambda c: c.kind != "taught")

    def take(self, indices: Iterable[int]) -> "ConceptBank":
        rows = np.fromiter(indices, int)
        entries = tuple(self.entries[row] for row in rows)
        return ConceptBank(entries, self.vectors[rows], self.name_vectors[rows], self.probes[rows])

    def changed(self, index: int, concept: Concept) -> "ConceptBank":
        return replace(self, entries=(*self.entries[:index], concept, *self.entries[index + 1 :]))


def concatenate_banks(banks: Sequence[ConceptBank]) -> ConceptBank:
    """The banks, one after another. If any lacks `vectors`, as a fold's does, the result does."""
    width = min(bank.vectors.shape[1] for bank in banks)
    return ConceptBank(
        tuple(concept for bank in banks for concept in bank.entries),
        np.concatenate([bank.vectors[:, :width] for bank in banks]),
        np.concatenate([bank.name_vectors[:, :width] for bank in banks]),
        np.concatenate([bank.probes for bank in banks]),
    )


def concept_id(kind: str, content: str | np.ndarray) -> str:
    """An id from a concept's first text, or from its probe.

    It starts with `kind`, which so tells how the concept arose even after it is renamed.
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
    means = [(scores * side).sum(0) / side.sum(0).clip(min=1) for side in (own, ~own)]
    entries = (
        concept if concept.kind == "taught" else replace(concept, levels=tuple(levels))
        for concept, levels in zip(bank.entries, np.sort(means, 0).T.tolist(), strict=True)
    )
    return replace(bank, entries=tuple(entries))
