"""How well a translator restores captions that it never trained on."""

import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sacrebleu.metrics import BLEU

from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.language.translator.corpus import CorpusReader
from hybridcbm.language.translator.model import Translator
from hybridcbm.language.translator.store import Texts


@dataclass(frozen=True)
class CaptionScores:
    """BLEU-4, from 0 to 100, with one reference a caption. `why_not` explains a None."""

    from_text: float | None = None
    from_pictures: float | None = None
    captions: int = 0
    why_not: str | None = None
    restored: tuple[tuple[str, str], ...] = ()


def caption_bleu(
    translator: Translator,
    embedder: Embedder,
    captions: Path,
    pictures: Path | None = None,
) -> CaptionScores:
    """Score a sample of the captions that the translator's own split keeps from training.

    `captions` is any corpus file, and `pictures` the folder of a COCO file's pictures.
    """
    embedder.encoder.space.require(translator.space, "The translator")
    picture_of = _held_out(translator, captions, pictures)
    texts = list(picture_of)
    if not texts:
        what = f"with a picture in {pictures} " if pictures else ""
        why_not = f"no caption of {captions} {what}is held out from the translator's training"
        return CaptionScores(why_not=why_not)
    texts = random.Random(0).sample(texts, min(SMALL_SAMPLE, len(texts)))

    def restore(vectors: np.ndarray) -> tuple[float, list[str]]:
        written = translator.translate(vectors)
        return BLEU().corpus_score(written, [texts]).score, written

    from_text, written = restore(embedder.phrases(texts, "Embedding captions"))
    restored = tuple(zip(texts, written, strict=True))
    if pictures is None:
        return CaptionScores(from_text, None, len(texts), "no pictures were given", restored)
    from_pictures, _ = restore(embedder.pictures([Path(picture_of[text]) for text in texts]))
    return CaptionScores(from_text, from_pictures, len(texts), None, restored)


def _held_out(translator: Translator, captions: Path, pictures: Path | None) -> dict[str, str]:
    """Each caption's picture. The split goes by head noun, so it holds whatever the corpus was."""
    share, seed = translator._report.get("held_out_share", 0), translator._report.get("seed", 0)
    with tempfile.TemporaryDirectory() as folder:
        rows = Texts.build(
            Path(folder) / "texts", [(captions, False)], CorpusReader(pictures), share, seed
        )
        return {
            row.text: row.picture
            for row in rows
            if row.held_out and (row.picture or pictures is None)
        }
