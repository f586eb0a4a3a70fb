"""Questioning and editing a model in Python."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import log_loss

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.evaluation.reports import paired_change
from hybridcbm.explain import heat_maps
from hybridcbm.explain.examples import example_path, stored_examples
from hybridcbm.model.space import unit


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


def test_removed_concepts_stay_away_and_a_refit_recovers(model):
    classifier, test = HybridCBM._of(model), model.data.splits["test"]
    heaviest = classifier.weights.argmax(1).tolist()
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
    added = loaded.add_concept("something new")
    index = added.concepts.texts.index("something new")
    assert not added.weights[:, index].any()
    assert (added.refit_head().weights[list(added.concepts[index].classes), index] > 0).all()
    with pytest.raises(HybridCBMError, match="already"):
        added.add_concept("Something New")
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


def test_a_heat_map_finds_the_thing_and_tells_two_apart(siglip):
    picture = Image.new("RGB", (448, 224))
    for left, name in ((0, "lion"), (224, "cup")):
        picture.paste(Image.open(example_path(name)).resize((224, 224)), (left, 0))
    lion, cup = unit(siglip.encode_text(["a lion", "a cup of coffee"]))
    for vector, side in ((lion, 0), (cup, 1)):
        halves = heat_maps.heat_map(siglip, picture, vector).reshape(14, 2, 7).mean((0, 2))
        assert halves.argmax() == side


def test_the_examples_stored_maps_beat_random_hiding_on_average(siglip):
    classifier, gains = HybridCBM.from_pretrained("cifar100"), []
    order = torch.randperm(heat_maps.GRID**2, generator=torch.Generator().manual_seed(0))
    for name, stored in stored_examples(siglip.space).items():
        (why,) = classifier.explain(stored.embedding, top_k=1)
        pixels = siglip.pixels(Image.open(example_path(name)))
        for vector in classifier.concepts.vectors[[why.static[0].index, why.dynamic[0].index]]:
            grid = torch.tensor(stored.heat_map(vector))
            hottest = grid > grid.quantile(0.8)
            masks = hottest, hottest.flatten()[order].view_as(grid)
            hidden = torch.stack([heat_maps.faded(pixels, 1 - mask.float()) for mask in masks])
            hot, random = siglip.embed_pixels(hidden).cpu().numpy() @ vector
            gains.append(random - hot)
    assert np.mean(gains) > 0 < np.median(gains)
