"""Adding pictures to a model: classes, labels, groups and splits hold from run to run."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, refusal, save_textured, succeeds

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench import editing

pytestmark = pytest.mark.slow
AMBER = (230, 180, 20)
RED, GREEN, BLUE = COLOURS.values()


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(tiny_encoder):
    def training(data, *flags):
        Path("phrases.txt").write_text("red spot\ngreen spot\nblue spot")
        usual = ["--backbone", tiny_encoder, "--concepts", "phrases.txt", "--per-class", 2]
        succeeds("train", "--data", data, *usual, "--no-regions", *flags, "--out", "model")
        return load_model("model")

    return training


def grow(data, *flags):
    result = succeeds("train", "--from", "model", "--data", data, *flags, "--out", "model")
    return load_model("model"), result.err


def folders(root, colours, count=4, seed=0):
    return save_textured(Path(root), colours, count, seed)


def sizes(model):
    return Counter(model.data.class_names[label] for label in model.data.pictures.labels)


def classes_by_file(model, split="train"):
    pictures = model.data.splits[split]
    names = (model.data.class_names[label] for label in pictures.labels)
    return dict(zip((Path(file).name for file in pictures.files), names, strict=True))


def test_renumbered_folders_go_by_their_names(train):
    train(folders("a", {"0": RED, "1": GREEN, "2": BLUE}), "--classes", "banana,kiwi,lime")
    succeeds("edit", "model", "--add", "red lid", "banana", "--out", "model")
    more = folders("b", {"0": AMBER, "1": RED, "2": GREEN, "3": BLUE}, 3, seed=1)
    model, _ = grow(more, "--classes", "avocado,banana,kiwi,lime")
    assert sizes(model) == {"banana": 7, "kiwi": 7, "lime": 7, "avocado": 3}
    (label,) = model.bank[model.bank.texts.index("red lid")].classes
    assert model.data.class_names[label] == "banana"
    # From now on a bare number means what it meant last.
    model, _ = grow(folders("c", {"0": AMBER}, 1, seed=2))
    assert sizes(model) == {"banana": 7, "kiwi": 7, "lime": 7, "avocado": 4}


def test_renumbered_folders_without_names_go_by_their_pictures(train):
    data = folders("a", {"0": RED, "1": GREEN, "2": BLUE})
    train(data, "--classes", "banana,kiwi,lime")
    for number in (2, 1, 0):
        (data / str(number)).rename(data / str(number + 1))
    (data / "3" / "0-0.png").unlink()
    model, err = grow(folders(data, {"0": AMBER}, 3, seed=1))
    assert sizes(model) == {"banana": 4, "kiwi": 4, "lime": 4, "0": 3}
    assert "now in another class" not in err


def test_numbers_that_nothing_confirms_are_questioned(train):
    train(folders("a", {"0": RED, "1": GREEN}), "--classes", "banana,kiwi")
    model, err = grow(folders("b", {"0": RED, "1": GREEN, "2": BLUE}, 2, seed=1))
    assert sizes(model) == {"banana": 6, "kiwi": 6, "2": 2}
    assert "'0 is banana', '1 is kiwi'. If they were renumbered" in err


def test_a_renamed_folder_is_the_same_class(train):
    data = folders("a", {"Lime": GREEN, "plum": BLUE, "Red_apple": RED})
    train(data)
    succeeds("edit", "model", "--add", "green lid", "Lime", "--out", "model")
    (data / "Lime").rename(data / "Citrus")
    (data / "Red_apple").rename(data / "red-apple")
    model, err = grow(data)
    assert sizes(model) == {"Citrus": 4, "plum": 4, "Red apple": 4}
    assert "'Lime' is now called 'Citrus'" in err
    (label,) = model.bank[model.bank.texts.index("green lid")].classes
    assert model.data.class_names[label] == "Citrus"


@pytest.mark.parametrize("gives_all", [True, False])
def test_moved_pictures_take_their_new_class_and_are_listed(train, gives_all):
    data = folders("a", {"Lime": GREEN, "Plum": BLUE}, 2)
    train(folders(data, {"Lime": AMBER}, 6, seed=1))
    target = (data if gives_all else Path("b")) / "Avocado"
    target.mkdir(parents=True)
    for path in data.glob("Lime/1-*"):
        path.rename(target / path.name)
    model, err = grow(target.parent)
    assert sizes(model) == {"Lime": 2, "Plum": 2, "Avocado": 6}
    assert "6 known pictures are now in another class" in err
    assert err.count(": Avocado, and was Lime") == 6


def test_a_class_that_is_merged_into_another_goes_with_a_notice(train):
    data = folders("a", {"apple": RED, "lime": GREEN, "plum": BLUE})
    train(data)
    edits = ["--add", "red lid", "apple", "--add", "blue lid", "plum"]
    succeeds("edit", "model", *edits, "--out", "model")
    for path in data.glob("apple/*"):
        path.rename(data / "lime" / f"was-{path.name}")
    model, err = grow(data)
    assert sizes(model) == {"lime": 8, "plum": 4}
    assert "for want of a training picture: 'apple'" in err
    assert "'red lid' is left out of this fit, since its class is gone" in err
    assert model.bank[model.bank.texts.index("blue lid")].classes == (1,)


def test_a_corrected_label_stays_until_the_file_is_moved(train):
    data = folders("a", COLOURS)
    model = train(data)
    labels = editing.labels_by_id(model, {"red/0-1.png": "blue"})
    HybridCBM._of(editing.relabel_pictures(model, labels)).refit().save_pretrained("model")
    assert sizes(grow(data)[0]) == {"red": 3, "green": 4, "blue": 5}
    (data / "red" / "0-1.png").rename(data / "green" / "moved.png")
    model, err = grow(data)
    assert sizes(model) == {"red": 3, "green": 5, "blue": 4}
    assert "replaces your correction" in err


def table(name, rows):
    lines = (",".join(map(str, row)) for row in rows)
    Path(name).write_text("\n".join(["path,label,split,patient", *lines]))
    return name


def test_groups_hold_over_several_runs(train):
    paths = {name: sorted(folders("a", COLOURS, 10).glob(f"{name}/*")) for name in COLOURS}

    def visit(number, split, patient):
        return [(own[number], name, split, f"{name}{patient}") for name, own in paths.items()]

    first = [*visit(0, "train", "A"), *visit(1, "train", "B"), *visit(2, "test", "C")]
    train(table("1.csv", first + visit(3, "test", "D")), "--group-by", "patient")
    grow(table("2.csv", first))  # A run that names no groups forgets none.
    later = [*visit(4, "test", "A"), *visit(5, "train", "D"), *visit(6, "test", "E")]
    model, err = grow(table("3.csv", later), "--group-by", "patient")
    assert "left out of the accuracy" in err
    rows = (f"{own[7]},{name},{name}C" for name, own in paths.items())
    Path("4.csv").write_text("\n".join(["path,label,patient", *rows]))
    model, _ = grow("4.csv", "--group-by", "patient")
    counted = {Path(file).name for file in model.data.unseen("test").files}
    assert counted == {"0-2.png", "0-6.png", "0-7.png"}
    assert set(classes_by_file(model)) == {"0-0.png", "0-1.png", "0-5.png"}

    others = table("5.csv", visit(8, "test", "B") + visit(9, "test", "F"))
    flags = ["--data", others, "--group-by", "patient", "--json"]
    report = json.loads(succeeds("evaluate", "model", *flags).out)
    assert (report["pictures"], report["left_out"]) == (3, 3)


def test_groups_that_the_earlier_pictures_lack_are_noticed(train):
    train(folders("a", COLOURS))
    rows = [
        (path, path.parent.name, "test", path.stem)
        for path in folders("b", COLOURS, 1, 1).glob("*/*")
    ]
    _, err = grow(table("more.csv", rows), "--group-by", "patient")
    assert "12 of the model's pictures were given no group" in err


def test_a_picture_that_was_learnt_from_is_never_a_test(train):
    train(folders("a", COLOURS))
    shutil.copytree("a", "b/test")
    folders("b/test", COLOURS, 1, seed=1)
    folders("b/train", COLOURS, 1, seed=2)
    model, err = grow("b")
    assert "12 held-out pictures were learnt from before" in err
    assert set(classes_by_file(model, "test")) == {"1-0.png"}
    assert "learnt from all 12 pictures" in refusal("evaluate", "model", "--data", "a")


def test_a_new_class_gets_its_share_of_the_test_split(train):
    folders("a/test", COLOURS, 1, seed=1)
    train(folders("a/train", COLOURS).parent)
    model, _ = grow(folders("b", {"amber": AMBER, "red": RED}, 7, seed=2))
    tested = Counter(model.data.class_names[label] for label in model.data.splits["test"].labels)
    assert tested == {"red": 1, "green": 1, "blue": 1, "amber": 1}


def test_integer_labels_stay_integers(tiny_encoder):
    paths, names = labelled_files(folders("a", {"10": RED, "20": GREEN}))
    settings = {"candidates": ["red spot", "green spot"], "per_class": 2, "regions": False}
    first = HybridCBM(backbone=tiny_encoder, classes=["cherry", "lime"], **settings)
    first.fit(paths, list(map(int, names))).save_pretrained("model")
    more = folders("b", {"10": RED, "5": BLUE}, seed=1)
    grow(more)
    paths, names = labelled_files(more)
    labels = list(map(int, names))
    for model in (HybridCBM.from_pretrained("model"), first.extend(paths, np.array(labels))):
        assert (model.classes_.tolist(), model.class_names) == (
            [10, 20, 5],
            ["cherry", "lime", "5"],
        )
        assert model.predict(paths).tolist() == labels
    by_name = first.extend(paths, ["cherry" if label == 10 else "plum" for label in labels])
    assert by_name.classes_.tolist() == [10, 20, 21]
    assert sizes(by_name._model) == {"cherry": 8, "lime": 4, "plum": 4}


def test_a_model_of_embeddings_grows_by_embeddings(tiny_encoder):
    paths, names = labelled_files(folders("a", COLOURS, 6))
    rows = load_backbone(tiny_encoder).encode_images(paths)
    model = HybridCBM(backbone=tiny_encoder, candidates=["red spot", "blue spot"], per_class=2)
    grown = model.fit(rows[:12], names[:12]).extend(rows[8:], names[8:])
    assert sizes(grown._model) == dict.fromkeys(COLOURS, 6)
    assert sizes(grown.extend(paths, names)._model) == dict.fromkeys(COLOURS, 6)
    with pytest.raises(HybridCBMError, match="learnt from all 18"):
        grown.evaluate(rows, names)


def test_a_model_of_class_names_alone_grows_into_a_trained_one(tiny_encoder):
    Path("phrases.json").write_text(json.dumps({"red": ["red lid"]}))
    flags = ["--backbone", tiny_encoder, "--concepts", "phrases.json", "--per-class", 2]
    succeeds("train", "--classes", "red,green,blue", *flags, "--out", "model")
    model, _ = grow(folders("a", COLOURS))
    assert model.has_regions and model.bank.dynamic_indices and model.config.per_class == 2
    assert "red lid" in model.data.candidates.texts
    assert 0 not in model.data.suggested


def test_a_model_finds_the_pictures_of_its_zip_again(train):
    train(shutil.make_archive("photos", "zip", folders("a", COLOURS)), "--regions")
    model = HybridCBM.from_pretrained("model")
    assert model.crops(model.concepts.dynamic_indices[0])
