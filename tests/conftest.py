"""Small stand-ins for everything, so that most tests need no download."""

import json
import logging
import os
from functools import cache

import numpy as np
import pytest
import torch
from browsing import chromium
from helpers import COLOURS, run_cli, save_textured, shape_picture, succeeds, synthetic_data
from scenes import save_scenes, save_streets
from tiny import save_tiny_encoder

from hybridcbm import Config, load_backbone
from hybridcbm.data.pipeline import Pipeline

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores already.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    os.environ["HYBRIDCBM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HYBRIDCBM_WORKSPACE"] = str(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="session", autouse=True)
def one_tokenizer():
    """Building CLIP's tokenizer takes far longer than loading the rest of a tiny encoder."""
    from open_clip import factory

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factory, "SimpleTokenizer", cache(factory.SimpleTokenizer))
        yield


@pytest.fixture(autouse=True)
def plain_logging():
    """The command line takes the log over, which would hide it from `caplog`."""
    log = logging.getLogger("hybridcbm")
    log.handlers, log.propagate = [], True


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), 0, knows_colours=True)


@pytest.fixture(scope="session")
def other_encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("other-encoder"), 1)


@pytest.fixture(scope="session")
def siglip():
    return load_backbone()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes in train, val and test folders."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split, count in (("train", 7), ("val", 3), ("test", 3)):
        for index, colour in enumerate(("red", "green", "blue"), 1):
            folder = root / split / f"00{index}.{colour.title()}_Disc"
            folder.mkdir(parents=True)
            for number in range(count):
                shape_picture(COLOURS[colour], "circle", rng, 48).save(folder / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def concepts(tmp_path_factory):
    path = tmp_path_factory.mktemp("concepts") / "concepts.json"
    things = ["paint", "spot", "ball", "patch", "light", "button", "dot", "blob"]
    listed = {f"{c}-disc": [f"{c} {thing}" for thing in things] for c in ("red", "green", "blue")}
    path.write_text(json.dumps(listed))
    return path


@pytest.fixture(scope="session")
def training_flags(photos, concepts, tiny_encoder):
    return ["--data", photos, "--concepts", concepts, "--backbone", tiny_encoder, "--per-class", 4]


@pytest.fixture(scope="session")
def trained(training_flags, tmp_path_factory):
    """The folder of a model without regions, since `photos` are thumbnails."""
    out = tmp_path_factory.mktemp("trained")
    assert run_cli("train", *training_flags, "--out", out).code == 0
    return out


@pytest.fixture(scope="session")
def textured_photos(tmp_path_factory):
    """The folders red, green and blue, of ten pictures that are large enough to have regions."""
    return save_textured(tmp_path_factory.mktemp("textured"), COLOURS, 10)


@pytest.fixture(scope="session")
def region_flags(textured_photos, tiny_encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("region-concepts") / "concepts.json"
    things = ["paint", "stripe", "square", "patch", "cloth", "tile", "flag", "block"]
    path.write_text(json.dumps({name: [f"{name} {each}" for each in things] for name in COLOURS}))
    flags = ["--data", textured_photos, "--concepts", path]
    return [*flags, "--backbone", tiny_encoder, "--per-class", 4]


@pytest.fixture(scope="session")
def trained_with_regions(region_flags, tmp_path_factory):
    """The folder of a cross-validated model of `textured_photos`, which has regions."""
    out = tmp_path_factory.mktemp("trained-with-regions")
    result = run_cli("train", *region_flags, "--out", out)
    assert result.code == 0, result.err
    return out


@pytest.fixture(scope="session")
def tagged(tiny_encoder, tmp_path_factory):
    """The folder of a model of pictures with several classes, and what its training printed."""
    root = tmp_path_factory.mktemp("tagged")
    save_scenes(root / "scenes", 6)
    flags = ["--data", root / "scenes" / "labels.csv", "--backbone", tiny_encoder]
    return root / "model", succeeds("train", *flags, "--out", root / "model")


@pytest.fixture(scope="session")
def tiled(tiny_encoder, tmp_path_factory):
    """The same, of large pictures with a small thing each."""
    root = tmp_path_factory.mktemp("tiled")
    flags = ["--data", save_streets(root / "streets", 12), "--backbone", tiny_encoder]
    return root / "model", succeeds("train", *flags, "--out", root / "model")


@pytest.fixture(scope="session")
def data():
    return synthetic_data()


@pytest.fixture(scope="session")
def model(data):
    return Pipeline().fit(data, Config())


@pytest.fixture
def tiny_clip(tmp_path):
    import transformers as tf

    tower = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    }
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["<|startoftext|>", *letters, *(c + "</w>" for c in letters), "<|endoftext|>"]
    text = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": len(words) - 1}
    vision = {"image_size": 32, "patch_size": 16}
    config = tf.CLIPConfig(text_config=tower | text, vision_config=tower | vision, projection_dim=8)
    tf.CLIPModel(config).save_pretrained(tmp_path)
    tf.CLIPProcessor(
        tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        tf.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]),
    ).save_pretrained(tmp_path)
    return tmp_path


def pytest_collection_modifyitems(items):
    """The slow browser tests start first, so that no worker is left with them at the end."""
    items.sort(key=lambda item: item.path.parent.name != "ui")
