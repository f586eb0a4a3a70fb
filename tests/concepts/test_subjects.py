"""Phrases that keep to the subject, and to what can be seen."""

import json
from dataclasses import replace

import numpy as np
import pytest
from chat_server import chat_server
from helpers import run_cli

from hybridcbm import Config
from hybridcbm.data.gathering import find_topics, find_unseeable
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases
from hybridcbm.language import vocabulary
from hybridcbm.method.presence import reference_for
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def embedder(siglip):
    return Embedder(siglip, known=vocabulary.embedded_ahead(siglip.space))


def test_every_subject_has_a_topic_and_an_embedding(embedder):
    assert set(vocabulary.subjects().values()) == set(vocabulary.topics())
    assert {*vocabulary.texts(), *vocabulary.unseeable()} <= set(embedder.known.texts)


def test_the_pictures_give_the_subject_even_if_the_names_mean_nothing(embedder):
    data = load_model("cifar10").data
    blank = replace(data, class_vectors=embedder.phrases([f"item {n}" for n in range(10)]))
    for each in (data, blank):
        topics = dict(
            zip(data.class_names, find_topics(each, embedder, Config(), None), strict=True)
        )
        assert [topics[name] for name in ("truck", "horse")] == ["vehicles", "mammals"]


def test_about_says_what_a_name_means(tmp_path):
    flags = ["--classes", "rust,miner,blight", "--about", "coffee leaves", "--out", tmp_path]
    assert "The phrases are about: leaves." in run_cli("train", *flags).err
    assert set(load_model(tmp_path).data.candidates.texts) <= {*vocabulary.topics()["leaves"]}


def test_what_cannot_be_seen_is_told_from_looks(embedder):
    hidden = ["red is the color of power and confidence", "often mistaken for a sparrow"]
    texts = [*hidden, "pointed red crest", "granular orange pustules"]
    phrases = Phrases.open_to_all(texts, embedder.phrases(texts))
    assert find_unseeable(phrases, reference_for(embedder), embedder) == hidden


def test_occasional_phrases_come_last_and_lose_their_mark():
    model = load_model("cifar100")
    assert "red double-decker body" in model.data.doubtful
    assert not any(text.startswith("sometimes") for text in model.data.candidates.texts)
    static = [each.text for each in model.bank.entries if not each.is_dynamic]
    of_chosen, of_all = (
        np.isin(texts, model.data.doubtful).mean()
        for texts in (static, model.data.candidates.texts)
    )
    assert of_chosen < of_all / 10


def test_training_says_when_the_phrases_fit_badly(tmp_path):
    (tmp_path / "c.txt").write_text("leafy stem\nblue vase\nwoven basket\npiano keys\nice cream\n")
    flags = ["--data", "cifar10", "--out", tmp_path / "model"]
    assert "classes badly" in run_cli("train", *flags, "--concepts", tmp_path / "c.txt").err
    assert "classes badly" not in run_cli("train", *flags).err


def test_a_vision_model_is_shown_samples(photos, tmp_path, empty_cache):
    requests = []
    with chat_server(lambda request: requests.append(request) or '["smooth round shape"]') as chat:
        flags = ["--model", "m", "--server", chat.url, "--samples", 4, "--per-class", 1]
        assert run_cli("concepts", "--data", photos, *flags, "--out", tmp_path / "c.json").code == 0
    assert all("data:image/jpeg" in repr(each) for each in requests)
    assert len(json.loads((tmp_path / "c.json").read_text())) == 3
