"""Models of concept labels, and correcting their answers."""

import numpy as np
import pytest
from helpers import refusal, run_cli
from marked import save_labelled

from hybridcbm import HybridCBM
from hybridcbm.method.accuracy import held_out_for_accuracy
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench.evaluation.corrections import ORDERS, correction_curve

CONCEPTS = ["dot: black", "dot: white", "hue: cool", "hue: warm", "tag"]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return save_labelled(tmp_path_factory.mktemp("labelled"), 8, seed=0)


@pytest.fixture(scope="module")
def folder(table, tiny_encoder):
    flags = "--data", table.parent / "pictures", "--backbone", tiny_encoder, "--ratio", 0
    result = run_cli("train", *flags, "--concept-labels", table, "--out", table.parent / "model")
    assert result.code == 0, result.err
    return table.parent / "model"


@pytest.fixture(scope="module")
def classifier(folder):
    return HybridCBM.from_pretrained(folder)


def test_the_table_alone_gives_the_concepts_and_each_is_measured(classifier, folder):
    assert sorted(classifier.concepts.texts) == CONCEPTS
    rows = {each["concept"]: each for each in classifier.evaluate()["concepts"]}
    assert (rows["tag"]["pictures"], rows["dot: black"]["pictures"]) == (21, 24)
    assert min(each["accuracy"] for each in rows.values()) > 75
    assert "dot: white" in run_cli("evaluate", folder).out


def test_python_takes_the_table_too(table, tiny_encoder):
    pictures = sorted(table.parent.glob("pictures/*/0-[0-3].png"))
    labels = [each.parent.name for each in pictures]
    model = HybridCBM(backbone=tiny_encoder, ratio=0).fit(pictures, labels, concept_labels=table)
    assert sorted(model.concepts.texts) == CONCEPTS


def test_a_second_table_adds_answers_and_undoes_no_edit(classifier, tmp_path):
    edited = classifier.rename_concept("tag", "label").rename_concept("hue: cool", "cold")
    edited.remove_concepts("cold").save_pretrained(tmp_path / "edited")
    second = save_labelled(tmp_path, 4, seed=1, dots=("white", "cyan"))
    flags = "--from", tmp_path / "edited", "--data", tmp_path / "pictures", "--out", tmp_path / "m"
    result = run_cli("train", *flags, "--concept-labels", second)
    assert "stay removed: 'hue: cool'" in result.err
    lessons = load_model(tmp_path / "m").decisions.lessons
    counts = {
        each.text: (sum(answer.is_there for answer in each.answers.values()), len(each.answers))
        for each in lessons
    }
    assert counts == {
        "label": (18, 30),
        "dot: black": (12, 36),
        "dot: white": (18, 36),
        "dot: cyan": (6, 36),
        "hue: warm": (12, 36),
    }
    assert {each.family for each in lessons} == {"tag", "dot", "hue"}


def test_ticks_and_empty_cells_alone_teach_nothing(table, tiny_encoder, tmp_path):
    (ticks := tmp_path / "ticks.csv").write_text("file,tag\nred/0-1.png,x\nred/0-2.png,\n")
    flags = "--data", table.parent / "pictures", "--backbone", tiny_encoder, "--out", tmp_path / "m"
    assert "an empty cell is neither" in refusal("train", *flags, "--concept-labels", ticks)


def test_true_and_false_change_the_answer(classifier, table):
    blue = table.parent / "pictures" / "blue" / "0-1.png"
    assert classifier.explain(blue)[0].class_name != "red"
    (why,) = classifier.explain(blue, what_if={"hue: warm": True, "hue: cool": False})
    assert why.class_name == "red"
    assert {each.concept.text: each.seen for each in why.evidence}["hue: warm"] is True


@pytest.mark.parametrize("order", ORDERS)
def test_the_curve_runs_from_the_accuracy_to_what_the_answers_give(classifier, order):
    model = classifier._model
    held_out = held_out_for_accuracy(model)
    curve = correction_curve(held_out, model.decisions, order)
    assert curve.truth == "answers" and len(curve.accuracies) == 1 + len(CONCEPTS)
    assert curve.accuracies[0] == pytest.approx(classifier.evaluate()["accuracy"])
    # The table tells red from the others, and says nothing that tells those apart.
    is_red = held_out.pictures.labels == classifier.class_names.index("red")
    assert curve.is_right[-1, is_red].all()
    assert curve.is_right[-1, ~is_red].mean() < 0.9


def test_without_answers_the_curve_goes_by_the_classes_and_says_so(model):
    curve = correction_curve(held_out_for_accuracy(model), model.decisions)
    assert curve.truth == "classes"
    assert curve.accuracies[-1] == 100 > curve.accuracies[0]
    assert np.mean(curve.accuracies[:10]) > curve.accuracies[0]
