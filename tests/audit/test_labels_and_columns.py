"""Wrong labels, classes that cannot be told apart, copies, and what else goes with the classes."""

import csv
import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from helpers import COLOURS, run_cli, synthetic_data, textured_picture
from PIL import ExifTags, Image

from hybridcbm import Config, HybridCBM
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.pictures import FeatureSet, object_array
from hybridcbm.workbench.audit import audit
from hybridcbm.workbench.audit.repair import repair


def fitted(data, **splits):
    return Pipeline().fit(replace(data, splits={**data.splits, **splits}), Config())


@pytest.fixture(scope="module")
def clear():
    return synthetic_data(spread=0.5)


def test_wrong_labels_are_listed_and_one_can_be_accepted(clear):
    train, labels = clear.splits["train"], clear.splits["train"].labels.copy()
    labels[[3, 50]] = (labels[[3, 50]] + 1) % 6
    model = fitted(clear, train=replace(train, labels=labels))
    found = audit(model, Pipeline())
    doubted = {each["picture"]: each for each in found.findings["mislabelled"]}
    assert set(doubted) == {"training picture 3", "training picture 50"}

    fixed, _ = repair(model, Pipeline(), found, [doubted["training picture 3"]["id"]])
    assert np.flatnonzero(fixed.data.splits["train"].labels != train.labels).tolist() == [50]


def test_labels_are_checked_in_a_model_that_has_no_folds(clear):
    train, labels = clear.splits["train"], clear.splits["train"].labels.copy()
    labels[3] = 5
    model = replace(fitted(clear, train=replace(train, labels=labels)), folds=())
    doubted = audit(model, Pipeline()).findings["mislabelled"]
    assert [(each["picture"], each["suggested"]) for each in doubted] == [
        ("training picture 3", "class0")
    ]


def test_classes_that_look_alike_get_no_doubts_about_their_labels(clear):
    def mixed(pictures):
        tossed = np.random.default_rng(0).integers(0, 2, len(pictures))
        return replace(pictures, labels=np.where(pictures.labels < 2, tossed, pictures.labels))

    model = fitted(clear, **{name: mixed(own) for name, own in clear.splits.items()})
    findings = audit(model, Pipeline()).findings
    assert [each["classes"] for each in findings["confused"]] == [["class0", "class1"]]
    assert findings["mislabelled"] == []
    assert "The model cannot tell class0 from class1." in findings["verdict"]["found"]


def test_a_copy_across_splits_is_a_finding(clear):
    test, vectors = clear.splits["test"], clear.splits["test"].vectors.copy()
    vectors[0] = clear.splits["train"].vectors[1]
    findings = audit(fitted(clear, test=FeatureSet(vectors, test.labels)), Pipeline()).findings
    assert [each["splits"] for each in findings["duplicates"]] == [["train", "test"]]
    assert "1 picture has a copy in another class or split." in findings["verdict"]["found"]


def test_a_column_that_the_model_leans_on_is_told_from_one_that_means_nothing():
    data, rng = synthetic_data(classes=2, shots=60, spread=0.3), np.random.default_rng(0)
    train, none = data.splits["train"], data.splits["train"].take(slice(0))
    # The embeddings show the ward, and one patient in six lies in the other class's.
    wards, labels = train.labels, train.labels ^ (np.arange(len(train)) % 6 == 0)
    notes = [
        {
            "ward": "AB"[ward],
            "age": f"{20 + 30 * label + rng.normal(0, 5):.1f}",
            "shift": str(rng.integers(3)),
        }
        for ward, label in zip(wards, labels, strict=True)
    ]
    model = fitted(
        data, train=replace(train, labels=labels, notes=object_array(notes)), val=none, test=none
    )
    findings = audit(model, Pipeline()).findings
    columns = {each["name"]: each for each in findings["associations"]}
    assert {name for name, each in columns.items() if each["confirmed"]} == {"ward", "age"}
    assert (
        columns["ward"]["accuracy"] == pytest.approx(83, abs=1) and columns["ward"]["leaning"] > 70
    )
    assert columns["ward"]["classes"] == ["class0", "class1"]
    assert any("“shift”" in line for line in findings["verdict"]["clean"])


def test_a_column_of_two_values_is_found_though_it_is_often_wrong():
    data = synthetic_data(classes=2, shots=60, spread=0.3)
    train, none = data.splits["train"], data.splits["train"].take(slice(0))
    wards = train.labels ^ (train.ranks(0) % 5 == 0)
    notes = object_array([{"ward": "AB"[ward]} for ward in wards])
    model = fitted(data, train=replace(train, notes=notes), val=none, test=none)
    (ward,) = audit(model, Pipeline()).findings["associations"]
    assert ward["confirmed"] and abs(ward["leaning"]) < 10


@pytest.mark.slow
def test_a_table_the_camera_and_the_date_are_read(tiny_encoder, tmp_path):
    rng, rows = np.random.default_rng(0), [("picture", "label", "site")]
    for name in ("red", "green"):
        for number in range(10):
            exif = Image.Exif()
            exif[ExifTags.Base.Model] = f"camera of {name}"
            exif[ExifTags.Base.DateTime] = f"2024:05:0{number % 2 + 1} 10:00:00"
            textured_picture(COLOURS[name], rng).save(tmp_path / f"{name}{number}.jpg", exif=exif)
            rows.append((f"{name}{number}.jpg", name, name.upper()))
    with (table := tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    flags = ["--label-column", "label", "--backbone", tiny_encoder, "--out", tmp_path / "model"]
    assert run_cli("train", "--data", table, *flags).code == 0
    findings = json.loads(run_cli("audit", tmp_path / "model", "--json").out)
    confirmed = {each["name"]: each["confirmed"] for each in findings["associations"]}
    assert confirmed == {"site": True, "camera": True, "date": False}


@pytest.mark.slow
def test_a_typed_suspicion_is_confirmed_only_if_it_goes_with_the_classes(trained_with_regions):
    findings = HybridCBM.from_pretrained(trained_with_regions).audit(["red paint", "a ruler"])
    red, ruler = findings["associations"]
    assert (red["confirmed"], red["seen_in"], ruler["confirmed"]) == (True, ["red"], False)
    assert red["accuracy"] > red["chance"] + 20


@pytest.mark.slow
def test_unmarked_answers_are_as_accurate_as_was_asked(tmp_path):
    assert run_cli("audit", "cifar10", "--needed-accuracy", 0.98, "--out", tmp_path).code == 0
    model = HybridCBM.from_pretrained(tmp_path)
    test = model._model.data.splits["test"]
    marked = model.needs_review(test.vectors)
    is_right = model.predict_proba(test.vectors).argmax(1) == test.labels
    assert 0 < marked.mean() < 0.5 and is_right[~marked].mean() > 0.96


@pytest.mark.parametrize(
    ("cell", "is_confirmed"),
    [
        (lambda at: "NA" if at == 3 else str(at), True),
        (lambda at: f"{at},5", True),
        (lambda at: f"{date(2024, 1, 14) + timedelta(at):%d.%m.%Y}", True),
        (lambda at: f"{date(2024, 1, 1) + timedelta(at):%m/%d/%Y}", True),
        (lambda at: f"about {at} years", False),
    ],
)
def test_a_column_is_understood_or_else_listed_as_not_checked(clear, cell, is_confirmed):
    train = clear.splits["train"]
    notes = object_array([{"age": cell(at)} for at in range(len(train))])
    nothing = train.take(slice(0))
    model = fitted(clear, train=replace(train, notes=notes), val=nothing, test=nothing)
    verdict = audit(model, Pipeline()).findings["verdict"]
    assert not any("age" in line for line in verdict["clean"])
    assert any("“age”" in line for line in verdict["found" if is_confirmed else "not_checked"])
