"""A trained translator: its decoder, its tokenizer and its memory of phrases."""

import logging
import os
import tempfile
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from hybridcbm.budgets import WIDE_ROWS_AT_ONCE
from hybridcbm.encoders.space import EmbeddingSpace, Phrases, as_embeddings, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.card import translator_card
from hybridcbm.language.translator.network import PrefixDecoder, Shape
from hybridcbm.language.translator.spelling import Phrasing, Speller
from hybridcbm.runtime.files import assets_dir
from hybridcbm.runtime.formats import Arrays, Format
from hybridcbm.runtime.hub import Repository
from hybridcbm.runtime.sources import is_path, lasting_name, locate, with_revision

log = logging.getLogger(__name__)

BUNDLED = "translator"
TRANSLATOR = Format("HybridCBM translator", "translator.json", 1, ("decoder", "memory"))
_UNPUBLISHED = "(unpublished)"
# A vector is text already if it is almost as near to the mean phrase as the outermost phrases are.
_TEXT_LIKE_SHARE = 0.85
_NEIGHBOURS, _SHARPNESS = 8, 5


class Translator:
    """Names vectors of one encoder. Get one from `from_pretrained`."""

    def __init__(
        self,
        space: EmbeddingSpace,
        shape: Shape,
        weights: Arrays,
        tokenizer: Tokenizer,
        phrasing: Phrasing,
        memory: Phrases,
        report: dict[str, Any],
        source: str = "",
    ) -> None:
        self.space = space
        self._shape, self._weights, self._tokenizer = shape, weights, tokenizer
        self._phrasing = phrasing
        self._memory, self._report, self._source = memory, report, source

    @classmethod
    def from_pretrained(
        cls, source: str | os.PathLike[str] | None = None, *, revision: str | None = None
    ) -> "Translator":
        """Load a folder or a Hub id. With no argument, load the bundled translator."""
        name = with_revision(BUNDLED if source is None else source, revision)
        folder = assets_dir() / BUNDLED if source is None else locate(name, TRANSLATOR)
        with TRANSLATOR.read(folder) as (fields, groups):
            return cls(
                EmbeddingSpace(**fields["space"]),
                Shape(**fields["shape"]),
                groups["decoder"],
                Tokenizer.from_str(fields["tokenizer"]),
                Phrasing(fields["words"], groups["memory"]["joints"]),
                Phrases.open_to_all(fields["memory"], groups["memory"]["vectors"]),
                fields["report"],
                BUNDLED if folder == assets_dir() / BUNDLED else lasting_name(name, folder),
            )

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        fields = {
            "space": self.space.identity,
            "shape": asdict(self._shape),
            "report": self._report,
            "tokenizer": self._tokenizer.to_str(),
            "words": self._phrasing.words,
            "memory": self._memory.texts,
        }
        memory = {"vectors": self._memory.vectors, "joints": self._phrasing.joints}
        groups = {"decoder": self._weights, "memory": memory}
        TRANSLATOR.write(Path(folder), fields, groups)

    def push_to_hub(self, repo: str, *, private: bool = False) -> str:
        """Upload it with a card, in one commit. Returns the repository's address."""
        return self._push(Repository.opened(repo, private))

    def translate(self, vectors: Any, *, beams: int = 1) -> list[str]:
        """One phrase for each row: greedily, or the best of a beam search."""
        return [phrases[0] for phrases in self.propose(vectors, beams)]

    def propose(self, vectors: Any, count: int) -> list[list[str]]:
        """Up to `count` distinct phrases for each row, the likeliest first."""
        if count < 1:
            raise HybridCBMError(f"The number of beams must be 1 or more, not {count}.")
        rows = self._towards_text(unit(as_embeddings(vectors, self.space)))
        device = self._decoder.prefix.weight.device
        phrases: list[str] = []
        size = max(1, WIDE_ROWS_AT_ONCE // count)
        for start in range(0, len(rows), size):
            batch = torch.tensor(rows[start : start + size], device=device)
            phrases += self._tokenizer.decode_batch(
                self._decoder.decode(batch, count, self._speller).tolist()
            )
        beams = (phrases[start : start + count] for start in range(0, len(phrases), count))
        return [list(dict.fromkeys(" ".join(text.split()) for text in each)) for each in beams]

    def _push(self, repository: Repository) -> str:
        with tempfile.TemporaryDirectory() as staging:
            public = self._under(
                _UNPUBLISHED if is_path(self.space.encoder) else self.space.encoder
            )
            public.save_pretrained(staging)
            card = translator_card(repository.name, public.space, self._shape, self._report)
            return repository.push(Path(staging), card, TRANSLATOR.owns, "Upload the translator")

    def _under(self, encoder: str) -> "Translator":
        """The same, with another name for its encoder."""
        renamed = copy(self)
        renamed.space = replace(self.space, encoder=encoder)
        return renamed

    def _towards_text(self, rows: np.ndarray) -> np.ndarray:
        """Pictures lie in another cone than text. Rebuild such rows from remembered phrases."""
        if len(self._memory) < 2 or self._report.get("pictures"):
            return rows
        memory = self._unit_memory
        centre = memory.mean(0)
        far = rows @ centre < _TEXT_LIKE_SHARE * np.quantile(memory @ centre, 0.01)
        if not far.any():
            return rows
        likeness = torch.tensor(rows[far] @ memory.T)
        best, nearest = likeness.topk(min(_NEIGHBOURS, len(memory)))
        shares = (_SHARPNESS * best / likeness.std(1, keepdim=True).clamp(min=1e-9)).softmax(1)
        rows[far] = unit(np.einsum("nk,nkd->nd", shares.numpy(), memory[nearest.numpy()]))
        return rows

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self._tokenizer, self._phrasing.words)

    @cached_property
    def _unit_memory(self) -> np.ndarray:
        return unit(self._memory.vectors)

    @cached_property
    def _decoder(self) -> PrefixDecoder:
        """Built on first use: importing GPT-2 takes seconds, and a refit needs only the memory."""
        decoder = PrefixDecoder(self._shape)
        with torch.no_grad():
            for name, parameter in decoder.named_parameters():
                parameter.copy_(torch.tensor(self._weights[name]))
        return decoder.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def find_translator(space: EmbeddingSpace, source: str | None) -> Translator | None:
    """The chosen translator, which must suit the encoder; else the bundled one, if it does."""
    translator = Translator.from_pretrained(source)
    if source is None:
        return translator if space.matches(translator.space) else None
    space.require(translator.space, f"The translator {source}")
    return translator
