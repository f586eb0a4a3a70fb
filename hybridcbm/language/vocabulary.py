"""The bundled visual phrases, by topic, with their embeddings for the default encoder."""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from lemminflect import getAllLemmas

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import EmbeddingSpace, Phrases
from hybridcbm.language.translator.model import Translator
from hybridcbm.runtime.files import assets_dir
from hybridcbm.runtime.formats import Format

PLAIN = "plain"
"""The topic that suits any subject."""
FOLDER = assets_dir() / "vocabulary"
# The embeddings of the phrases that the bundled translator does not remember.
STORED = Format("HybridCBM vocabulary", "vocabulary.json", 1, ("vocabulary",))


def files() -> list[Path]:
    """The files of phrases, each named after its topic."""
    return sorted(FOLDER.rglob("*.txt"))


@cache
def topics() -> dict[str, list[str]]:
    """Each topic's phrases."""
    found: dict[str, list[str]] = {}
    for path in files():
        found.setdefault(path.stem, []).extend(path.read_text(encoding="utf-8").splitlines())
    return found


@cache
def names_by_topic() -> dict[str, list[str]]:
    """Each topic's phrases, and the shorter forms that several of them share, such as "beak"."""
    found = {}
    for topic, listed in topics().items():
        heads = [
            re.split(" (?:of|with|on|in|at|to|from|under|over|along|around|and) ", text)[0].split()
            for text in listed
        ]
        endings = Counter(
            " ".join(head[-count:]) for head in heads for count in (1, 2) if len(head) >= count
        )
        shorter = (text for text, count in endings.items() if count > 1 and _ends_in_a_noun(text))
        # A subject such as "bird" is true of every part, and names none.
        names = dict.fromkeys([*listed, *shorter])
        found[topic] = [text for text in names if not {f"a {text}", f"an {text}"} & set(subjects())]
    return found


def _ends_in_a_noun(text: str) -> bool:
    """Whether it has no article, and ends in a noun that is no adjective or adverb as well."""
    kinds = getAllLemmas(text.split()[-1]).keys()
    return (
        "NOUN" in kinds and not kinds & {"ADJ", "ADV"} and text.split()[0] not in ("a", "an", "the")
    )


def texts() -> list[str]:
    """Every phrase, once."""
    return list(dict.fromkeys(chain(*topics().values())))


@cache
def subjects() -> dict[str, str]:
    """What pictures can be of, such as "a leaf", each with the topic that describes it."""
    listed = json.loads((FOLDER / "subjects.json").read_bytes())
    return {subject: topic for topic, own in listed.items() for subject in own}


@cache
def unseeable() -> list[str]:
    """Examples of what no picture shows: habits, history, uses and opinions."""
    return json.loads((FOLDER / "unseeable.json").read_bytes())


def subject_prompt(subject: str) -> str:
    return f"a photo of {subject}."


def embedded_ahead(space: EmbeddingSpace) -> Phrases | None:
    """The vocabulary and other phrases, if they were embedded for this encoder."""
    its_space, phrases = _stored()
    return phrases if space.matches(its_space) else None


def with_vocabulary(embedder: Embedder) -> Embedder:
    """The same embedder, which need not embed the vocabulary if that was done ahead."""
    if (ahead := embedded_ahead(embedder.encoder.space)) is None:
        return embedder
    return replace(embedder, known=embedder.known.plus(ahead) if embedder.known else ahead)


def names(space: EmbeddingSpace) -> Phrases | None:
    """The phrases that may name a concept, if they were embedded for this encoder."""
    ahead, wanted = embedded_ahead(space), set(chain(*names_by_topic().values()))
    return ahead and ahead.take([row for row, text in enumerate(ahead.texts) if text in wanted])


@cache
def _stored() -> tuple[EmbeddingSpace, Phrases]:
    with STORED.read(FOLDER) as (fields, groups):
        rest = Phrases.open_to_all(fields["phrases"], groups["vocabulary"]["vectors"])
        return EmbeddingSpace(**fields["space"]), Translator.from_pretrained()._memory.plus(rest)
