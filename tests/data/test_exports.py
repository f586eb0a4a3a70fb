"""What other programs export: it is read as they mean it, or the refusal names the cause."""

import json
import shutil
from collections import Counter

import datasets
import pytest
from datasets.packaged_modules.imagefolder.imagefolder import ImageFolder
from helpers import touch
from PIL import Image

from hybridcbm import Config, HybridCBMError
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.listing import Columns
from hybridcbm.data.readers.source import DataSource
from hybridcbm.encoders.pictures import load_picture

ANIMALS = {f"batch{n // 3}/{n}.jpg": "dog" if n % 2 else "cat" for n in range(6)}


def read(root, label=None, **options):
    return DataSource([str(root)], columns=Columns(label=label), **options).read()


def for_training(root):
    listing = read(root)
    return Dataset.of(listing, classes_of(listing, None), Config())


def write(root, files):
    touch(root, *files)
    for name, content in files.items():
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def imagefolder(root, suffix, column, labels=ANIMALS, features=None):
    touch(root / "train", *labels)
    table = datasets.Dataset.from_dict({"file_name": [*labels], column: [*labels.values()]})
    table = table.cast_column(column, features) if features else table
    save = {"csv": table.to_csv, "jsonl": table.to_json, "parquet": table.to_parquet}[suffix]
    save(root / "train" / f"metadata.{suffix}")
    return root


def labels_of(listing):
    return {"/".join(str(each.picture).split("/")[-2:]): each.code for each in listing.examples}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_metadata_file_overrules_the_folders(tmp_path, suffix):
    root = imagefolder(tmp_path / "set", suffix, "label")
    assert labels_of(read(root)) == ANIMALS
    assert labels_of(read(shutil.make_archive(root, "zip", root))) == ANIMALS


def test_parquet_metadata_names_its_numbered_labels(tmp_path):
    names = datasets.ClassLabel(names=["dog", "cat"])
    listing = read(imagefolder(tmp_path, "parquet", "label", features=names))
    assert {file: listing.name(code) for file, code in labels_of(listing).items()} == ANIMALS


def test_a_damaged_metadata_file_is_named(tmp_path):
    (imagefolder(tmp_path, "parquet", "label") / "train" / "metadata.parquet").write_text("PAR1")
    with pytest.raises(HybridCBMError, match=r"metadata\.parquet as parquet"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_column_that_could_be_the_class_is_asked_about(tmp_path, suffix):
    root = imagefolder(tmp_path, suffix, "animal")
    readings = (
        "--label-column 'animal' gives 'cat', 'dog'; --class-level 1 gives 'batch0', 'batch1'"
    )
    with pytest.raises(HybridCBMError, match=readings):
        read(root)
    assert labels_of(read(root, "animal")) == ANIMALS
    assert read(root, class_level=1).codes() == ["batch0", "batch1"]


def test_captions_and_a_column_that_repeats_the_folders_leave_one_reading(tmp_path):
    captions = {name: f"picture {name}" for name in ANIMALS}
    folders = {name: name.partition("/")[0].upper() for name in ANIMALS}
    for column, labels in (("text", captions), ("lot", folders)):
        assert read(imagefolder(tmp_path, "csv", column, labels)).codes() == ["batch0", "batch1"]


def test_each_of_many_folders_may_have_its_own_metadata(tmp_path):
    for n in range(40):
        rows = "file_name,label\n1.jpg,cat\n2.jpg,dog"
        write(tmp_path / f"batch{n}", {"1.jpg": "", "2.jpg": "", "metadata.csv": rows})
    assert Counter(each.code for each in read(tmp_path).examples) == {"cat": 40, "dog": 40}


def label_studio(root, stored_names):
    tasks = [
        {"image": f"/data/upload/2/0a1b2c3d-{name}", "choice": "leaf"} for name in stored_names
    ]
    return read(write(root, {"export.json": tasks}) / "export.json")


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("leaf (7).jpg", "leaf_7.jpg"),
        ("Ann's leaf, #2 & co [x].JPG", "Anns_leaf_2__co_x.JPG"),
        ("Shot 9.41\u202fAM.png", "Shot_9.41AM.png"),
        ("été+1.jpg", "%C3%A9t%C3%A91.jpg"),
        ("e\u0301te\u0301.jpg", "ete.jpg"),
    ],
)
def test_an_upload_that_label_studio_renamed_is_found(tmp_path, name, stored):
    touch(tmp_path, f"photos/{name}", "photos/leaf7.jpg")
    (example,) = label_studio(tmp_path, [stored]).examples
    assert example.picture.name == name


def test_two_files_with_one_stored_name_are_not_guessed_between(tmp_path):
    touch(tmp_path, "leaf (7).jpg", "leaf 7.jpg")
    with pytest.raises(HybridCBMError, match="could mean"):
        label_studio(tmp_path, ["leaf_7.jpg"])


def test_a_hub_data_set_in_a_zip_with_metadata(tmp_path, monkeypatch):
    colours = {"cat": (255, 0, 0), "dog": (0, 0, 255)}
    for name, colour in colours.items():
        touch(tmp_path, f"files/{name}/")
        Image.new("RGB", (4, 4), colour).save(tmp_path / "files" / name / "0.png")
    write(tmp_path, {"files/metadata.csv": "file_name,label\ncat/0.png,cat\ndog/0.png,dog"})
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "files")
    # This is what load_dataset does with a repository's files, once it has downloaded them.
    builder = ImageFolder(cache_dir=str(tmp_path / "cache"), data_files={"train": [archive]})
    builder.download_and_prepare()
    parts = builder.as_dataset()
    assert parts["train"].data["image"][0].as_py()["path"].startswith("zip://cat/0.png::")
    monkeypatch.setattr(datasets, "load_dataset", lambda name: parts)
    examples = read("some-owner/pets").examples
    assert {each.code: load_picture(each.picture).getpixel((0, 0)) for each in examples} == colours


@pytest.mark.parametrize("sidecar", ["{}.jpg.json", "{}.jpg.supplemental-metadata.json", "{}.json"])
@pytest.mark.parametrize("more", [{}, {"photoTakenTime": {"timestamp": "1"}}])
def test_sidecars_are_passed_over(tmp_path, caplog, sidecar, more):
    for album in ("cats", "dogs"):
        about = {"title": "a.jpg", "description": ""} | more
        files = {"a.jpg": "", sidecar.format("a"): about, "metadata.json": {"title": album}}
        write(tmp_path / album, files | {"cut-off-name.json": about})
    listing = read(tmp_path)
    assert listing.codes() == ["cats", "dogs"]
    assert not caplog.text
    assert not [file for file, _ in listing.skipped if sidecar.format("a") in file.split("/")]


@pytest.mark.parametrize("products", [[""], ["bottle/"], ["bottle/", "cable/"]])
def test_data_for_anomaly_detection_is_refused_as_such(tmp_path, products):
    names = ["train/good/0.png", "test/good/0.png", "test/bent/0.png", "ground_truth/bent/0_m.png"]
    touch(tmp_path, *(product + name for product in products for name in names))
    with pytest.raises(HybridCBMError, match=r"'good' only.*'bent'.*anomaly detection"):
        for_training(tmp_path)


BOX = "0 0.5 0.5 0.2 0.2\n"
COCO = {"images": [{"file_name": "a.jpg"}], "annotations": [{"bbox": [1, 2, 3, 4]}]}
TASK = {
    "data": {"image": "a.jpg"},
    "annotations": [{"result": [{"value": {"rectanglelabels": []}}]}],
}


@pytest.mark.parametrize(
    "files",
    [
        {"train/images/a.jpg": "", "train/labels/a.txt": BOX, "valid/images/b.jpg": ""},
        {"images/train/a.jpg": "", "labels/train/a.txt": BOX, "images/val/b.jpg": ""},
        {"train/a.jpg": "", "train/_annotations.coco.json": COCO},
        {"JPEGImages/a.jpg": "", "Annotations/a.xml": "<annotation><bndbox/></annotation>"},
        {"a.jpg": "", "a.json": {"imagePath": "a.jpg", "shapes": []}},
        {"a.jpg": "", "boxes.csv": "filename,class,xmin,ymin\na.jpg,cat,1,2\na.jpg,cat,3,4"},
        {"a.jpg": "", "metadata.jsonl": {"file_name": "a.jpg", "objects": {"bbox": [[1, 2]]}}},
        {"a.jpg": "", "export.json": [TASK]},
    ],
)
def test_an_export_for_detection_is_refused_as_such(tmp_path, files):
    with pytest.raises(HybridCBMError, match=r"boxes or outlines.*object detection"):
        for_training(write(tmp_path, files))


def test_so_is_its_file_of_boxes(tmp_path):
    with pytest.raises(HybridCBMError, match=r"coco\.json holds boxes"):
        read(write(tmp_path, {"a.jpg": "", "coco.json": COCO}) / "coco.json")


def test_class_folders_that_also_have_boxes_are_read(tmp_path, caplog):
    write(tmp_path, {"cat/a.jpg": "", "cat/a.txt": BOX, "dog/b.jpg": ""})
    assert read(tmp_path).codes() == ["cat", "dog"]
    assert "a.txt holds boxes" in caplog.text


def test_labelboxs_skipped_pictures_get_a_notice(tmp_path, caplog):
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    rows = "ID,External ID,Label\nx,a.jpg,cat\ny,b.jpg,dog\nz,c.jpg,Skip"
    listing = read(write(tmp_path, {"export.csv": rows}))
    assert listing.codes() == ["cat", "dog"]
    assert listing.skipped[0].cause == "'Skip' is no class"
    assert "--classes can make" in caplog.records[0].advice
    with pytest.raises(HybridCBMError, match="line 2: the class is a record"):
        read(write(tmp_path, {"export.csv": rows.replace("cat", '"{""kind"":""cat""}"')}))


def test_a_label_file_beside_a_picture_of_its_name_is_no_sidecar(tmp_path):
    files = {"a.jpg": "", "b.jpg": "", "labels.png": "", "labels.csv": "a.jpg,cat\nb.jpg,dog"}
    assert read(write(tmp_path, files)).codes() == ["cat", "dog"]


def test_grouping_does_not_make_classes_of_a_spare_column(tmp_path):
    rows = "file_name,owner,age\ncat/a.jpg,Ann,3\ndog/b.jpg,Bo,4"
    write(tmp_path, {"cat/a.jpg": "", "dog/b.jpg": "", "metadata.csv": rows})
    with pytest.raises(HybridCBMError, match="--label-column"):
        DataSource([str(tmp_path)], columns=Columns(group="owner")).read()


@pytest.mark.slow
def test_brackets_in_a_name_are_no_pattern(tmp_path):
    import pandas as pd

    (folder := tmp_path / "survey [2024]").mkdir()
    for name, labels in (("a[1]", ["cat", "dog"]), ("a1", ["ant", "bee"])):
        pictures = [{"bytes": b"picture", "path": None}] * 2
        pd.DataFrame({"image": pictures, "label": labels}).to_parquet(folder / f"{name}.parquet")
    assert DataSource([str(folder / "a[1].parquet")]).read().codes() == ["cat", "dog"]
