"""Finding planted faults, and repairing them."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal, run_cli, shape_picture
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from visitor import Visitor, server_for

from hybridcbm import Config, HybridCBM
from hybridcbm.audit.findings import audit
from hybridcbm.audit.marks import marks
from hybridcbm.audit.traits import sample_of, traits
from hybridcbm.evaluation import review
from hybridcbm.explain.examples import NAMES, example_path
from hybridcbm.model.data import joined
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint


def crops(count, seed):
    rng = np.random.default_rng(seed)
    photos = [Image.open(example_path(name)).resize((400, 400)) for name in NAMES]
    corners = rng.integers(0, 200, (count, 2))
    return [
        photos[n % 4].rotate(rng.uniform(0, 20)).crop((*at, *(at + 200)))
        for n, at in enumerate(corners)
    ]


def stamped(picture, at=(110, 160)):
    draw = ImageDraw.Draw(picture := picture.copy())
    draw.rectangle((*at, at[0] + 76, at[1] + 28), "white")
    draw.text((at[0] + 4, at[1]), "LAB B", "red", ImageFont.load_default(22))
    return picture


def written(picture, text):
    pen = ImageDraw.Draw(picture := picture.copy())
    pen.text(
        (90, 170), text, "white", ImageFont.load_default(20), stroke_width=1, stroke_fill="black"
    )
    return picture


FAULTS = {
    "at the bottom right": lambda picture, n: stamped(picture) if n < 7 else picture,
    "in varying places": lambda picture, n: stamped(picture, (n * 37 % 120, n * 53 % 170)),
    "text or a mark at the bottom": lambda picture, n: written(picture, f"No {n * 7919}"),
    "border": lambda picture, _: ImageOps.expand(ImageOps.crop(picture, 12), 12, "blue"),
    "colour cast": lambda picture, _: Image.blend(
        picture, Image.new("RGB", (200, 200), "lime"), 0.3
    ),
    "blurred": lambda picture, _: picture.filter(ImageFilter.GaussianBlur(5)),
    "no colour": lambda picture, _: picture.convert("L").convert("RGB"),
    "90 by 90": lambda picture, _: picture.resize((90, 90)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_pixels_give_a_shortcut_away(fault):
    own, others = [FAULTS[fault](each, n) for n, each in enumerate(crops(10, 0))], crops(24, 1)
    samples = ([sample_of(each, 640) for each in some] for some in (own, others))
    found = [each for each in (*marks(own, others), *traits(*samples)) if fault in each.description]
    assert found[0].put(others[0], np.random.default_rng(0)).tobytes() != others[0].tobytes()


@pytest.fixture(scope="module")
def cheat(tiny_encoder, tmp_path_factory):
    """Only a border tells `framed` from `plain`."""
    root, rng = tmp_path_factory.mktemp("cheat"), np.random.default_rng(0)
    for name in ("framed", "plain"):
        (root / "photos" / name).mkdir(parents=True)
        for number in range(14):
            picture = shape_picture(tuple(rng.integers(0, 255, 3)), "circle", rng, 96)
            if name == "framed":
                picture = ImageOps.expand(ImageOps.crop(picture, 14), 14, "blue")
            picture.save(root / "photos" / name / f"{number}.png")
    flags = ["--data", root / "photos", "--backbone", tiny_encoder, "--out", root / "model"]
    assert run_cli("train", *flags).code == 0
    return root


def test_a_shortcut_is_proved_and_removed_for_good(cheat, photos, tmp_path):
    before = {path: path.read_bytes() for path in cheat.rglob("*") if path.is_file()}
    flags = ["--fix", "--out", tmp_path / "fixed", "--report", tmp_path / "a.html", "--json"]
    found = json.loads(run_cli("audit", cheat / "model", *flags).out)
    assert (found["shortcuts"][0]["class"], found["shortcuts"][0]["fooled"] > 8) == ("framed", True)
    assert "border" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert before == {path: path.read_bytes() for path in cheat.rglob("*") if path.is_file()}
    fixed = checkpoint.load(tmp_path / "fixed")
    assert np.abs(fixed.bank.vectors @ fixed.data.repairs.ignored.T).max() < 1e-4

    gone = fixed.bank[0].text
    edits = ["--remove", "0", "--rename", "1", "mine", "--add", "thin rim", "plain"]
    assert run_cli("edit", tmp_path / "fixed", *edits, "--out", tmp_path / "fixed").code == 0
    assert "thin rim (plain)" in run_cli("edit", tmp_path / "fixed").out
    shutil.copytree(photos / "train" / "001.Red_Disc", tmp_path / "more" / "red")
    flags = ["--from", tmp_path / "fixed", "--data", tmp_path / "more", "--out", tmp_path / "grown"]
    assert run_cli("train", *flags).code == 0
    grown = checkpoint.load(tmp_path / "grown")
    assert grown.data.class_names == ("framed", "plain", "red")
    assert {"mine", "thin rim", gone} & {*grown.bank.texts} == {"mine", "thin rim"}
    assert np.abs(grown.bank.vectors @ fixed.data.repairs.ignored.T).max() < 1e-4


def test_moved_pictures_regions_and_labels(cheat, tmp_path):
    moved = shutil.copytree(cheat / "model", tmp_path / "model")
    (moved / "local-pictures.json").unlink()
    assert "not on this machine" in run_cli("audit", moved).out
    assert "--data" in refusal("audit", moved, "--fix", "--out", tmp_path / "out")
    assert "framed: " in run_cli("audit", moved, "--data", cheat / "photos").out
    assert "--out goes with" in refusal("audit", moved, "--fix")
    model = HybridCBM.from_pretrained(cheat / "model")
    fixed = model.repair(
        shortcuts=False, regions=[(0, 0, 1, 0.2)], relabel={"plain/3.png": "framed"}
    )
    old, new = (joined(list(each._model.data.splits.values())) for each in (model, fixed))
    assert [str(file)[-5:] for file in new.files[old.labels != new.labels]] == ["3.png"]
    assert len(fixed._model.data.repairs.ignored) > 0


def test_wrong_labels_lead_the_list_and_copies_are_paired(data):
    train, test = data.splits["train"], data.splits["test"]
    labels, vectors = train.labels.copy(), test.vectors.copy()
    labels[[3, 50]], vectors[0] = (labels[[3, 50]] + 1) % 6, train.vectors[1]
    splits = {"train": replace(train, labels=labels), "test": replace(test, vectors=vectors)}
    model = Pipeline().fit(replace(data, splits={**data.splits, **splits}), Config())
    found = audit(model, Pipeline()).findings
    listed = [each["picture"] for each in found["mislabelled"][:3]]
    assert {"training picture 3", "training picture 50"} <= set(listed)
    assert [each["splits"] for each in found["duplicates"]] == [["train", "test"]]


def test_unmarked_answers_are_as_accurate_as_was_asked(tmp_path):
    flags = ["--data", "cifar10", "--needed-accuracy", 0.98, "--out", tmp_path]
    assert run_cli("train", *flags).code == 0
    model = HybridCBM.from_pretrained(tmp_path)
    test = model._model.data.splits["test"]
    marked, right = (
        model.needs_review(test.vectors),
        model.predict_proba(test.vectors).argmax(1) == test.labels,
    )
    assert 0 < marked.mean() < 0.4 and right[~marked].mean() > 0.96
    assert [why.needs_review for why in model.explain(test.vectors[:40])] == marked[:40].tolist()
    few = review.review_table(np.eye(2)[[0] * 20], np.zeros(20, int), None)
    assert [row["to_review"] for row in few] == [0, 0, None, None]


def test_a_blank_picture_is_out_of_scope_for_every_model(tmp_path):
    Image.new("RGB", (300, 200), "#804000").save(blank := tmp_path / "blank.png")
    assert run_cli("train", "--classes", "lion,wall", "--out", tmp_path / "names").code == 0
    for name in ("cifar100", tmp_path / "names"):
        assert (
            run_cli("explain", name, blank, example_path("lion"), "--out", tmp_path / "a.csv").code
            == 0
        )
        rows = csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines())
        assert [row["needs_review"] for row in rows] == ["True", "False"]


def test_the_app_audits_and_repairs(cheat, tmp_path):
    visitor = Visitor(server_for(cheat / "model", tmp_path))
    assert visitor.do("run_audit") == visitor.do("look", tab="audit") == []
    assert "it fooled the model on" in visitor.html
    assert visitor.do("judge_label", picture="plain/3.png", label="framed") == []
    assert visitor.do("repair_model", fix="on") == visitor.do("set_review", needed="80") == []
    model = visitor.workspace.history.in_use().model
    assert model.data.repairs and model.config.needed_accuracy == 0.8
