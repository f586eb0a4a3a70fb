"""Reasons as a user meets them: in Python, on the command line, and in reports."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from helpers import COLOURS, refusal, run_cli, textured_picture
from PIL import Image

from hybridcbm import HybridCBM

CORNERS = {"top left": (0.05, 0.05, 0.45, 0.45), "bottom right": (0.55, 0.55, 0.95, 0.95)}


@pytest.fixture(scope="module")
def model(trained_with_regions):
    return HybridCBM.from_pretrained(trained_with_regions)


def red_square(corner="top left"):
    return textured_picture(COLOURS["red"], np.random.default_rng(7), box=CORNERS[corner])


def is_inside(point, box):
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def peak(grid):
    row, column = np.argwhere(grid >= grid.max() - 1e-6).mean(0)
    return (column + 0.5) / grid.shape[1], (row + 0.5) / grid.shape[0]


@pytest.mark.parametrize("corner", CORNERS)
def test_the_box_and_the_heat_maps_follow_the_thing(model, corner):
    picture = red_square(corner)
    (why,) = model.explain(picture)
    leading = why.reasons[0]
    assert why.class_name == "red"
    assert is_inside(np.reshape(leading.box, (2, 2)).mean(0), CORNERS[corner])
    assert is_inside(peak(model.heat_map(picture, leading.index)), CORNERS[corner])
    assert is_inside(peak(model.heat_map(picture)), CORNERS[corner])


def test_a_box_allows_for_what_the_encoder_cuts_off(model):
    wide = Image.new("RGB", (384, 128), "gray")
    wide.paste(red_square(), (128, 0))
    (square,), (why,) = model.explain(red_square()), model.explain(wide)
    left, top, right, bottom = square.reasons[0].box
    assert why.reasons[0].box == pytest.approx(
        ((1 + left) / 3, top, (1 + right) / 3, bottom), abs=0.03
    )
    assert model.heat_map(wide).shape == (14, 42)


def test_a_rename_cannot_move_a_heat_map(model):
    index = len(model.concepts) - 1
    renamed = model.rename_concept(index, "blue paint")
    assert np.array_equal(
        renamed.heat_map(red_square(), index), model.heat_map(red_square(), index)
    )


def test_reasons_are_ordered_by_contribution_and_the_terms_add_up(model):
    for why in (*model.explain(red_square(), top_k=1), *model.explain(red_square(), versus="blue")):
        sizes = [each.contribution for each in why.reasons]
        assert sizes == sorted(sizes, reverse=True)
        assert sizes[0] == max(each.contribution for each in why.evidence)
        listed = sum(each.contribution for each in why.static + why.dynamic)
        assert listed + why.remainder + why.bias == pytest.approx(why.logit, abs=1e-4)


def test_a_model_without_regions_has_no_boxes_but_has_heat_maps(model):
    whole = model.refit(regions=False)
    (why,) = whole.explain(red_square())
    assert {each.box for each in why.evidence} == {None}
    assert np.ptp(whole.heat_map(red_square(), why.reasons[0].index)) > 0


def test_crops_come_from_different_pictures_and_show_the_thing(model):
    crops = model.crops(model.explain(red_square())[0].reasons[0].index)
    assert len({crop.tobytes() for crop in crops}) == 4
    for red, green, _ in (np.asarray(crop).mean((0, 1)) for crop in crops):
        assert red > green + 20


def test_the_command_line_compares_two_classes(trained_with_regions, textured_photos):
    words = "explain", trained_with_regions, textured_photos / "red" / "0-0.png"
    assert "Why red, and not blue:" in run_cli(*words, "--versus", "BLUE").out
    (why,) = json.loads(run_cli(*words, "--versus", "blue", "--json").out)
    assert why["versus"] == "blue"
    assert any(each["weight"] < 0 for each in why["reasons"])
    assert "no class 'pink'" in refusal(*words, "--versus", "pink")


def test_the_page_has_boxes_and_crops_and_counts_what_it_leaves_out(
    model, textured_photos, tmp_path
):
    model.rename_concept(len(model.concepts) - 1, "<b>mine</b>").save_pretrained(tmp_path / "m")
    shutil.copy(textured_photos / "red" / "0-0.png", picture := tmp_path / "<i>.png")
    flags = "--versus", "green", "--out", tmp_path / "r.html"
    assert run_cli("explain", tmp_path / "m", picture, *flags).code == 0
    page = (tmp_path / "r.html").read_text()
    assert 'class="box mark-1"' in page
    assert page.count('aria-label="In a training picture"') >= 4
    assert re.search(r"And \d smaller terms?, \+", page)
    assert not any(text in page for text in ("<i>", "<b>mine", str(tmp_path), str(textured_photos)))


def test_a_blank_picture_gets_no_class_in_any_front_end(
    trained_with_regions, textured_photos, tmp_path
):
    Image.new("RGB", (128, 128), "black").save(blank := tmp_path / "blank.png")
    words = "explain", trained_with_regions, blank, textured_photos / "red" / "0-0.png"
    assert run_cli(*words).out.startswith(f"{blank}: none of these\n")
    assert run_cli(*words, "--out", tmp_path / "r.csv").code == 0
    nothing, red = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert (nothing["class"], nothing["probability"]) == ("none of these", "")
    assert (red["class"], len(red["box_1"].split())) == ("red", 4)
