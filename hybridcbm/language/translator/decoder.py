"""The decoder: GPT-2, whose first input is a linear map of a unit embedding.

Left alone, a small one coins words and stutters, so it is kept to the words of its corpus.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from hybridcbm import limits

END = 0
MOST_TOKENS = 20
LINKS = frozenset("a an the and of with on in at to from over under near for by is are".split())


@dataclass(frozen=True)
class Shape:
    embedding_width: int
    vocabulary: int
    layers: int
    width: int
    heads: int


class PrefixDecoder(torch.nn.Module):
    def __init__(self, shape: Shape) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.shape = shape
        self.prefix = torch.nn.Linear(shape.embedding_width, shape.width)
        # Noise on the prefix does dropout's job, and is the same for any number of processes.
        config = GPT2Config(
            vocab_size=shape.vocabulary,
            n_positions=MOST_TOKENS + 1,
            n_embd=shape.width,
            n_layer=shape.layers,
            n_head=shape.heads,
            activation_function="gelu_pytorch_tanh",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=END,
            eos_token_id=END,
        )
        self.gpt2 = GPT2LMHeadModel(config)

    def losses(self, prefixes: Tensor, tokens: Tensor) -> Tensor:
        """The supplement's Equation 10, one value a phrase. `tokens` are padded with END."""
        lengths = (tokens != END).sum(1) + 1
        tokens = F.pad(tokens, (0, 1), value=END)[:, : int(lengths.max())]
        inputs = torch.cat([prefixes[:, None], self.gpt2.transformer.wte(tokens[:, :-1])], 1)
        logits = self.gpt2(inputs_embeds=inputs, use_cache=False).logits.float()
        errors = F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none")
        is_counted = (tokens == END).cumsum(1) <= 1
        return (errors.view_as(tokens) * is_counted).sum(1) / lengths

    @torch.no_grad()
    def decode(self, unit_vectors: Tensor, beams: int, speller: "Speller") -> Tensor:
        """Token ids, `beams` rows for each vector, best first. One beam is greedy decoding."""
        prefixes = self.prefix(unit_vectors)[:, None]
        return self.gpt2.generate(
            inputs_embeds=prefixes,
            attention_mask=torch.ones_like(prefixes[..., 0]).long(),
            max_new_tokens=MOST_TOKENS,
            pad_token_id=END,
            logits_processor=[speller],
            num_beams=beams,
            num_return_sequences=beams,
            do_sample=False,
        )


class Phrasing(NamedTuple):
    """The corpus's words, and the `joints` of its phrases."""

    words: list[str]
    joints: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Phrasing":
        """The phrasing of these texts. Past the limit on phrases, later ones add nothing."""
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
        self._starts = np.isin(range(tokenizer.get_vocab_size()), list(self._root))

    def __call__(self, written: Tensor, scores: Tensor) -> Tensor:
        allowed = np.stack([self._next_tokens(tokens) for tokens in written.tolist()])
        return scores.where(torch.tensor(allowed, device=scores.device), -torch.inf)

    def _next_tokens(self, tokens: list[int]) -> np.ndarray:
        """For each token, whether it may follow these."""
        node: dict[int, Any] = {END: {}}
        used = set()
        for token in tokens:
            if token not in node:
                used.add(token)
            node = node[token] if token in node else self._root.get(token, {})
        allowed = self._starts & (END in node)
        allowed[list(used - self._links)] = False
        allowed[list(node)] = True
        allowed[END] &= bool(tokens) and tokens[-1] not in self._links
        allowed[END] |= not allowed.any()
        return allowed
