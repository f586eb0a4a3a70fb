"""The bundled visual phrases, by topic, with their embeddings for the default encoder."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import Phrases
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir
from hybridcbm.translator.model import Translator

PLAIN = "plain"
"""The topic that suits any subject."""
# It holds only the phrases that the bundled translator does not remember.
_REST = Format("HybridCBM vocabulary", "vocabulary.json", 1, ("vocabulary",))


def files() -> list[Path]:
    return sorted((assets_dir() / "vocabulary").rglob("*.txt"))


@cache
def topics() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in files():
        found.setdefault(path.stem, []).extend(path.read_text(encoding="utf-8").splitlines())
    return found


@cache
def plain_texts() -> frozenset[str]:
    return frozenset(topics()[PLAIN])


def texts() -> list[str]:
    return list(dict.fromkeys(text for listed in topics().values() for text in listed))


@cache
def subjects() -> dict[str, str]:
    """What pictures can be of, such as "a leaf", each with the topic that describes it."""
    listed = json.loads((assets_dir() / "vocabulary" / "subjects.json").read_bytes())
    return {subject: topic for topic, own in listed.items() for subject in own}


@cache
def unseeable() -> list[str]:
    """Examples of what no picture shows: habits, history, uses and opinions."""
    return json.loads((assets_dir() / "vocabulary" / "unseeable.json").read_bytes())


def subject_prompt(subject: str) -> str:
    return f"a photo of {subject}."


def embedded_ahead(space: EmbeddingSpace) -> Phrases | None:
    """The vocabulary and other phrases, if they were embedded for this encoder."""
    its_space, phrases = _stored()
    return phrases if space.matches(its_space) else None


def knowing_it(embedder: Embedder) -> Embedder:
    """The same embedder, which need not embed the vocabulary if that was done ahead."""
    if (ahead := embedded_ahead(embedder.encoder.space)) is None:
        return embedder
    return replace(embedder, known=embedder.known.plus(ahead) if embedder.known else ahead)


def plain_phrases(space: EmbeddingSpace) -> Phrases | None:
    """Those that suit any subject, if they were embedded for this encoder."""
    ahead, plain = embedded_ahead(space), plain_texts()
    return ahead and ahead.take([row for row, text in enumerate(ahead.texts) if text in plain])


@cache
def _stored() -> tuple[EmbeddingSpace, Phrases]:
    with _REST.read(assets_dir() / "vocabulary") as (fields, groups):
        rest = Phrases.open_to_all(fields["phrases"], groups["vocabulary"]["vectors"])
        return EmbeddingSpace(**fields["space"]), Translator.from_pretrained()._memory.plus(rest)


def store_embeddings(embedder: Embedder) -> None:
    remembered = set(Translator.from_pretrained()._memory.texts)
    wanted = dict.fromkeys([*texts(), *map(subject_prompt, subjects()), *unseeable()])
    rest = [text for text in wanted if text not in remembered]
    fields = {"space": embedder.encoder.space.identity, "phrases": rest}
    groups = {"vocabulary": {"vectors": embedder.phrases(rest)}}
    _REST.write(assets_dir() / "vocabulary", fields, groups)
