"""Nothing is replaced that the user did not name."""

import shutil
from pathlib import Path

import pytest
from helpers import contents, refusal, run_cli, succeeds, touch
from PIL import Image

from hybridcbm import HybridCBM
from hybridcbm.runtime import formats
from hybridcbm.store.checkpoint import load_model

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


def test_no_command_replaces_a_model_whose_edits_would_be_lost(trained, training_flags, tmp_path):
    edit = ["edit", trained, "--rename", 0, "mine", "--out", "edited"]
    for _ in range(2):  # The second run loses nothing.
        succeeds(*edit)
    succeeds("train", "--data", "edited", "--out", "edited")
    before = contents(tmp_path / "edited")
    for words in (
        ["train", *training_flags],
        ["train", "--data", trained],
        ["edit", trained, "--rename", 1, "other"],
        ["audit", trained, "--needed-accuracy", 0.9],
    ):
        assert "edits of yours that would be lost" in refusal(*words, "--out", "edited")
    assert contents(tmp_path / "edited") == before
    assert "mine" in HybridCBM.from_pretrained("edited").concepts.texts


def test_files_with_the_names_of_ours_stay(train, training_flags, tmp_path):
    touch(tmp_path, "a/", "b/")
    for name in ("a/resume.json", "b/hybridcbm.json"):
        (tmp_path / name).write_text('{"name": "mine"}')
    train("--out", "a")
    assert "is left as it is" in refusal("train", *training_flags, "--out", "b")
    for name in ("a/resume.json", "b/hybridcbm.json"):
        assert (tmp_path / name).read_text() == '{"name": "mine"}'


def test_a_model_is_not_saved_among_its_pictures(training_flags, trained, photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "d")
    words = ["train", *training_flags, "--data", "d", "--out"]
    assert "a folder of its own" in refusal(*words, "./d/")
    shutil.copytree(trained, tmp_path / "d", dirs_exist_ok=True)
    assert "both a model and folders of pictures" in refusal(*words, "other")


def test_a_model_saved_over_another_leaves_none_of_its_paths(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    HybridCBM.from_pretrained("cifar10").save_pretrained(folder)
    assert not any("local" in name for name in contents(folder))


@pytest.mark.parametrize("is_after", [False, True])
def test_a_kill_beside_the_manifests_rename_loses_no_path(
    trained, textured_photos, tmp_path, monkeypatch, is_after
):
    folder, commit = shutil.copytree(trained, tmp_path / "model"), formats.commit

    def fatal(partial, path):
        if is_after or path.name != "hybridcbm.json":
            commit(partial, path)
        if path.name == "hybridcbm.json":
            raise SystemExit(9)

    monkeypatch.setattr(formats, "commit", fatal)
    assert run_cli("train", "--from", folder, "--data", textured_photos, "--out", folder).code == 9
    train = load_model(folder).data.splits["train"]
    assert (len(train) > 21) == is_after and all(Path(file).is_file() for file in train.files)


def test_shots_all_undoes_a_models_shots(train):
    succeeds("train", "--data", train("--shots", 2), "--shots", "all", "--out", "all")
    assert HybridCBM.from_pretrained("all").config.shots is None


def test_a_file_whose_content_changed_counts_as_gone(region_flags, textured_photos, tmp_path):
    data = shutil.copytree(textured_photos, tmp_path / "data")
    succeeds("train", *region_flags, "--data", data, "--out", "model")
    model = HybridCBM.from_pretrained("model")
    assert model.crops(0)
    for path in data.glob("*/*"):
        Image.new("RGB", (128, 128), "yellow").save(path)
    assert model.crops(0) == model.to_ask_about(0) == []
    assert "not on this machine" in model.audit()["verdict"]["not_checked"][0]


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
    for mine in ((tmp_path / name).read_text() + "checked by me\n", text):
        (tmp_path / name).write_text(mine)
        assert f"{name} is not an earlier" in refusal(*command)
        assert (tmp_path / name).read_text() == mine
