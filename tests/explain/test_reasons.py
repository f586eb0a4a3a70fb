"""Reasons, checked on the picture, with the real encoder."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from chat_server import chat_server
from helpers import refusal, run_cli
from PIL import Image

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.evaluation.reports import absences
from hybridcbm.explain.examples import example_path, stored_examples
from hybridcbm.ui.report import write_report

LION, CUP = example_path("lion"), example_path("cup")


@pytest.fixture(scope="module")
def bundled():
    return HybridCBM.from_pretrained("cifar100")


def test_presence_tells_what_is_in_each_picture(bundled):
    chances = bundled.presence(
        [LION, CUP], ["big cat with a mane", "coffee in a cup", "rubber tires"]
    )
    assert (chances > 0.5).tolist() == [[True, False, False], [False, True, False]]
    assert bundled.presence([], ["shaggy mane"]).shape == (0, 1)


def test_reasons_lead_with_what_was_seen_and_drop_nothing(bundled, monkeypatch):
    monkeypatch.setattr(Embedder, "phrases", None)
    row = stored_examples(bundled._model.data.space)["lion"]
    (why,) = bundled.explain(row, top_k=99)
    marks = [each.seen for each in why.reasons]
    assert marks == sorted(marks, reverse=True) and set(marks) == {True, False}
    terms = why.reasons + why.absent + why.against
    assert sum(each.contribution for each in terms) + why.bias == pytest.approx(why.logit, abs=1e-3)
    seen = sum(each.contribution for each in why.reasons if each.seen)
    assert why.seen_share == pytest.approx(seen / sum(max(e.contribution, 0) for e in terms))
    chances = bundled.presence(row, [each.concept.text for each in why.reasons])[0]
    assert chances == pytest.approx([each.presence for each in why.reasons], abs=1e-3)


@pytest.mark.parametrize("mash", ["asdfghjkl", "qwpo zxcmn vbnm", "jjj", "a;sldk fj ;aslkd"])
def test_a_keyboard_mash_is_seen_nowhere(bundled, mash):
    assert bundled.presence(bundled._model.data.splits["test"].vectors, mash).max() == 0


def test_the_decision_rests_on_what_is_there():
    for name in ("cifar10", "cifar100", "grocery"):
        model = HybridCBM.from_pretrained(name)._model
        assert absences(model, model.data.splits["val"]) < 15


def test_a_checker_can_refute_a_reason(bundled, empty_cache):
    (plain,) = bundled.explain(LION)
    first, second = (each.concept.text for each in plain.reasons[:2])
    with chat_server(lambda request: "No." if first in request.text else "Yes.") as chat:
        (why,) = bundled.explain(Image.open(LION), checker="judge", server=chat.url)
        flags = ["--checker", "judge", "--server", chat.url, "--json"]
        (printed,) = json.loads(run_cli("explain", "cifar100", LION, *flags).out)
    assert plain.reasons[0].seen and why.logit == plain.logit
    assert (why.reasons[0].concept.text, printed["reasons"][0]["text"]) == (second, second)
    assert next(each for each in why.reasons if each.concept.text == first).seen is False
    with pytest.raises(HybridCBMError, match="embeddings"):
        bundled.explain(np.ones((1, 768)), checker="judge")
    assert "needs a checker" in refusal("explain", "cifar100", LION, "--server", "http://127.0.0.1")


def test_the_table_says_what_was_seen(tmp_path):
    assert run_cli("explain", "cifar100", LION, "--out", tmp_path / "a.csv").code == 0
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["seen_1"], None in row) == ("True", False) and 0 < float(row["seen_share"]) <= 1


def test_a_heat_map_finds_the_thing_and_tells_two_apart(bundled):
    picture = Image.new("RGB", (448, 224))
    for left, path in ((0, LION), (224, CUP)):
        picture.paste(Image.open(path).resize((224, 224)), (left, 0))
    for side, why in enumerate(bundled.explain([LION, CUP])):
        for each in why.reasons[:2]:
            assert bundled.heat_map(picture, each.index).max(0).argmax() // 7 == side


def test_any_encoder_gives_a_heat_map(trained, photos):
    heat = HybridCBM.from_pretrained(trained).heat_map(next(photos.rglob("*.png")), 0)
    assert heat.shape == (14, 14) and heat.std() > 0


def test_an_unsure_answer_looks_unsure(bundled, tmp_path):
    (why,) = bundled.explain(LION)
    torn = replace(why, top_classes=(("lion", 0.45), ("tiger", 0.4)))
    write_report(tmp_path / "a.html", [(LION, why), (LION, torn)], [])
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.count("Not sure. Perhaps") == page.count('"answer unsure"') == 1
