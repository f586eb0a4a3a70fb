"""Questioning and editing a model in Python."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.method.accuracy import paired_change


@pytest.fixture(scope="module")
def loaded(trained):
    return HybridCBM.from_pretrained(trained)


def test_renaming_changes_no_logit_and_survives_saving(loaded, tmp_path):
    test = loaded._model.data.splits["test"].vectors
    end = len(loaded.concepts) - 1
    loaded.rename_concept(0, "first").rename_concept(end, " the  last ").save_pretrained(tmp_path)
    renamed = HybridCBM.from_pretrained(tmp_path)
    assert np.array_equal(renamed.predict_proba(test), loaded.predict_proba(test))
    first, last = renamed.concepts[0], renamed.concepts[end]
    assert (first.is_dynamic, last.is_dynamic, last.text) == (False, True, "the last")
    assert first.fidelity < 1
    assert last.fidelity != loaded.concepts[end].fidelity


@pytest.mark.slow
def test_removed_concepts_stay_away_and_a_refit_recovers(model):
    classifier, test = HybridCBM._of(model), model.data.splits["test"]
    heaviest = np.argsort(-classifier.weights[:2])[:, :6].ravel().tolist()
    gone = {classifier.concepts.texts[index] for index in heaviest}
    cut = classifier.remove_concepts(*gone)
    switched_off = classifier.explain(test.vectors[0], what_if=dict.fromkeys(gone, 0))[0]
    assert cut.explain(test.vectors[0])[0].logit == pytest.approx(switched_off.logit, abs=1e-4)
    mended = cut.refit_head()
    assert np.array_equal(mended.concepts.vectors, cut.concepts.vectors)
    before, after = (
        log_loss(test.labels, each.predict_proba(test.vectors)) for each in (cut, mended)
    )
    assert after < before
    assert not gone.intersection(mended.refit(ratio=0.8).concepts.texts)


def test_an_added_concept_gets_a_weight_from_a_refit(loaded):
    added = loaded.add_concept("red lid")
    index = added.concepts.texts.index("red lid")
    assert [loaded.class_names[label] for label in added.concepts[index].classes] == ["Red Disc"]
    assert not added.weights[:, index].any()
    assert (added.refit_head().weights[list(added.concepts[index].classes), index] > 0).all()
    with pytest.raises(HybridCBMError, match="already"):
        added.add_concept("Red Lid")
    with pytest.raises(HybridCBMError, match="no class 'yak'"):
        loaded.add_concept("horns", "yak")
    with pytest.raises(HybridCBMError, match="at least one concept"):
        loaded.remove_concepts(*range(len(loaded.concepts)))


def test_what_if_and_contrast_are_exact(model):
    classifier, row = HybridCBM._of(model), model.data.splits["test"].vectors[0]
    scores = classifier.transform(row)[0]
    scores[3] = 7.5
    logits = classifier.weights @ scores + classifier.bias
    (why,) = classifier.explain(row, of="class2", versus=4, what_if={3: 7.5}, top_k=99)
    assert why.logit == pytest.approx(logits[2] - logits[4], abs=1e-4)
    total = sum(each.contribution for each in why.static + why.dynamic) + why.bias
    assert total == pytest.approx(why.logit, abs=1e-4)


def test_a_few_changed_pictures_are_no_measurable_change():
    before = np.arange(100) < 80
    change, reach = paired_change(before, np.arange(100) < 83)
    assert change == 3 < reach
    change, reach = paired_change(before, np.arange(100) < 90)
    assert reach < change == 10
