"""Giving every class its candidates: from the user's files, or else from the vocabulary."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.subjects import find_topics, suggest
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, Reference, unit
from hybridcbm.language import vocabulary
from hybridcbm.language.classes import Class, some
from hybridcbm.language.vocabulary import PLAIN
from hybridcbm.method.data import TrainingData

log = logging.getLogger(__name__)
_INVERSE_PENALTY = 30


def with_candidates(
    data: TrainingData,
    candidates: Candidates,
    embedder: Embedder,
    config: Config,
    suggested_before: Sequence[int] = (),
) -> TrainingData:
    """Give the data these candidates. A class that has none draws on the bundled vocabulary.

    `suggested_before` are the classes whose candidates came from the vocabulary already.
    """
    classes = data.classes
    counts = [len(set(candidates.by_code.get(each.code, ()))) for each in classes]
    bare = [] if candidates.general else [label for label, n in enumerate(counts) if n == 0]
    _describe(data, classes, counts, [*bare, *suggested_before], len(candidates.general), config)
    embedder = vocabulary.knowing_it(embedder)
    # Processes may round otherwise, and all must go on with the same phrases.
    agreed, suggested = embedder.processes.on_main, {}
    if bare:
        found = find_topics(data, embedder, config, candidates.about)
        topics = agreed(lambda: {label: found[label] for label in bare})
        _describe_topics({data.class_names[label]: topic for label, topic in topics.items()})
        own = suggest(data, topics, embedder, config)
        suggested = agreed(lambda: {classes[label].code: own[label] for label in bare})
    elif candidates.about:
        log.warning("Every class has phrases of its own, so those set the subject, not --about.")
    candidates = replace(candidates, by_code=candidates.by_code | suggested)
    embedded = candidates.embed(classes, embedder)
    written = embedded.less(list(chain.from_iterable(suggested.values())))
    judged = unseeable(written, data.reference, embedder) if data.reference else []
    if hidden := agreed(lambda: judged):
        log.info(
            "Used last, as perhaps not about looks (%d in all): %s.", len(hidden), some(hidden)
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
    """The earlier model's candidates and these. Its suggestions give way to the user's own."""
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
    if topics := sorted({each.replace("_", " ") for each in topic_of.values()} - {PLAIN}):
        log.info("The phrases are about: %s. If that is wrong, give --about.", ", ".join(topics))
    if unknown := [name for name, topic in topic_of.items() if topic == PLAIN]:
        log.warning(
            "The vocabulary has nothing on the subject of %s, so it offers only plain words "
            "of colour, shape and texture. For better ones, give phrases of your own.",
            some(unknown),
        )


def _describe(
    data: TrainingData,
    classes: Sequence[Class],
    counts: list[int],
    suggested: list[int],
    general: int,
    config: Config,
) -> None:
    if any(count for label, count in enumerate(counts) if label not in suggested):
        log.info("Phrases by class:")
        for label, (each, name) in enumerate(zip(classes, data.class_names, strict=True)):
            own = f"{counts[label] or 'no'} phrases" if label not in suggested else "vocabulary"
            log.info("  %s -> %s (%s)", each.code, name, own)
    if general:
        log.info("%d phrases are open to every class.", general)
    elif len(suggested) == len(classes):
        log.info("With no concept file, the phrases come from the bundled vocabulary.")
    else:
        names, least = data.class_names, max(1, config.static_per_class)
        few = [names[k] for k, n in enumerate(counts) if n < least and k not in suggested]
        if suggested:
            message = "No phrases for %s: the bundled vocabulary fills in."
            log.warning(message, some([names[label] for label in suggested]))
        if few:
            log.warning("Few or no phrases for %s: they get fewer static concepts.", some(few))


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
