"""What each class's pictures are of, and the bundled phrases that suit that."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.stats import zscore

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.presence import directions
from hybridcbm.concepts.vocabulary import PLAIN
from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import TrainingData
from hybridcbm.model.space import unit

# Training then keeps only those of these that it finds in the class's pictures.
_SUGGESTED = 30
# How far the best subject must stand out from the others, in standard deviations.
_CLEAR, _NEARLY, _TELLING = 2.4, 0.8, 3
# The class's name counts only if it describes the pictures about as well as a subject does.
_NAME_SLACK, _FOR_THE_NAME, _NEIGHBOURS = 0.025, 0.5, 6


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
        levels = means @ prompts.T
        name_fits = (means * names).sum(1) >= levels.max(1) - _NAME_SLACK
        # Classes that look alike have a say, for a spot on one leaf can look like a beetle.
        alike = np.argsort(-unit(means) @ unit(means).T, 1)[:, :_NEIGHBOURS]
        seen = zscore(levels + levels[alike].mean(1), 1)
        merit = zscore(seen + _FOR_THE_NAME * merit * name_fits[:, None], 1)
    if about:
        stated = unit(embedder.phrases([vocabulary.subject_prompt(about)])[0])
        meaning = unit(prompts - centre) @ unit(stated - centre)
        # It may be as wide as "groceries", so the pictures still choose within it.
        merit = zscore(merit + zscore(meaning), 1)
    topics, chosen = np.array(list(subjects.values())), []

    @cache
    def phrases(topic: str) -> np.ndarray:
        return unit(embedder.phrases(vocabulary.topics()[topic], "Embedding the vocabulary"))

    for label, row in enumerate(merit):
        near = {t: row[topics == t].max() for t in topics[row >= row.max() - _NEARLY].tolist()}
        if data.has_pictures and len(near) > 1:
            # Juice is a drink, but its pictures may show a carton.
            near = {t: np.sort(phrases(t) @ means[label])[-_TELLING:].mean() for t in near}
        chosen.append(max(near, key=near.__getitem__) if row.max() >= _CLEAR else PLAIN)
    return chosen


def suggest(
    data: TrainingData, topic_of: Mapping[int, str], embedder: Embedder, config: Config
) -> dict[int, list[str]]:
    """For these classes, the phrases of their topics that describe them best."""
    topics = dict.fromkeys(topic_of.values())
    texts = tuple(dict.fromkeys(text for topic in topics for text in vocabulary.topics()[topic]))
    vectors = directions(
        embedder.phrases(texts, "Embedding the vocabulary"), data.reference
    ).numpy()
    if data.has_pictures:
        level = _class_means(data, config) @ vectors.T
        level -= level.mean(0) / 3  # What all classes show alike tells none apart.
    else:
        level = directions(data.class_vectors, data.reference).numpy() @ vectors.T
    inside = {topic: np.flatnonzero(np.isin(texts, vocabulary.topics()[topic])) for topic in topics}

    def best(label: int, rows: np.ndarray) -> list[str]:
        return [texts[row] for row in rows[np.argsort(-level[label, rows])[:_SUGGESTED]]]

    return {label: best(label, inside[topic]) for label, topic in topic_of.items()}


def _class_means(data: TrainingData, config: Config) -> np.ndarray:
    train = data.splits["train"].few_shot(config.shots, config.seed)
    labels = range(len(data.class_names))
    return np.stack([unit(train.vectors[train.labels == k]).mean(0) for k in labels])
