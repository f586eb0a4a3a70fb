"""Each of the user's phrases is used, or they are told why not."""

import json

import pytest
from helpers import COLOURS, run_cli

from hybridcbm import HybridCBM


def trained_on(phrases, photos, encoder, folder):
    (folder / "phrases.json").write_text(json.dumps(phrases))
    flags = "--data", photos, "--backbone", encoder, "--per-class", 4, "--no-regions"
    result = run_cli("train", *flags, "--concepts", folder / "phrases.json", "--out", folder / "m")
    assert result.code == 0, result.err
    return HybridCBM.from_pretrained(folder / "m"), result.err


@pytest.mark.slow
def test_each_listed_phrase_gets_one_verdict(textured_photos, tiny_encoder, tmp_path):
    phrases = {name: [f"{name} stripe"] for name in COLOURS}
    phrases["red"] += ["stripe red", "blue lid"]
    model, log = trained_on(phrases, textured_photos, tiny_encoder, tmp_path)
    red = {v["phrase"]: v["verdict"] for v in model.phrase_verdicts() if v["class"] == "red"}
    assert len(model.phrase_verdicts()) == 5
    assert red.pop("blue lid") == "not found"
    assert sorted(red.values()) == ["twin", "used"]
    listed = run_cli("edit", tmp_path / "m", "--phrases").out
    for text in (log, listed):
        assert "red: 'blue lid' is not found in the pictures." in text
        assert "is a twin of" in text


@pytest.mark.slow
def test_a_phrase_for_any_class_is_listed_once(textured_photos, tiny_encoder, tmp_path):
    phrases = [*(f"{name} stripe" for name in COLOURS), "lid"]
    model, _ = trained_on(phrases, textured_photos, tiny_encoder, tmp_path)
    verdicts = model.phrase_verdicts()
    assert {each["phrase"] for each in verdicts} == set(phrases)
    assert {"phrase": "red stripe", "class": "red", "verdict": "used"} in verdicts
    unused = [each for each in verdicts if each["verdict"] != "used"]
    assert all(each["class"] == "" for each in unused)
    assert len({each["phrase"] for each in unused}) == len(unused)


def test_an_added_phrase_counts_for_its_class_or_the_user_is_told(trained_with_regions, caplog):
    model = HybridCBM.from_pretrained(trained_with_regions)
    model = model.add_concept("red lid", "red").add_concept("blue lid", "red").refit_head()
    weights = dict(
        zip(model.concepts.texts, model.weights[model.class_names.index("red")], strict=True)
    )
    assert weights["red lid"] > 0 == weights["blue lid"]
    assert "no weight. red: 'blue lid' is not found" in caplog.text
    assert "red lid" not in caplog.text
    assert {"phrase": "red lid", "class": "red", "verdict": "used"} in model.phrase_verdicts()
