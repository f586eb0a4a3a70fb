"""Giving every class its candidates: from the user's files, or else from the vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.classes import Class, some
from hybridcbm.model.data import Phrases, TrainingData

log = logging.getLogger(__name__)


def with_candidates(
    data: TrainingData,
    classes: Sequence[Class],
    candidates: Candidates,
    embedder: Embedder,
    config: Config,
) -> TrainingData:
    """Give the data these candidates. A class that has none draws on the bundled vocabulary."""
    classes = [each for each in classes if each.code in (data.class_codes or data.class_names)]
    counts = [len(set(candidates.by_code.get(each.code, ()))) for each in classes]
    bare = [] if candidates.general else [label for label, n in enumerate(counts) if n == 0]
    ahead = vocabulary.embedded_ahead(data.space) if bare else None
    if bare and ahead is None and any(counts):  # Too few to be worth embedding the vocabulary.
        bare = []
    if bare:
        if ahead is None:
            log.info("The vocabulary must be embedded once for this encoder.")
        embedder = replace(embedder, known=ahead or embedder.known)
        texts = vocabulary.texts()
        pool = Phrases.open_to_all(texts, embedder.phrases(texts, "Embedding the vocabulary"))
        phrases = embedder.processes.on_main(lambda: vocabulary.suggest(data, pool, config))
        by_code = candidates.by_code | {classes[label].code: phrases[label] for label in bare}
        candidates = replace(candidates, by_code=by_code)
    _describe(data, classes, counts, bare, len(candidates.general), config)
    return replace(data, candidates=candidates.embed(classes, embedder), suggested=tuple(bare))


def _describe(
    data: TrainingData,
    classes: Sequence[Class],
    counts: list[int],
    suggested: list[int],
    general: int,
    config: Config,
) -> None:
    if any(counts):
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
