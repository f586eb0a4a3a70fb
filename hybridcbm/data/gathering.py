"""Giving every class its candidates: from the user's files, or else from the vocabulary."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression

from hybridcbm.config import Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.readers.listing import Listing
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.space import Phrases, Reference, directions, unit
from hybridcbm.language import vocabulary
from hybridcbm.language.classes import first_few
from hybridcbm.language.vocabulary import PLAIN
from hybridcbm.method.data import TrainingData
from hybridcbm.method.presence import stored_chances

log = logging.getLogger(__name__)
# With regions, training keeps only those that it finds in the pictures, so it may be offered more.
_SUGGESTED, _SUGGESTED_TO_LOOK_FOR = 12, 40
# How far the best subject must stand out from the others, in standard deviations.
_CLEAR = 2.4
# Subjects this near to the best are told apart by their phrases.
_NEARLY = 0.8
# What the class's name counts for, beside its pictures.
_FOR_THE_NAME = 0.5


def with_candidates(
    data: TrainingData,
    candidates: Candidates,
    embedder: Embedder,
    config: Config,
    suggested_before: Sequence[int] = (),
) -> TrainingData:
    """The data with these candidates. A class that has none draws on the bundled vocabulary.

    `suggested_before` are the classes whose candidates came from the vocabulary already.
    """
    classes = data.classes
    counts = [len(set(candidates.by_code.get(known.code, ()))) for known in classes]
    bare = [] if candidates.general else [label for label, n in enumerate(counts) if n == 0]
    _describe(data, counts, [*bare, *suggested_before], len(candidates.general), config)
    embedder = vocabulary.with_vocabulary(embedder)
    # Processes may round otherwise, and all must go on with the same phrases.
    agreed, suggested = embedder.processes.on_main, {}
    if bare:
        found = find_topics(data, embedder, config, candidates.about)
        topics = agreed(lambda: {label: found[label] for label in bare})
        _describe_topics({data.class_names[label]: topic for label, topic in topics.items()})
        own = suggest_phrases(data, topics, embedder, config)
        suggested = agreed(lambda: {classes[label].code: own[label] for label in bare})
    elif candidates.about:
        log.warning("Every class has phrases of its own, so the stated subject is not used.")
    candidates = replace(candidates, by_code=candidates.by_code | suggested)
    embedded = candidates.embed(classes, embedder)
    written = embedded.less(list(chain.from_iterable(suggested.values())))
    judged = find_unseeable(written, data.reference, embedder) if data.reference else []
    if hidden := agreed(lambda: judged):
        log.info(
            "Used last, as perhaps not about looks (%d in all): %s.", len(hidden), first_few(hidden)
        )
    return replace(
        data,
        candidates=embedded,
        suggested=tuple(sorted({*bare, *suggested_before})),
        doubtful=tuple(dict.fromkeys([*candidates.occasional(embedded.texts), *hidden])),
    )


def with_earlier_phrases(
    data: TrainingData, earlier: TrainingData, more: Candidates, embedder: Embedder, config: Config
) -> TrainingData:
    """The data with an earlier model's candidates and these. Its suggestions give way to these."""
    code_of = dict(zip(data.class_ids, data.class_codes, strict=True))
    outdated = {
        label
        for label in earlier.suggested
        if more.about or more.general or code_of.get(earlier.class_ids[label]) in more.by_code
    }
    by_code, general = {code: list(own) for code, own in more.by_code.items()}, list(more.general)
    for text, labels in zip(earlier.candidates.texts, earlier.candidates.classes, strict=True):
        general += [text] * (not labels)
        for class_id in (earlier.class_ids[label] for label in labels if label not in outdated):
            by_code.setdefault(code_of.get(class_id, ""), []).append(text)
    embedder = replace(embedder, known=earlier.candidates)
    still = {earlier.class_ids[label] for label in set(earlier.suggested) - outdated}
    suggested = [label for label, class_id in enumerate(data.class_ids) if class_id in still]
    candidates = Candidates(by_code, general, more.about)
    data = with_candidates(data, candidates, embedder, config, suggested)
    return replace(data, doubtful=tuple(dict.fromkeys(earlier.doubtful + data.doubtful)))


def _describe_topics(topic_of: Mapping[str, str]) -> None:
    if topics := sorted({topic.replace("_", " ") for topic in topic_of.values()} - {PLAIN}):
        advice = {"advice": "If that is wrong, give --about."}
        log.info("The phrases are about: %s.", ", ".join(topics), extra=advice)
    if unknown := [name for name, topic in topic_of.items() if topic == PLAIN]:
        log.warning(
            "The vocabulary has nothing on the subject of %s, so it offers only plain words "
            "of colour, shape and texture. For better ones, give phrases of your own.",
            first_few(unknown),
        )


def _describe(
    data: TrainingData, counts: list[int], suggested: list[int], general: int, config: Config
) -> None:
    """Say where each class's phrases come from. `counts` are by class, and `general` for any."""
    names = data.class_names
    own = {label: count for label, count in enumerate(counts) if label not in suggested}
    if any(own.values()):
        log.info("Phrases by class:")
        for label, known in enumerate(data.classes):
            source = f"{own[label] or 'no'} phrases" if label in own else "vocabulary"
            log.info("  %s -> %s (%s)", known.code, names[label], source)
    if general:
        log.info("%d phrases are open to every class.", general)
    elif not own:
        log.info("With no concept file, the phrases come from the bundled vocabulary.")
    else:
        if suggested:
            message = "No phrases for %s: the bundled vocabulary fills in."
            log.warning(message, first_few([names[label] for label in suggested]))
        if few := [names[k] for k, count in own.items() if count < max(1, config.static_per_class)]:
            log.warning("Few or no phrases for %s: they get fewer static concepts.", first_few(few))


def find_unseeable(phrases: Phrases, reference: Reference, embedder: Embedder) -> list[str]:
    """The phrases that seem not to be about looks, by the vocabulary's examples of such."""
    if len(phrases) == 0:
        return []
    others = unit(embedder.phrases(vocabulary.unseeable(), "Embedding the vocabulary"))
    examples = np.concatenate([others, unit(reference.rivals)])
    sorter = LogisticRegression(C=30, class_weight="balanced", max_iter=500)
    sorter.fit(examples, np.arange(len(examples)) < len(others))
    verdicts = sorter.predict(unit(phrases.vectors))
    return [text for text, is_hidden in zip(phrases.texts, verdicts, strict=True) if is_hidden]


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


def suggest_phrases(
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
    train = data.splits["train"].few_shot(min(config.shots or 12, 12), config.seed)
    by_class = (train.take(train.labels == label) for label in range(len(data.class_names)))
    means = [stored_chances(data, own, vectors).mean(0) for own in by_class]
    return torch.stack(means).numpy()


def _class_means(data: TrainingData, config: Config) -> np.ndarray:
    train = data.splits["train"].few_shot(config.shots, config.seed)
    labels = range(len(data.class_names))
    return np.stack([unit(train.vectors[train.labels == k]).mean(0) for k in labels])


def samples_of(listing: Listing, count: int, seed: int) -> dict[str, Picture]:
    """By class code, a sheet of a few training pictures side by side, to show a vision model."""
    by_code, rng = defaultdict(list), random.Random(seed)
    for example in listing.examples:
        if example.split in (None, "train"):
            by_code[example.code].append(example.picture)
    return {code: _sheet(rng.sample(own, min(count, len(own)))) for code, own in by_code.items()}


def _sheet(pictures: list[Picture]) -> Image.Image:
    across = math.ceil(math.sqrt(len(pictures)))
    side = 896 // max(across, 2)
    sheet = Image.new("RGB", (side * across, side * math.ceil(len(pictures) / across)), "white")
    for at, picture in enumerate(pictures):
        tile = ImageOps.contain(load_picture(picture), (side - 4, side - 4))
        sheet.paste(tile, (at % across * side, at // across * side))
    return sheet
