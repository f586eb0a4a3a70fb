"""Whether what a phrase says can be seen in a picture. docs/reasons.md has the method."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from hybridcbm.concepts import vocabulary, wording
from hybridcbm.model.bank import Concept
from hybridcbm.model.data import Phrases, TrainingData
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model

SEEN_FROM = 0.6
# Log odds, fitted to model-labelled pictures of several fields.
CONSTANT, _DESCRIBES, SETS_APART = -1.0, 8.1, 11.6
# Any more only says that the picture looks like the class.
MOST_APART = 0.09
_FOR_YES, _FOR_NO = 0.5, -1.5
# With no training pictures to set it apart from, a phrase has only the first term to go by.
_UNTRAINED = 2.5

Look = Callable[[Sequence[str]], Sequence[bool | None]]
"""A vision-language model's yes, no or neither to each phrase, about one picture."""


class PresenceCheck(NamedTuple):
    """All that does not depend on the picture. `centre` is the middle of the training pictures."""

    phrases: np.ndarray
    weight: float
    centre: np.ndarray | None
    is_legible: np.ndarray

    @classmethod
    def of(cls, model: Model, texts: Sequence[str], vectors: np.ndarray) -> "PresenceCheck":
        # Some pictures, such as blurred ones, are nearer to every phrase.
        phrases = unit(vectors) - average_phrase(model.data)
        # An encoder finds some likeness even to nonsense.
        known = vocabulary.visual_words() | wording.subject_words(model.data.class_names)
        is_legible = np.array([wording.is_legible(text, known) for text in texts], bool)
        if model.scope_check is None:
            return cls(phrases, _DESCRIBES * _UNTRAINED, None, is_legible)
        return cls(phrases, _DESCRIBES, unit(model.scope_check.class_means).mean(0), is_legible)


def presence(
    model: Model, embeddings: np.ndarray, texts: Sequence[str], vectors: np.ndarray
) -> np.ndarray:
    """Pictures by phrases: chances. They come from the phrase, never from a learned vector."""
    check, pictures = PresenceCheck.of(model, texts, vectors), unit(embeddings)
    odds = CONSTANT + check.weight * pictures @ check.phrases.T
    if check.centre is not None:
        odds += SETS_APART * (unit(pictures - check.centre) @ check.phrases.T).clip(max=MOST_APART)
    return expit(odds) * check.is_legible


def with_opinions(chances: np.ndarray, texts: Sequence[str], look: Look) -> np.ndarray:
    """One picture's chances, moved by the answers. Such models say yes too readily."""
    shifts = [{True: _FOR_YES, False: _FOR_NO, None: 0}[answer] for answer in look(texts)]
    return expit(logit(chances) + shifts)


def can_be_checked(concept: Concept) -> bool:
    """Not without a name, or with a new one that was never embedded."""
    return not concept.is_unnamed and not (concept.edit == "renamed" and concept.fidelity is None)


def average_phrase(data: TrainingData) -> np.ndarray:
    if data.average_phrase is not None:
        return data.average_phrase
    return _mean(vocabulary.embedded_ahead(data.space) or data.candidates)


@lru_cache(maxsize=4)
def _mean(phrases: Phrases) -> np.ndarray:
    return unit(phrases.vectors).mean(0)
