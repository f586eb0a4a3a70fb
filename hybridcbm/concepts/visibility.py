"""Telling phrases about looks from those about what no picture shows, such as "good swimmer"."""

from collections.abc import Sequence

import numpy as np

from hybridcbm.concepts import vocabulary, wording
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import Phrases
from hybridcbm.model.space import unit

_VISUAL_EXAMPLES, _INVERSE_PENALTY = 300, 30
_FOR_AN_UNKNOWN_WORD, _UNSEEABLE_FROM = 0.8, 0.4


_STAGE = "Embedding the vocabulary"


def visual_examples(embedder: Embedder) -> np.ndarray:
    """Unit embeddings of phrases from all over the vocabulary."""
    texts = vocabulary.texts()
    return unit(embedder.phrases(texts[:: len(texts) // _VISUAL_EXAMPLES], _STAGE))


def unseeable(phrases: Phrases, class_names: Sequence[str], embedder: Embedder) -> list[str]:
    """By their embeddings, and by how many of their words no description of looks has."""
    from sklearn.linear_model import LogisticRegression

    if len(phrases) == 0:
        return []
    others = unit(embedder.phrases(vocabulary.unseeable(), _STAGE))
    examples = np.concatenate([others, visual_examples(embedder)])
    sorter = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=500)
    sorter.fit(examples, np.arange(len(examples)) < len(others))
    odds = sorter.decision_function(unit(phrases.vectors))
    odds += _FOR_AN_UNKNOWN_WORD * unknown_words(phrases.texts, class_names)
    return [text for text, own in zip(phrases.texts, odds, strict=True) if own > _UNSEEABLE_FROM]


def unknown_words(texts: tuple[str, ...], class_names: Sequence[str]) -> np.ndarray:
    known = vocabulary.visual_words() | wording.subject_words(class_names)
    return wording.foreign_words([known], texts)[0]
