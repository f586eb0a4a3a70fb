"""The user's candidate phrases: read from concept files, and matched to the classes."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hybridcbm import limits
from hybridcbm.data.readers import tables
from hybridcbm.data.readers.tables import Table
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few, match, readable_names, spelling

log = logging.getLogger(__name__)
ByClass = dict[str | None, list[str]]
"""Phrases under the name of their class. Those under None are open to every class."""
_OCCASIONAL = re.compile(r"^sometimes[\s:,]+(?=\S)", re.I)
_EXAMPLE = '{"cat": ["pointed ears", "long whiskers"], "dog": ["wet nose"]}'
_CLASSES = "classname class classes category species labelname name label classid".split()
_PHRASES = [
    f"{word}{ending}"
    for word in "concept phrase descriptor description attribute feature text".split()
    for ending in ("", "s", *range(1, 100))
]


def read_concept_file(path: Path) -> ByClass:
    """The phrases of a file: JSON by class, a table, or one phrase a line."""
    text = tables.read_text(path, limits.PHRASE_FILE_BYTES)
    if tables.is_json(path, text):
        return by_class(tables.parse_json(path, text), path)
    table = tables.parse_list(path, text, {*_CLASSES, *_PHRASES})
    is_table = table.width > 1 or table.headed(_CLASSES)
    return by_class(_from_table(table) if is_table else _from_lines(table), path)


def by_class(listed: Any, where: object) -> ByClass:
    """Tidy phrases, from a list of them or from lists by class."""
    found: ByClass = {}
    for name, phrases in listed.items() if hasattr(listed, "items") else [(None, listed)]:
        is_list = isinstance(phrases, Iterable) and not isinstance(phrases, str | dict)
        if not is_list or not all(isinstance(phrase, str) for phrase in phrases):
            raise HybridCBMError(
                f"{where}: {name or 'it'!r} should have a list of phrases, as in {_EXAMPLE}."
            )
        limits.require_at_most(len(phrases), limits.PHRASES, "phrases", where)
        tidy = (_reworded(" ".join(phrase.split())) for phrase in phrases)
        found.setdefault(None if name is None else str(name).strip(), []).extend(filter(None, tidy))
    if not any(found.values()):
        raise HybridCBMError(f"{where} has no phrases.")
    return found


def _from_table(table: Table) -> ByClass:
    phrases, owners = table.headed(_PHRASES), table.headed(_CLASSES)
    if not (phrases or owners) and table.width == 2:
        owners, phrases = table.header[:1], table.header[1:]
    if not phrases:
        raise table.refusal(
            "needs the columns class and concept, with quotation marks around a phrase that holds "
            "the separator",
            "A list of classes goes with --classes.",
        )
    names = table.cells[owners[0]].map(tables.as_code) if owners else [""] * len(table.cells)
    found: ByClass = {}
    for name, row in zip(names, table.cells[phrases].to_numpy(), strict=True):
        found.setdefault(name or None, []).extend(row)
    if None in found:
        log.warning("%s: the phrases that have no class are open to all.", table.name)
    return found


def _from_lines(table: Table) -> list[str]:
    lines = tables.lines_of(table)
    if heading := next((line for line in lines if line.endswith(":")), None):
        raise HybridCBMError(
            f"{table.name}: {heading!r} looks like the heading of a class. For phrases by class, "
            f"use a CSV file with class and concept columns, or JSON like {_EXAMPLE}."
        )
    # Without the bullets and numbers of a list. "4 legs" keeps its number.
    return [re.sub(r"^([-*•]|\d+[.):])\s+", "", line) for line in lines]


def _reworded(phrase: str) -> str:
    """The phrase in English, if it is one of CUB's codes: `has_wing_color::blue` is "blue wing"."""
    if not (found := re.fullmatch(r"(?:\d+ )?has_(\w+)::(\S+)", phrase)):
        return phrase
    part, value = (text.replace("_", " ").replace("-wings", " wings") for text in found.groups())
    thing, _, quality = part.rpartition(" ")
    if thing in ("", "primary"):
        return re.sub(r"(?= \()|$", f" {quality}", value, count=1)
    if quality == "length":
        return f"{part} {value}"
    if thing in value:
        return value
    return f"{value} {thing if quality == 'color' else part}".replace("pattern head", "head")


class NoClassInCommon(HybridCBMError):
    """A concept file names none of the classes."""


@dataclass(frozen=True)
class Candidates:
    """Phrases by class code, and those for any class.

    `about` is what the user says that the pictures are of.
    """

    by_code: dict[str, list[str]]
    general: list[str]
    about: str | None = None

    @classmethod
    def match(
        cls, files: Sequence[tuple[object, ByClass]], classes: Sequence[Class]
    ) -> "Candidates":
        """The phrases of all files, by the classes' codes. `files` pairs names with contents."""
        found, names = cls({}, []), [known.name for known in classes]
        for where, listed in files:
            found.general.extend(listed.get(None, ()))
            codes = {name: _codes_for(name, classes, where) for name in filter(None, listed)}
            for name, own in codes.items():
                for code in own:
                    found.by_code.setdefault(code, []).extend(listed[name])
            unused = [name for name, own in codes.items() if not own]
            used = [phrase for name, own in listed.items() if name not in unused for phrase in own]
            if not used:
                raise NoClassInCommon(
                    f"{where} has no phrases for the pictures' classes: it lists "
                    f"{first_few(list(codes))}, and they are {first_few(names)}."
                )
            if not codes and set(map(spelling, names)) <= set(map(spelling, readable_names(used))):
                advice = {"advice": "Is it meant for --classes?"}
                log.warning("%s lists the classes themselves.", where, extra=advice)
            if unused:
                log.warning(
                    "%s: no pictures for %d classes: %s.", where, len(unused), first_few(unused)
                )
        count = len(found.phrases())
        limits.require_at_most(count, limits.PHRASES, "phrases", "The set of concept files")
        return found

    def phrases(self) -> list[str]:
        return list(chain(self.general, *self.by_code.values()))

    def embed(self, classes: Sequence[Class], embedder: Embedder) -> Phrases:
        """The phrases' embeddings. A phrase under two classes is one concept of both."""
        listed = [({k}, self.by_code.get(known.code, [])) for k, known in enumerate(classes)]
        first_spelling: dict[str, str] = {}
        owners: dict[str, set[int]] = {}
        for labels, phrases in [*listed, (set(), self.general)]:
            for text in (_OCCASIONAL.sub("", phrase) for phrase in phrases):
                text = first_spelling.setdefault(text.casefold(), text)
                owners.setdefault(text, set()).update(labels)
        texts = tuple(owners)
        # Even the shortest context holds a few words.
        if cut := [f"{t[:60]}…" for t in texts if len(t) > 40 and embedder.encoder.cuts(t)]:
            log.warning(
                "Each of these is too long for the encoder, and was cut: %s.", first_few(cut)
            )
        if long := [f"{text[:60]}…" for text in texts if len(text.split()) > limits.PHRASE_WORDS]:
            message = "%d of the phrases ran to over %d words, and will read poorly as reasons: %s."
            log.warning(message, len(long), limits.PHRASE_WORDS, first_few(long))
        by_text = tuple(tuple(sorted(labels)) for labels in owners.values())
        return Phrases(texts, embedder.phrases(texts), by_text)

    def occasional(self, texts: Sequence[str]) -> list[str]:
        """Those of the `texts` that are marked with "sometimes" wherever they are listed."""
        usual = {phrase.casefold() for phrase in self.phrases() if not _OCCASIONAL.match(phrase)}
        return [text for text in texts if text.casefold() not in usual]


def _codes_for(name: str, classes: Sequence[Class], where: object) -> list[str]:
    """The codes of the classes that a file means by `name`: one by a code, or all by their name."""
    if any(known.code == name for known in classes):
        return [name]
    for forms in (
        [known.name for known in classes],
        [known.code.rpartition("/")[2] for known in classes],
        [f"{known.name} {known.parent or known.code}" for known in classes],
    ):
        if (at := match(name, distinct := list(dict.fromkeys(forms)), where)) is not None:
            return [classes[k].code for k, form in enumerate(forms) if form == distinct[at]]
    return []
