"""How well a translator restores captions that it never trained on."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sacrebleu.metrics import BLEU

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.language.translator.corpus import CorpusReader, is_held_out
from hybridcbm.language.translator.model import Translator

_SAMPLED = 200


class CaptionScores(NamedTuple):
    """BLEU-4, from 0 to 100, with one reference a caption. `why_not` explains a None.

    `restored` pairs each caption with what the translator wrote from its embedding.
    """

    captions: int = 0
    restored: Sequence[tuple[str, str]] = ()
    from_text: float | None = None
    from_pictures: float | None = None
    why_not: str | None = None


def caption_bleu(
    translator: Translator, embedder: Embedder, captions: Path, pictures: Path | None = None
) -> CaptionScores:
    """The scores on a sample of the captions that the translator's own split holds out.

    `captions` is any corpus file, and `pictures` the folder of a COCO file's pictures. The split
    goes by head noun, so it holds whatever the translator's corpus was.
    """
    embedder.encoder.space.require(translator.space, "The translator")
    share, seed = translator._report["held_out_share"], translator._report["seed"]
    picture_of = {
        text: picture
        for text, picture in CorpusReader(pictures).read(captions)
        if is_held_out(text, share, seed) and (picture or not pictures)
    }
    if not picture_of:
        which = f"with a picture in {pictures} " if pictures else ""
        why_not = f"no caption of {captions} {which}is held out from the translator's training"
        return CaptionScores(why_not=why_not)
    texts = random.Random(0).sample(list(picture_of), min(_SAMPLED, len(picture_of)))
    bleu = BLEU(references=[texts])
    written = translator.translate(embedder.phrases(texts, "Embedding captions"))
    found = (
        len(texts),
        list(zip(texts, written, strict=True)),
        bleu.corpus_score(written, None).score,
    )
    if not pictures:
        return CaptionScores(*found, why_not="no pictures were given")
    written = translator.translate(embedder.pictures([Path(picture_of[text]) for text in texts]))
    return CaptionScores(*found, bleu.corpus_score(written, None).score)
