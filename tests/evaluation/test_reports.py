from dataclasses import replace

import numpy as np
import pytest
import torch

from hybridcbm.method.accuracy import HeldOut, Trial, held_out_for_accuracy
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.model import Head
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.workbench.evaluation import nec
from hybridcbm.workbench.measuring import calibration_error, name_figures


def with_names(model, vectors):
    """Every concept has a name, with this embedding."""
    entries = tuple(
        replace(each, origin="checked") if each.is_dynamic else each for each in model.bank.entries
    )
    changed = replace(model, bank=replace(model.bank, entries=entries, name_vectors=vectors))
    return name_figures(held_out_for_accuracy(changed))


def of_one_concept(model, probe, name, pictures):
    """The report on a model that has only this dynamic concept."""
    rows = np.pad(np.array([probe, name], np.float32), ((0, 0), (0, 48 - len(probe))))
    bank = ConceptBank((Concept("it", (0,), "checked"),), rows[:1], rows[1:], rows[:1])
    head = Head(np.ones((6, 1), np.float32), np.zeros(6, np.float32), np.zeros(1, np.float32))
    model = replace(model, bank=bank, head=head)
    trial = Trial(model.fit, model.training_pictures, pictures)
    return name_figures(HeldOut(model, "test", [trial]))


def test_calibration_error_by_hand():
    chances = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    error = calibration_error(chances.max(1), chances.argmax(1) == [0, 0, 1, 0])
    assert error == pytest.approx(100 * (0.05 + 0.15) / 2)


def test_fidelity_is_pearsons_r_on_the_held_out_pictures(model):
    test, (probe, name) = model.data.splits["test"], model.data.candidates.vectors[:2]
    expected = np.corrcoef(*(test.vectors.astype(float) @ each for each in (probe, name)))[0, 1]
    found = of_one_concept(model, probe, name, test)["mean_fidelity"]
    assert found == pytest.approx(expected, abs=1e-3)


def test_hinting_at_the_class_earns_no_fidelity_within_classes(model):
    vectors = np.pad([[9.0, 11], [11, 9], [-1, 1], [1, -1]], ((0, 0), (0, 46)))
    report = of_one_concept(model, [1, 0], [0, 1], FeatureSet(vectors, np.array([0, 0, 1, 1])))
    assert report["mean_fidelity"] > 0.9
    assert report["within_class_fidelity"] == pytest.approx(-1)


def test_names_only_accuracy_follows_the_names(model):
    probes = np.array(model.bank.probes)
    perfect = with_names(model, 3 * probes)
    assert perfect["names_only_accuracy"] == 100 * held_out_for_accuracy(model).is_right.mean()
    assert perfect["mean_fidelity"] == pytest.approx(1, abs=1e-5)
    dynamic, turned = model.bank.is_dynamic[:, None], -probes
    assert with_names(model, np.where(dynamic, turned, probes))["names_only_accuracy"] < 40


def test_unused_concepts_do_not_move_the_mean_fidelity(model):
    weights = model.head.weights.copy()
    weights[:, -3:] = 0
    model, names = (
        replace(model, head=replace(model.head, weights=weights)),
        model.bank.name_vectors,
    )
    spoilt = np.concatenate([names[:-3], -names[-3:]])
    assert with_names(model, spoilt) == pytest.approx(with_names(model, names))


def test_the_short_head_is_the_same_on_a_bank_and_on_its_scores(data):
    train, test, bank = (
        torch.tensor(each.vectors).float()
        for each in (data.splits["train"], data.splits["test"], data.candidates)
    )
    labels = torch.tensor(data.splits["train"].labels)
    folded = nec.predictions_by_nec(train, labels, bank, test, [5])[5]
    plain = nec.predictions_by_nec(train @ bank.T, labels, torch.eye(84), test @ bank.T, [5])[5]
    assert (folded[0] == plain[0]).mean() > 0.98
    assert folded[1] == plain[1] == 5


def test_each_nec_is_pruned_to_and_a_shortfall_shows(data):
    train, test = (torch.tensor(data.splits[name].vectors).float() for name in ("train", "test"))
    bank = torch.tensor(data.candidates.vectors[::7]).float()
    labels = torch.tensor(data.splits["train"].labels)
    found = nec.predictions_by_nec(train, labels, bank, test, range(5, 31, 5))
    assert found[5][1] == 5
    assert found[30][1] <= 12
    assert (found[5][0] == data.splits["test"].labels).mean() > 0.6
