"""A picture with none, one or several classes, through every interface."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import COLOURS, refusal, save_textured, succeeds
from marked import CORNERS, pictures_with
from scenes import is_inside, save_scenes
from scipy.sparse import csr_array
from sklearn.model_selection import cross_val_score

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow
NAMES = sorted(COLOURS)


@pytest.fixture(scope="module")
def folder(tagged):
    return tagged[0]


@pytest.fixture(scope="module")
def model(folder):
    return HybridCBM.from_pretrained(folder)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return save_scenes(tmp_path_factory.mktemp("new"), 2, seed=1)


def matrix(boxes):
    return np.array([[name in own for name in NAMES] for own in boxes.values()], int)


def test_training_says_how_it_read_the_table(tagged):
    _, result = tagged
    assert "3 classes, 36 pictures" in result.err and "several classes, and 18 do" in result.err
    assert "Pictures of no class: 6" in result.err and "copies" not in result.err
    assert "Mean average precision" in result.out and "of 42 pictures, cross-val" in result.out


def test_each_class_is_found_with_its_own_reasons_in_its_own_box(model, new):
    assert model.classes_.tolist() == NAMES
    assert model.predict(list(new)).tolist() == matrix(new).tolist()
    assert ((model.predict_proba(list(new)) > 0.5) == matrix(new)).all()
    assert (
        model.score(list(new), matrix(new)) == model.score(list(new), map(list, new.values())) == 1
    )
    for why, boxes in zip(model.explain(list(new)), new.values(), strict=True):
        assert sorted(why.class_names) == sorted(boxes) and why.out_of_scope == (not boxes)
        for each in why.found:
            assert is_inside(each.reasons[0].box, boxes[each.class_name])
            assert sum(e.contribution for e in each.evidence) + each.bias == pytest.approx(
                each.logit, abs=1e-4
            )
    assert (model.bias < 0).all()


def test_y_is_lists_or_a_matrix(tiny_encoder, tmp_path):
    boxes = save_scenes(tmp_path, 4)
    rows, truth = load_backbone(tiny_encoder).encode_images(list(boxes)), matrix(boxes)
    untrained = HybridCBM(backbone=tiny_encoder, classes=NAMES, per_class=2)
    chances = [
        untrained.fit(rows, y).predict_proba(rows)
        for y in (list(map(set, boxes.values())), truth, truth.tolist(), csr_array(truth))
    ]
    assert all(each == pytest.approx(chances[0], abs=1e-4) for each in chances)
    assert untrained.classes_.tolist() == [0, 1, 2]
    assert cross_val_score(untrained, rows, truth, cv=2, scoring="average_precision").min() > 0.9
    with pytest.raises(HybridCBMError, match="A column of y has no 1"):
        untrained.fit(rows, truth * [1, 0, 1])


def test_evaluate_gives_precision_and_recall_beside_the_probes(model, folder, new):
    report = json.loads(succeeds("evaluate", folder, "--json").out)
    assert report["pictures"] == 42 and report["mean_average_precision"] > 95
    assert report["probe_mean_average_precision"] > 50
    for row in report["classes"]:
        assert row["pictures"] == 18
        assert min(row[key] for key in ("precision", "recall", "probe_precision")) > 50
    assert "Average precision, precision and recall" in succeeds("evaluate", folder).out
    table = next(iter(new)).with_name("labels.csv")
    on_new = json.loads(succeeds("evaluate", folder, "--data", table, "--json").out)
    assert on_new["pictures"] == model.evaluate(list(new), matrix(new))["pictures"] == 14
    lacking = model.evaluate(list(new), matrix(new) * [1, 1, 0])
    assert lacking["classes"][2]["precision"] == 0 and len(lacking["wrong"]) == 6


def test_the_text_the_table_and_the_page_have_each_class(folder, new, tmp_path):
    both = next(file for file, own in new.items() if set(own) == {"red", "green"})
    text = succeeds("explain", folder, both).out
    assert "Why red:" in text and "Why green:" in text and "Why blue" not in text
    (answer,) = json.loads(succeeds("explain", folder, both, "--json").out)
    assert sorted(answer["class_names"]) == ["green", "red"] and answer["also_found"][0]["reasons"]
    for name in ("a.csv", "a.html"):
        succeeds("explain", folder, both, "--out", tmp_path / name)
    rows = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["class"] for row in rows) == ["green", "red"]
    assert (tmp_path / "a.html").read_text().count("<h2>") == 2


def test_a_sorted_picture_is_in_each_of_its_folders_and_is_corrected_there(folder, new, tmp_path):
    out = tmp_path / "sorted"
    rows = HybridCBM.from_pretrained(folder).sort(list(new), out)
    first, second, *_ = (row for row in rows if row.status == "sure" and len(row.class_names) == 2)
    assert {e.parent.name for e in out.glob(f"*/{first.copy.name}")} == set(new[first.picture])
    first.copy.unlink()
    second.copy.rename(second.copy.parent / "confirmed" / second.copy.name)
    succeeds("train", "--from", folder, "--data", out, "--out", tmp_path / "grown")
    train = load_model(tmp_path / "grown").data.splits["train"]
    confirmed = train.take(train.is_confirmed).once_each()
    counts = {
        str(f).rpartition("/")[2]: n
        for f, n in zip(confirmed.files, confirmed.targets.sum(1), strict=True)
    }
    assert len(counts) == 36 + 2
    assert (counts[first.copy.name], counts[second.copy.name]) == (1, 2)


def test_edits_lessons_and_growing_keep_the_sets(model, new):
    edited = model.remove_concepts(model.concepts.dynamic_indices[0]).refit_head()
    taught = edited.teach_concept("tag", pictures_with(6, 1, CORNERS[0]), pictures_with(6, 2))
    for each in (taught, taught.refit(ratio=1, shots=8, needed_accuracy=0.8), model.ground()):
        assert (each.predict(list(new)) == matrix(new)).mean() > 0.85
    grown = model.extend(list(new), matrix(new))
    assert grown.evaluate()["pictures"] == 42 + 14


def test_the_audit_lists_what_it_cannot_check(folder, tmp_path):
    found = json.loads(succeeds("audit", folder, "--json", "--report", tmp_path / "a.html").out)
    assert "Shortcuts: this check needs one class a picture." in found["verdict"]["not_checked"]
    assert found["verdict"]["clean"] == ["No picture is a copy of another."]
    assert "needs one class" in refusal("audit", folder, "--fix", "--out", tmp_path / "fixed")
    assert "needs one class" in refusal(
        "train", "--data", folder, "--solver", "paper", "--out", tmp_path / "p"
    )


def test_one_picture_in_two_folders_is_a_mistake_unless_it_is_meant(tiny_encoder, tmp_path):
    data = save_textured(tmp_path / "data", COLOURS, 3)
    shutil.copy(data / "red" / "0-0.png", data / "blue" / "both.png")
    for flags in ([], ["--multi-label"]):
        out = tmp_path / str(len(flags))
        err = succeeds(
            "train", "--data", data, "--backbone", tiny_encoder, "--out", out, *flags
        ).err
        assert ("two classes at once" in err) == (not flags)
        assert load_model(out).data.is_multi_label == bool(flags)
