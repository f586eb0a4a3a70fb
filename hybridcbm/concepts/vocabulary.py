"""The bundled visual phrases, by topic, with their embeddings for the default encoder."""

from dataclasses import asdict
from functools import cache

import numpy as np

from hybridcbm.concepts import wording
from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import Phrases, TrainingData
from hybridcbm.model.space import EmbeddingSpace, unit
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir
from hybridcbm.translator.model import Translator

# It holds only the phrases that the bundled translator does not remember.
_REST = Format("HybridCBM vocabulary", "vocabulary.json", 1, ("vocabulary",))
_SUGGESTED = 24


@cache
def topics() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in sorted((assets_dir() / "vocabulary").rglob("*.txt")):
        found.setdefault(path.stem, []).extend(path.read_text(encoding="utf-8").splitlines())
    return found


def texts() -> list[str]:
    return list(dict.fromkeys(text for listed in topics().values() for text in listed))


def embedded_ahead(space: EmbeddingSpace) -> Phrases | None:
    """The vocabulary and other phrases, if they were embedded for this encoder."""
    with _REST.read(assets_dir() / "vocabulary") as (fields, groups):
        if not space.matches(EmbeddingSpace(**fields["space"])):
            return None
        rest = Phrases.open_to_all(fields["phrases"], groups["vocabulary"]["vectors"])
    return Translator.from_pretrained()._memory.plus(rest)


def store_embeddings(embedder: Embedder) -> None:
    remembered = set(Translator.from_pretrained()._memory.texts)
    rest = [text for text in texts() if text not in remembered]
    fields = {"space": asdict(embedder.encoder.space), "phrases": rest}
    groups = {"vocabulary": {"vectors": embedder.phrases(rest)}}
    _REST.write(assets_dir() / "vocabulary", fields, groups)


def suggest(data: TrainingData, pool: Phrases, config: Config) -> list[list[str]]:
    """Each class's phrases: those that describe its pictures best, or else its name.

    What a class raises more than its rivals do is often something else altogether.
    """
    vectors = unit(pool.vectors)
    if data.has_pictures:
        train = data.splits["train"].few_shot(config.shots, config.seed)
        labels = range(len(data.class_names))
        level = (
            np.stack([unit(train.vectors[train.labels == k]).mean(0) for k in labels]) @ vectors.T
        )
    else:
        centre = vectors.mean(0)
        level = unit(unit(data.class_vectors) - centre) @ unit(vectors - centre).T
    level[wording.restates(data.class_names, pool.texts)] = -np.inf
    return [[pool.texts[row] for row in np.argsort(-own)[:_SUGGESTED]] for own in level]
