"""Asking the translator for new names, and embedding them so that they can be checked."""

from collections.abc import Sequence
from itertools import pairwise

from hybridcbm.features import Embedder
from hybridcbm.records import Model, Phrases, unit
from hybridcbm.translator import Translator

_BEAMS = 3
_LINKS = frozenset("a an the and of with on in at to from over under near for by".split())


def propose(
    model: Model, indices: Sequence[int], translator: Translator, embedder: Embedder
) -> Phrases:
    rows = list(indices)
    queries = unit(model.bank.vectors[rows])
    known = set(translator._memory.texts)
    written = (text for texts in translator.propose(queries, _BEAMS) for text in texts)
    texts = [text for text in dict.fromkeys(written) if text not in known and is_well_formed(text)]
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


def is_well_formed(text: str) -> bool:
    """A small decoder sometimes stutters, or stops in mid-phrase."""
    words = text.replace("-", " ").split()
    content = [word for word in words if word not in _LINKS]
    if not content or len(set(content)) < len(content) or text.endswith("-") or "\ufffd" in text:
        return False
    clash = any(
        first in _LINKS and second in _LINKS - {"a", "an", "the"}
        for first, second in pairwise(words)
    )
    return words[-1] not in _LINKS and not clash
