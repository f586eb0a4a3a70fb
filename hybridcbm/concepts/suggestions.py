"""Candidates from the bundled vocabulary, for classes that were given none.

What a class raises more than its rivals is often something else altogether: sour cream raises
"beans in sauce". So a phrase must first describe the pictures outright, and only then compete on
what it tells apart.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hybridcbm.concepts import vocabulary, wording
from hybridcbm.config import Config
from hybridcbm.model.classes import words
from hybridcbm.model.data import Phrases, TrainingData
from hybridcbm.model.fidelity import sample
from hybridcbm.model.space import unit

_MOST, _FEWEST, _A_HEAD_NOUN = 24, 16, 8
_VOTERS, _LEAST_VOTES = 12, 0.4
_LEAST_LEVEL, _CONSIDERED = 0.6, 60
_SHOWN, _SURE_LEVEL, _LEAST_COLOUR = 0.1, 0.9, 0.5

_THE_FRUIT = re.compile(r"oranges|orange (?=slices|with|peel|juice)")
# The encoder hardly tells these apart in passing, so only a class's very best phrases may.
_FORMS = frozenset(
    words("carton tub bottle jar jug pouch bag sack net netting tin spear root stalk pod bulb")
)


def suggest(
    data: TrainingData, about: Sequence[str], pool: Phrases, config: Config
) -> list[list[str]]:
    """Each class's best phrases. `about` holds its name, and any words for what it is a kind of."""
    texts = pool.texts
    level, shown = _support(data, unit(pool.vectors), config)
    middle = np.median(level, 1, keepdims=True)
    level = (level - middle) / np.maximum(level.max(1, keepdims=True) - middle, 1e-12)
    topics = np.array([np.isin(texts, listed) for listed in vocabulary.topics().values()])
    particular = _FORMS.union(vocabulary.kinds())
    things = [particular.intersection(words(_THE_FRUIT.sub("citrus ", text))) for text in texts]
    restates = wording.restates(data.class_names, texts)
    colours, heads = wording.colours(texts), wording.head_nouns(texts)
    small_part = wording.names_a_small_part(texts) & colours.any(1)

    suggestions = []
    for label, name in enumerate(about):
        ranked = np.argsort(-level[label], kind="stable")
        # The best phrases vote on the subject: a kiwi is a fruit or a bird.
        votes = topics[:, ranked[:_VOTERS]] @ np.linspace(2, 1, _VOTERS)
        usable = topics[votes >= _LEAST_VOTES * votes.max()].any(0) & ~restates[label]
        evidence = level[label] + _SHOWN * shown[label]
        usable &= ~colours[:, ~_main_colours(evidence, usable, colours, heads)].any(1)
        usable &= ~small_part | (level[label] >= _SURE_LEVEL)
        ranked = ranked[usable[ranked]]
        allowed = _kinds_of(name) or (things[ranked[0]] | things[ranked[1]]) - _FORMS
        allowed |= _FORMS.intersection(words(" ".join([name, *(texts[r] for r in ranked[:3])])))
        rows = np.array([row for row in ranked if things[row] <= allowed][:_CONSIDERED])
        rows = rows[: max(_FEWEST, int((level[label, rows] >= _LEAST_LEVEL).sum()))]
        suggestions.append(_varied([texts[row] for row in rows[np.argsort(-evidence[rows])]]))
    return suggestions


def _support(
    data: TrainingData, vectors: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """Classes by phrases: how high the class scores, and how far above all pictures."""
    if not data.has_pictures:
        centre = vectors.mean(0)
        likeness = unit(unit(data.class_vectors) - centre) @ unit(vectors - centre).T
        return likeness, np.zeros_like(likeness)
    train = data.splits["train"].few_shot(config.shots, config.seed)
    labels = range(len(data.class_names))
    means = np.stack([unit(train.vectors[train.labels == label]).mean(0) for label in labels])
    level, scores = means @ vectors.T, unit(sample(train).vectors[::3]) @ vectors.T
    spread = np.maximum(np.concatenate([scores, level]).std(0), 1e-12)
    return level, (level - level.mean(0)) / spread


def _main_colours(
    evidence: np.ndarray, on_topic: np.ndarray, colours: np.ndarray, heads: np.ndarray
) -> np.ndarray:
    """Any apple suits "yellow apples" fairly well, so compare colours on the same noun."""
    rows = np.flatnonzero(on_topic & (colours.sum(1) == 1))
    _, noun, sizes = np.unique(heads[rows], return_inverse=True, return_counts=True)
    surplus = evidence[rows] - (np.bincount(noun, evidence[rows]) / sizes)[noun]
    named = colours[rows] & (sizes[noun] > 1)[:, None]
    merit = surplus @ named / (named.sum(0) + 3)
    return merit >= _LEAST_COLOUR * merit.max()


def _kinds_of(name: str) -> set[str]:
    own = set(words(name))
    return {kind for kind, implied_by in vocabulary.kinds().items() if implied_by & own}


def _varied(ranked: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    kept: list[str] = []
    spare: list[str] = []
    for text in ranked:
        seen[head := wording.head_noun(text)] += 1
        (kept if seen[head] <= _A_HEAD_NOUN else spare).append(text)
    return kept[:_MOST] + spare[: max(0, _FEWEST - len(kept))]
