"""The concepts of a model."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.data import Phrases
from hybridcbm.model.regions import View

# A name must follow its concept this closely, on pictures that it was not chosen on.
USUAL_FIDELITY = 0.5
# A part is scored on its four best patches, which is about the size of an eye or a spot.
PATCH_REACH = 4
Origin = Literal[
    "phrase",  # A static concept, which is its phrase.
    "taught",  # Learnt from the user's examples.
    "nearest candidate",  # Named from the candidates, since the encoder has no translator.
    "provisional",  # Named from the candidates and the phrases that the translator remembers.
    "checked",  # The same, but names that the translator's decoder wrote competed too.
    "grounded",  # Replaced by its name.
    "unnamed",  # No name held up on pictures that it was not chosen on.
]


@dataclass(frozen=True)
class Concept:
    """One concept: what it is called, whose it is, and how it is scored.

    Its `id` stays the same through renames and later fits. Its score is the mean over the `reach`
    regions of its `view` that match it best. `levels` are the scores that stand for "this is not
    there" and "this is there". A taught concept's `calibration` turns its score into log odds.

    `fidelity` correlates the name's scores with the concept's. `other_names` are the translator's
    guesses. `edit` says what a user did, and `former_text` is the name that they replaced.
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
    view: View = "whole"
    reach: int = 1
    levels: tuple[float, float] | None = None
    calibration: tuple[float, float] | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.origin not in ("phrase", "taught")

    @property
    def is_unnamed(self) -> bool:
        return self.origin == "unnamed" and self.edit is None

    @property
    def is_overall_look(self) -> bool:
        """Whether it holds what the whole picture says of its class, beyond the other concepts."""
        return self.id.startswith("look-") and self.view == "whole"

    @property
    def phrase(self) -> str:
        """The text that its name's embedding was made from: for an unnamed one, the best guess."""
        return self.other_names[0] if self.is_unnamed and self.other_names else self.text

    @property
    def is_weak(self) -> bool:
        """Whether its name says something else than its score does."""
        if self.origin == "taught" or (self.origin in ("phrase", "grounded") and not self.edit):
            return False
        return self.edit != "added" and (self.fidelity is None or self.fidelity < USUAL_FIDELITY)


@dataclass(frozen=True, eq=False)
class ConceptBank:
    """Concepts, static ones first.

    `vectors` are unit vectors in the space that pictures share with text, which say what each
    concept means. `probes` are what regions are multiplied by, each in its concept's view. A row of
    `name_vectors` is the embedding of a concept's name, or zeros if it has none.
    """

    entries: tuple[Concept, ...]
    vectors: np.ndarray
    name_vectors: np.ndarray
    probes: tuple[np.ndarray, ...]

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
    def is_overall_look(self) -> np.ndarray:
        return np.array([concept.is_overall_look for concept in self.entries], bool)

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
        probes = tuple(self.probes[row] for row in rows)
        return ConceptBank(entries, self.vectors[rows], self.name_vectors[rows], probes)

    def changed(self, index: int, concept: Concept) -> "ConceptBank":
        return replace(self, entries=(*self.entries[:index], concept, *self.entries[index + 1 :]))

    def only_for_scoring(self) -> "ConceptBank":
        """Without the meanings and the names' embeddings, which take most of the room."""
        return replace(self, vectors=self.vectors[:, :0], name_vectors=self.name_vectors[:, :0])


def combined(banks: Sequence[ConceptBank]) -> ConceptBank:
    """One after another."""
    return ConceptBank(
        tuple(concept for bank in banks for concept in bank.entries),
        np.concatenate([bank.vectors for bank in banks]),
        np.concatenate([bank.name_vectors for bank in banks]),
        tuple(probe for bank in banks for probe in bank.probes),
    )


def learned_bank(label: int, probes: np.ndarray, view: View, width: int) -> ConceptBank:
    """One class's dynamic concepts. They are given their meanings when they are named."""
    reach = PATCH_REACH if view == "patches" else 1
    ids = (concept_id(f"learned{label}.{at}", probe) for at, probe in enumerate(probes))
    entries = tuple(Concept("", (label,), "unnamed", id=id, view=view, reach=reach) for id in ids)
    blank = np.zeros((len(probes), width), np.float32)
    return ConceptBank(entries, blank, blank.astype(np.float16), tuple(probes))


def empty_bank(width: int) -> ConceptBank:
    return ConceptBank((), np.zeros((0, width), np.float32), np.zeros((0, width), np.float16), ())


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
