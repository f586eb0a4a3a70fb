"""Keeps the decoder to real words. Left alone, a small one coins words and stutters."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from hybridcbm import limits
from hybridcbm.language.translator.network import END

LINKS = frozenset("a an the and of with on in at to from over under near for by is are".split())


class Phrasing(NamedTuple):
    """The corpus's words, and the `joints` of its phrases."""

    words: list[str]
    joints: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Phrasing":
        """Once it holds as many joints as a list may hold phrases, the later texts add nothing."""
        words: set[str] = set()
        found: set[int] = set()
        for text in texts:
            if len(found) >= limits.PHRASES:
                break
            words.update(text.split())
            found.update(joints(text))
        return cls(sorted(words), np.array(sorted(found), np.uint32))


def joints(text: str) -> list[int]:
    """Hashes of each content word with the next, the links between them, and the two ends."""
    found, since = [], ["<"]
    for word in [*text.split(), ">"]:
        since.append(word)
        if word not in LINKS:
            found.append(zlib.crc32(" ".join(since).encode()))
            since = [word]
    return found


class Speller:
    """A logits processor: only corpus words, no two alike but links, and no link at the end."""

    def __init__(self, tokenizer: Tokenizer, words: Sequence[str]) -> None:
        # A trie of token ids. The key END marks a whole word.
        self._root: dict[int, Any] = {}
        self._links: set[int] = set()
        for word, encoding in zip(words, tokenizer.encode_batch(list(words)), strict=True):
            node = self._root
            for token in encoding.ids:
                node = node.setdefault(token, {})
            node[END] = {}
            if word in LINKS and len(encoding.ids) == 1:
                self._links.add(encoding.ids[0])
        self._starts = torch.zeros(tokenizer.get_vocab_size(), dtype=torch.bool)
        self._starts[list(self._root)] = True

    def __call__(self, written: Tensor, scores: Tensor) -> Tensor:
        between_words, allow, forbid = [], [], []
        for row, tokens in enumerate(written.tolist()):
            node: dict[int, Any] = {END: {}}
            used: list[int] = []
            for token in tokens:
                if token in node:
                    node = node[token]
                else:
                    node = self._root.get(token, {})
                    used += [] if token in self._links else [token]
            may_end = bool(tokens) and not (tokens[-1] in self._links and END in node)
            between_words.append(END in node)
            allow += [(row, token) for token in node or [END] if token != END or may_end]
            forbid += [(row, token) for token in used]
        allowed = torch.tensor(between_words)[:, None] & self._starts
        for pairs, value in ((forbid, False), (allow, True)):
            allowed[tuple(torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T)] = value
        allowed[:, END] |= ~allowed.any(1)
        return scores.masked_fill(~allowed.to(scores.device), -torch.inf)
