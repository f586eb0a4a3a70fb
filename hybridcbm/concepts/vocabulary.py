"""The bundled visual phrases, by topic, with their embeddings for the default encoder."""

import json
from dataclasses import asdict
from functools import cache

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.classes import words
from hybridcbm.model.data import Phrases
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir
from hybridcbm.translator.model import Translator

# It holds only the phrases that the bundled translator does not remember.
_REST = Format("HybridCBM vocabulary", "vocabulary.json", 1, ("vocabulary",))


@cache
def topics() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in sorted((assets_dir() / "vocabulary").rglob("*.txt")):
        found.setdefault(path.stem, []).extend(path.read_text(encoding="utf-8").splitlines())
    return found


@cache
def kinds() -> dict[str, set[str]]:
    """Words for particular things, each with the words that imply it: a lime is a citrus."""
    listed = json.loads((assets_dir() / "vocabulary" / "kinds.json").read_bytes())
    return {words(kind)[0]: set(words(" ".join([kind, *by]))) for kind, by in listed.items()}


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
