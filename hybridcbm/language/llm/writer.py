"""Candidate phrases from a language model, asked for as the paper does."""

import json
import logging
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from pydantic_core import from_json

from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few, shown_names, words
from hybridcbm.language.llm.base import LanguageModel
from hybridcbm.runtime import guard
from hybridcbm.runtime.progress import Progress, silent

log = logging.getLogger(__name__)
_KIND = "file of model-written phrases"
PROMPTS = (
    "Describe what the {} looks like.",
    "Describe the appearance of the {}.",
    "Describe the color of the {}.",
    "Describe the pattern of the {}.",
    "Describe the shape of the {}.",
)
# There is no example, since small models copy from one.
_FORM = (
    " Answer with only a JSON list of ten strings. Each is a phrase of 2 to 5 words for one feature"
    " that most photos of it show: a part with its color, shape or pattern. Do not use its name."
)
_SAMPLES = "The picture shows samples of it. "
# Asking ends after this many rounds that add nothing, or this many classes that get nothing.
_PATIENCE = 2
_PHRASES_A_ROUND = 10
_SAME_SHARE = 0.75
_LINKS = frozenset(words("and or of on with"))


@dataclass(frozen=True)
class ConceptWriter:
    """Asks a model for `per_class` phrases about the looks of each class.

    With no `super_class`, the folder above a class's own says what its name means.
    `samples` are pictures to show the model, by class code.
    """

    model: LanguageModel
    per_class: int
    super_class: str = ""
    seed: int = 0
    samples: Mapping[str, Picture] = field(default_factory=dict)

    def write(self, classes: Sequence[Class], progress: Progress = silent) -> dict[str, list[str]]:
        """Each class's phrases, by its name."""
        written: dict[str, list[str]] = {}
        for known, name in zip(classes, shown_names(classes), strict=True):
            progress("Asking for phrases", len(written), len(classes))
            written[name] = self._phrases(known)
            if len(written) == min(_PATIENCE, len(classes)) and not any(written.values()):
                raise HybridCBMError(
                    f"{self.model.name} wrote nothing usable for {first_few(list(written))}: its "
                    "replies were empty, or no JSON lists of phrases. Try another model."
                )
        progress("Asking for phrases", len(classes), len(classes))
        if short := [name for name, phrases in written.items() if len(phrases) < self.per_class]:
            log.warning("The model ran out of new phrases for %s.", first_few(short))
        return written

    def _phrases(self, known: Class) -> list[str]:
        """New phrases, round by round, without near repeats and those that name the class."""
        subject = f'{self.super_class or known.parent} "{known.name}"'.strip()
        sample, name = self.samples.get(known.code), set(words(known.name))
        prompts = [_SAMPLES * bool(sample) + prompt.format(subject) + _FORM for prompt in PROMPTS]
        kept, fruitless = dict[str, set[str]](), 0
        for number in range(_PATIENCE + self.per_class // _PHRASES_A_ROUND):
            before, seed = len(kept), zlib.crc32(f"{self.seed} {number}".encode()) % 2**31
            lists = map(phrases_in, self.model.write(prompts, seed, sample))
            # From the replies in turn, so that a short list draws on all of them.
            for phrase in filter(None, chain.from_iterable(zip_longest(*lists))):
                stems = set(words(phrase))
                is_named = name and name <= stems
                if not is_named and not any(_alike(stems - _LINKS, old) for old in kept.values()):
                    kept[phrase] = stems - _LINKS
            fruitless = 0 if len(kept) > before else fruitless + 1
            if len(kept) >= self.per_class or fruitless == _PATIENCE:
                break
        return list(kept)[: self.per_class]


def phrases_in(reply: str) -> list[str]:
    """The strings of 2 to 8 words in a reply's JSON list, even if it ran out of room."""
    try:
        listed = from_json(re.sub(r",\s*\]", "]", reply[reply.index("[") :]), allow_partial=True)
    except ValueError:
        return []
    texts = [item.lower().rstrip(". ").split() for item in listed if isinstance(item, str)]
    return [" ".join(text) for text in texts if 2 <= len(text) <= 8]


def _alike(stems: set[str], others: set[str]) -> bool:
    return len(stems & others) >= _SAME_SHARE * len(stems | others)


def require_replaceable(path: Path) -> None:
    guard.require_replaceable(path, _KIND)


def save(phrases: dict[str, list[str]], path: Path) -> None:
    text = json.dumps(phrases, indent=2, ensure_ascii=False) + "\n"
    with guard.writing(path, _KIND) as partial:
        partial.write_bytes(text.encode(errors="replace"))
