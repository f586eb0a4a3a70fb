"""Concepts that are taught from examples."""

import numpy as np
import pytest
from helpers import refusal, run_cli
from marked import CORNERS, pictures_with, with_mark
from sklearn.metrics import roc_auc_score

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.workbench import teaching

NAME = "yellow tag"


@pytest.fixture(scope="module")
def classifier(trained_with_regions):
    return HybridCBM.from_pretrained(trained_with_regions)


@pytest.fixture(scope="module")
def examples():
    present = [with_mark(each, CORNERS[at % 4]) for at, each in enumerate(pictures_with(8, 1))]
    return present, pictures_with(8, 2)


@pytest.fixture(scope="module")
def taught(classifier, examples):
    return classifier.teach_concept(NAME, *examples)


@pytest.fixture(scope="module")
def unseen():
    """Six with the tag, and then six without."""
    return pictures_with(6, 3, CORNERS[2]) + pictures_with(6, 4)


def area(model, pictures, name=NAME):
    return roc_auc_score(np.arange(12) < 6, model.presence(pictures, name)[:, 0])


def test_it_is_found_in_new_pictures_under_its_name_and_in_its_place(classifier, taught, unseen):
    chances = taught.presence(unseen, NAME)[:, 0]
    assert chances[:6].mean() > 0.6 > 0.4 > chances[6:].mean()
    heat = taught.heat_map(unseen[0], NAME)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < len(heat) / 3 and column >= len(heat) / 2
    assert taught.concepts[taught.concepts.texts.index(NAME)].fidelity > 0.9
    assert NAME not in classifier.concepts.texts


def test_examples_that_differ_in_nothing_are_said_to_be_learnt_badly(classifier):
    model = classifier.teach_concept(NAME, pictures_with(18, 5), pictures_with(18, 6))
    assert model.concepts[model.concepts.texts.index(NAME)].fidelity < 0.75


def test_one_that_goes_with_a_class_gets_a_weight_for_it(classifier, textured_photos):
    red, blue = (sorted((textured_photos / name).iterdir())[:6] for name in ("red", "blue"))
    model = classifier.teach_concept("ripe", red, blue)
    index, label = model.concepts.texts.index("ripe"), model.class_names.index("red")
    assert label in model.concepts[index].classes
    assert model.weights[label, index] > 0


def test_a_box_says_which_of_two_marks_is_meant(classifier):
    both = [with_mark(each, CORNERS[3], "black") for each in pictures_with(8, 7, CORNERS[0])]
    tags, dots = pictures_with(6, 8, CORNERS[0]), pictures_with(6, 9, CORNERS[3], "black")
    for box, expected in ((CORNERS[0], tags + dots), (CORNERS[3], dots + tags)):
        model = classifier.teach_concept(NAME, [(each, box) for each in both], pictures_with(8, 2))
        assert area(model, expected) > 0.9


@pytest.mark.slow
def test_it_outlasts_saving_and_every_new_fit(taught, unseen, tmp_path):
    taught.rename_concept(NAME, "label").save_pretrained(tmp_path)
    loaded = HybridCBM.from_pretrained(tmp_path)
    grown = loaded.extend(pictures_with(3, 11), ["red", "green", "blue"])
    for model in (loaded, loaded.refit(ratio=0), loaded.refit(ratio=1), loaded.ground(), grown):
        assert model.concepts.texts.count("label") == 1
        assert area(model, unseen, "label") > 0.9
    assert "label" in loaded.refit(regions=False).concepts.texts
    assert "label" not in loaded.remove_concepts("label").refit().concepts.texts


def test_more_answers_add_to_the_earlier_ones(taught, unseen, examples, caplog):
    caplog.set_level("INFO", "hybridcbm")
    more = taught.teach_concept("Yellow  Tag", unseen[:1], [])
    assert len(more.concepts) == len(taught.concepts)
    assert area(more, unseen) > 0.9
    assert "9 with it and 8 without" in caplog.text
    more.teach_concept(NAME, [], examples[0][:2])
    assert "7 with it and 10 without" in caplog.text


def test_a_discovered_concept_is_corrected_in_its_place(classifier, examples, unseen):
    index = classifier.concepts.dynamic_indices[0]
    model = classifier.teach_concept(index, *examples)
    concept = model.concepts[model.concepts.ids.index(classifier.concepts[index].id)]
    assert len(model.concepts) == len(classifier.concepts)
    assert area(model, unseen, concept.text) > 0.8


def test_it_asks_about_unanswered_pictures_that_it_is_least_sure_of(taught, examples, unseen):
    asked = taught.to_ask_about(NAME, [*examples[0], *unseen], count=3)
    sureness = np.abs(taught.presence(unseen, NAME)[:, 0] - 0.5)
    assert len(asked) == 3 and all(each in unseen for each in asked)
    assert sureness[unseen.index(asked[0])] == pytest.approx(sureness.min(), abs=0.02)


def test_what_cannot_teach_is_refused(classifier, examples):
    present, absent = examples
    for shown, cause in (
        ((present, []), "a picture with it and one without"),
        (([], []), "no pictures to learn"),
        ((present, present[:1]), "both with and without"),
        (([(present[0], (10, 10, 50, 50))], absent), "shares from 0 to 1"),
        ((["gone.png"], absent), "gone.png"),
    ):
        with pytest.raises(HybridCBMError, match=cause):
            classifier.teach_concept(NAME, *shown)


def test_the_command_takes_two_folders(trained_with_regions, examples, tmp_path):
    for folder, pictures in zip(("with", "without"), examples, strict=True):
        (tmp_path / folder).mkdir()
        for number, picture in enumerate(pictures):
            picture.save(tmp_path / folder / f"{number}.png")
    words = (
        "edit",
        trained_with_regions,
        "--out",
        tmp_path / "m",
        "--teach",
        NAME,
        tmp_path / "with",
    )
    assert "both with and without" in refusal(*words, tmp_path / "with")
    result = run_cli(*words, tmp_path / "without")
    assert "8 with it and 8 without. Of two examples that were left out" in result.err
    assert "would help it most" in result.out
    assert NAME in HybridCBM.from_pretrained(tmp_path / "m").concepts.texts


def test_examples_of_one_class_ask_for_those_that_are_missing(classifier, textured_photos):
    red, blue = (sorted((textured_photos / name).iterdir()) for name in ("red", "blue"))
    for present, absent in ((red[:6], blue[:6]), (red[:5], red[5:])):
        model = classifier.teach_concept("ripe", present, absent)
        said = teaching.how_well_learnt(model._model, model.concepts.texts.index("ripe"))
        assert "cannot be told from the class" in said and "%" not in said


def test_a_concept_that_was_not_learnt_gets_no_weight(classifier):
    fits = (
        classifier.teach_concept(NAME, pictures_with(9, seed), pictures_with(9, seed + 1))
        for seed in range(20, 40, 2)
    )
    model = next(
        each for each in fits if each.concepts[each.concepts.texts.index(NAME)].fidelity <= 0.5
    )
    assert not model.weights[:, model.concepts.texts.index(NAME)].any()


def test_examples_go_with_the_last_concept_that_was_taught(taught):
    assert len(taught._model.decisions.examples) == 16
    assert taught.remove_concepts(NAME)._model.decisions.examples is None
