"""Class folders and zips, and how they are split."""

import zipfile

import numpy as np
import pytest
from helpers import refusal, run_cli, touch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hybridcbm import HybridCBMError, limits
from hybridcbm.data.readers import trees
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.splits import draw_splits
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.language.classes import shown_names


def zipped(path, *names, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name in names:
            archive.writestr(name, b"" if name.endswith("/") else b"x" * 100)
    return path


@pytest.fixture(params=["folder", "zip"])
def read(request, tmp_path):
    def reading(*names, **options):
        if request.param == "zip":
            return DataSource([str(zipped(tmp_path / "data.zip", *names))], **options).read()
        touch(tmp_path, *names)
        return DataSource([str(tmp_path)], **options).read()

    return reading


def found(listing):
    names = dict(zip(listing.codes(), shown_names(classes_of(listing, None)), strict=True))
    return sorted((each.split or "", names[each.code]) for each in listing.examples)


def test_litter_and_a_wrapping_folder_are_passed_over(read, caplog):
    litter = ["__MACOSX/shop/cat/._1.jpg", "shop/.DS_Store", "shop/cat/Thumbs.db"]
    litter += ["shop/.ipynb_checkpoints/1.png", "shop/cat/.ipynb_checkpoints/1.png", "shop/bee/"]
    listing = read("shop/cat/1.JPG", "shop/Äpfel/1.heic", "shop/cat/a.pdf", "shop/x.png", *litter)
    assert found(listing) == [("", "cat"), ("", "Äpfel")]
    causes = [cause for _, cause in listing.skipped]
    assert causes == ["it is not in a class folder", "it is not a picture"]
    assert "bee: it has no pictures" in caplog.text


def test_the_innermost_folder_is_the_class(read):
    listing = read("Fruit/Apple/Red/1.jpg", "Fruit/Kiwi/1.jpg", "Veg/Pepper/Green/1.jpg")
    assert found(listing) == [("", "Green"), ("", "Kiwi"), ("", "Red")]


BY_MONTH = [f"{fruit}/{month}/1.jpg" for fruit in ("Banana", "Kiwi") for month in ("May", "June")]


@pytest.mark.parametrize(
    "names",
    [
        BY_MONTH,
        [f"{split}/{name}" for split in ("train", "test") for name in BY_MONTH],
        ["Banana/May/1.jpg", "Banana/June/1.jpg", "Kiwi/JUNE/1.jpg", "Kiwi/July/1.jpg"],
        ["Banana/2024-05-01/1.jpg", "Banana/2024-05-02/1.jpg", "Kiwi/2024-06-11/1.jpg"],
        ["Banana/batch1/1.jpg", "Banana/batch2/1.jpg", "Kiwi/batch3/1.jpg"],
    ],
)
def test_innermost_names_that_recur_are_asked_about(read, names):
    readings = "level 1 gives 'Banana', 'Kiwi'; --class-level 2 gives .*; --class-level all"
    with pytest.raises(HybridCBMError, match=readings):
        read(*names)
    assert {name for _, name in found(read(*names, class_level=1))} == {"Banana", "Kiwi"}


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (1, ["Banana", "Banana", "Kiwi", "Kiwi", "Lime"]),
        (2, ["June", "June", "Lime", "May", "May"]),
        ("all", ["June (Banana)", "June (Kiwi)", "Lime", "May (Banana)", "May (Kiwi)"]),
    ],
)
def test_the_class_level_chooses_the_reading(read, level, expected):
    assert [name for _, name in found(read(*BY_MONTH, "Lime/1.jpg", class_level=level))] == expected


def test_split_folders_are_no_level_and_a_split_may_have_one_class(read):
    names = [f"train/{name}" for name in BY_MONTH] + [f"test/{name}" for name in BY_MONTH[:2]]
    assert set(found(read(*names, class_level=1))) == {
        ("train", "Banana"),
        ("train", "Kiwi"),
        ("test", "Banana"),
    }


def test_a_zips_top_folder_is_no_level(tmp_path):
    path = zipped(tmp_path / "shop.zip", *(f"shop/{name}" for name in BY_MONTH))
    assert DataSource([str(path)], class_level=1).read().codes() == ["Banana", "Kiwi"]


def test_a_level_that_is_not_there_is_refused(read):
    with pytest.raises(HybridCBMError, match="no class folders at level 3"):
        read(*BY_MONTH, class_level=3)


def test_the_class_level_is_a_flag(tmp_path):
    for number, name in enumerate(BY_MONTH):
        touch(tmp_path, name)
        Image.new("L", (8, 8), 50 * number).save(tmp_path / name)
    assert "2 classes" in run_cli("train", "--data", tmp_path, "--class-level", 1, "--dry-run").out
    (tmp_path / "l.csv").write_text("Kiwi/May/1.jpg,kiwi")
    flags = ["--data", tmp_path / "l.csv", "--class-level", "all", "--dry-run"]
    assert "goes with folders and zips" in refusal("train", *flags)


@pytest.mark.parametrize(
    "names",
    [
        ["Train/a/1.jpg", "Train/b/1.jpg", "valid/B/1.jpg"],
        ["a/train/1.jpg", "b/train/1.jpg", "b/val/1.jpg"],
        ["x/train/a/images/1.jpg", "x/train/b/images/1.jpg", "x/val/b/images/1.jpg"],
    ],
)
def test_split_folders(read, names):
    assert found(read(*names)) == [("train", "a"), ("train", "b"), ("val", "b")]


def test_a_class_may_be_called_train(read):
    assert found(read("bus/1.png", "train/1.png")) == [("", "bus"), ("", "train")]


def test_a_zip_is_never_unpacked_and_stray_names_are_listed(tmp_path):
    path = zipped(tmp_path / "z.zip", "a/1.png", "../b/1.png", "/c/1.png", "C:\\d\\1.png")
    listing = DataSource([str(path)]).read()
    assert found(listing) == [("", "a")]
    assert {cause for _, cause in listing.skipped} == {"its name points outside the zip"}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("owner", "limit", "cause"),
    [
        (limits, "ZIP_FILES", "3 files, and the limit is 2"),
        (limits, "ZIP_BYTES", "300 bytes when unpacked"),
        (trees._ZipSource, "longest_read", "more files than the limit"),
    ],
)
def test_a_zip_past_a_limit_is_refused_unread(tmp_path, monkeypatch, owner, limit, cause):
    path = zipped(tmp_path / "z.zip", "a/1.png", "a/2.png", "b/1.png")
    monkeypatch.setattr(owner, limit, 100 if limit == "longest_read" else 2)
    with pytest.raises(HybridCBMError, match=rf"z\.zip.*{cause}"):
        DataSource([str(path)]).read()


def test_bad_zips_are_named(tmp_path):
    path = zipped(tmp_path / "z.zip", "a/1.png", compression=zipfile.ZIP_BZIP2)
    with pytest.raises(HybridCBMError, match="unusual compression"):
        DataSource([str(path)]).read()
    whole = zipped(path, "a/1.png").read_bytes()
    path.write_bytes(whole.replace(b"xxxx", b"yyyy"))
    with pytest.raises(HybridCBMError, match=r"1\.png: the zip is damaged"):
        load_picture(DataSource([str(path)]).read().examples[0].picture)
    path.write_bytes(whole[:-30])
    with pytest.raises(HybridCBMError, match=r"Cannot read the zip .*z\.zip"):
        DataSource([str(path)]).read()


def drawn(labels, groups, seed=0):
    sides, may_move = np.full(len(labels), "train", object), np.ones(len(labels), bool)
    return draw_splits(sides, np.array(labels), np.array(groups), may_move, ["val", "test"], seed)


def test_made_splits_are_stratified_seeded_and_blind_to_order():
    labels, groups = np.repeat([0, 1, 2], [40, 20, 2]), np.arange(62)
    sides = drawn(labels, groups)
    for split in ("val", "test"):
        assert np.bincount(labels[sides == split], minlength=3).tolist() == [6, 3, 0]
    assert (drawn(labels[::-1], groups[::-1])[::-1] == sides).all()
    assert (drawn(labels, groups, seed=1) != sides).any()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 15)), min_size=1))
def test_a_group_stays_on_one_side(rows):
    labels, groups = zip(*rows, strict=True)
    sides = drawn(labels, groups)
    assert len(set(zip(groups, sides, strict=True))) == len(set(groups))
    assert set(np.array(labels)[sides == "train"]) == set(labels)
