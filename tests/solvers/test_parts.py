"""What a model with regions finds, where the truth is known because it was made up."""

from dataclasses import replace

import numpy as np
import pytest
from parts import PARTS, data_with_parts

from hybridcbm import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases, tensor, unit
from hybridcbm.method.explanation import explain, sights
from hybridcbm.method.pictures import NO_CLASS
from hybridcbm.method.regions import WIDTH, to_bytes
from hybridcbm.method.trained import softmax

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
    assert not any(concept.is_class_name for concept in found.bank.entries)  # They mean nothing.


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


def test_every_concept_is_named_and_a_doubtful_name_is_a_likeness(made_up):
    model = Pipeline().fit(made_up[0], replace(FEW, ratio=1, per_class=2), cross_validate=False)
    assert model.bank[0].fidelity > 0.8 and not model.bank[0].is_weak
    assert model.bank[-1].text.startswith("like ") and model.bank[-1].is_weak


def test_two_concepts_that_keep_marking_one_spot_become_one(made_up):
    model = Pipeline().fit(made_up[0], replace(FEW, ratio=1), cross_validate=False)
    assert texts(model, 0, dynamic=True) == [PARTS[0]]


def test_a_name_that_fits_only_half_of_the_pictures_is_a_likeness(made_up):
    data = made_up[0]
    train = data.splits["train"]
    blocks = np.array(train.blocks)
    for label in range(3):  # Every other picture loses what its blocks said of the part.
        rows = np.flatnonzero(train.labels == label)
        rows = rows[np.argsort(train.groups[rows])][1::2]
        blocks[rows] = np.roll(blocks[rows], 17, axis=2)
    data = replace(data, splits={**data.splits, "train": replace(train, blocks=blocks)})
    model = Pipeline().fit(data, replace(FEW, ratio=1, per_class=1), cross_validate=False)
    assert (model.bank[0].text, model.bank[0].is_weak) == (f"like {PARTS[0]}", True)


def test_a_part_comes_before_a_phrase_that_restates_the_class():
    data = data_with_parts()[0]
    part, aside = data.candidates.vectors[0], np.eye(len(data.class_vectors.T))[0]
    # The phrase that restates the class matches its pictures better than the part's does.
    vectors = np.stack([part, 0.6 * part + 0.8 * aside]).astype(np.float16)
    names = data.class_vectors.copy()
    names[0] = part - 0.7 * aside
    candidates = Phrases(("metal fastener", "flat head"), vectors, ((0,), (0,)))
    data = replace(data, candidates=candidates, class_vectors=names)
    model = Pipeline().fit(data, FEW, cross_validate=False)
    assert texts(model, 0, dynamic=False) == ["looks like bolt", "flat head"]


def test_nothing_is_known_by_a_whole_picture_that_no_region_shows():
    data = data_with_parts(count=20, whole_says=8, part_says=0)[0]
    model = Pipeline().fit(data, FEW)
    assert accuracy(model) < 0.6
    assert all(each.box for each in explain(next(sights(model, data.splits["test"]))).evidence)


def test_the_ratios_give_different_models(made_up):
    models = (Pipeline().fit(made_up[0], replace(FEW, ratio=ratio)) for ratio in (0, 0.25, 0.5, 1))
    assert len({each.logits(made_up[0].splits["test"]).tobytes() for each in models}) == 4


def test_a_bias_alone_makes_no_sure_answer():
    data = data_with_parts(count=40)[0]
    train = data.splits["train"]
    skewed = train.take((train.labels == 0) | (train.ranks(0) < 4))
    model = Pipeline().fit(replace(data, splits={**data.splits, "train": skewed}), FEW)
    empty = data_with_parts(part_says=0)[0].splits["test"]
    assert softmax(model.head.bias).max() < 0.6
    assert model.needs_review(empty).all()
    assert not model.needs_review(data.splits["test"]).mean() > 0.1


def test_pictures_of_no_class_teach_that_a_background_is_no_reason():
    def with_ground(pictures, rows):
        patches = np.array(pictures.patches)
        patches[rows, -28:] = to_bytes(tensor(unit(np.ones(WIDTH))))
        return replace(pictures, patches=patches)

    data = data_with_parts()[0]
    train, test = (
        with_ground(data.splits[s], data.splits[s].labels == 0) for s in ("train", "test")
    )
    data = replace(data, splits={**data.splits, "train": train})
    empty = with_ground(data_with_parts(part_says=0)[0].splits["test"], slice(None))
    given = replace(empty, labels=np.full(len(empty), NO_CLASS)).take(slice(5))
    before, after = (Pipeline().fit(replace(data, others=each), Config()) for each in (None, given))
    assert not before.needs_review(empty).all()
    assert after.needs_review(empty).all() and not after.out_of_scope(test).any()


def test_a_picture_of_two_classes_says_so(made_up, found):
    test, middles = made_up[0].splits["test"], made_up[1]
    other = 10 + int(np.abs(middles[10:20] - middles[0]).max(1).argmax())
    sight = next(sights(found, test.take([0])))
    assert explain(sight).also_shows is None
    # The second picture's part is pasted in.
    part = found.bank.probes[
        next(at for at in found.bank.dynamic_indices if found.bank[at].classes == (1,))
    ]
    patches = np.array(test.patches[[0]])
    is_part = (tensor(test.patches[other]) @ tensor(part[:WIDTH])).numpy() > 60
    patches[0, is_part] = test.patches[other][is_part]
    model = replace(found, scope=None)
    why = explain(next(sights(model, replace(test.take([0]), patches=patches))))
    assert {why.class_name, why.also_shows} == {"bolt", "nut"}
