"""Sorting a pile into folders, and the pictures to label next."""

import csv
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import COLOURS, refusal, run_cli, save_textured, touch
from PIL import Image

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.data.readers.source import DataSource
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench import sorting


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    """Each colour has the same six file names. One picture is blank, and two files are none."""
    root = save_textured(tmp_path_factory.mktemp("pile"), COLOURS, 6, seed=5)
    Image.new("RGB", (128, 128), "white").save(root / "blank.png")
    (root / "=broken.jpg").write_bytes(b"no picture")
    (root / "film.mov").write_bytes(b"no picture either")
    return root


@pytest.fixture(scope="module")
def classifier(trained_with_regions):
    return HybridCBM.from_pretrained(trained_with_regions)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_picture_is_copied_once_and_listed(trained_with_regions, pile, tmp_path):
    before, out = contents(pile), tmp_path / "sorted"
    result = run_cli("sort", trained_with_regions, pile, pile / "blank.png", "--out", out)
    assert result.code == 0, result.err
    assert contents(pile) == before
    with (out / "sorted.csv").open(encoding="utf-8-sig") as file:
        rows = {Path(row["picture"]): row for row in csv.DictReader(file)}
    assert rows.keys() == before.keys()

    copied = {path: row for path, row in rows.items() if row["copy"]}
    assert len(copied) == len({path.name for path in out.rglob("*.png")}) == 19
    for path, row in copied.items():
        assert (out / row["copy"]).read_bytes() == before[path]
        folders = {"sure": row["class"], "unsure": "_unsure", "none of these": "_none of these"}
        assert Path(row["copy"]).parent.name == folders[row["status"]]
    assert sum(row["class"] == path.parent.name for path, row in copied.items()) >= 15
    blank = rows[pile / "blank.png"]
    assert (blank["status"], blank["class"], blank["probability"]) == ("none of these", "", "")
    assert rows[pile / "=broken.jpg"]["status"] == rows[pile / "film.mov"]["status"] == "unreadable"
    (first,) = [row for row in rows.values() if row["label_next"] == "1"]
    assert f"most:\n  {out / first['copy']}\n" in result.out


def test_the_needed_accuracy_decides_what_is_unsure(classifier, pile):
    chances = [each.probability for each in classifier.sort(pile) if each.probability]
    line = float(np.median(chances))
    careful = HybridCBM._of(replace(classifier._model, review_below=line))
    for each in careful.sort(pile):
        if each.probability:
            assert each.status == ("sure" if each.probability >= line else "unsure")


def test_python_sorts_zips_and_pictures_in_memory(classifier, pile, tmp_path):
    archive = shutil.make_archive(tmp_path / "red", "zip", pile / "red")
    in_memory = [Image.open(path) for path in sorted((pile / "blue").iterdir())[:2]]
    rows = classifier.sort([archive, *in_memory], tmp_path / "sorted")
    assert len({each.copy for each in rows if each.copy.is_file()}) == 8
    assert rows[0].copy.read_bytes() == (pile / "red" / "5-0.png").read_bytes()


def test_a_folder_that_holds_anything_is_left_alone(trained_with_regions, pile, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "mine.txt"):
        assert "replaces nothing" in refusal("sort", trained_with_regions, pile, "--out", out)
    assert contents(tmp_path) == {tmp_path / "mine.txt": b"mine"}


def test_a_pile_with_nothing_to_read_is_refused(trained_with_regions, pile, tmp_path):
    for name, cause in (("=broken.jpg", "no readable picture"), ("gone", "no file or folder")):
        assert cause in refusal("sort", trained_with_regions, pile / name, "--out", tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_full_disk_leaves_nothing_behind(classifier, pile, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(HybridCBMError, match="No space left"):
        classifier.sort(pile, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_killed_run_cannot_be_trained_on_and_can_be_repeated(
    trained_with_regions, pile, tmp_path
):
    words = ["sort", str(trained_with_regions), str(pile), "--out", str(tmp_path)]
    die = "os.utime = lambda *_, **__: os.kill(os.getpid(), 9)"
    code = f"import os, hybridcbm.cli, hybridcbm.classifier; {die}; hybridcbm.cli.main({words})"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert "did not finish" in refusal("train", "--data", tmp_path, "--dry-run")
    assert run_cli(*words).code == 0
    assert len(list(tmp_path.rglob("*.png"))) == 19


@pytest.mark.parametrize(
    "names",
    [
        ("../up", "AC/DC", "AC:DC"),
        ("Rose", "rose", "_unsure"),
        ("CON", ".", "é" * 300),
        ("test", "NA", "confirmed"),
    ],
)
def test_any_class_name_gets_a_folder_and_comes_back(classifier, textured_photos, tmp_path, names):
    model = classifier._model
    renamed = replace(model, data=replace(model.data, class_names=names, class_codes=names))
    rows = HybridCBM._of(renamed).sort(textured_photos, tmp_path / "sorted")
    assert {each.copy.parent.parent for each in rows} == {tmp_path / "sorted"}
    assert len({each.copy.parent.name.casefold() for each in rows}) == 3
    listing = DataSource([str(tmp_path / "sorted")]).read()
    assert Counter(listing.names[each.code] for each in listing.examples) == dict.fromkeys(
        names, 10
    )


@pytest.mark.slow
def test_training_learns_the_moves_and_tests_on_no_guess(
    classifier, trained_with_regions, pile, tmp_path
):
    out = tmp_path / "sorted"
    guesses = [each for each in classifier.sort(pile, out) if each.status == "sure"]
    moved, confirmed = guesses[:2]
    other = next(name for name in COLOURS if name != moved.class_name)
    shutil.move(moved.copy, out / other)
    shutil.move(confirmed.copy, confirmed.copy.parent / "confirmed")
    result = run_cli(
        "train", "--from", trained_with_regions, "--data", out, "--out", tmp_path / "m"
    )
    assert result.code == 0, result.err

    model = HybridCBM.from_pretrained(tmp_path / "m")
    assert model.class_names == classifier.class_names
    assert model.evaluate()["pictures"] == 30 + 2
    assert model.sort([moved.picture])[0].class_name == other
    assert moved.picture not in model.to_label_next(pile, 100)
    assert " of 2 " in run_cli("evaluate", trained_with_regions, "--data", out).out


@pytest.mark.slow
def test_class_names_alone_are_enough_to_start(tiny_encoder, pile, tmp_path):
    first, out = tmp_path / "first", tmp_path / "sorted"
    flags = "--classes", "red,green,blue", "--backbone", tiny_encoder, "--per-class", 4
    assert run_cli("train", *flags, "--out", first).code == 0
    rows = HybridCBM.from_pretrained(first).sort(pile, out)
    asked = [each for each in rows if each.label_next]
    assert {each.picture.parent.name for each in asked} == set(COLOURS)
    for each in asked:
        shutil.move(each.copy, out / each.picture.parent.name / "confirmed")
    result = run_cli("train", "--from", first, "--data", out, "--out", tmp_path / "second")
    assert result.code == 0, result.err
    model = load_model(tmp_path / "second")
    assert model.data.class_names == ("red", "green", "blue")
    assert model.has_regions and model.bank.is_dynamic.any()
    assert model.data.splits["train"].is_confirmed.sum() == len(asked)


def test_the_list_to_label_has_no_known_blank_or_repeated_picture(
    classifier, pile, textured_photos, tmp_path
):
    shutil.copytree(pile / "red", tmp_path / "again")
    chosen = classifier.to_label_next([pile, textured_photos, tmp_path], 100)
    assert 15 <= len(chosen) == len({path.read_bytes() for path in chosen})
    assert all(path.name.startswith("5-") for path in chosen)
    assert classifier.to_label_next(textured_photos) == []


def test_the_list_is_varied_though_most_of_the_pile_is_one_picture(model, data):
    test = data.splits["test"]
    noise = 0.01 * np.random.default_rng(0).standard_normal((40, data.space.width))
    most_doubtful = np.sort(model.logits(test))[:, -1].argmin()
    vectors = np.concatenate([test.vectors[most_doubtful] + noise, test.vectors[::8]])
    names, anything = list(map(str, range(len(vectors)))), replace(model.scope, least_to_mean=-1)
    ids, logits = np.arange(len(vectors)), model.logits(vectors)
    pile = sorting.Pile(replace(model, scope=anything), names, ids, vectors, logits)
    assert sum(at < 40 for at in sorting.to_label_next(pile, 6)) == 1


def test_a_sort_that_is_killed_in_its_last_moves_is_finished_by_the_next(
    classifier, pile, tmp_path, monkeypatch
):
    rename, out = Path.rename, tmp_path / "out"

    def fatal(path, target):
        if target.name == "green":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", fatal)
        classifier.sort(pile, out)
    with pytest.raises(HybridCBMError, match="same sort again"):
        DataSource([str(out)]).read()
    assert all(row.copy.is_file() for row in classifier.sort(pile, out) if row.copy)
    assert DataSource([str(out)]).read().examples


def test_raw_files_and_films_are_listed_and_a_recycle_bin_is_skipped(tmp_path):
    touch(tmp_path, "a.jpg", "a.CR2", "a.MOV", "a.jpg.json", "#recycle/b.jpg", "@Recycle/c.jpg")
    pictures, others = sorting.pictures_under([tmp_path])
    assert pictures == [tmp_path / "a.jpg"]
    assert [Path(each.file).name for each in others] == ["a.CR2", "a.MOV"]


def test_equal_names_are_numbered_without_trying_each_number_again(monkeypatch):
    tried = []
    monkeypatch.setattr(sorting, "caseless", lambda name: tried.append(name) or name.lower())
    taken = sorting._Names()
    assert [taken.unused("a", ".jpg") for _ in range(500)][-1] == "a (500).jpg"
    assert len(tried) < 5 * 500
