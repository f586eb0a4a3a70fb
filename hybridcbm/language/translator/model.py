"""A trained translator: its decoder, its tokenizer and its memory of phrases."""

import os
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCardData
from tokenizers import Tokenizer

from hybridcbm.encoders.space import EmbeddingSpace, Phrases, as_embeddings, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.decoder import Phrasing, PrefixDecoder, Shape, Speller
from hybridcbm.runtime.files import assets_dir
from hybridcbm.runtime.formats import Arrays, Format
from hybridcbm.runtime.hub import Repository, card, plain, table
from hybridcbm.runtime.sources import is_path, lasting_name, locate, with_revision

BUNDLED = "translator"
TRANSLATOR = Format("HybridCBM translator", "translator.json", 1, ("decoder", "memory"))
_CARD = """\
## Use

```sh
hybridcbm train --data PHOTOS --backbone ENCODER --translator {repo}
```

```python
import hybridcbm

translator = hybridcbm.Translator.from_pretrained("{repo}")
print(translator.translate(vectors))  # N by {width} embeddings of that encoder
```

## Limits

- It serves that encoder alone, and is refused with any other.
- It writes short phrases in the words of its corpus. A name can be wrong, so a model measures how
  closely each name follows its vector.
- These files hold the corpus's words and some of its phrases, and no picture."""


@dataclass(eq=False, repr=False)
class Translator:
    """Names vectors of one encoder. Get one from `from_pretrained`."""

    space: EmbeddingSpace
    _shape: Shape
    _weights: Arrays
    _tokenizer: Tokenizer
    _phrasing: Phrasing
    _memory: Phrases
    _report: dict[str, Any]
    _source: str = ""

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
        repository = Repository.opened(repo, private)
        public = self._under("(unpublished)") if is_path(self.space.encoder) else self
        with tempfile.TemporaryDirectory() as staging:
            public.save_pretrained(staging)
            text = public._card(repository.name)
            return repository.push(Path(staging), text, TRANSLATOR.owns, "Upload the translator")

    def translate(self, vectors: Any, *, beams: int = 1) -> list[str]:
        """One phrase for each row: greedily, or the best of a beam search."""
        return [phrases[0] for phrases in self.propose(vectors, beams)]

    def propose(self, vectors: Any, count: int) -> list[list[str]]:
        """Up to `count` distinct phrases for each row, the likeliest first."""
        if count < 1:
            raise HybridCBMError(f"The number of beams must be 1 or more, not {count}.")
        rows = self._towards_text(unit(as_embeddings(vectors, self.space)))
        device, size, texts = self._decoder.prefix.weight.device, 512 // count + 1, []
        for start in range(0, len(rows), size):
            batch = torch.tensor(rows[start : start + size], device=device)
            tokens = self._decoder.decode(batch, count, self._speller)
            texts += [text.strip() for text in self._tokenizer.decode_batch(tokens.tolist())]
        return [list(dict.fromkeys(beams)) for beams in np.reshape(texts, (-1, count)).tolist()]

    def _under(self, encoder: str) -> "Translator":
        """The same translator, with another name for its encoder."""
        return replace(self, space=replace(self.space, encoder=encoder))

    def _card(self, repo: str) -> str:
        """What the Hub shows of it."""
        loss = self._report["held_out_loss"]
        rows = {
            "Encoder": plain(self.space.encoder),
            "Decoder": f"GPT-2; layers: {self._shape.layers}, width: {self._shape.width}",
            "Training examples": f"{self._report['examples']:,}",
            "Loss on unseen head nouns": "not measured" if loss is None else f"{loss:.2f} a token",
        }
        return card(
            ModelCardData(library_name="hybridcbm", tags=["hybridcbm", "concept-translator"]),
            f"# {plain(repo)}",
            "A HybridCBM translator. It puts a vector into words, and so names learned concepts.",
            table(("", ""), rows.items()),
            _CARD.format(repo=repo, width=self.space.width),
        )

    def _towards_text(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with those far from all text rebuilt from their 8 nearest remembered phrases.

        Pictures lie in another cone than text, and the decoder may have seen none.
        """
        if len(self._memory) < 2 or self._report.get("pictures"):
            return rows
        memory = unit(self._memory.vectors)
        centre = memory.mean(0)
        # A row is text if it is almost as near to the mean phrase as the outermost phrases are.
        if (is_far := rows @ centre < 0.85 * np.quantile(memory @ centre, 0.01)).any():
            cosines = torch.tensor(rows[is_far] @ memory.T)
            best, nearest = cosines.topk(min(8, len(memory)))
            shares = (5 * best / cosines.std(1, keepdim=True).clamp(min=1e-9)).softmax(1)
            rows[is_far] = unit(np.einsum("nk,nkd->nd", shares, memory[nearest.numpy()]))
        return rows

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self._tokenizer, self._phrasing.words)

    @cached_property
    def _decoder(self) -> PrefixDecoder:
        """The decoder. It takes seconds to build, and a refit needs only the memory."""
        decoder = PrefixDecoder(self._shape)
        for name, parameter in decoder.named_parameters():
            parameter.data.copy_(torch.tensor(self._weights[name]))
        return decoder.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def find_translator(space: EmbeddingSpace, source: str | None) -> Translator | None:
    """The chosen translator, which must suit the encoder; else the bundled one, if it does."""
    translator = Translator.from_pretrained(source)
    if source is None:
        return translator if space.matches(translator.space) else None
    space.require(translator.space, f"The translator {source}")
    return translator
