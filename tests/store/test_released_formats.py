"""Files of released formats go on opening, with the same numbers. Mend the code, not the files."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import COLOURS, ROOT, refusal, save_textured, succeeds
from safetensors.numpy import load_file

from hybridcbm import HybridCBM, Translator
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Encoded
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.trained import softmax
from hybridcbm.store.checkpoint import load_model

FOLDER = ROOT / "tests" / "format-1"
NUMBERS = json.loads((FOLDER / "numbers.json").read_bytes())


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_model_without_regions(name):
    folder = ROOT / "tests" / name
    numbers = json.loads((folder / "numbers.json").read_bytes())
    model, rows = HybridCBM.from_pretrained(folder / "model"), np.array(numbers["embeddings"])
    assert (model.class_names, model.concepts.texts) == (numbers["classes"], numbers["concepts"])
    assert model.transform(rows) == pytest.approx(np.array(numbers["scores"]), abs=1e-4)
    assert model.predict_proba(rows) == pytest.approx(np.array(numbers["probabilities"]), abs=1e-4)
    assert [why.logit for why in model.explain(rows)] == pytest.approx(numbers["logits"], abs=1e-3)
    assert model.encoder_mode == numbers.get("mode", "exact")
    assert not model.refit(ratio=0).concepts.is_dynamic.any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-3", "format-4"])
def test_a_model_with_regions_and_every_kind_of_decision(name):
    folder = ROOT / "tests" / name
    numbers = json.loads((folder / "numbers.json").read_bytes())
    model, encoded = (
        load_model(folder / "model"),
        Encoded(**load_file(folder / "encoded.safetensors")),
    )
    assert (list(model.data.class_names), model.bank.texts) == (
        numbers["classes"],
        numbers["concepts"],
    )
    assert model.scores(encoded) == pytest.approx(np.array(numbers["scores"]), abs=1e-4)
    chances = softmax(model.logits(encoded))
    assert chances == pytest.approx(np.array(numbers["probabilities"]), abs=1e-4)
    assert model.needs_review(encoded).tolist() == numbers["needs_review"]
    accuracy = accuracy_of(model)
    assert [accuracy.pictures, accuracy.accuracy] == pytest.approx(numbers["accuracy"])

    train, decisions = model.data.splits["train"], model.decisions
    assert train.file(0).startswith("PHOTOS/") and "camera" in train.notes[0]
    assert [len(each) for each in (decisions.relabels, decisions.repairs, decisions.dismissed)] == [
        1
    ] * 3
    assert [bool(each.box) for each in decisions.lessons[0].answers.values()].count(True) == 1
    again = Pipeline().retrain(model, model.config).bank.texts
    assert {"my part", "green lid", "my lesson"} <= set(again)
    assert not set(numbers["removed"]) & set(again)


def test_the_translator():
    translator = Translator.from_pretrained(FOLDER / "translator")
    assert translator.translate(NUMBERS["vectors"]) == NUMBERS["translations"]


def test_the_embedding_cache(tmp_path):
    (path,) = FOLDER.glob("*.sqlite")
    shutil.copy(path, tmp_path)
    cannot_encode = SimpleNamespace(
        fingerprint=NUMBERS["fingerprint"],
        space=SimpleNamespace(width=len(NUMBERS["phrase"]), mode="exact"),
        picture_pass=SimpleNamespace(side=None),
        batch_size=1,
        outruns_the_disk=False,
        as_trained=str,
        decode=lambda files, workers: [],
    )
    embedder = Embedder(cannot_encode, folder=tmp_path)
    assert embedder.pictures([FOLDER / "picture.png"]).tolist() == [NUMBERS["picture"]]
    assert embedder.phrases(["navy dot"]).tolist() == [NUMBERS["phrase"]]


def edited_model(name, other_encoder, tmp_path):
    """A copy of a model that a user edited under format 2, with its encoder and its pictures."""
    folder = shutil.copytree(ROOT / "tests" / "format-2" / name, tmp_path / name)
    photos = save_textured(tmp_path / "photos", COLOURS, 14)
    for file in folder.glob("*.json"):
        text = file.read_text().replace("ENCODER", other_encoder.as_posix())
        file.write_text(text.replace("PHOTOS", photos.as_posix()))
    return folder, photos, json.loads((ROOT / "tests" / "format-2" / f"{name}.json").read_bytes())


def class_of(model, file):
    pictures = model._model.data.pictures
    (row,) = [row for row, own in enumerate(pictures.files) if str(own).endswith(file)]
    return model.class_names[pictures.labels[row]]


@pytest.mark.parametrize("name", ["edited", "grounded"])
def test_an_edited_model_answers_as_it_did_and_again_once_saved(name, other_encoder, tmp_path):
    folder, _, numbers = edited_model(name, other_encoder, tmp_path)
    rows = np.array(numbers["embeddings"])
    stored = json.loads((folder / "hybridcbm.json").read_bytes())
    for _ in ("as it was", "in the present format"):
        model = HybridCBM.from_pretrained(folder)
        assert model.concepts.texts == numbers["concepts"]
        assert model.predict_proba(rows) == pytest.approx(
            np.array(numbers["probabilities"]), abs=1e-4
        )
        assert model.predict(rows).tolist() == numbers["predictions"]
        # That release took some of these pictures for blank ones, which is now checked better.
        was_in_scope = ~np.array(numbers["out_of_scope"][: len(rows)])
        marks = model.needs_review(rows) == numbers["needs_review"]
        assert marks[was_in_scope].all() and model.out_of_scope(-rows).all()
        assert model._model.review_below == stored["review_below"]
        assert all(Path(file).is_file() for file in model._model.data.pictures.files)
        model.save_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["refit", "--data", "--from"])
def test_the_decisions_of_an_earlier_format_survive_training(way, other_encoder, tmp_path):
    folder, photos, numbers = edited_model("edited", other_encoder, tmp_path)
    old = HybridCBM.from_pretrained(folder)
    if way == "refit":
        old.refit(ratio=0.75).save_pretrained(folder)
    elif way == "--data":
        succeeds("train", "--data", folder, "--ratio", 1, "--out", folder)
    else:
        save_textured(photos, {"amber": (230, 180, 20)}, 4, seed=1)
        err = succeeds("train", "--from", folder, "--data", photos, "--out", folder).err
        assert "New to the model: 4 pictures" in err and "now in another class" not in err
    model = HybridCBM.from_pretrained(folder)
    edits = [
        (each.text, each.edit, each.is_dynamic) for each in model.concepts.entries if each.edit
    ]
    assert sorted(edits) == [
        ("my addition", "added", False),
        ("my dynamic", "renamed", True),
        ("my static", "renamed", False),
    ]
    assert not set(numbers["gone"]) & set(model.concepts.texts)
    assert class_of(model, numbers["relabelled"]) == "blue"
    assert model.config.needed_accuracy == 0.8 and model._model.review_below is not None
    assert model.predict(np.array(numbers["embeddings"])).shape == (11,)

    (before,), (repair,) = (each._model.decisions.repairs for each in (old, model))
    assert np.abs(np.array(model.concepts.probes) @ before.ignored["whole"].T).max() < 1e-3
    assert np.isin(repair.pictures.ids, model._model.data.splits["train"].ids).all()
    if way == "--from":
        assert "would be lost" in refusal("train", "--data", folder, "--regions", "--out", folder)


@pytest.mark.slow
def test_an_earlier_grounded_model_keeps_its_rename_and_can_be_given_regions(
    other_encoder, tmp_path
):
    folder, photos, numbers = edited_model("grounded", other_encoder, tmp_path)
    old = HybridCBM.from_pretrained(folder)
    for model in (old.refit(), old.refit(grounded=False, regions=True)):
        assert model.concepts.texts.count("my dynamic") == 1
        assert not set(numbers["gone"]) & set(model.concepts.texts)
    assert model.has_regions
    assert model.predict(sorted(photos.glob("*/0-0.png"))).tolist() == [10, 20, 30]


def test_a_rename_of_the_first_format_stays_away_once_it_is_removed(other_encoder, tmp_path):
    folder, _, numbers = edited_model("edited", other_encoder, tmp_path)
    fields = json.loads((folder / "hybridcbm.json").read_bytes())
    del fields["former_texts"]
    (folder / "hybridcbm.json").write_text(json.dumps(fields | {"version": 1}))
    model = HybridCBM.from_pretrained(folder).remove_concepts("my static")
    assert numbers["gone"][0] not in model.refit(ratio=0, per_class=8).concepts.texts
