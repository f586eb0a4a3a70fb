"""What each class's pictures are of, and the bundled phrases that suit that."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from scipy.stats import zscore

from hybridcbm.budgets import A_GLANCE
from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import directions, unit
from hybridcbm.language import vocabulary
from hybridcbm.language.vocabulary import PLAIN
from hybridcbm.method.data import TrainingData
from hybridcbm.method.presence import stored_chances

# With regions, training keeps only those that it finds in the pictures, so it may be offered more.
_SUGGESTED, _SUGGESTED_TO_LOOK_FOR = 12, 40
# How far the best subject must stand out from the others, in standard deviations.
_CLEAR = 2.4
# Subjects this near to the best are told apart by their phrases.
_NEARLY = 0.8
# What the class's name counts for, beside its pictures.
_FOR_THE_NAME = 0.5


def find_topics(
    data: TrainingData, embedder: Embedder, config: Config, about: str | None
) -> list[str]:
    """For each class, the vocabulary's topic that suits it, or else `PLAIN`."""
    subjects = vocabulary.subjects()
    texts = list(map(vocabulary.subject_prompt, subjects))
    prompts = unit(embedder.phrases(texts, "Finding the subject"))
    centre, names = prompts.mean(0), unit(data.class_vectors)
    merit = zscore(unit(names - centre) @ unit(prompts - centre).T, 1)
    if data.has_pictures:
        means = _class_means(data, config)
        merit = zscore(zscore(means @ prompts.T, 1) + _FOR_THE_NAME * merit, 1)
    if about:
        stated = unit(embedder.phrases([vocabulary.subject_prompt(about)])[0])
        meaning = unit(prompts - centre) @ unit(stated - centre)
        # It may be as wide as "groceries", so the pictures still choose within it.
        merit = zscore(merit + zscore(meaning), 1)
    merit = zscore(merit + merit.mean(0), 1)  # The classes of one set tend to share a subject.
    topics, chosen = np.array(list(subjects.values())), []

    @cache
    def phrases(topic: str) -> np.ndarray:
        return unit(embedder.phrases(vocabulary.topics()[topic], "Embedding the vocabulary"))

    for label, row in enumerate(merit):
        near = {t: row[topics == t].max() for t in topics[row >= row.max() - _NEARLY].tolist()}
        if data.has_pictures and len(near) > 1:
            # Juice is a drink, but its pictures may show a carton.
            near = {t: (phrases(t) @ means[label]).max() for t in near}
        chosen.append(max(near, key=near.__getitem__) if row.max() >= _CLEAR else PLAIN)
    return chosen


def suggest(
    data: TrainingData, topic_of: Mapping[int, str], embedder: Embedder, config: Config
) -> dict[int, list[str]]:
    """For these classes, the phrases of their topics that describe them best."""
    has_regions, topics = data.layout(config).has_places, vocabulary.topics()
    offered = {topic: topics[topic] + topics[PLAIN] * has_regions for topic in topic_of.values()}
    if has_regions:  # The encoder would see a "sleek body underwater" in any sleek body.
        offered = {topic: [t for t in own if len(t.split()) <= 2] for topic, own in offered.items()}
    texts = tuple(dict.fromkeys(text for own in offered.values() for text in own))
    vectors = directions(
        embedder.phrases(texts, "Embedding the vocabulary"), data.reference
    ).numpy()
    if not data.has_pictures:
        level = directions(data.class_vectors, data.reference).numpy() @ vectors.T
    elif has_regions:
        level = _chances(data, config, embedder.phrases(texts))
    else:
        level = _class_means(data, config) @ vectors.T
        level -= level.mean(0) / 3  # What all classes show alike tells none apart.
    count = _SUGGESTED_TO_LOOK_FOR if has_regions else _SUGGESTED

    def best(label: int, topic: str) -> list[str]:
        rows = np.flatnonzero(np.isin(texts, offered[topic]))
        return [texts[row] for row in rows[np.argsort(-level[label, rows])[:count]]]

    return {label: best(label, topic) for label, topic in topic_of.items()}


def _chances(data: TrainingData, config: Config, vectors: np.ndarray) -> np.ndarray:
    """Classes by phrases: the mean chance that the phrase is true of a picture of the class."""
    train = data.splits["train"].few_shot(min(config.shots or A_GLANCE, A_GLANCE), config.seed)
    by_class = (train.take(train.labels == label) for label in range(len(data.class_names)))
    means = [stored_chances(data, own, vectors).mean(0) for own in by_class]
    return torch.stack(means).numpy()


def _class_means(data: TrainingData, config: Config) -> np.ndarray:
    train = data.splits["train"].few_shot(config.shots, config.seed)
    labels = range(len(data.class_names))
    return np.stack([unit(train.vectors[train.labels == k]).mean(0) for k in labels])
