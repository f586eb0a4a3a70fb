from dataclasses import replace

import numpy as np
import pytest
import torch

from hybridcbm.evaluation import nec, reports
from hybridcbm.model.data import FeatureSet
from hybridcbm.model.fidelity import correlations, without_class_means
from hybridcbm.model.space import unit


def test_calibration_error_by_hand():
    chances = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    error = reports.calibration_error(chances, np.array([0, 0, 1, 0]))
    assert error == pytest.approx(100 * (0.05 + 0.15) / 2)


def test_fidelity_is_pearsons_r_on_the_test_pictures(model):
    test, concept = model.data.splits["test"].vectors.astype(float), model.bank[-1]
    pair = test @ model.bank.vectors[-1], test @ model.bank.name_vectors[-1]
    assert concept.fidelity == pytest.approx(np.corrcoef(*pair)[0, 1], abs=1e-3)
    assert concept.fidelity_split == "test"
    assert model.bank[0].fidelity is None


def test_hinting_at_the_class_earns_no_fidelity_within_classes():
    pictures = FeatureSet(np.array([[9.0, 11], [11, 9], [-1, 1], [1, -1]]), np.array([0, 0, 1, 1]))
    assert correlations(*np.hsplit(pictures.vectors, 2)) > 0.9
    assert correlations(*np.hsplit(without_class_means(pictures), 2)) == pytest.approx(-1)


def test_names_only_accuracy_follows_the_names(model):
    test = model.data.splits["test"]

    def with_names(vectors):
        changed = replace(model, bank=replace(model.bank, name_vectors=vectors))
        return reports.names_report(changed, test)

    perfect = with_names(3 * model.bank.vectors)
    assert perfect["names_only_accuracy"] == reports.accuracy(model, test)
    assert perfect["mean_fidelity"] == pytest.approx(1, abs=1e-5)
    assert with_names(model.bank.vectors[::-1])["names_only_accuracy"] < 40


def test_unused_concepts_do_not_move_the_mean_fidelity(model):
    unused = ~model.head.weights.any(0)
    assert (unused & model.bank.is_dynamic).any()
    spoilt = np.where(unused[:, None], -model.bank.name_vectors, model.bank.name_vectors)
    changed = replace(model, bank=replace(model.bank, name_vectors=spoilt))
    test = model.data.splits["test"]
    assert reports.names_report(changed, test) == pytest.approx(reports.names_report(model, test))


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


def test_accuracy_by_nec_prunes_to_each_target_and_says_when_it_falls_short(data):
    splits = data.splits["train"], data.splits["test"]
    found = nec.accuracy_by_nec(unit(data.candidates.vectors[::7]), *splits, torch.device("cpu"))
    assert found[5][1] == 5
    assert found[30][1] <= 12
    assert found[5][0] > 60
