"""Finding planted shortcuts, repairing or dismissing each, and saying what was not checked."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, refusal, run_cli, textured_picture
from marked import CORNERS, with_mark
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.runtime.files import example_photos
from hybridcbm.store.checkpoint import load_model
from hybridcbm.workbench.audit import audit, shortcuts

MIDDLE = (0.25, 0.25, 0.75, 0.75)


def tagged(picture):
    return with_mark(picture.copy(), CORNERS[0])


def squares(count, seed):
    """Dull ones, so that none is like the tag."""
    rng = np.random.default_rng(seed)
    return [textured_picture(rng.integers(40, 170, 3), rng, box=MIDDLE) for _ in range(count)]


@pytest.fixture(scope="module")
def cheat(tiny_encoder, tmp_path_factory):
    """`photos`, in which only a tag tells `tagged` from `plain`, and the `model` of them."""
    root = tmp_path_factory.mktemp("cheat")
    for name, pictures in (("tagged", map(tagged, squares(14, 0))), ("plain", squares(14, 1))):
        (root / "photos" / name).mkdir(parents=True)
        for number, picture in enumerate(pictures):
            picture.save(root / "photos" / name / f"{number}.png")
    flags = ["--data", root / "photos", "--backbone", tiny_encoder, "--out", root / "model"]
    assert run_cli("train", *flags).code == 0
    return root


@pytest.fixture(scope="module")
def found(cheat):
    return json.loads(run_cli("audit", cheat / "model", "--json").out)


def tag_of(findings):
    (mark,) = (each for each in findings["shortcuts"] if each["kind"] == "mark")
    return mark


def test_a_shortcut_is_proved_by_moving_and_by_hiding(found):
    tag = tag_of(found)
    assert tag["fooled"] > tag["tried"] / 2 and tag["weakened"] > tag["hidden"] / 2
    assert tag["classes"] == ["tagged"] and "tagged" in tag["examples"][0]["picture"]
    assert tag["examples"][0]["box"][:2] == [0, 0] and tag["examples"][0]["box"][3] <= 0.5
    assert any("A shortcut for tagged" in line for line in found["verdict"]["found"])


def test_surroundings_that_only_cover_a_mark_are_no_second_shortcut(found):
    others = [each["kind"] for each in found["shortcuts"] if each["class"] == "plain"]
    assert "background" not in others


def test_the_accuracy_with_the_subject_hidden_is_a_finding(found):
    (hidden,) = found["surroundings"]
    assert hidden["confirmed"] and hidden["accuracy"] > 80
    assert not any("needs the subject" in line for line in found["verdict"]["clean"])


@pytest.mark.slow
def test_a_repair_undoes_the_shortcut_and_outlasts_a_refit(cheat, tmp_path):
    before = {path: path.read_bytes() for path in cheat.rglob("*") if path.is_file()}
    result = run_cli("audit", cheat / "model", "--fix", "--out", tmp_path, "--json")
    findings = json.loads(result.out)
    assert [each["id"] for each in findings["repair"]["fooled"]] == [
        each["id"] for each in findings["shortcuts"]
    ]
    assert before == {path: path.read_bytes() for path in cheat.rglob("*") if path.is_file()}

    # Nothing else tells the classes apart, so the repaired model's answers are only guesses.
    def gain_from_a_tag(model):
        plain = squares(12, 2)
        with_it, without = map(model.predict_proba, (list(map(tagged, plain)), plain))
        return (with_it - without)[:, list(model.classes_).index("tagged")].mean()

    fixed = HybridCBM.from_pretrained(tmp_path)
    assert gain_from_a_tag(HybridCBM.from_pretrained(cheat / "model")) > 0.5
    assert max(map(gain_from_a_tag, (fixed, fixed.refit(ratio=0.8)))) < 0.3


@pytest.mark.slow
def test_each_finding_is_repaired_or_dismissed_by_itself(cheat, found, tmp_path):
    model, tag = cheat / "model", tag_of(found)["id"]
    assert run_cli("audit", model, "--repair", tag, "--out", tmp_path / "one").code == 0
    assert len(load_model(tmp_path / "one").decisions.repairs) == 1

    assert run_cli("audit", model, "--dismiss", tag, "--out", tmp_path / "less").code == 0
    again = HybridCBM.from_pretrained(tmp_path / "less").refit(seed=1).audit()
    assert again["dismissed"] == [tag]
    assert tag not in [each["id"] for each in again["shortcuts"]]


@pytest.mark.slow
def test_a_finding_that_cannot_be_repaired_is_refused_and_nothing_is_saved(cheat, found, tmp_path):
    model, out = cheat / "model", tmp_path / "out"
    assert "no finding 'nothing'" in refusal("audit", model, "--dismiss", "nothing", "--out", out)
    hidden = found["surroundings"][0]["id"]
    assert "cannot be repaired" in refusal("audit", model, "--repair", hidden, "--out", out)
    assert "--out goes with" in refusal("audit", model, "--fix")
    assert not out.exists()


@pytest.mark.slow
def test_moved_pictures_are_missed_aloud_and_found_again(cheat, found, tmp_path):
    moved = shutil.copytree(cheat / "model", tmp_path / "model")
    (moved / "local-pictures.json").unlink()
    verdict = json.loads(run_cli("audit", moved, "--json").out)["verdict"]
    assert "not on this machine" in verdict["not_checked"][0]
    assert not any("fooled" in line for line in verdict["clean"])
    assert "--data" in refusal("audit", moved, "--fix", "--out", tmp_path / "out")
    assert tag_of(found)["id"] in run_cli("audit", moved, "--data", cheat / "photos").out


@pytest.mark.slow
def test_a_model_from_a_zip_is_audited_while_the_zip_is_there(cheat, tiny_encoder, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", cheat / "photos")
    flags = ["--data", archive, "--backbone", tiny_encoder, "--out", tmp_path / "model"]
    assert run_cli("train", *flags).code == 0
    assert tag_of(json.loads(run_cli("audit", tmp_path / "model", "--json").out))["fooled"]


@pytest.mark.slow
def test_a_model_without_regions_is_audited_too(cheat, tiny_encoder):
    model = HybridCBM(backbone=tiny_encoder, regions=False).fit(*labelled_files(cheat / "photos"))
    assert tag_of(model.audit())["fooled"] > 2


@pytest.mark.slow
def test_regions_and_labels_are_repaired_without_an_audit(cheat):
    model = HybridCBM.from_pretrained(cheat / "model")
    fixed = model.repair(
        shortcuts=False, regions=[(0, 0, 1, 0.2)], relabel={"plain/3.png": "tagged"}
    )
    old, new = (each._model.data.pictures for each in (model, fixed))
    assert [str(file)[-5:] for file in new.files[old.labels != new.labels]] == ["3.png"]
    assert len(fixed._model.decisions.repairs) == 1
    with pytest.raises(HybridCBMError, match="box"):
        model.repair(regions=[(0.5, 0, 0.2, 1)])


@pytest.mark.slow
def test_test_pictures_have_no_say_in_the_shortcuts(cheat, found):
    model, loaded = load_model(cheat / "model"), HybridCBM.from_pretrained(cheat / "model")
    train = model.data.splits["train"]
    swapped = replace(train, labels=1 - train.labels, ids=train.ids + 1, groups=train.ids + 1)
    data = replace(model.data, splits={**model.data.splits, "test": swapped})
    pipeline = Pipeline(load_embedder=loaded._pipeline().load_embedder)
    assert audit(replace(model, data=data), pipeline).findings["shortcuts"] == found["shortcuts"]


TRAITS = {
    "a green colour cast": lambda each: Image.blend(each, Image.new("RGB", each.size, "lime"), 0.3),
    "blurred pictures": lambda each: each.filter(ImageFilter.GaussianBlur(5)),
    "pictures with no colour": lambda each: each.convert("L").convert("RGB"),
    "a size of about 80 by 80 pixels": lambda each: each.resize((80, 80)),
}


@pytest.mark.slow
@pytest.mark.parametrize("trait", TRAITS)
def test_a_trait_of_whole_pictures_in_memory_is_tried(trait, tiny_encoder):
    pictures = [*map(TRAITS[trait], squares(8, 0)), *squares(8, 1)]
    findings = HybridCBM(backbone=tiny_encoder).fit(pictures, ["odd"] * 8 + ["usual"] * 8).audit()
    tried = findings["shortcuts"] + findings["harmless"]
    assert ("odd", trait) in [(each["class"], each["description"]) for each in tried]


@pytest.mark.slow
def test_a_class_too_small_to_search_is_named(tiny_encoder):
    rng, labels = np.random.default_rng(0), ["red"] * 6 + ["green"] * 6 + ["blue"] * 2
    pictures = [textured_picture(COLOURS[name], rng, box=MIDDLE) for name in labels]
    findings = HybridCBM(backbone=tiny_encoder).fit(pictures, labels).audit()
    assert any(line.startswith("Shortcuts of blue") for line in findings["verdict"]["not_checked"])
    assert "blue" in [each["class"] for each in findings["needs_pictures"]]


@pytest.mark.slow
def test_the_report_names_the_model_and_holds_no_path(cheat, found, tmp_path):
    report = tmp_path / "report.html"
    assert run_cli("audit", cheat / "model", "--report", report).code == 0
    page = report.read_text(encoding="utf-8")
    assert "<h1>model</h1>" in page and "Trained on 28 pictures" in page
    assert run_cli("evaluate", cheat / "model").out.splitlines()[0] in page
    assert tag_of(found)["id"] in page and 'class="box' in page and "crop-" in page
    assert cheat.name not in page and str(cheat.parent) not in page

    model = HybridCBM.from_pretrained(cheat / "model")
    model.audit("<b>a tag", report=report, name="<i>mine", step="Second try")
    page = report.read_text(encoding="utf-8")
    assert "&lt;i&gt;mine" in page and "Second try" in page and "<b>a tag" not in page


def test_a_report_replaces_only_an_earlier_report(cheat, tmp_path):
    (mine := tmp_path / "index.html").write_text("<p>mine")
    assert "not an earlier" in refusal("audit", cheat / "model", "--report", mine)
    assert ".html" in refusal("audit", cheat / "model", "--report", tmp_path / "labels.csv")
    assert mine.read_text() == "<p>mine"


def crops_of(photo, count, rng):
    picture = Image.open(photo).resize((400, 400))
    corners = rng.integers(20, 140, (count, 2))
    return [
        picture.rotate(rng.uniform(-40, 40)).crop(np.r_[at, at + 240].tolist()) for at in corners
    ]


@pytest.mark.slow
def test_text_that_varies_in_place_and_wording_is_found_on_four_pictures():
    rng, photos = np.random.default_rng(0), example_photos()
    pictures = [each for photo in photos for each in crops_of(photo, 4, rng)]
    pictures = [pictures[at] for at in np.arange(16).reshape(4, 4).T.ravel()]
    places = rng.integers(5, (120, 200), (4, 2))
    for picture, (left, top) in zip(pictures, places, strict=False):
        pen = ImageDraw.Draw(picture)
        pen.rectangle((left, top, left + 112, top + 32), "white")
        pen.text(
            (left + 4, top), f"No {rng.integers(1000, 9999)}", "red", ImageFont.load_default(26)
        )
    findings = HybridCBM().fit(pictures, ["written"] * 4 + ["bare"] * 12).audit("printed numbers")

    mark = next(each for each in findings["shortcuts"] if each["kind"] == "mark")
    assert mark["classes"] == ["written"] and mark["concepts"]
    boxes = np.array([each["box"] for each in mark["examples"]])
    middles = 240 * (boxes[:, :2] + boxes[:, 2:]) / 2
    assert (np.abs(middles[:, None] - places - (56, 16)).max(2).min(1) < 30).all()
    assert findings["associations"][0]["name"] == "printed numbers"


@pytest.mark.slow
def test_what_may_be_the_subject_is_a_question_that_fix_leaves_alone(cheat, tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "why_foreign", lambda *_: None)
    found = json.loads(run_cli("audit", cheat / "model", "--json").out)
    (asked,) = (each for each in found["questions"] if each["kind"] == "mark")
    assert asked["examples"] and not found["shortcuts"]
    run_cli("audit", cheat / "model", "--fix", "--out", tmp_path / "fixed")
    run_cli("audit", cheat / "model", "--repair", asked["id"], "--out", tmp_path / "answered")
    repairs = [load_model(tmp_path / each).decisions.repairs for each in ("fixed", "answered")]
    assert list(map(len, repairs)) == [0, 1]


@pytest.mark.slow
def test_a_thing_that_decides_a_class_is_not_erased(tmp_path):
    """Before a fixed camera, one class always has a cup, and the other a rocket."""
    rng, (_, cup, rocket, _) = np.random.default_rng(0), example_photos()
    for path in (cup, rocket):
        (folder := tmp_path / "photos" / path.stem).mkdir(parents=True)
        for number in range(8):
            scene = textured_picture((120, 120, 120), rng, 224, box=(0, 0, 0, 0))
            thing = Image.open(path).resize((int(rng.integers(90, 120)),) * 2)
            scene.paste(thing.rotate(rng.uniform(-15, 15)), tuple(rng.integers(0, 100, 2).tolist()))
            scene.save(folder / f"{number}.png")
    files, labels = labelled_files(tmp_path / "photos")
    found = HybridCBM(check_names=False).fit(files, labels).audit()
    assert [each for each in found["shortcuts"] if each["kind"] in ("mark", "background")] == []
