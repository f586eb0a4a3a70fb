"""Candidate phrases from a language model, asked for as the paper does."""

import json
import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, shown_names, some, words
from hybridcbm.language.llm.base import LanguageModel
from hybridcbm.language.llm.extraction import cut, says_only_how_it_looks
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
_FORM = (
    " List ten visible features that most photos of it show, each a short phrase on its own line."
)
_SAMPLES = "The picture shows samples of it. "
# Asking ends after this many rounds that add nothing, or this many classes that get nothing.
_PATIENCE = 2
_PHRASES_A_ROUND = 10
_SAME_SHARE = 0.75
_LINKS = frozenset(words("and or of on with"))


@dataclass(frozen=True)
class ConceptWriter:
    """With no `super_class`, the folder above a class's own says what its name means.

    `samples` are pictures to show the model, by class code.
    """

    model: LanguageModel
    per_class: int
    super_class: str = ""
    seed: int = 0
    samples: Mapping[str, Picture] = field(default_factory=dict)

    def write(self, classes: Sequence[Class], progress: Progress = silent) -> dict[str, list[str]]:
        # A class called "orange" must not cost the others their orange fur.
        rivals = [
            set(words(each.name)) for each in classes if not says_only_how_it_looks(each.name)
        ]
        written: dict[str, list[str]] = {}
        for each, name in zip(classes, shown_names(classes), strict=True):
            progress("Asking for phrases", len(written), len(classes))
            written[name] = self._phrases(each, rivals)
            if len(written) == min(_PATIENCE, len(classes)) and not any(written.values()):
                raise HybridCBMError(
                    f"{self.model.name} wrote nothing usable for {some(list(written))}: its "
                    "replies were empty, or not English about looks. Try another model."
                )
        progress("Asking for phrases", len(classes), len(classes))
        if short := [name for name, phrases in written.items() if len(phrases) < self.per_class]:
            log.warning("The model ran out of new phrases for %s.", some(short))
        return written

    def _phrases(self, each: Class, rivals: list[set[str]]) -> list[str]:
        kept: dict[str, set[str]] = {}
        names, fruitless = [*rivals, set(words(each.name))], 0
        for phrases in self._rounds(each):
            before = len(kept)
            for phrase in phrases:
                stems = set(words(phrase))
                is_named = any(name and name <= stems for name in names)
                if not is_named and not any(_alike(stems - _LINKS, old) for old in kept.values()):
                    kept[phrase] = stems - _LINKS
            fruitless = 0 if len(kept) > before else fruitless + 1
            if len(kept) >= self.per_class or fruitless == _PATIENCE:
                break
        return list(kept)[: self.per_class]

    def _rounds(self, each: Class) -> Iterator[Iterator[str]]:
        """Each round's phrases, from its replies in turn, so that a short list draws on all."""
        subject = f'{self.super_class or each.parent} "{each.name}"'
        sample = self.samples.get(each.code)
        lead = _SAMPLES if sample else ""
        prompts = [lead + prompt.format(subject.strip()) + _FORM for prompt in PROMPTS]
        for number in range(_PATIENCE + self.per_class // _PHRASES_A_ROUND):
            seed = zlib.crc32(f"{self.seed} {number}".encode()) % 2**31
            lists = [cut(reply, each.name) for reply in self.model.write(prompts, seed, sample)]
            yield filter(None, chain.from_iterable(zip_longest(*lists)))


def _alike(stems: set[str], others: set[str]) -> bool:
    return len(stems & others) >= _SAME_SHARE * len(stems | others)


def require_replaceable(path: Path) -> None:
    guard.require_replaceable(path, _KIND)


def save(phrases: dict[str, list[str]], path: Path) -> None:
    text = json.dumps(phrases, indent=2, ensure_ascii=False) + "\n"
    with guard.writing(path, _KIND) as partial:
        partial.write_bytes(text.encode(errors="replace"))
