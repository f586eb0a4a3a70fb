import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import COLOURS, ROOT, refusal, run_cli, save_textured
from PIL import Image
from scenes import is_inside, save_scenes, street
from small_models import small_model

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.encoders.graphs import trace_to_onnx
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.store.gate import outgoing

pytestmark = pytest.mark.slow
PHOTOS = sorted((ROOT / "assets" / "examples").glob("*.jpg"))
ALONE = """import pathlib, runpy, sys
sys.modules.update(dict.fromkeys(["torch", "hybridcbm", "onnx", "scipy", "pillow_heif"]))
del sys.argv[0]
sys.path[0] = str(pathlib.Path(sys.argv[0]).parent)
{}
runpy.run_path(sys.argv[0], run_name="__main__")"""


def predict(folder, *pictures, setup=""):
    """The exit status, the answers and the messages, where only what an export needs imports."""
    command = [sys.executable, "-B", "-c", ALONE.format(setup), folder / "predict.py", *pictures]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, list(map(json.loads, done.stdout.splitlines())), done.stderr


def assert_same(model, folder, pictures):
    """Returns the export's answers, which must be the package's."""
    code, lines, err = predict(folder, *pictures)
    assert code == 0, err
    found = np.array([line["probabilities"] for line in lines])
    assert found == pytest.approx(model.predict_proba(pictures), abs=5e-3)
    for line, why in zip(lines, model.explain(pictures, top_k=999), strict=True):
        for key in ("class_name", "nearest_class", "out_of_scope", "needs_review", "untested"):
            assert line[key] == why.to_dict()[key]
        sizes = [reason["contribution"] for reason in line["reasons"]]
        assert sizes == sorted(sizes, reverse=True)
        wanted = [each.contribution for each in why.reasons[:10]]
        assert sizes == pytest.approx(wanted, rel=0.01, abs=0.01)
        assert len(sizes) + line["cut_off"]["terms"] == len(why.evidence)
        total = sum(sizes) + line["cut_off"]["contribution"] + line["bias"]
        assert total == pytest.approx(why.logit, rel=0.01, abs=0.02)
        by_index = {each.index: each for each in why.evidence}
        for reason in line["reasons"]:
            evidence = by_index[reason["index"]]
            assert (reason["text"], reason["seen"]) == (evidence.concept.text, evidence.seen)
            assert reason["presence"] == pytest.approx(evidence.presence, abs=0.01)
            assert reason["box"] == (evidence.box and list(evidence.box))
    return lines


def reasons_in(lines):
    return [reason for line in lines for reason in line["reasons"]]


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """New pictures of the classes, and then awkward ones."""
    folder = tmp_path_factory.mktemp("new")
    usual = sorted(save_textured(folder, COLOURS, 2, seed=1).glob("*/*.png"))
    (turned := Image.Exif())[0x0112] = 6
    Image.new("RGB", (40, 40), "white").save(folder / "blank.png")
    Image.open(usual[0]).resize((40, 40)).save(folder / "thumbnail.png")
    Image.open(PHOTOS[0]).resize((2500, 2101)).save(folder / "large.jpg", exif=turned)
    Image.open(PHOTOS[1]).convert("RGBA").rotate(30).save(folder / "clear.png")
    return [*usual, *sorted(folder.glob("*.*"))]


@pytest.fixture(scope="module")
def stripes(trained_with_regions):
    return HybridCBM.from_pretrained(trained_with_regions)


@pytest.fixture(scope="module")
def exported(trained_with_regions, tmp_path_factory):
    """With crops, by the command line. Tests that change it take a copy."""
    out = tmp_path_factory.mktemp("exported")
    result = run_cli("export", trained_with_regions, "--out", out, "--crops")
    assert result.code == 0, result.err
    return out


def test_an_export_gives_the_models_answers_with_boxes_and_crops(stripes, exported, pictures):
    reasons = reasons_in(assert_same(stripes, exported, pictures))
    assert {reason["kind"] for reason in reasons if reason["box"]} == {"static", "dynamic"}
    for reason in reasons:
        sizes = [Image.open(exported / name).size for name in reason["crops"]]
        assert sizes and sizes == [crop.size for crop in stripes.crops(reason["index"])]


def test_the_graph_and_the_settings_serve_without_the_script(stripes, exported, pictures):
    session = onnxruntime.InferenceSession(exported / "model.onnx")
    assert [each.name for each in session.get_outputs()[:2]] == ["probabilities", "scores"]
    module = stripes.to_torch()
    pixels = np.stack([module.preprocess(each) for each in pictures[:3]])
    (scores,) = session.run(["scores"], {"pixels": pixels})
    assert scores == pytest.approx(stripes.transform(pictures[:3]), abs=0.01)
    settings = json.loads((exported / "model.json").read_bytes())
    assert settings["classes"] == stripes.class_names
    assert [each["text"] for each in settings["concepts"]] == stripes.concepts.texts
    for pairs, row in zip(settings["weights"], stripes.weights, strict=True):
        assert dict(pairs) == {index: row[index] for index in np.flatnonzero(row)}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("resnet", {}),
        ("siglip", {"encoder_mode": "fast"}),
        ("vit", {"encoder_mode": "fast", "regions": False}),
        ("without regions", {}),
    ],
)
def test_every_kind_of_encoder_is_exported(kind, settings, pictures, tmp_path):
    model = small_model(tmp_path, kind, **settings)
    model.export(tmp_path / "out")
    sent = model._with(outgoing(model._model, embeddings=False).source)  # Few pictures made it.
    reasons = reasons_in(assert_same(sent, tmp_path / "out", pictures))
    assert any(reason["box"] for reason in reasons) == model.has_regions


def test_a_model_of_one_region_says_what_is_seen_and_boxes_nothing(pictures, tmp_path):
    model = HybridCBM.from_pretrained("cifar100")
    model.export(tmp_path)
    lines = assert_same(model, tmp_path, [*PHOTOS, *pictures[-4:]])
    assert any(reason["seen"] for reason in reasons_in(lines))
    assert not any(reason["box"] for reason in reasons_in(lines))
    assert {line["out_of_scope"] for line in lines} == {True, False}


def test_taught_concepts_repairs_and_review_marks_go_with_it(
    stripes, textured_photos, pictures, tmp_path
):
    red, green = (sorted((textured_photos / name).iterdir()) for name in ("red", "green"))
    model = stripes.teach_concept("warm", red, green)
    model = model.repair(shortcuts=False, regions=[(0, 0, 0.2, 0.2)])
    taught = model.concepts.texts.index("warm")
    weights = model.weights.copy()
    weights[:, taught] = np.abs(weights).max()  # It is then a reason wherever it is there.
    head = replace(model._model.head, weights=weights)
    sure = np.sort(model.predict_proba(pictures[:6]).max(1))
    model = model._with(replace(model._model, head=head, review_below=float(sure[2:4].mean())))
    model.export(tmp_path)
    lines = assert_same(model, tmp_path, pictures)
    assert {(True, True), (False, False)} <= {(x["out_of_scope"], x["needs_review"]) for x in lines}
    assert any(each["kind"] == "taught" and each["seen"] for each in reasons_in(lines))


def test_without_crops_nothing_shows_a_picture_or_a_path(exported, tmp_path):
    """With one picture a class, a class's mean would be that picture's embedding."""
    out = shutil.copytree(exported, tmp_path / "out")
    (out / "crops" / "mine.txt").write_text("mine")
    model = small_model(tmp_path, count=1)
    model.export(out)
    assert {name for name in files_in(out) if name.startswith("crops/")} == {"crops/mine.txt"}
    assert all("crops" not in reason for reason in reasons_in(predict(out, *PHOTOS)[1]))
    for name in files_in(out):
        for place in (tmp_path, ROOT, Path(sys.prefix)):
            assert str(place).encode() not in (out / name).read_bytes(), name
    own = model._model.scope.class_means
    for initializer in onnx.load(out / "model.onnx").graph.initializer:
        array = onnx.numpy_helper.to_array(initializer)
        for rows in (array, array.T):
            if rows.ndim == 2 and rows.shape[1] == own.shape[1]:
                assert (unit(rows) @ unit(own).T).max() < 0.9999


def test_a_kill_at_any_step_leaves_the_old_export_or_the_new_or_a_refusal(
    stripes, exported, pictures, tmp_path, monkeypatch
):
    out, states = shutil.copytree(exported, tmp_path / "out"), []
    rename = Path.replace

    def keeping_the_state(source, target):
        if out in Path(target).parents:
            states.append(shutil.copytree(out, tmp_path / f"state{len(states)}"))
        return rename(source, target)

    other = stripes.refit(per_class=2)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", keeping_the_state)
        other.export(out)
    old, new = (predict(folder, pictures[0])[1] for folder in (exported, out))
    assert old != new and len(states) > 3
    for state in states:
        code, lines, err = predict(state, pictures[0])
        assert lines in (old, new) or (code == 1 and "Export the model again" in err)
    other.export(states[-1])
    assert files_in(states[-1]) == files_in(out)
    assert predict(states[-1], pictures[0])[1] == new

    shutil.copy(exported / "model.json", out)
    assert "mixed from two" in predict(out, pictures[0])[2]


def test_the_script_has_the_packages_limits(stripes, exported, pictures, tmp_path):
    long, huge, cut = tmp_path / "long.png", tmp_path / "huge.jpg", tmp_path / "cut.png"
    Image.new("L", (400_000, 2)).save(long)
    Image.linear_gradient("L").resize((16_400, 12_200), Image.Resampling.NEAREST).save(huge)
    cut.write_bytes(pictures[0].read_bytes()[:200])
    (text := tmp_path / "text.png").write_text("no picture")
    assert_same(stripes, exported, [huge])
    bad = [long, cut, text, tmp_path / "gone.jpg"]
    code, lines, err = predict(exported, *bad, pictures[0])
    assert (code, len(lines)) == (1, 1)
    for path, message in zip(bad, err.splitlines(), strict=True):
        with pytest.raises(HybridCBMError) as refused:
            stripes.predict([path])
        assert message == f"error: {refused.value}"


def test_an_old_python_is_told_which_one_is_needed(exported):
    code, _, err = predict(exported, PHOTOS[0], setup="sys.version_info = (3, 9, 18)")
    assert (code, err) == (1, "error: This export needs Python 3.10 or later.\n")


@pytest.mark.parametrize("size", [(33, 47), (150, 61), (20, 20), (64, 67), (20_000, 50)])
@pytest.mark.parametrize("kind", ["tiny_encoder", "tiny_clip"])
def test_the_pixels_are_the_encoders_own(kind, size, request):
    encoder, picture = load_backbone(request.getfixturevalue(kind)), load_picture(PHOTOS[2])
    picture = picture.resize(size)
    gaps = np.abs(encoder.preprocessing()(picture) - encoder.preprocess(picture).numpy())
    assert gaps.mean() < 1e-4


def test_an_export_of_version_1_is_replaced_but_nobody_elses_file(
    stripes, trained_with_regions, tmp_path
):
    for name in ("model.onnx", "pixels.py", "predict.py", "requirements.txt"):
        (tmp_path / name).write_text("earlier")
    assert "predict.py is not an earlier export" in refusal(
        "export", trained_with_regions, "--out", tmp_path
    )
    (tmp_path / "model.json").write_text(json.dumps({"format": "HybridCBM export", "version": 1}))
    assert "requirements.txt is not an earlier export" in refusal(
        "export", trained_with_regions, "--out", tmp_path
    )
    assert {path.read_text() for path in tmp_path.glob("*.py")} == {"earlier"}
    (tmp_path / "requirements.txt").unlink()
    stripes.export(tmp_path)
    assert predict(tmp_path, PHOTOS[0])[0] == 0


def test_an_export_of_version_2_loses_its_own_files_and_no_other(stripes, tmp_path):
    modules = "budgets errors limits pixels pictures thumbnails places predict".split()
    files = ["model.onnx", "crops/0-1.jpg", *(f"{name}.py" for name in modules)]
    (tmp_path / "crops").mkdir()
    for name in (*files, "mine.py"):
        (tmp_path / name).write_text("earlier")
    settings = {"format": "HybridCBM export", "version": 2, "files": [*files, "mine.py"]}
    (tmp_path / "model.json").write_text(json.dumps(settings))
    stripes.export(tmp_path)
    listed = json.loads((tmp_path / "model.json").read_bytes())["files"]
    assert files_in(tmp_path) == {*listed, "model.json", "mine.py"}


def test_large_weights_take_16_bits_and_give_the_same_answers():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(400, 400, 1), torch.nn.Flatten(), torch.nn.Linear(400, 400)
    module, pixels = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(3, 400, 1, 1)
    graph = trace_to_onnx(module, {"pixels": pixels[0]}, ["embedding"], compact=True)
    assert len(graph) < 0.55 * sum(weights.nbytes for weights in module.parameters())
    (found,) = onnxruntime.InferenceSession(graph).run(None, {"pixels": pixels.numpy()})
    assert found == pytest.approx(module(pixels).numpy(), abs=2e-4)


def test_a_file_that_the_user_changed_in_an_export_stays(trained_with_regions, exported, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    mine = (out / "predict.py").read_text() + "# My change.\n"
    (out / "predict.py").write_text(mine)
    assert "predict.py" in refusal("export", trained_with_regions, "--out", out)
    assert (out / "predict.py").read_text() == mine


def test_a_picture_that_is_out_of_scope_has_no_class(trained_with_regions, exported, pictures):
    blank = next(path for path in pictures if path.name == "blank.png")
    (own,) = json.loads(run_cli("explain", trained_with_regions, blank, "--json").out)
    for answer in (own, predict(exported, blank)[1][0]):
        assert answer["out_of_scope"] and answer["class_name"] is None
        assert answer["nearest_class"] in COLOURS
    assert "onnxruntime>=" in (exported / "requirements.txt").read_text()


def test_an_export_finds_each_class(tagged, tmp_path):
    model, boxes = HybridCBM.from_pretrained(tagged[0]), save_scenes(tmp_path / "new", 1, seed=2)
    model.export(tmp_path / "out")
    for line, own in zip(
        assert_same(model, tmp_path / "out", list(boxes)), boxes.values(), strict=True
    ):
        assert sorted(line["class_names"]) == sorted(own)
        for each in line["also_found"]:
            assert is_inside(each["reasons"][0]["box"], own[each["class_name"]])


def test_an_export_reads_tiles(tiled, tmp_path):
    model, rng = HybridCBM.from_pretrained(tiled[0]), np.random.default_rng(3)
    files = [tmp_path / f"{name}.png" for name in COLOURS]
    for file, size in zip(files, [(384, 224), (200, 390), (900, 100)], strict=True):
        street(COLOURS[file.stem], rng, size)[0].save(file)
    model.export(tmp_path / "out")
    assert_same(model, tmp_path / "out", files)
