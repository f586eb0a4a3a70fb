"""The assets that ship: models, phrases and the translator."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT

from hybridcbm import HybridCBM, Translator
from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import unit
from hybridcbm.language.classes import words
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.method.trained import softmax
from hybridcbm.runtime.files import example_photos
from hybridcbm.store.checkpoint import load_model

ASSETS = ROOT / "assets"


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*")) / 1e6


def test_the_assets_keep_to_their_budgets():
    assert megabytes(ASSETS) < 75
    assert megabytes(ASSETS / "translator") <= 30


@pytest.mark.parametrize(("name", "least"), [("animals", 8), ("cifar10", 40), ("cifar100", 25)])
def test_candidates_are_plenty_and_omit_their_class(name, least):
    listed = json.loads((ASSETS / name / "candidates.json").read_bytes())
    assert list(listed) == HybridCBM.from_pretrained(name).class_names
    for label, phrases in listed.items():
        assert len(set(phrases)) >= least
        assert not any(set(words(label)) <= set(words(phrase)) for phrase in phrases)


def test_the_cifar100_model_beats_the_black_boxes_and_repeats_no_name():
    model = load_model("cifar100")
    test, figure = model.data.splits["test"], accuracy_of(model)
    zero_shot = (test.vectors @ unit(model.data.class_vectors).T).argmax(1) == test.labels
    assert figure.accuracy > max(100 * zero_shot.mean(), figure.probe) + 2
    assert not any(each.is_unnamed for each in model.bank.entries)
    assert len({(each.text, each.classes) for each in model.bank.entries}) == len(model.bank)


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_the_cifar100_models_concepts_tell_their_classes_without_the_head(kind):
    """Each class's own concepts, but not its name, vote with equal weights. Chance is 1%."""
    model = load_model("cifar100")
    test = model.data.splits["test"]
    is_voter = model.bank.where(lambda concept: concept.kind == kind and not concept.is_class_name)
    votes = (model.scores(test) - model.head.score_means) @ (model.bank.owners(100) & is_voter).T
    assert (votes.argmax(1) == test.labels).mean() > 0.3


@pytest.mark.parametrize("name", ["animals", "cifar10", "cifar100", "grocery"])
def test_a_bundled_model_is_of_public_data_and_lists_no_file(name):
    assert load_model(name).data.is_public
    assert not (ASSETS / name / "local-pictures.json").exists()


@pytest.mark.slow
def test_stored_embeddings_are_those_of_the_real_encoder(siglip):
    model = HybridCBM.from_pretrained("cifar100")
    fresh = siglip.encode_images(example_photos()[0])
    assert model.explain(fresh)[0].class_name == "lion"
    names = siglip.encode_text(model.concepts.names.texts[200::250])
    assert (unit(names) * unit(model.concepts.name_vectors[200::250])).sum(1).min() > 0.999


@pytest.mark.slow
def test_the_bundled_translator_names_phrases_pictures_and_concepts(siglip):
    translator = Translator.from_pretrained()
    (name,) = translator.translate(siglip.encode_text(["purple wooden door"]))
    assert {"purple", "door"} <= set(name.split())
    vectors = HybridCBM.from_pretrained("cifar100").concepts.vectors[-500::25]
    assert len(set(translator.translate(vectors))) >= 18
    assert np.all([len(each) > 1 for each in translator.propose(vectors, 3)])


@pytest.mark.slow
@pytest.mark.parametrize("names", ["true", "meaningless"])
def test_one_picture_a_class_is_no_worse_than_none(names):
    data = load_model("cifar10").data.without_proposals()
    if names == "meaningless":
        data = replace(data, class_vectors=data.class_vectors[[0] * 10])
    test, nothing = data.splits["test"], data.splits["test"].take(np.arange(0))
    zero_shot = ((test.vectors @ unit(data.class_vectors).T).argmax(1) == test.labels).mean()
    data = replace(data, splits={**data.splits, "val": nothing})
    models = [
        Pipeline(Translator.from_pretrained()).fit(data, Config(shots=1, seed=n)) for n in range(3)
    ]
    chances = np.array([softmax(model.logits(test.vectors)) for model in models])
    right = (chances.argmax(2) == test.labels).mean()
    assert right > max(zero_shot - 0.01, 0.5)
    assert chances.max(2).mean() == pytest.approx(right, abs=0.1 if names == "true" else 0.25)
