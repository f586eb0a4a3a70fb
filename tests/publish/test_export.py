import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, refusal, run_cli
from PIL import Image

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.encoders.pictures import load_picture

PHOTOS = sorted((ROOT / "assets" / "examples").glob("*.jpg"))
ALONE = """import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "hybridcbm", "onnx", "scipy"]))
sys.path[0] = (sys.argv.pop(0) and sys.argv[0]).rpartition("/")[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def predict(folder, *pictures):
    command = [sys.executable, "-c", ALONE, folder / "predict.py", *pictures]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, list(map(json.loads, done.stdout.splitlines())), done.stderr


def assert_same(model, folder, pictures):
    code, lines, _ = predict(folder, *pictures)
    assert code == 0
    found = np.array([line["probabilities"] for line in lines])
    assert found == pytest.approx(model.predict_proba(pictures), abs=1e-3)
    for line, why in zip(lines, model.explain(pictures, top_k=99), strict=True):
        for key in ("class_name", "out_of_scope", "needs_review", "untested"):
            assert line[key] == getattr(why, key)
        reasons = [each for each in why.reasons if each.score > 0][:10]
        assert [(each["text"], each["seen"]) for each in line["reasons"]] == [
            (each.concept.text, each.seen) for each in reasons
        ]
    return lines


@pytest.fixture
def pictures(photos, tmp_path):
    Image.new("RGB", (40, 40), "white").save(tmp_path / "blank.png")
    Image.open(PHOTOS[0]).resize((2500, 2101)).save(tmp_path / "large.jpg", exif=turned())
    Image.open(PHOTOS[1]).convert("RGBA").rotate(30).save(tmp_path / "clear.png")
    return [*sorted(tmp_path.glob("*.*")), *sorted(photos.glob("test/*/*.png"))]


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return exif


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_an_export_answers_as_the_model_does(mode, training_flags, pictures, tmp_path):
    source, out = tmp_path / "model", tmp_path / "out"
    assert run_cli("train", *training_flags, "--encoder-mode", mode, "--out", source).code == 0
    assert run_cli("export", source, "--out", out).code == 0
    assert_same(model := HybridCBM.from_pretrained(source), out, pictures)

    session = onnxruntime.InferenceSession(out / "model.onnx")
    assert [each.name for each in session.get_outputs()] == ["probabilities", "scores"]
    pixels = np.stack([model.to_torch().preprocess(each) for each in pictures[-3:]])
    scores = session.run(["scores"], {"pixels": pixels})[0]
    assert scores == pytest.approx(model.transform(pictures[-3:]), abs=0.02)


def test_repairs_and_review_marks_go_with_it(trained, pictures, tmp_path):
    model = HybridCBM.from_pretrained(trained).repair(shortcuts=False, regions=[(0, 0, 0.4, 0.4)])
    sure = np.sort(model.predict_proba(pictures[3:]).max(1))
    model = model._with(replace(model._model, review_below=float(sure[1:3].mean())))
    model.export(tmp_path / "out")
    marks = {
        (x["out_of_scope"], x["needs_review"])
        for x in assert_same(model, tmp_path / "out", pictures)
    }
    assert {(True, True), (False, False)} <= marks


def test_the_bundled_model(pictures, tmp_path):
    assert run_cli("export", "cifar100", "--out", tmp_path / "out").code == 0
    assert_same(HybridCBM.from_pretrained("cifar100"), tmp_path / "out", [*PHOTOS, *pictures[:3]])


@pytest.mark.parametrize("size", [(33, 47), (150, 61), (20, 20), (64, 67)])
@pytest.mark.parametrize("kind", ["tiny_encoder", "tiny_clip"])
def test_the_pixels_are_the_encoders_own(kind, size, request):
    encoder, picture = load_backbone(request.getfixturevalue(kind)), load_picture(PHOTOS[2])
    picture = picture.resize(size)
    gaps = np.abs(encoder.preprocessing()(picture) - encoder.preprocess(picture).numpy())
    assert gaps.mean() < 1e-4


def test_a_bad_picture_is_named_and_nobodys_file_is_replaced(trained, tmp_path):
    for _ in range(2):
        assert run_cli("export", trained, "--out", tmp_path / "out").code == 0
    code, lines, err = predict(tmp_path / "out", tmp_path / "gone.jpg", PHOTOS[0])
    assert (code, len(lines), "gone.jpg" in err) == (1, 1, True)
    (tmp_path / "predict.py").write_text("mine")
    assert "predict.py is not from an export" in refusal("export", trained, "--out", tmp_path)
    assert (tmp_path / "predict.py").read_text() == "mine"
