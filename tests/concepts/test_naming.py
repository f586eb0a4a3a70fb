"""Which names a dynamic concept may take."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hybridcbm import Config, Translator
from hybridcbm.concepts import wording
from hybridcbm.concepts.proposals import _reads_well
from hybridcbm.concepts.relevance import relevance
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.explain.contributions import explain
from hybridcbm.model.data import Phrases
from hybridcbm.model.problem import Problem
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint


@pytest.fixture(scope="module")
def translator():
    return Translator.from_pretrained()


def test_words_give_away_a_class_name():
    texts = ("a photo of oak trees", "gnarled oak tree", "tree bark", "cloak")
    assert wording.mentions(["oak tree"], texts).tolist() == [[True, True, False, False]]
    assert wording.restates(["oak tree"], texts).tolist() == [[True, False, False, False]]


def test_a_plural_matches_its_singular_and_nothing_else():
    found = wording.mentions(["man", "bus", "leaf"], ("shaggy mane", "two men", "buses", "leaves"))
    assert found.astype(int).tolist() == [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_words_from_another_subject_rule_out_the_same_embedding(data):
    texts = ("rounded feature0", "marine mammal")
    twins = Phrases.open_to_all(texts, data.candidates.vectors[[0, 0]])
    problem = Problem(data, Config(), torch.device("cpu"))
    assert relevance(problem, data.candidates.plus(twins)).on_subject[0, -2:].tolist() == [1, 0]


def test_rewording_moves_no_word_to_another_part():
    said = [["small black nose", "pale throat"]]
    assert wording.rewords(said, ("black nose", "black throat")).tolist() == [[True, False]]


def test_a_concept_that_no_name_fits_is_unnamed_and_cannot_be_checked(data):
    model = Pipeline().fit(replace(data, doubtful=data.candidates.texts), Config())
    dynamic = [model.bank[index] for index in model.bank.dynamic_indices]
    assert all(each.is_unnamed and each.text.startswith("unnamed concept") for each in dynamic)
    why = explain(model, data.splits["test"].vectors[0], 5)
    assert {(each.presence, each.seen) for each in why.dynamic} == {(None, None)}
    assert why.dynamic[0] in why.reasons
    assert set(Pipeline().ground(model).bank.texts) <= set(data.candidates.texts)


def test_a_colour_that_the_best_phrases_do_not_share_is_doubted(data):
    texts = ("red top", "red side", "red edge", "red base", "blue top")
    twins = Phrases.open_to_all(texts, data.candidates.vectors[[0] * 5])
    fit = relevance(Problem(data, Config(), torch.device("cpu")), data.candidates.plus(twins)).fit
    assert fit[0, -1] < fit[0, -2] - 0.2


def test_garbled_proposals_are_dropped(translator):
    assert _reads_well("heavy hooked bill", translator)
    for text in ("car of parking", "round table tables", "long hooked tail bill", "with long"):
        assert not _reads_well(text, translator)


def test_names_built_on_the_class_name_serve_grounded_fits_only(translator):
    data = checkpoint.load("cifar10").data
    built = {
        text for text, own in zip(data.proposals.texts, data.proposals.classes, strict=True) if own
    }
    assert built
    assert not built & set(Pipeline(translator).fit(data, Config()).bank.texts)
    grounded = Pipeline(translator).fit(data, Config(grounded=True, nec=5))
    used = [concept for concept in grounded.bank.entries if concept.text in built]
    assert 0 < len(used) == len({concept.classes for concept in used})
    assert all(each.text.startswith(data.class_names[each.classes[0]]) for each in used)


def test_checking_some_names_changes_no_prediction_and_no_other_name(translator, siglip):
    pipeline, stored = (
        Pipeline(translator, load_embedder=lambda: Embedder(siglip)),
        checkpoint.load("cifar10"),
    )
    model = pipeline.rename(stored)
    checked = pipeline.check_names(model, [60, 61])
    origins = np.array([concept.origin for concept in checked.bank.entries])
    assert np.flatnonzero(origins == "checked").tolist() == [60, 61]
    assert checked.bank.entries[62:] == model.bank.entries[62:]
    assert len(set(checked.bank.texts[60:65])) == 5
    test = stored.data.splits["test"].vectors
    assert np.array_equal(checked.logits(test), stored.logits(test))
