"""What the Hub shows of a translator."""

from typing import Any

from huggingface_hub import ModelCardData

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.language.translator.network import Shape
from hybridcbm.runtime.cards import card, plain, table

_USE = """\
```sh
hybridcbm train --data PHOTOS --backbone ENCODER --translator {repo}
```

```python
import hybridcbm

translator = hybridcbm.Translator.from_pretrained("{repo}")
print(translator.translate(vectors))  # N by {width} embeddings of that encoder
```"""
_LIMITS = """\
- It serves that encoder alone, and is refused with any other.
- It writes short phrases in the words of its corpus. A name can be wrong, so a model measures how
  closely each name follows its vector.
- These files hold the corpus's words and some of its phrases, and no picture."""


def translator_card(repo: str, space: EmbeddingSpace, shape: Shape, report: dict[str, Any]) -> str:
    loss = report["held_out_loss"]
    rows = [
        ("Encoder", plain(space.encoder)),
        ("Decoder", f"GPT-2; layers: {shape.layers}, width: {shape.width}"),
        ("Training examples", f"{report['examples']:,}"),
        ("Loss on unseen head nouns", "not measured" if loss is None else f"{loss:.2f} a token"),
    ]
    return card(
        ModelCardData(library_name="hybridcbm", tags=["hybridcbm", "concept-translator"]),
        f"# {plain(repo)}",
        "A HybridCBM translator. It puts a vector into words, and so names learned concepts.",
        table(("", ""), rows),
        "## Use",
        _USE.format(repo=repo, width=space.width),
        "## Limits",
        _LIMITS,
    )
