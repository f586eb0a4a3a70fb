"""What a model with regions finds, where the truth is known because it was made up."""

from dataclasses import replace

import numpy as np
import pytest
from parts import PARTS, data_with_parts

from hybridcbm import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases, tensor
from hybridcbm.method.explanation import explain, sights

FEW = Config(per_class=4)


def accuracy(model):
    test = model.data.splits["test"]
    return (model.logits(test).argmax(1) == test.labels).mean()


def texts(model, label, dynamic):
    own = (each for each in model.bank.entries if label in each.classes)
    return [each.text for each in own if each.is_dynamic == dynamic]


@pytest.fixture(scope="module")
def made_up():
    return data_with_parts(words_for=PARTS[:2])


@pytest.fixture(scope="module")
def found(made_up):
    return Pipeline().fit(made_up[0], FEW)


def test_parts_tell_classes_apart_where_whole_pictures_cannot(made_up, found):
    assert accuracy(found) == 1
    assert accuracy(Pipeline().fit(made_up[0], replace(FEW, regions=False))) < 0.6
    assert not any(concept.is_overall_look for concept in found.bank.entries)


@pytest.mark.parametrize("seed", range(3))
def test_every_reason_is_boxed_where_the_part_is(made_up, seed):
    data, middles = made_up
    found = Pipeline().fit(data, replace(FEW, seed=seed))
    for sight, middle in zip(sights(found, data.splits["test"]), middles, strict=True):
        why = explain(sight)
        assert sum(each.contribution for each in why.evidence) + why.bias == pytest.approx(
            why.logit, abs=1e-4
        )
        for each in why.reasons:
            assert np.reshape(each.box, (2, 2)).mean(0) == pytest.approx(middle, abs=0.08)


def test_a_phrase_is_used_only_if_it_is_found_and_tells_the_class_from_others(found):
    assert [texts(found, label, dynamic=False) for label in range(3)] == [
        [PARTS[0]],
        [PARTS[1]],
        [],
    ]


def test_ratio_0_takes_the_best_phrases_that_there_are(made_up):
    model = Pipeline().fit(made_up[0], replace(FEW, ratio=0), cross_validate=False)
    assert texts(model, 2, dynamic=False)
    assert accuracy(model) > 0.9


def test_a_name_stays_only_where_it_picks_out_the_same_regions(made_up):
    model = Pipeline().fit(made_up[0], replace(FEW, ratio=1, per_class=2), cross_validate=False)
    assert texts(model, 0, dynamic=True) == [PARTS[0], "unnamed concept 1 of bolt"]
    assert texts(model, 2, dynamic=True) == [f"unnamed concept {n} of screw" for n in (1, 2)]
    assert model.bank[-1].other_names or model.bank[-2].other_names
    assert model.bank[0].fidelity > 0.8


def test_a_name_that_fits_only_the_pictures_that_chose_it_is_dropped(made_up):
    data = made_up[0]
    train = data.splits["train"]
    blocks = train.blocks.copy()
    for label in range(3):  # Every other picture loses what its blocks said of the part.
        rows = np.flatnonzero(train.labels == label)
        rows = rows[np.argsort(train.groups[rows])][1::2]
        blocks[rows] = np.roll(blocks[rows], 17, axis=2)
    data = replace(data, splits={**data.splits, "train": replace(train, blocks=blocks)})
    model = Pipeline().fit(data, replace(FEW, ratio=1, per_class=1), cross_validate=False)
    assert model.bank[0].is_unnamed
    assert model.bank[0].other_names[0] == PARTS[0]


def test_a_part_comes_before_a_phrase_that_restates_the_class():
    data = data_with_parts()[0]
    part, aside = data.candidates.vectors[0], np.eye(len(data.class_vectors.T))[0]
    # The phrase that restates the class matches its pictures better than the part's does.
    vectors = np.stack([part, 0.6 * part + 0.8 * aside]).astype(np.float16)
    names = data.class_vectors.copy()
    names[0] = part - 0.7 * aside
    candidates = Phrases(("metal fastener", "flat head"), vectors, ((0,), (0,)))
    data = replace(data, candidates=candidates, class_vectors=names)
    model = Pipeline().fit(data, Config(per_class=2), cross_validate=False)
    assert texts(model, 0, dynamic=False) == ["flat head"]


@pytest.mark.slow
def test_the_overall_look_steps_in_where_there_are_no_parts_and_outlasts_a_refit():
    data = data_with_parts(count=20, whole_says=8, part_says=0)[0]
    pipeline = Pipeline()
    model = pipeline.fit(data, FEW)
    assert sum(concept.is_overall_look for concept in model.bank.entries) == 3
    assert model.bank.is_dynamic.sum() == 6
    assert min(accuracy(model), accuracy(pipeline.refit_head(model))) > 0.9
    leading = explain(next(sights(model, data.splits["test"]))).reasons[0]
    assert (leading.concept.text, leading.box) == ("overall look of bolt", None)


def test_a_picture_of_two_classes_says_so(made_up, found):
    test, middles = made_up[0].splits["test"], made_up[1]
    other = 10 + int(np.abs(middles[10:20] - middles[0]).max(1).argmax())
    sight = next(sights(found, test.take([0])))
    assert explain(sight).also_shows is None
    # The second picture's part is pasted in.
    part = found.bank.probes[
        next(at for at in found.bank.dynamic_indices if found.bank[at].classes == (1,))
    ]
    patches = test.patches[[0]].copy()
    is_part = (tensor(test.patches[other]) @ tensor(part)).numpy() > 60
    patches[0, is_part] = test.patches[other, is_part]
    model = replace(found, scope=None)
    why = explain(next(sights(model, replace(test.take([0]), patches=patches))))
    assert {why.class_name, why.also_shows} == {"bolt", "nut"}
