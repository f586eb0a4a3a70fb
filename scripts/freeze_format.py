"""Write a tiny model, translator and embedding cache, with the numbers that they give.

Run it once when a format is released: `python scripts/freeze_format.py tests/format-N`. The
folders of earlier formats are never written again.
"""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from inputs import make_inputs

# isort: split
import numpy as np
from helpers import run_cli
from PIL import Image

from hybridcbm import HybridCBM, Translator, load_backbone
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.store import checkpoint

_ENCODER = "example/tiny"


def main(out: Path, scratch: Path) -> None:
    out.mkdir()
    os.environ["HYBRIDCBM_CACHE"] = str(scratch / "cache")
    encoder, photos, concepts = make_inputs(scratch)
    words = ["--corpus", concepts, "--preset", "tiny", "--epochs", 300, "--held-out", 0]
    assert run_cli("translator", *words, "--backbone", encoder, "--out", scratch / "t").code == 0
    words = ["--data", photos, "--concepts", concepts, "--translator", scratch / "t"]
    words += [
        "--per-class",
        4,
        "--backbone",
        encoder,
        "--encoder-mode",
        "fast",
        "--out",
        scratch / "m",
    ]
    assert run_cli("train", *words).code == 0

    translator = Translator.from_pretrained(scratch / "t")._under(_ENCODER)
    translator.save_pretrained(out / "translator")
    model = checkpoint.load(scratch / "m")
    data = replace(model.data, space=replace(translator.space, mode="fast"))
    checkpoint.save(replace(model, data=data, translator=None), out / "model")

    embedder = Embedder(load_backbone(encoder), folder=out)
    Image.open(photos / "red" / "0.png").save(out / "picture.png")
    classifier, rows = HybridCBM.from_pretrained(out / "model"), data.splits["test"].vectors
    phrases = data.candidates.vectors[::6]
    numbers = {
        "fingerprint": embedder.encoder.fingerprint,
        "mode": classifier.encoder_mode,
        "picture": embedder.pictures([out / "picture.png"])[0],
        "phrase": embedder.phrases(["navy dot"])[0],
        "embeddings": rows,
        "scores": classifier.transform(rows),
        "logits": np.array([why.logit for why in classifier.explain(rows)]),
        "probabilities": classifier.predict_proba(rows),
        "classes": classifier.class_names,
        "concepts": classifier.concepts.texts,
        "vectors": phrases,
        "translations": translator.translate(phrases),
    }
    (out / "numbers.json").write_text(json.dumps(numbers, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
