"""Concept files matched to classes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from hybridcbm import limits
from hybridcbm.budgets import LISTED
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, match, readable, some, spelling
from hybridcbm.limits import PHRASE_WORDS

log = logging.getLogger(__name__)
ByClass = dict[str | None, list[str]]
"""Phrases under the name of their class. Those under None are open to every class."""
_OCCASIONAL = re.compile(r"^sometimes[\s:,]+(?=\S)", re.I)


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
        """`files` pairs what each file holds with its name."""
        found = cls({}, [])
        for where, listed in files:
            found._add(where, listed, classes)
        count = sum(map(len, found.by_code.values())) + len(found.general)
        limits.require_at_most(count, limits.PHRASES, "phrases", "The set of concept files")
        return found

    def _add(self, where: object, listed: ByClass, classes: Sequence[Class]) -> None:
        named = [name for name in listed if name is not None]
        added, unused = list(listed.get(None, ())), []
        self.general.extend(added)
        for name in named:
            if not (codes := _codes_for(name, classes, where)):
                unused.append(name)
            for code in codes:
                self.by_code.setdefault(code, []).extend(listed[name])
                added += listed[name]
        if not added:
            raise NoClassInCommon(
                f"{where} has no phrases for the pictures' classes: it lists {some(named)}, and "
                f"they are {some([each.name for each in classes])}."
            )
        own_names = {spelling(each.name) for each in classes}
        repeated = own_names.intersection(map(spelling, readable(added)))
        if len(repeated) == len(own_names) and (len(added) < 2 * len(repeated) or not named):
            log.warning("%s lists the classes themselves. Is it meant for --classes?", where)
        if unused:
            log.warning("%s: no pictures for %d classes: %s.", where, len(unused), some(unused))

    def embed(self, classes: Sequence[Class], embedder: Embedder) -> Phrases:
        """A phrase under two classes is one concept of both. No file's order changes the result."""
        first_spelling: dict[str, str] = {}
        owners: dict[str, set[int]] = {}
        for label, each in enumerate(classes):
            for phrase in map(_unmarked, self.by_code.get(each.code, ())):
                text = first_spelling.setdefault(phrase.casefold(), phrase)
                owners.setdefault(text, set()).add(label)
        for phrase in map(_unmarked, self.general):
            owners.setdefault(first_spelling.setdefault(phrase.casefold(), phrase), set())
        texts = tuple(owners)
        warn_of_long_phrases(texts, embedder)
        labels = tuple(tuple(sorted(each)) for each in owners.values())
        return Phrases(texts, embedder.phrases(texts), labels)

    def occasional(self, texts: Sequence[str]) -> tuple[str, ...]:
        """Those of the `texts` that are marked with "sometimes" wherever they are listed."""
        listed = chain(self.general, *self.by_code.values())
        usual = {phrase.casefold() for phrase in listed if not _OCCASIONAL.match(phrase)}
        return tuple(text for text in texts if text.casefold() not in usual)


def warn_of_long_phrases(texts: Sequence[str], embedder: Embedder) -> None:
    # Even the shortest context holds a few words.
    cut = [text for text in texts if len(text) > 40 and embedder.encoder.cuts(text)]
    for text in cut[:LISTED]:
        log.warning("This phrase is too long for the encoder, and was cut: %r.", f"{text[:60]}…")
    if len(cut) > LISTED:
        log.warning("So were %d more.", len(cut) - LISTED)
    if long := sorted({text for text in texts if len(text.split()) > PHRASE_WORDS} - set(cut)):
        message = "%d of the phrases ran to over %d words, and will read poorly as reasons: %r."
        log.warning(message, len(long), PHRASE_WORDS, long[0])


def _codes_for(name: str, classes: Sequence[Class], where: object) -> list[str]:
    """A code picks one class. A name picks all that have it."""
    if exact := [each.code for each in classes if each.code == name]:
        return exact
    names = list(dict.fromkeys(each.name for each in classes))
    if (at := match(name, names, where)) is not None:
        return [each.code for each in classes if each.name == names[at]]
    for spelt in (
        [each.code.rpartition("/")[2] for each in classes],
        [f"{each.name} {each.parent or each.code}" for each in classes],
    ):
        if (at := match(name, spelt, where)) is not None:
            return [classes[at].code]
    return []


def _unmarked(phrase: str) -> str:
    return _OCCASIONAL.sub("", phrase)
