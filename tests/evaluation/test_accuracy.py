"""One accuracy, on pictures that the model did not learn from, and the review that rests on it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    COLOURS,
    altered_copies,
    labelled_files,
    refusal,
    save_textured,
    succeeds,
    synthetic_data,
    textured_picture,
)
from PIL import Image

from hybridcbm import Config, HybridCBM, HybridCBMError
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import accuracy_of, wilson_interval
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench.sharing import model_card

slow = pytest.mark.slow


@pytest.fixture
def train(region_flags, tmp_path):
    def training(data, *flags):
        result = succeeds("train", *region_flags, "--data", data, *flags, "--out", tmp_path / "m")
        return load_model(tmp_path / "m"), result

    return training


def is_never_split(model, key_of):
    """Whether pictures with one key lie in one split, and there in one fold."""
    fold_of = {id: at for at, fold in enumerate(model.folds) for id in fold.held_out.tolist()}
    places = {
        (key_of(file), name, fold_of.get(id))
        for name, split in model.data.splits.items()
        for id, file in zip(split.ids.tolist(), split.file_list, strict=True)
    }
    return len(places) == len({key for key, *_ in places})


@slow
def test_every_front_end_shows_one_figure_that_rests_on_every_picture(train, tmp_path):
    data = save_textured(tmp_path / "data", {**COLOURS, "crimson": COLOURS["red"]}, 6)
    model, trained = train(data, "--needed-accuracy", 0.8)
    report = json.loads(succeeds("evaluate", tmp_path / "m", "--json").out)
    assert report == HybridCBM.from_pretrained(tmp_path / "m").evaluate()
    assert (report["split"], report["pictures"]) == ("cross-validation", 24)
    low, high = report["accuracy_interval"]
    assert report["accuracy"] == pytest.approx(100 * (1 - len(report["wrong"]) / 24))
    assert low < report["accuracy"] < min(high, 95)
    assert sum(each["pictures"] for each in report["confusions"]) == len(report["wrong"])
    edited = succeeds("edit", tmp_path / "m", "--rename", 0, "mine", "--out", tmp_path / "m")
    texts = trained.out, succeeds("evaluate", tmp_path / "m").out, model_card(model, "a/b", False)
    for text in (*texts, edited.out):
        assert f"Accuracy: {report['accuracy']:.1f}% of 24 pictures, cross-validated" in text
        assert f"interval {low:.1f} to {high:.1f}" in text
        assert f"to review: {report['to_review']:.0f}%" in text
    assert all(f"probe gets {report['probe']:.1f}%" in text for text in texts)


@slow
def test_copies_in_a_given_test_split_are_reported_and_not_counted(train, tmp_path):
    data = save_textured(tmp_path / "data" / "train", COLOURS, 10).parent
    save_textured(data / "test", COLOURS, 2, seed=1)
    for name in COLOURS:
        for number in range(4):
            original = Image.open(data / "train" / name / f"0-{number}.png")
            ending, copy = list(altered_copies(original).items())[number]
            copy.save(data / "test" / name / f"copy{ending}")
    model, result = train(data)
    assert "12 of the test pictures repeat" in result.err
    assert "of 6 test pictures" in result.out and "copies or siblings: 12" in result.out
    assert {file.rpartition("/")[2][:2] for file in model.data.unseen("test").files} == {"1-"}

    report = json.loads(succeeds("evaluate", tmp_path / "m", "--data", data, "--json").out)
    in_python = HybridCBM.from_pretrained(tmp_path / "m").evaluate(*labelled_files(data / "test"))
    assert [(each["pictures"], each["left_out"]) for each in (report, in_python)] == [(6, 12)] * 2
    assert "cannot test it" in refusal("evaluate", tmp_path / "m", "--data", data / "train")


@slow
def test_a_test_split_of_nothing_but_copies_gives_way_to_cross_validation(train, tmp_path):
    data = save_textured(tmp_path / "data" / "train", COLOURS, 4).parent
    shutil.copytree(data / "train", data / "test")
    out = train(data, "--no-regions")[1].out
    assert "of 12 pictures, cross-validated" in out and "copies or siblings: 12" in out


@slow
def test_roboflows_versions_and_a_burst_stay_together(train, tmp_path):
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        for photo in range(4):  # Each version is shifted far, so that it is not found as a copy.
            pixels = np.asarray(textured_picture(np.roll(colour, photo) // (1 + photo // 3), rng))
            for version in range(3):
                file = folder / f"p{photo}_jpg.rf.{version:032x}.jpg"
                Image.fromarray(np.roll(pixels, 32 * version, 0)).save(file)
        still = np.asarray(textured_picture(colour, rng))
        for number in range(5):
            frame = np.roll(still, number // 2, 1) + rng.normal(0, 3, still.shape)
            Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(
                folder / f"burst_{number}.jpg"
            )
    model, _ = train(tmp_path / "data")
    assert len(model.folds) == 5
    assert is_never_split(model, lambda file: file.rpartition("_")[0])


@slow
@pytest.mark.parametrize("flags", [[], ["--no-regions"]])
def test_meaningless_labels_score_near_chance_however_many_copies(train, tmp_path, flags):
    rng = np.random.default_rng(0)
    for number in range(36):
        (folder := tmp_path / "data" / list(COLOURS)[number % 3]).mkdir(parents=True, exist_ok=True)
        photo = textured_picture(rng.integers(0, 256, 3), rng)
        for ending, copy in altered_copies(photo).items():
            copy.save(folder / f"{number}{ending}")
    model, _ = train(tmp_path / "data", "--needed-accuracy", 0.9, *flags)
    accuracy = accuracy_of(model)
    assert is_never_split(model, lambda file: file.rpartition("-")[0])
    assert accuracy.pictures == 144 and max(accuracy.accuracy, accuracy.probe) < 52
    # The interval is as wide as 36 pictures make it, and no answer is passed as sure.
    assert np.ptp(accuracy.accuracy_interval) > 25
    assert accuracy.to_review == 100


@slow
def test_what_could_not_be_held_out_is_said(train, tmp_path):
    data = save_textured(tmp_path / "data", COLOURS, 1)
    assert "Accuracy: not measured" in train(data, "--no-regions")[1].out
    with pytest.raises(HybridCBMError, match="could be held out"):
        HybridCBM.from_pretrained(tmp_path / "m").evaluate()
    save_textured(data, {name: COLOURS[name] for name in ("red", "green")}, 4, seed=1)
    for ending, copy in altered_copies(Image.open(data / "blue" / "0-0.png")).items():
        copy.save(data / "blue" / f"copy{ending}")
    for text in (train(data)[1].out, succeeds("evaluate", tmp_path / "m").out):
        assert "of 10 pictures, cross-validated" in text
        assert "no fold held out, and that do not count: 5." in text
        assert "the figure says nothing of 'blue'" in text


def small(shots=20, **options):
    """Synthetic data that has only a training split, and pictures that no fit has seen."""
    data = synthetic_data(shots=shots, **options)
    nothing = data.splits["test"].take(slice(0))
    unseen = data.splits["test"]
    return replace(data, splits={**data.splits, "val": nothing, "test": nothing}), unseen


def test_with_few_shots_the_other_pictures_measure_the_model():
    accuracy = accuracy_of(Pipeline().fit(small()[0], Config(shots=1)))
    assert (accuracy.split, accuracy.pictures) == ("val", 6 * 19)


@slow
def test_the_papers_solver_is_cross_validated_too():
    accuracy = accuracy_of(Pipeline().fit(small()[0], Config(solver="paper", epochs=20)))
    assert (accuracy.split, accuracy.pictures) == ("cross-validation", 120)
    assert accuracy.accuracy > 70


def right_among_unmarked(model, pictures):
    is_marked = model.needs_review(pictures.vectors)
    predicted = model.predict_proba(pictures.vectors).argmax(1)
    return (predicted == pictures.labels)[~is_marked]


@slow
def test_the_review_threshold_follows_every_edit():
    data, unseen = small(shots=50, spread=1.2)
    model = HybridCBM._of(Pipeline().fit(data, Config(needed_accuracy=0.95)))
    assert len(right_among_unmarked(model, unseen)) > len(unseen) / 3
    cut = model.remove_concepts(*model.concepts.dynamic_indices)
    for edited in (cut, cut.refit_head(), model.ground(), model.refit(ratio=0)):
        assert edited._model.review_below != model._model.review_below
        is_right = right_among_unmarked(edited, unseen)
        assert len(is_right) == 0 or wilson_interval(is_right.mean(), len(is_right))[1] > 95


@slow
def test_repeats_do_not_make_the_model_look_surer():
    data, unseen = small(shots=25, spread=1.3)
    train = data.splits["train"]
    thrice = FeatureSet(np.repeat(train.vectors, 3, 0), np.repeat(train.labels, 3))
    data = replace(data, splits={**data.splits, "train": thrice})
    model = HybridCBM._of(Pipeline().fit(data, Config(needed_accuracy=0.97)))
    is_right = right_among_unmarked(model, unseen)
    assert model.score(unseen.vectors, model.classes_[unseen.labels]) < 0.93
    assert len(is_right) == 0 or is_right.mean() >= 0.96
