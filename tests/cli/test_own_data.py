"""From a user's files to a model and a report, through the command line."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import COLOURS, refusal, run_cli, save_textured, shape_picture
from PIL import Image

from hybridcbm import HybridCBM, limits
from hybridcbm.data import splits
from hybridcbm.encoders.open_clip_encoder import OpenClipEncoder
from hybridcbm.language import vocabulary
from hybridcbm.runtime.files import example_photos
from hybridcbm.store import checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture
def train(training_flags, tmp_path):
    def training(*flags):
        result = run_cli("train", *training_flags, "--out", tmp_path / "out", *flags)
        assert result.code == 0, result.err
        return checkpoint.load_model(tmp_path / "out"), result.err

    return training


@pytest.fixture
def copy(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.fixture
def encoded(monkeypatch):
    """How many items each call gave the encoder."""
    counts = []

    def count(name):
        run = getattr(OpenClipEncoder, name)

        def counting(self, batch, *rest):
            counts.append(len(batch))
            return run(self, batch, *rest)

        monkeypatch.setattr(OpenClipEncoder, name, counting)

    count("embed")
    count("_embed_tokens")
    return counts


def test_a_zip_and_a_label_file_give_the_folders_model(train, copy, trained, tmp_path):
    expected = checkpoint.load_model(trained).head.weights
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "photos")
    assert np.array_equal(train("--data", archive)[0].head.weights, expected)
    rows = [
        f"{p.relative_to(copy)};SKU{p.parent.name[2]};{p.parts[-3]}" for p in copy.rglob("*.png")
    ]
    (copy / "labels.csv").write_text("\n".join(["Image;Label;Split", *rows]))
    (copy / "names.csv").write_text("SKU3,Blue Disc\nSKU1,Red Disc\nSKU2,Green Disc")
    model, _ = train("--data", copy / "labels.csv", "--classes", copy / "names.csv")
    assert np.array_equal(model.head.weights, expected)
    report = run_cli("evaluate", tmp_path / "out", "--data", copy / "labels.csv", "--json").out
    assert json.loads(report)["accuracy"] == 100


def test_other_test_pictures_change_no_weight(train, copy):
    shutil.rmtree(copy / "val")
    before = train("--data", copy)[0].head.weights
    for path in copy.glob("test/*/[01].png"):
        Image.effect_noise((30, 30), 90).save(path)
    assert np.array_equal(train("--data", copy)[0].head.weights, before)


def test_faults_are_listed_and_shift_no_label(train, copy):
    red = copy / "train" / "001.Red_Disc"
    Image.effect_noise((99, 99), 90).save(red / "half.jpg")
    (red / "half.jpg").write_bytes((red / "half.jpg").read_bytes()[:2000])
    (red / "empty.jpg").touch()
    (copy / "train" / "000.Empty").mkdir()
    (copy / "train" / "000.Broken").mkdir()
    (copy / "train" / "000.Broken" / "1.png").touch()
    shutil.move(copy / "test" / "001.Red_Disc", copy / "test" / "009.New")
    shutil.copy(copy / "train" / "003.Blue_Disc" / "4.png", copy / "test" / "003.Blue_Disc")
    model, err = train("--data", copy)
    assert model.data.class_names == ("Red Disc", "Green Disc", "Blue Disc")
    assert model.data.splits["test"].labels.tolist() == [1] * 3 + [2] * 4
    for notice in (
        "half.jpg: image file is truncated",
        "empty.jpg: it is empty",
        "000.Empty: it has no pictures",
        "readable training picture: 'Broken'",
        "New/0.png: its class has no training picture",
        "no test pictures (2): 'Broken', 'Red Disc'",
        "1 of the test pictures repeat a picture",
    ):
        assert notice in err


def test_group_by_keeps_a_product_on_one_side(train, copy):
    paths = sorted(copy.rglob("*.png"))
    product = {str(path): f"{path.parent.name}-{int(path.stem) % 4}" for path in paths}
    rows = [f"{path},{path.parent.name},{product[str(path)]}" for path in paths]
    (copy / "l.csv").write_text("\n".join(["path,label,item", *rows]))
    model, _ = train("--data", copy / "l.csv", "--group-by", "item")
    train = model.data.splits["train"]
    for fold in model.folds:
        held = {product[file] for file in train.files[np.isin(train.ids, fold.held_out)]}
        assert not held & {
            product[file] for file in train.files[~np.isin(train.ids, fold.held_out)]
        }
    assert len(model.folds) == 5
    assert "no columns" in refusal("train", "--data", copy / "train", "--group-by", "item")


def test_only_what_is_new_is_encoded(train, copy, concepts, other_encoder, empty_cache, encoded):
    # An encoder is recognised by one picture and one phrase, and measured on the example photos.
    probes = 2 + len(example_photos())
    train("--data", copy)
    first, more = sum(encoded), copy / "more.json"
    rng = np.random.default_rng(1)
    shape_picture(COLOURS["red"], "square", rng, 48).save(copy / "train/001.Red_Disc/new.png")
    more.write_text(json.dumps({"red disc": ["a new phrase"]}))
    train("--data", copy, "--concepts", more)
    assert sum(encoded) == first + probes + 2
    train("--backbone", other_encoder)
    assert sum(encoded) == 2 * first + probes + 2


def test_thin_shared_and_long_phrases(photos, tiny_encoder, tmp_path):
    listed = {"red disc": ["long thin stem", "so " * 200], "green disc": ["Long thin stem"]}
    (tmp_path / "c.json").write_text(json.dumps(listed))
    flags = ["--data", photos, "--backbone", tiny_encoder, "--concepts", tmp_path / "c.json"]
    code, _, err = run_cli("train", *flags, "--out", tmp_path)
    assert code == 0
    assert "too long for the encoder, and was cut: 'so so" in err
    assert "Few or no phrases for 'Red Disc', 'Green Disc':" in err
    assert "No phrases for 'Blue Disc': the bundled vocabulary fills in" in err
    assert checkpoint.load_model(tmp_path).data.candidates.classes[:3] == ((0, 1), (0,), (2,))


def test_too_many_classes_are_refused(training_flags, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 2)
    assert "3 classes, and the limit is 2" in refusal("train", *training_flags)


def test_three_folders_of_five_pictures_and_nothing_else(tmp_path):
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder := tmp_path / "data" / f"SKU-{len(name)}").mkdir(parents=True)
        for number in range(5):
            shape_picture(colour, "circle", rng, 96).save(folder / f"{number}.png")
    flags = ["--data", tmp_path / "data", "--no-check-names", "--out", tmp_path / "out"]
    assert "Accuracy: 100.0% of 15 pictures, cross-validated" in run_cli("train", *flags).out
    model = HybridCBM.from_pretrained(tmp_path / "out")
    static = {e.text for e in model.concepts if not (e.is_dynamic or e.is_class_name)}
    assert static and static <= set(vocabulary.texts())
    for weights, colour in zip(model.weights, ("red", "blue", "green"), strict=True):
        assert any(colour in model.concepts.texts[index] for index in np.argsort(-weights)[:3])


def test_class_names_alone_make_an_untested_model(tmp_path):
    out = run_cli("train", "--classes", "lion, cup, rocket", "--out", tmp_path).out
    assert "Untested" in out
    bundled = checkpoint.load_model("cifar100").data
    labels = [bundled.class_names.index(name) for name in ("lion", "cup", "rocket")]
    test = bundled.splits["test"]
    model = HybridCBM.from_pretrained(tmp_path)
    for label, name in zip(labels, model.class_names, strict=True):
        assert (model.predict(test.vectors[test.labels == label]) == name).mean() > 0.9
    assert model.explain(test.vectors[0])[0].untested
    assert "Give --data" in refusal("evaluate", tmp_path)


def test_a_folder_is_explained_as_csv_and_as_html(train, copy, tmp_path):
    name = "=1+1 <img src=x>"
    (tmp_path / "names.json").write_text(json.dumps({"001.Red_Disc": name}))
    train("--classes", tmp_path / "names.json")
    (copy / "test" / "bad.png").touch()
    for suffix in ("csv", "html"):
        result = run_cli(
            "explain", tmp_path / "out", copy / "test", "--out", tmp_path / f"r.{suffix}"
        )
        assert "9 pictures" in result.out
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows[2:4]] == [f"'{name}", "Green Disc"]
    for side, sign in (("", 1), ("against_", -1)):
        values = [row[f"{side}contribution_{n}"] for row in rows for n in (1, 2)]
        assert all(sign * float(value) >= 0 for value in values if value)
    assert float(rows[0]["contribution_1"]) > 0
    assert rows[-1]["note"].startswith("Skipped: it is empty")
    page = (tmp_path / "r.html").read_text()
    assert page.count('src="data:image/jpeg') == page.count("<img") == 9
    assert "&lt;img src=x&gt;" in page
    assert "bad.png" in page


def test_evaluate_gives_recall_with_intervals_and_confusions(trained, photos, tmp_path):
    shutil.copytree(photos / "val" / "001.Red_Disc", tmp_path / "blue disc")
    shutil.copytree(photos / "val" / "002.Green_Disc", tmp_path / "green disc")
    report = json.loads(run_cli("evaluate", trained, "--data", tmp_path, "--json").out)
    assert [each["recall"] for each in report["classes"]] == [None, 100, 0]
    assert report["classes"][1]["interval"] == pytest.approx([43.85, 100], abs=0.01)
    assert report["confusions"] == [{"class": "Blue Disc", "taken_for": "Red Disc", "pictures": 3}]


def test_a_dry_run_says_what_training_will_do_and_encodes_nothing(train, copy, tmp_path, encoded):
    shutil.rmtree(copy / "val")
    (copy / "train").rename(copy / "training_set")
    (copy / "test" / "001.Red_Disc" / "0.png").write_text("broken")
    code, out, _ = run_cli("train", "--data", copy, "--out", tmp_path / "out", "--dry-run")
    assert (code, encoded, (tmp_path / "out").exists()) == (0, [], False)
    assert "training: 21 pictures, from folder names" in out
    assert "001.Red_Disc -> Red Disc: 7 / 2" in out
    assert "0.png: it is empty, damaged" in out
    model, err = train("--data", copy)
    assert [len(split) for split in model.data.splits.values()] == [21, 0, 8]
    assert "training: 21 pictures, from folder names" in err


def test_a_large_set_gets_splits_that_its_files_names_do_not_change(train, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "ENOUGH_HELD_OUT", 6)
    data = save_textured(tmp_path / "data", COLOURS, 14)
    for name in COLOURS:
        (data / name).rename(data / f"{name} disc")
    flags = ["--data", data, "--no-regions"]
    out = run_cli("train", *flags, "--dry-run").out
    assert "test: 6 pictures, drawn from the training pictures" in out
    first = train(*flags)[0].data
    assert all(5 <= len(first.splits[name]) <= 8 for name in ("val", "test"))
    assert len(first.unseen("test")) == len(first.splits["test"])
    for number, path in enumerate(sorted(data.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"{number}.png"))
    assert np.array_equal(train(*flags)[0].data.splits["test"].ids, first.splits["test"].ids)


def test_evaluate_reports_a_class_that_differs_in_a_digit_as_unknown(
    photos, tiny_encoder, tmp_path
):
    for name, source in (("50 cent", "001.Red_Disc"), ("1 euro", "003.Blue_Disc")):
        shutil.copytree(photos / "train" / source, tmp_path / "old" / name)
        shutil.copytree(photos / "val" / source, tmp_path / "new" / name.replace("50", "20"))
    (tmp_path / "c.txt").write_text("red\nblue")
    flags = ["--backbone", tiny_encoder, "--concepts", tmp_path / "c.txt", "--out", tmp_path / "m"]
    assert run_cli("train", "--data", tmp_path / "old", *flags).code == 0
    _, out, err = run_cli("evaluate", tmp_path / "m", "--data", tmp_path / "new")
    assert "of 3 pictures" in out
    assert "Unknown to the model, and left out of the figures: '20 cent'" in err
