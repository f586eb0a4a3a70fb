"""Splits and labels as people really have them. Each is understood, or questioned."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import succeeds, touch
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridcbm import Config, HybridCBMError
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.folders import split_in
from hybridcbm.data.readers.source import DataSource
from hybridcbm.language.classes import match
from hybridcbm.method.data import SPLITS


def read(*data, classes=None, **options):
    listing = DataSource(list(map(str, data)), classes=classes, **options).read()
    return Dataset.of(listing, classes_of(listing, classes), Config())


def found(dataset):
    names = {each.code: each.name for each in dataset.classes}
    return Counter((each.split, names[each.code]) for each in dataset.listing.examples)


def pictures(root, *names):
    """Each with bytes of its own."""
    touch(root, *names)
    for name in names:
        (root / name).write_text(name, errors="replace")
    return root


def table(root, text, name="labels.csv"):
    pictures(root, *(f"{n}.jpg" for n in range(1, 7)))
    (root / name).write_text(text, encoding="utf-8")
    return root / name


def labelled(root, labels, **options):
    rows = "".join(f"{n}.jpg,{label}\n" for n, label in enumerate(labels, 1))
    return read(table(root, f"path,label\n{rows}"), **options)


def names(dataset):
    return [each.name for each in dataset.classes]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        *[(name, "train") for name in ("training_set", "seg_train", "Train2017", "trainval")],
        *[(name, "test") for name in ("TEST", "testImages", "testset", "PublicTest", "hold-out")],
        *[
            (name, "val")
            for name in ("is_valid", "02 Validation data", "devset", "\uff56\uff41\uff4c")
        ],
        *[(name, None) for name in ("contest", "latest", "strain", "valley", "train_test_split")],
    ],
)
def test_a_splits_name_is_known_whatever_surrounds_it(name, split):
    assert split_in(name) == split


SPLIT_NAMES = st.sampled_from(
    [
        ("train", "val", "test"),
        ("training_set", "validation_set", "test_set"),
        ("seg_train", "seg_valid", "seg_test"),
        ("Train2017", "Val2017", "Test2017"),
        ("TRAINING", "DEV", "Testing Images"),
        ("shoptrain", "shopval", "shoptest"),
    ]
)
LABELS = ["A+", "A-", "1.5 mm", "15 mm", "10 mm bolt", "train", "test tube", "Äpfel", "007", "7"]


def layouts(root, rows):
    """Writes `rows` of (split, label, file) in each layout, and yields its `--data`."""

    def folder(title, path_of):
        return pictures(root / title, *(path_of(*row) for row in rows))

    def per_split(at, name_of, lines_of):
        paths = []
        for split in dict.fromkeys(row[0] for row in rows):
            paths.append(at / name_of(split))
            own = [row[1:] for row in rows if row[0] == split]
            paths[-1].write_text("\n".join(lines_of(own)), encoding="utf-8")
        return paths

    def csv(own):
        return ["file;label", *(f"{file};{label}" for label, file in own)]

    above = folder("above", lambda split, label, file: f"{split}/{label}/{file}")
    yield [above]
    yield sorted(above.iterdir())
    yield [shutil.make_archive(root / "above", "zip", root, "above")]
    (above / "all.csv").write_text("\n".join(csv((k, f"{s}/{k}/{f}") for s, k, f in rows)))
    yield [above / "all.csv"]
    yield [folder("below", lambda split, label, file: f"{label}/{split}/{file}")]
    yield [folder("twice", lambda split, label, file: f"{split}/{split}/{label}/{file}")]

    flat = folder("flat", lambda split, label, file: f"{split}/{file}")
    yield per_split(flat, lambda split: f"{split}/labels.csv", csv)
    yield [flat]
    hub = folder("hub", lambda split, label, file: f"{split}/{file}")
    per_split(
        hub,
        lambda s: f"{s}/metadata.jsonl",
        lambda own: [json.dumps({"file_name": f, "label": k}) for k, f in own],
    )
    yield [hub]
    roboflow = folder("roboflow", lambda split, label, file: f"{split}/{file}")
    labels = sorted({row[1] for row in rows})

    def one_hot(own):
        yield ", ".join(["filename", *labels, "Unlabeled"])
        for label, file in own:
            yield ", ".join([file, *(str(int(label == each)) for each in labels), "0"])

    per_split(roboflow, lambda split: f"{split}/_classes.csv", one_hot)
    yield [shutil.make_archive(roboflow, "zip", roboflow)]

    loose = folder("loose", lambda split, label, file: file)
    yield per_split(loose, lambda split: f"{split}.csv", csv)
    (loose / "one.tsv").write_text("\n".join(["part\tclass\timage", *map("\t".join, rows)]))
    yield [loose / "one.tsv"]
    tasks = [task(f"/data/upload/3/0a1b2c3d-{f}", [k], split=s) for s, k, f in rows]
    (loose / "export.json").write_text(json.dumps(tasks))
    yield [loose / "export.json"]


def task(image, *annotations, **data):
    def annotation(choices):
        result = {"from_name": "kind", "type": "choices", "value": {"choices": choices}}
        return {"result": [result], "was_cancelled": choices == ["skipped"]}

    return {
        "id": 1,
        "data": {"image": image, **data},
        "annotations": list(map(annotation, annotations)),
    }


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(SPLIT_NAMES, st.lists(st.sampled_from(LABELS), min_size=2, max_size=4, unique=True))
def test_every_layout_gives_the_same_classes_and_splits(tmp_path_factory, splits, labels):
    counts = {
        (split, label): n for split, n in zip(SPLITS, (3, 1, 2), strict=True) for label in labels
    }
    rows = [(splits[SPLITS.index(split)], label) for split, label in Counter(counts).elements()]
    rows = [(*row, f"p{number}.jpg") for number, row in enumerate(rows)]
    for data in layouts(tmp_path_factory.mktemp("layouts"), rows):
        assert found(read(*data)) == counts, data


def test_flat_split_folders_are_never_classes(tmp_path):
    pictures(tmp_path, "train/1.jpg", "train/2.jpg", "test/1.jpg")
    with pytest.raises(HybridCBMError, match="not in a class folder"):
        read(tmp_path)
    (tmp_path / "train.csv").write_text("id,breed\n1,cat\n2,dog")
    (tmp_path / "sample_submission.csv").write_text("id,breed\n1,dog")
    (tmp_path / "test.csv").write_text("id,breed\n1,dog")
    assert found(read(tmp_path)) == {("train", "cat"): 1, ("train", "dog"): 1, ("test", "dog"): 1}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("cat dog test", {(None, "cat"), (None, "dog")}),
        ("cat dog final_test/cat", {(None, "cat"), (None, "dog"), ("test", "cat")}),
        ("train/cat train/dog spare/cat", {("train", "cat"), ("train", "dog")}),
        ("train test_tube", {(None, "train"), (None, "test tube")}),
        ("valid invalid", {(None, "valid"), (None, "invalid")}),
        ("train/steam car/van bike/bmx", {(None, "steam"), (None, "van"), (None, "bmx")}),
        ("cat/train dog/train", {("train", "cat"), ("train", "dog")}),
        ("cat dog _unlabeled", {(None, "cat"), (None, "dog")}),
    ],
)
def test_a_folder_is_a_split_only_where_it_acts_as_one(tmp_path, folders, expected):
    pictures(tmp_path, *(f"{folder}/1.jpg" for folder in folders.split()))
    assert set(found(read(tmp_path))) == expected


@pytest.mark.parametrize(
    ("heading", "values", "held_out"),
    [
        ("is_valid", "False False True", "val"),
        ("Is Test", "0 0 1", "test"),
        ("is_training_image", "yes yes no", "test"),
        ("Usage", "Training Training PublicTest", "test"),
        ("whatever", "train train valid", "val"),
    ],
)
def test_a_split_column_is_known_by_its_heading_or_its_values(tmp_path, heading, values, held_out):
    rows = "1.jpg,cat,{}\n2.jpg,dog,{}\n3.jpg,dog,{}".format(*values.split())
    dataset = read(table(tmp_path, f"fname,animal,{heading}\n{rows}"))
    assert found(dataset) == {("train", "cat"): 1, ("train", "dog"): 1, (held_out, "dog"): 1}
    assert f"from the column {heading!r}" in dataset.summary[1]


def test_a_split_column_that_cannot_be_read_is_never_dropped_silently(tmp_path, caplog):
    with pytest.raises(HybridCBMError, match=r"line 2: the split '0' is not .* column 'split'"):
        read(table(tmp_path, "path,label,split\n1.jpg,cat,0\n2.jpg,dog,2"))
    read(table(tmp_path, "path,label,fold\n1.jpg,cat,0\n2.jpg,dog,2"))
    assert "'fold' is not used as the split" in caplog.text
    with pytest.raises(HybridCBMError, match="the names of splits"):
        labelled(tmp_path, ["train", "test"])


def test_a_class_called_train_in_a_column_of_its_own_is_no_split(tmp_path):
    rows = "file,person,train,is_test\n1.jpg,1,1,0\n2.jpg,1,0,0\n3.jpg,0,1,1"
    expected = {("train", "person"): 2, ("train", "train"): 1, ("test", "train"): 1}
    assert found(read(table(tmp_path, rows))) == expected


def test_a_row_of_totals_changes_no_column(tmp_path):
    dataset = read(table(tmp_path, "file,cat,dog\n1.jpg,1,0\n2.jpg,0,1\n3.jpg,0,1\nTotal,1,2"))
    assert found(dataset) == {(None, "cat"): 1, (None, "dog"): 2}


def test_pictures_named_for_their_split(tmp_path):
    pictures(tmp_path, "cat/train_1.jpg", "dog/train_1.jpg", "dog/test_1.jpg")
    assert found(read(tmp_path))["test", "dog"] == 1


def test_minus_one_is_a_class_unless_it_stands_for_no_label(tmp_path):
    assert names(labelled(tmp_path, [1, -1])) == ["-1", "1"]
    assert names(labelled(tmp_path, [1, -1], classes="bad,good")) == ["bad", "good"]
    assert names(labelled(tmp_path, [0, 1, -1])) == ["0", "1"]
    assert names(labelled(tmp_path, [0, 1, -1], classes="a,b,c")) == ["a", "b", "c"]
    (tmp_path / "c.txt").write_text("1: good\n-1: bad\n0: fair")
    dataset = labelled(tmp_path, [0, 1, -1], classes=str(tmp_path / "c.txt"))
    assert names(dataset) == ["bad", "fair", "good"]


@pytest.mark.parametrize("label", ["NA", "N/A", "NULL", "n.a.", "<NA>", "Unlabelled", "?", "Skip"])
def test_a_placeholder_is_no_class_unless_it_is_named(tmp_path, label):
    dataset = labelled(tmp_path, ["cat", "dog", label])
    assert names(dataset) == ["cat", "dog"]
    assert f"{label!r} is no class" in dataset.listing.skipped[0].cause
    assert label in names(labelled(tmp_path, ["cat", "dog", label], classes=f"cat,dog,{label}"))


def test_label_studios_exports(tmp_path):
    tasks = [
        task("/data/local-files/?d=my%20shop/1.jpg", ["cat"], ["cat"]),
        task("https://example.org/2.jpg", ["dog"], ["skipped"]),
        task("/data/upload/1/3.jpg"),
    ]
    dataset = read(table(tmp_path, json.dumps(tasks), "full.json"))
    assert names(dataset) == ["cat", "dog"]
    assert "has no class" in dataset.listing.skipped[0].cause
    with pytest.raises(HybridCBMError, match="entry 1: the picture is both 'cat' and 'dog'"):
        read(table(tmp_path, json.dumps([task("1.jpg", ["cat"], ["dog"])]), "full.json"))
    extras = {"annotator": 1, "annotation_id": 4, "created_at": "today", "lead_time": 1.5}
    brief = [{"image": f"{n}.jpg", "id": n, "kind": k, **extras} for n, k in ((1, "a"), (2, "b"))]
    assert names(read(table(tmp_path, json.dumps(brief), "min.json"))) == ["a", "b"]


@pytest.mark.parametrize(
    "listed", ["['no', 'sea lion']", "\n- no\n- sea lion", "\n  1: sea lion\n  0: no"]
)
def test_a_data_yaml_names_the_classes(tmp_path, listed):
    pictures(tmp_path, "train/0/1.jpg", "train/1/1.jpg")
    (path := tmp_path / "data.yaml").write_text(f"train: ../train\nnc: 2\nnames: {listed}\n")
    for dataset in (read(tmp_path / "train", classes=str(path)), read(tmp_path), read(path)):
        assert names(dataset) == ["no", "sea lion"]


@pytest.mark.parametrize("form", ["path,label\n{},cat\n{},dog\n{},dog", "{} cat\n{} dog\n{} dog"])
def test_a_files_spaces_are_kept(tmp_path, form):
    files = ["a  b.jpg", "a b.jpg", "Shot 9.41\u202fAM.png"]
    dataset = read(table(pictures(tmp_path, *files), form.format(*files)))
    assert {Path(e.picture).name: e.code for e in dataset.listing.examples} == dict(
        zip(files, ["cat", "dog", "dog"], strict=True)
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("20 cent", "50 cent"),
        ("20_cent", "50_cent"),
        ("A+", "A-"),
        ("-1", "1"),
        ("1.5", "15"),
        ("7 up", "up"),
    ],
)
def test_names_that_differ_in_a_digit_or_a_sign_never_match(one, other):
    assert match(one, ["zebra", other], "here") is None
    assert match(other, ["zebra", one], "here") is None


def test_numbers_that_belong_to_a_name_are_kept(tmp_path):
    expected = ["10 mm bolt", "12 mm nut"]
    assert names(read(pictures(tmp_path / "a", "10_mm_bolt/1.jpg", "12_mm_nut/1.jpg"))) == expected
    (tmp_path / "c.txt").write_text("\n".join(expected))
    assert names(labelled(tmp_path, [0, 1], classes=str(tmp_path / "c.txt"))) == expected


def test_odd_structures_are_said_before_training(tmp_path, caplog):
    files = [f"{batch}/{name}/{n}.jpg" for batch in "ab" for name in ("cat", "dog") for n in (1, 2)]
    pictures(tmp_path, *files, "a/cat/old/3.jpg", *(f"a/dog/x{n}.jpg" for n in range(20)))
    (tmp_path / "labels.csv").write_text("path,label\na/cat/1.jpg,x\na/dog/1.jpg,y")
    with pytest.raises(HybridCBMError, match="--class-level 2 gives 'cat', 'dog'"):
        read(tmp_path)
    dataset = read(tmp_path, class_level="all")
    assert "alone in a folder inside the class 'a/cat'" in dataset.listing.skipped[0].cause
    assert "2 class names occur twice" in caplog.text
    assert "labels.csv lists pictures, but is not used" in caplog.text
    assert "--balanced" in str([vars(record).get("advice") for record in caplog.records])


@pytest.mark.parametrize("flags", [["--dry-run"], pytest.param([], marks=pytest.mark.slow)])
def test_a_file_in_two_class_folders_is_reported(training_flags, photos, tmp_path, flags):
    data = shutil.copytree(photos, tmp_path / "photos")
    one, other = data / "train/001.Red_Disc/0.png", data / "train/003.Blue_Disc/copy.png"
    shutil.copy(one, other)
    said = succeeds("train", *training_flags, "--data", data, "--out", tmp_path / "m", *flags).err
    assert "1 pictures are in two classes" in said and f"{one} and {other}" in said


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux allows such a name")
def test_a_folder_whose_name_is_not_utf8_is_named(tmp_path):
    pictures(tmp_path, "tea/1.jpg", os.fsdecode(b"caf\xe9/1.jpg"))
    with pytest.raises(HybridCBMError, match=r"'caf\\xe9' is not UTF-8"):
        read(tmp_path)
