"""How near a translator's names come to phrases whose head noun it never saw as one."""

import argparse
import random
from pathlib import Path

import numpy as np

from hybridcbm import Translator
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.registry import load_backbone
from hybridcbm.encoders.space import unit
from hybridcbm.language.translator.corpus import CorpusReader, is_held_out
from hybridcbm.research.tables import summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phrases", type=Path, help="any corpus file")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--translator")
    arguments = parser.parse_args()
    translator = Translator.from_pretrained(arguments.translator)
    embedder = Embedder(load_backbone(translator.space.encoder))

    split = translator._report["held_out_share"], translator._report["seed"]
    texts = (text for text, _ in CorpusReader().read(arguments.phrases))
    held_out = sorted({text for text in texts if is_held_out(text, *split)})
    phrases = random.Random(0).sample(held_out, min(arguments.count, len(held_out)))
    embeddings, centre = embedder.phrases(phrases), unit(translator._memory.vectors).mean(0)

    def centred(vectors: np.ndarray) -> np.ndarray:
        return unit(unit(vectors) - centre)

    nearest = (centred(embeddings) @ centred(translator._memory.vectors).T).max(1)
    print(f"{len(phrases)} of {len(held_out)} held-out phrases")
    print(f"the nearest phrase in the memory: {nearest.mean():.3f}")
    for beams in (1, 4):
        names = translator.translate(embeddings, beams=beams)
        cosines = (centred(embedder.phrases(names)) * centred(embeddings)).sum(1)
        gain = summary([[cosines - nearest]], interval=True)
        shown = "{mean:+.3f} [{low:+.3f}, {high:+.3f}]".format_map(gain)
        print(f"{beams} beams: {cosines.mean():.3f}, less the memory's: {shown}", flush=True)
    print("for example:", list(zip(phrases, names, strict=True))[:12])


if __name__ == "__main__":
    main()
