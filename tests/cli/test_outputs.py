"""Nothing is replaced that the user did not name."""

import shutil

import pytest
from helpers import contents, refusal, succeeds, touch

from hybridcbm import HybridCBM

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(training_flags):
    def training(*flags):
        """Returns the folder that it saved to."""
        out = succeeds("train", *training_flags, *flags).out
        return out.rpartition("Saved to ")[2].strip()

    return training


def test_each_way_of_training_takes_a_new_folder(train, photos, tmp_path):
    for name in ("fruit", "pets"):
        shutil.copytree(photos / "train", tmp_path / name / "train")
    assert train("--data", "fruit/train") == "runs/train"
    succeeds("edit", "runs/train", "--rename", 0, "mine", "--out", "runs/train")
    first = contents(tmp_path / "runs/train")
    assert train("--data", "pets/train") == "runs/train-2"
    assert "Saved to runs/train-3" in succeeds("train", "--data", "runs/train", "--nec", 2).out
    for name in ("train-more", "train-more-2"):
        grown = succeeds("train", "--from", "runs/train", "--data", photos / "val")
        assert f"Saved to runs/{name}\n" in grown.out
    assert contents(tmp_path / "runs/train") == first


def test_models_of_class_names_alone_take_new_folders_too(tiny_encoder):
    for classes, folder in (("red,blue", "runs/first"), ("cat,dog", "runs/first-2")):
        succeeds("train", "--classes", classes, "--backbone", tiny_encoder)
        assert HybridCBM.from_pretrained(folder).class_names == classes.split(",")
    assert HybridCBM.from_pretrained("runs/first").class_names == ["red", "blue"]


def test_a_default_folder_is_none_that_holds_other_things(train, photos, tmp_path):
    touch(tmp_path / "runs", "val/notes.txt", "val-2", "val-3/")
    assert train("--data", photos / "val") == "runs/val-3"
    assert list(contents(tmp_path / "runs/val")) == ["notes.txt"]


def test_replacing_a_named_model_says_first_what_goes(trained, training_flags):
    HybridCBM.from_pretrained(trained).rename_concept(0, "mine").save_pretrained("edited")
    again = succeeds("train", "--data", "edited", "--out", "edited")
    assert "go when it is replaced" not in again.err
    assert "mine" in HybridCBM.from_pretrained("edited").concepts.texts
    replaced = succeeds("train", *training_flags, "--out", "edited")
    assert "holds 1 of your edits and repairs, which go when it is replaced" in replaced.err


def test_the_list_of_skipped_files_replaces_only_its_like(training_flags, photos, tmp_path):
    data, listed = shutil.copytree(photos, tmp_path / "data"), tmp_path / "out" / "skipped.csv"
    touch(data / "train" / "001.Red_Disc", *(f"empty{number}.png" for number in range(25)))
    flags = [*training_flags, "--data", data, "--out", "out"]
    for _ in range(2):
        assert "lists all that was skipped" in succeeds("train", *flags).err
    assert listed.read_text().count("empty") >= 25
    listed.write_text("my own notes")
    assert succeeds("train", *flags).err.count(".png: it is empty") == 25
    assert listed.read_text() == "my own notes"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "path,label\na.jpg,cat\n"),
        ("LABELS.CSV", "picture,class\na.jpg,cat\n"),
        ("index.html", "<!doctype html><title>My page</title>"),
    ],
)
def test_explain_replaces_only_its_own_earlier_output(trained, photos, tmp_path, name, text):
    command = ["explain", trained, next(photos.rglob("*.png")), "--out", name]
    for _ in range(2):
        succeeds(*command)
    (tmp_path / name).write_text(text)
    assert f"{name} exists, and is not an earlier" in refusal(*command)
    assert (tmp_path / name).read_text() == text
