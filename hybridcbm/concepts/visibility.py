"""Telling phrases about looks from those about what no picture shows, such as "good swimmer"."""

import numpy as np

from hybridcbm.concepts import vocabulary
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import Phrases, Reference
from hybridcbm.model.space import unit

_INVERSE_PENALTY = 30


def unseeable(phrases: Phrases, reference: Reference, embedder: Embedder) -> list[str]:
    """Those whose embeddings are more like the vocabulary's examples of such than like the rest."""
    from sklearn.linear_model import LogisticRegression

    if len(phrases) == 0:
        return []
    others = unit(embedder.phrases(vocabulary.unseeable(), "Embedding the vocabulary"))
    examples = np.concatenate([others, unit(reference.rivals)])
    sorter = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=500)
    sorter.fit(examples, np.arange(len(examples)) < len(others))
    verdicts = sorter.predict(unit(phrases.vectors))
    return [text for text, is_hidden in zip(phrases.texts, verdicts, strict=True) if is_hidden]
