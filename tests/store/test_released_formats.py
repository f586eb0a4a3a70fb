"""Files of released formats go on opening, with the same numbers. Mend the code, not the files."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT

from hybridcbm import HybridCBM, Translator
from hybridcbm.encoders.embedder import Embedder

FOLDER = ROOT / "tests" / "format-1"
NUMBERS = json.loads((FOLDER / "numbers.json").read_bytes())


@pytest.mark.parametrize("folder", sorted((ROOT / "tests").glob("format-*")), ids=lambda f: f.name)
def test_the_model(folder):
    numbers = json.loads((folder / "numbers.json").read_bytes())
    model, rows = HybridCBM.from_pretrained(folder / "model"), np.array(numbers["embeddings"])
    assert (model.class_names, model.concepts.texts) == (numbers["classes"], numbers["concepts"])
    assert model.transform(rows) == pytest.approx(np.array(numbers["scores"]), abs=1e-4)
    assert model.predict_proba(rows) == pytest.approx(np.array(numbers["probabilities"]), abs=1e-4)
    assert [why.logit for why in model.explain(rows)] == pytest.approx(numbers["logits"], abs=1e-3)
    assert model.encoder_mode == numbers.get("mode", "exact")
    assert not model.refit(ratio=0).concepts.is_dynamic.any()


def test_the_translator():
    translator = Translator.from_pretrained(FOLDER / "translator")
    assert translator.translate(NUMBERS["vectors"]) == NUMBERS["translations"]


def test_the_embedding_cache(tmp_path):
    (path,) = FOLDER.glob("*.sqlite")
    shutil.copy(path, tmp_path)
    cannot_encode = SimpleNamespace(
        fingerprint=NUMBERS["fingerprint"],
        space=SimpleNamespace(width=len(NUMBERS["phrase"])),
        picture_pass=SimpleNamespace(cache_prefix=""),
        batch_size=1,
        as_trained=str,
        encode_readable=None,
    )
    embedder = Embedder(cannot_encode, folder=tmp_path)
    assert embedder.pictures([FOLDER / "picture.png"]).tolist() == [NUMBERS["picture"]]
    assert embedder.phrases(["navy dot"]).tolist() == [NUMBERS["phrase"]]
