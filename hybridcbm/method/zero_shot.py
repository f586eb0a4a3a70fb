"""A model from class names alone: the encoder's zero-shot classifier, told in phrases."""

from dataclasses import replace

import numpy as np

from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import unit
from hybridcbm.method.bank import Concept, ConceptBank, concept_id
from hybridcbm.method.data import TrainingData
from hybridcbm.method.model import Head
from hybridcbm.method.regions import Layout
from hybridcbm.method.selection import name_concept
from hybridcbm.method.trained import Model
from hybridcbm.published_settings import ZeroShot
from hybridcbm.runtime.files import example_photos

# The class's own name takes the rest. Phrases alone are far less accurate.
_PHRASES_SHARE = 0.3


def zero_shot_model(data: TrainingData, config: Config, embedder: Embedder) -> Model:
    """Every concept is static: with no pictures, there is nothing to learn a dynamic one from."""
    names, candidates = unit(data.class_vectors), data.candidates
    count, centre = len(names), unit(candidates.vectors).mean(0)
    likeness = unit(names - centre) @ unit(unit(candidates.vectors) - centre).T
    listed = candidates.membership(count)
    likeness[~(listed | ~listed.any(0))] = -np.inf
    owners: dict[int, list[int]] = {}
    for label, row in enumerate(likeness):
        for index in np.argsort(-row)[: min(config.per_class // 2, np.isfinite(row).sum())]:
            owners.setdefault(int(index), []).append(label)
    chosen = replace(candidates.take(list(owners)), classes=tuple(map(tuple, owners.values())))

    entries = [name_concept(data, label) for label in range(count)]
    entries += [Concept(*pair) for pair in zip(chosen.texts, chosen.classes, strict=True)]
    vectors = np.concatenate([data.class_vectors, chosen.vectors])
    own = chosen.membership(count)
    phrases = _PHRASES_SHARE * own / np.maximum(own.sum(1, keepdims=True), 1)
    weights = np.concatenate([np.diag(1 - phrases.sum(1)), phrases], 1)

    # Any few photos give the embeddings' length, and a level that scores can be read against.
    photos = embedder.pictures(example_photos()).astype(np.float32)
    weights *= ZeroShot.LOGIT_SCALE / np.linalg.norm(photos, axis=1).mean()
    means = np.median(photos @ unit(vectors).T, 0)
    bias = weights @ means
    head = Head(*(part.astype(np.float32) for part in (weights, bias - bias.mean(), means)))
    entries = [replace(each, id=each.id or concept_id("phrase", each.text)) for each in entries]
    bank = ConceptBank(tuple(entries), unit(vectors), vectors, unit(vectors))
    return Model(
        data, replace(config, ratio=0), bank, head, Layout(data.space.width, data.reference), None
    )
