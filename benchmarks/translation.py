"""The bundled translator on phrases whose head noun it never saw as one, and its speed."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from hybridcbm import HybridCBM, Translator, load_backbone
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import unit
from hybridcbm.language.translator.corpus import CorpusReader
from hybridcbm.language.translator.store import Texts

SAMPLE = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, nargs="+", required=True)
    parser.add_argument("--draft-corpus", type=Path, nargs="+", required=True)
    parser.add_argument("--translator")
    arguments = parser.parse_args()
    translator, encoder = Translator.from_pretrained(arguments.translator), load_backbone()
    embedder = Embedder(encoder)

    vectors = HybridCBM.from_pretrained("cifar100").concepts.vectors[-500:]
    translator.translate(vectors[:1])
    started = time.perf_counter()
    translator.translate(vectors)
    naming = time.perf_counter() - started
    encoder.encode_text(["a phrase"] * 16)
    encoding = (time.perf_counter() - started - naming) * 500 / 16
    print(f"naming 500 vectors: {naming:.2f} s, {naming / encoding:.3f} of encoding 500 phrases")

    sources = [(p, False) for p in arguments.corpus] + [(p, True) for p in arguments.draft_corpus]
    split = translator._report["held_out_share"], translator._report["seed"]
    with tempfile.TemporaryDirectory() as folder:
        rows = list(Texts.build(Path(folder) / "texts", sources, CorpusReader(), *split))
    embedded = unit(embedder.phrases([row.text for row in rows if not row.held_out]))
    mean = embedded.mean(0)

    def centred(texts: list[str]) -> np.ndarray:
        return unit(unit(embedder.phrases(texts)) - mean)

    held_out = [row for row in rows if row.held_out]
    chosen = [held_out[i] for i in np.random.default_rng(0).permutation(len(held_out))[:SAMPLE]]
    phrases = [row.text for row in chosen]
    wanted = centred(phrases)
    baseline = (wanted @ unit(embedded - mean).T).max(1)
    print(f"{len(rows)} phrases, {len(held_out)} held out, {len(phrases)} sampled")
    remembered = (wanted @ unit(translator._unit_memory - mean).T).max(1)
    print(f"nearest phrase: in memory {remembered.mean():.3f}, in the corpus {baseline.mean():.3f}")
    for beams in (1, 4):
        names = translator.translate(embedder.phrases(phrases), beams=beams)
        cosines = (centred(names) * wanted).sum(1)
        print(f"translation, {beams} beams: {cosines.mean():.3f}")
        for title, gains in (("memory", cosines - remembered), ("corpus", cosines - baseline)):
            error = 1.96 * gains.std() / len(gains) ** 0.5
            print(f"  less the {title}'s: {gains.mean():+.3f} ± {error:.3f}", flush=True)
    print("for example:", list(zip(phrases, names, strict=True))[:12])


if __name__ == "__main__":
    main()
