"""Asking the translator for new names, and embedding them so that they can be checked."""

from collections.abc import Sequence
from itertools import pairwise

from hybridcbm.class_names import words
from hybridcbm.features import Embedder
from hybridcbm.records import Model, Phrases
from hybridcbm.translator import Translator
from hybridcbm.translator.spelling import LINKS

_BEAMS = 2
_WITH_CLASS_NAME = 2


def propose(
    model: Model, indices: Sequence[int], translator: Translator, embedder: Embedder
) -> Phrases:
    known = set(translator._memory.texts)
    beams = translator.propose(model.bank.vectors[list(indices)], _BEAMS)
    written = dict.fromkeys(text for texts in beams for text in texts)
    texts = [text for text in written if text not in known and is_well_formed(text)]
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


def with_class_names(model: Model, embedder: Embedder) -> Phrases:
    """Names such as "lion with shaggy mane", each for its own class. Only grounded fits use them.

    They explain less, but with no drift to tell look-alikes apart, a short head needs one.
    """
    parts: dict[int, list[str]] = {}
    for concept in model.bank.entries:
        if concept.is_dynamic and not LINKS.intersection(concept.text.split()):
            label = concept.classes[0]
            name = model.data.class_names[label]
            if not set(words(name)) & set(words(concept.text)):
                parts.setdefault(label, []).append(f"{name} with {concept.text}")
    owners = {text: (k,) for k, texts in parts.items() for text in texts[:_WITH_CLASS_NAME]}
    texts = tuple(owners)
    return Phrases(texts, embedder.phrases(texts, "Adding class names"), tuple(owners.values()))


def is_well_formed(text: str) -> bool:
    """Weeds out "round table tables", "with long" and "log in on a pond"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    joins = LINKS - {"a", "an", "the"}
    clash = any(first in LINKS and second in joins for first, second in pairwise(parts))
    repeats = len(set(content)) < len(content)
    return bool(content) and not (clash or repeats or {parts[0], parts[-1]} & LINKS)
