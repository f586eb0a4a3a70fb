"""The concepts of a model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.data import Phrases

WEAK_FIDELITY = 0.8

Origin = Literal["phrase", "nearest candidate", "provisional", "checked", "grounded", "unnamed"]


@dataclass(frozen=True)
class Concept:
    """One concept's name, and how far it can be believed.

    `fidelity` correlates the name's scores with the vector's over the pictures of
    `fidelity_split`. It is None for a static concept; for a grounded one, it dates from before.
    `edit` says what a user did to it. A renamed concept is no longer its phrase, whatever its kind.
    `former_text` is what it was called before its first rename. If no name fits a learned
    concept, its `text` says so, and `former_text` is the nearest phrase, which is never shown.
    """

    text: str
    classes: tuple[int, ...]
    origin: Origin = "phrase"
    fidelity: float | None = None
    fidelity_split: str | None = None
    other_names: tuple[str, ...] = ()
    edit: Literal["added", "renamed"] | None = None
    former_text: str | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.origin != "phrase"

    @property
    def is_unnamed(self) -> bool:
        return self.origin == "unnamed" and self.edit is None

    @property
    def phrase(self) -> str:
        """The text that its name's embedding was made from."""
        return self.former_text or self.text if self.is_unnamed else self.text

    @property
    def is_weak(self) -> bool:
        if self.origin in ("phrase", "grounded") and self.edit != "renamed":
            return False
        return self.fidelity is None or self.fidelity < WEAK_FIDELITY


@dataclass(frozen=True, eq=False)
class ConceptBank:
    """Concepts, static ones first, with their unit vectors and their names' embeddings."""

    entries: tuple[Concept, ...]
    vectors: np.ndarray
    name_vectors: np.ndarray

    def __post_init__(self) -> None:
        if len(self.entries) != len(self.vectors) or self.vectors.shape != self.name_vectors.shape:
            raise HybridCBMError("A bank needs one vector, and one name, for each concept.")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Concept:
        return self.entries[index]

    @property
    def texts(self) -> list[str]:
        return [concept.text for concept in self.entries]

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
