"""Large pictures, read in tiles."""

import json

import numpy as np
import pytest
import torch
from helpers import COLOURS, labelled_files, refusal, save_textured, succeeds
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import is_inside, save_streets, street

from hybridcbm import HybridCBM
from hybridcbm.encoders.pictures import tile_boxes
from hybridcbm.encoders.region_tower import MOST_SIDE, joined_tiles, mosaic
from hybridcbm.store.checkpoint import load_model


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(100, 6000), st.integers(100, 6000), st.integers(2, 12))
def test_tiles_cover_a_picture_and_overlap(width, height, count):
    boxes = tile_boxes((width, height), count)
    starts, ends = np.unique(boxes[:, int(height > width) :: 2], axis=0).T
    assert len(starts) == count and len(boxes) <= count**2
    assert (starts[1:] < ends[:-1]).all()
    if len(boxes) > count:
        sides = (boxes[0, 2:] - boxes[0, :2]) * (width, height)
        assert sides[0] == pytest.approx(sides[1], rel=1e-3)
    ones = torch.ones(len(boxes), 196, 1)
    patches, _, _ = joined_tiles([ones, ones[:, :49], ones[..., 0]], torch.tensor(boxes), count)
    assert len(patches) <= MOST_SIDE**2 and patches.numpy() == pytest.approx(1, abs=1e-4)


def test_a_tiles_regions_land_where_it_lies():
    boxes, grids = torch.tensor([[0, 0, 0.5, 1], [0.5, 0, 1, 1]]), torch.zeros(2, 4, 1)
    grids[1, 2] = 1  # The right tile's bottom left.
    assert mosaic(grids, boxes, 4).view(4, 4).nonzero().tolist() == [[2, 2], [3, 2]]


@pytest.mark.slow
def test_training_finds_that_tiles_help_and_says_so_first(tiled):
    folder, result = tiled
    assert load_model(folder).tiles == 4
    said = [
        result.err.index(each) for each in ("Trying tiles on", "tiles help", "13 times as long")
    ]
    assert said == sorted(said)
    # Seeds give 81 to 97 in tiles, and at most 33 whole.
    assert HybridCBM.from_pretrained(folder).evaluate()["accuracy"] > 75


@pytest.mark.slow
def test_tiles_are_not_taken_where_they_add_nothing(tiny_encoder, tmp_path):
    data = save_textured(tmp_path / "data", COLOURS, 6)
    result = succeeds("train", "--data", data, "--backbone", tiny_encoder, "--out", tmp_path / "a")
    assert "No tiles" in result.err and load_model(tmp_path / "a").tiles == 1
    again = ["train", "--data", tmp_path / "a", "--tiles", 2, "--out", tmp_path / "b"]
    assert "read with tiles=1" in refusal(*again)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(384, 224), (768, 448)])
def test_a_thing_is_boxed_in_the_whole_picture_at_its_sides_and_on_a_border(tiled, size):
    """The encoder crops the middle."""
    model, rng = HybridCBM.from_pretrained(tiled[0]), np.random.default_rng(5)
    border = tile_boxes(size, 4)[0, 2:]
    for name, at in zip(COLOURS, [(0.05, 0.5), (0.9, 0.93), border], strict=True):
        small = street(COLOURS[name], rng, at=at)[0]
        (why,) = model.explain(picture := small.resize(size))
        assert why.top_classes[0][0] == name
        box = why.reasons[0].box
        assert is_inside((*at, *at), box) and max(box[2] - box[0], box[3] - box[1]) <= 0.5
        heat = model.heat_map(picture, why.reasons[0].index)
        peak = (np.unravel_index(heat.argmax(), heat.shape)[::-1] + np.array(0.5)) / len(heat)
        assert np.abs(peak - at).max() < 0.1


@pytest.mark.slow
def test_crops_sorting_growing_the_module_and_the_audit_use_the_tiles(tiled, tmp_path):
    model = HybridCBM.from_pretrained(tiled[0])
    files, names = labelled_files(save_streets(tmp_path / "new", 2, seed=1))
    (why,) = model.explain(files[-1])
    crop, *_ = model.crops(why.reasons[0].index)
    assert (np.abs(np.asarray(crop, int) - COLOURS["red"]).max(2) < 30).mean() > 0.05
    rows = zip(model.sort(files), names, strict=True)
    assert sum(row.class_name == name for row, name in rows) >= 5
    assert model.out_of_scope(Image.new("RGB", (384, 224), "gray"))
    assert model.extend(files, names).evaluate()["pictures"] == 42

    module = model.to_torch()
    pixels = torch.stack([module.preprocess(each) for each in files]).requires_grad_()
    logits = module(pixels)[1]
    assert logits.softmax(1).detach().numpy() == pytest.approx(model.predict_proba(files), abs=0.1)
    assert torch.autograd.grad(logits.max(), pixels)[0].any()
    assert json.loads(succeeds("audit", tiled[0], "--json").out)["verdict"]["clean"]
