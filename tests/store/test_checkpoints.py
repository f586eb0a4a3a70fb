import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, synthetic_data

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.config import Config
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model


@pytest.fixture
def saved(model, tmp_path):
    checkpoint.save(model, tmp_path / "model")
    return tmp_path / "model"


def test_a_checkpoint_is_whole_on_its_own(model, saved, tmp_path):
    assert {path.suffix for path in saved.iterdir()} == {".json", ".safetensors"}
    loaded = HybridCBM.from_pretrained(shutil.move(saved, tmp_path / "moved"))
    test = model.data.splits["test"].vectors
    assert loaded.concepts.entries == model.bank.entries
    assert np.array_equal(loaded.predict_proba(test), HybridCBM._of(model).predict_proba(test))
    assert np.array_equal(loaded.refit().weights, model.head.weights)
    assert not loaded.refit(ratio=0).concepts.is_dynamic.any()


@pytest.mark.parametrize("pattern", ["*.json", "model-*", "pictures-*", "phrases-*", "record-*"])
def test_a_truncated_or_missing_file_is_named(saved, pattern):
    (path,) = saved.glob(pattern)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(HybridCBMError, match=f"{path.name} is damaged"):
        load_model(saved)
    path.unlink()
    with pytest.raises(HybridCBMError, match=path.name):
        load_model(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade"),
        ({"class_names": ["a", "b"]}, "damaged"),
        ({"space": 1}, "damaged"),
    ],
)
def test_a_newer_or_inconsistent_manifest_is_refused(saved, change, message):
    path = saved / "hybridcbm.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(HybridCBMError, match=message):
        load_model(saved)


@pytest.fixture(scope="module")
def new():
    """Every file of it differs from those of `model`."""
    return Pipeline().fit(synthetic_data(classes=2, seed=1), Config(grounded=True))


@pytest.mark.parametrize("renames", range(5))
def test_a_save_that_dies_leaves_the_old_model(model, new, saved, monkeypatch, renames):
    rename, allowed = Path.replace, iter(range(renames))

    def failing(source, target):
        if next(allowed, None) is None:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(HybridCBMError, match="No space"):
        patch.setattr(Path, "replace", failing)
        checkpoint.save(new, saved)
    assert np.array_equal(load_model(saved).head.weights, model.head.weights)

    (saved / "notes.txt").write_text("mine")
    checkpoint.save(new, saved)
    assert load_model(saved).config.grounded
    assert len(list(saved.iterdir())) == 6


def test_a_manifest_needs_every_field(saved):
    path = saved / "hybridcbm.json"
    fields = json.loads(path.read_text())
    for name in fields:
        path.write_text(json.dumps({key: fields[key] for key in fields if key != name}))
        with pytest.raises(HybridCBMError, match=f"hybridcbm.json is damaged: it lacks '{name}'"):
            load_model(saved)


def places(value, path=()):
    """The path of each value in a manifest. Of a list, its first item stands for all."""
    yield path
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value))[:1]):
            yield from places(value[key], (*path, key))


@pytest.mark.slow
def test_a_hand_edited_manifest_gets_one_message_or_still_works(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format-3" / "model", tmp_path / "model")
    path, refused = folder / "hybridcbm.json", 0
    text = path.read_text()
    for *parents, last in list(places(json.loads(text)))[1:]:
        for value in ("word", -7, [None]):
            fields = json.loads(text)
            reduce(getitem, parents, fields)[last] = value
            path.write_text(json.dumps(fields))
            try:
                model = load_model(folder)
            except HybridCBMError as error:
                assert str(folder) in str(error)
                refused += 1
            else:
                assert accuracy_of(model, with_probe=False).lines
                assert all(model.decisions.barred(id) is not None for id in model.data.class_ids)
    assert refused > 200


@pytest.mark.parametrize("content", ["", "[1]", '{"version": 2}', "FILES"])
def test_a_damaged_list_of_local_pictures_is_passed_over(trained, tmp_path, content):
    path = shutil.copytree(trained, tmp_path / "model") / "local-pictures.json"
    numbered = json.dumps(json.loads(path.read_text()) | {"train": list(range(21))})
    path.write_text(content.replace("FILES", numbered))
    assert load_model(path.parent).data.splits["train"].files is None


def test_saving_a_loaded_model_to_its_own_folder_replaces_no_mapped_file(model, tmp_path):
    checkpoint.save(model, tmp_path)
    before = {path: path.stat().st_ino for path in tmp_path.glob("*.safetensors")}
    checkpoint.save(load_model(tmp_path), tmp_path)
    assert {path: path.stat().st_ino for path in tmp_path.glob("*.safetensors")} == before
    next(iter(before)).write_bytes(b"damaged")
    checkpoint.save(model, tmp_path)
    assert load_model(tmp_path).bank.texts == model.bank.texts
