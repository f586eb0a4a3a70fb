"""Label files, parquet files and Hub data sets."""

import json

import datasets
import pytest
from helpers import touch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from saving import HABITS, save_table

from hybridcbm import HybridCBMError
from hybridcbm.data.readers.listing import Columns
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.pictures import load_picture

FILES = ["img/a 1.jpg", "img/b,2.png", "img/c3.JPG", "img/d4.jpg"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    touch(folder := tmp_path_factory.mktemp("labels"), *FILES, "cat/1.jpg", "dog/2.jpg")
    return folder


def read(root, content, name="l.csv", **columns):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return DataSource([str(root / name)], columns=Columns(**columns)).read()


def pairs(listing):
    return [
        (each.picture.name, listing.names.get(each.code, each.code)) for each in listing.examples
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    labels=st.lists(
        st.sampled_from(["7", "sea lion", "F/A-18", "a, b", "=é"]), min_size=4, max_size=4
    ),
    order=st.permutations(range(4)),
    habits=HABITS,
)
def test_a_table_reads_alike_however_it_was_saved(root, labels, order, habits):
    rows = [(FILES[at], labels[at]) for at in order]
    listing = DataSource([str(save_table(root / "p.csv", ["path", "label"], rows, habits))]).read()
    assert pairs(listing) == [(file[4:], label) for file, label in zip(FILES, labels, strict=True)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("lesion_id,image_id,dx,age\nL1,c3,cat,\nL2,d4,dog,5", "l.csv"),
        ("class,label,path\ncat,0,/kaggle/input/x/c3.jpg\ndog,1.0,C:\\x\\img\\d4.jpg", "l.csv"),
        ("My pictures\nimg/c3.JPG cat\nimg/d4.jpg dog", "l.txt"),
        ("path label\nimg/c3 cat\nimg/d4 dog", "l.txt"),
        ("img/c3.JPG, 0, cat\nimg/d4.jpg, 1, dog", "l.txt"),
        ("Bild;Tier\nc3;cat\nd4;dog", "l.csv"),
        ("file,kind\nc3,cat\nd4,dog\nfile,kind\nd4,DOG", "l.csv"),
        (json.dumps({"cat": ["img/c3"], "dog": ["img/d4"]}), "l.json"),
        (json.dumps({"train": [["img/c3.JPG", 0, "cat"]], "test": [["d4", 1, "dog"]]}), "l.json"),
    ],
)
def test_the_usual_layouts(root, content, name):
    assert pairs(read(root, content, name)) == [("c3.JPG", "cat"), ("d4.jpg", "dog")]


@pytest.mark.parametrize("content", ["cat/1\ndog/2", "1 cat/1.jpg\n2 dog/2.jpg"])
def test_bare_paths_take_their_folder_as_the_class(root, content):
    assert pairs(read(root, content, "l.txt")) == [("1.jpg", "cat"), ("2.jpg", "dog")]


@pytest.mark.parametrize(
    "content",
    [
        "img/c3.JPG,photo\nimg/d4.jpg,drawing",
        "Export\nimg/c3.JPG\tphoto\nimg/d4.jpg\tdrawing",
        "photo,img/c3.JPG\ndrawing,img/d4.jpg",
        "c3,photo\nd4,drawing",
        "img/c3.JPG photo\nimg/d4.jpg drawing",
    ],
)
def test_a_row_that_names_a_picture_is_no_header(root, content):
    assert pairs(read(root, content)) == [("c3.JPG", "photo"), ("d4.jpg", "drawing")]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("img/c3.JPG,1,2,30,40,photo\nimg/d4.jpg,5,6,70,80,dog", "6"),
        ("img/c3.JPG, photo, 4\nimg/d4.jpg, dog, 4", "2"),
        ("img/c3.JPG;photo;set\nimg/d4.jpg;dog;set", "2"),
    ],
)
def test_several_columns_with_no_header_are_asked_about(root, content, column):
    with pytest.raises(HybridCBMError, match="--label-column"):
        read(root, content)
    assert pairs(read(root, content, label=column)) == [("c3.JPG", "photo"), ("d4.jpg", "dog")]


def test_columns_groups_and_splits_can_be_chosen(root):
    content = "Tier,Bild,Hof,Split\ncat,c3,A,Training\ndog,d4,,valid"
    listing = read(root, content, path="bild", label="1", group="Hof")
    assert [each[1:4] for each in listing.examples] == [("cat", "train", "a"), ("dog", "val", None)]


def test_several_files_are_splits_by_their_names(root):
    (root / "trainlist01.txt").write_text("img/c3.JPG 1")
    (root / "my_test.txt").write_text("img/d4.jpg 2")
    listing = DataSource([str(root / "my_test.txt"), str(root / "trainlist01.txt")]).read()
    assert [each.split for each in listing.examples] == ["train", "test"]


def test_missing_pictures_and_labels_are_listed_and_none_stands_in(root):
    listing = read(root, "path,label\ndog/1.jpg,dog\nc3,\nd4,cat")
    assert pairs(listing) == [("d4.jpg", "cat")]
    assert [cause for _, cause in listing.skipped] == [
        "there is no picture 'dog/1.jpg'",
        "it has no class",
    ]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("path,colour,size\nc3,red,S\nd4,red,M", "l.csv", "'colour', 'size'.*--label-column"),
        ("path,label,split\nc3,cat,train\nd4,cat,later", "l.csv", "line 3: the split 'later'"),
        ("c3 frilly\nd4 blotchy frilly", "l.txt", "line 2.*one class or several"),
        ("path,label\nnone.jpg,cat", "l.csv", "--pictures"),
        (b"path,label\nc3,caf\xe9", "l.csv", "UTF-8"),
        ("[1]", "l.json", "by class"),
        ("", "l.csv", "no pictures"),
    ],
)
def test_an_ambiguous_file_is_named_with_its_fault(root, content, name, cause):
    with pytest.raises(HybridCBMError, match=f"{name}.*{cause}"):
        read(root, content, name)


def table(colours):
    names = ["green", "red", "unused"]
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=names))
    rows = {"img": [Image.new("RGB", (4, 4), c) for c in colours], "label": colours}
    return datasets.Dataset.from_dict(rows, features)


def seen(listing):
    return sorted(
        (each.split, listing.names[each.code], load_picture(each.picture).getpixel((0, 0)))
        for each in listing.examples
    )


def test_parquet_files_and_a_hub_id_hold_their_pictures(tmp_path, monkeypatch):
    parts = {"train": table(["red", "green"]), "validation": table(["red"])}
    for split, part in parts.items():
        part.to_parquet(tmp_path / f"{split}-00000-of-00001.parquet")
    red, green = ("red", (255, 0, 0)), ("green", (0, 128, 0))
    expected = [("train", *green), ("train", *red), ("val", *red)]
    assert seen(DataSource([str(tmp_path)]).read()) == expected
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: {("a-b/c", "x"): parts}[name])
    assert seen(DataSource(["a-b/c:x"]).read()) == expected
    (tmp_path / "bad.parquet").write_bytes(b"PAR1")
    with pytest.raises(HybridCBMError, match=r"bad\.parquet as parquet"):
        DataSource([str(tmp_path / "bad.parquet")]).read()
