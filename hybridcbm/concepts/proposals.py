"""Asking the translator for new names, and embedding them so that they can be checked."""

from collections.abc import Sequence

import numpy as np

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.classes import words
from hybridcbm.model.data import Phrases
from hybridcbm.model.trained import Model
from hybridcbm.translator.model import Translator
from hybridcbm.translator.spelling import LINKS, joints

_BEAMS = 4
_WITH_CLASS_NAME = 2


def propose(
    model: Model, indices: Sequence[int], translator: Translator, embedder: Embedder
) -> Phrases:
    def write() -> list[str]:
        known = set(translator._memory.texts)
        beams = translator.propose(model.bank.vectors[list(indices)], _BEAMS)
        written = dict.fromkeys(text for texts in beams for text in texts)
        return [text for text in written if text not in known and _reads_well(text, translator)]

    texts = embedder.processes.on_main(write)  # All must share out one and the same list.
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


def with_class_names(model: Model, embedder: Embedder) -> Phrases:
    """Names such as "lion with shaggy mane", each for its own class. Only grounded fits use them.

    They explain less, but with no learning to tell look-alikes apart, a short head needs one.
    """
    parts: dict[int, list[str]] = {}
    for concept in model.bank.entries:
        if (
            concept.is_dynamic
            and not concept.is_unnamed
            and not LINKS.intersection(concept.text.split())
        ):
            label = concept.classes[0]
            name = model.data.class_names[label]
            if not set(words(name)) & set(words(concept.text)):
                parts.setdefault(label, []).append(f"{name} with {concept.text}")
    owners = {text: (k,) for k, texts in parts.items() for text in texts[:_WITH_CLASS_NAME]}
    texts = tuple(owners)
    return Phrases(texts, embedder.phrases(texts, "Adding class names"), tuple(owners.values()))


def _reads_well(text: str, translator: Translator) -> bool:
    """Each joint must occur in the corpus. This weeds out "car of parking" and "tail bill"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    if not content or len(set(content)) < len(content) or parts[0] in LINKS:
        return False
    return bool(np.isin(joints(text), translator._phrasing.joints).all())
