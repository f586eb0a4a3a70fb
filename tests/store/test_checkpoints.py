import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import synthetic_data

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.config import Config
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint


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


@pytest.mark.parametrize("pattern", ["*.json", "model-*", "pictures-*", "phrases-*"])
def test_a_truncated_or_missing_file_is_named(saved, pattern):
    (path,) = saved.glob(pattern)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(HybridCBMError, match=f"{path.name} is damaged"):
        checkpoint.load(saved)
    path.unlink()
    with pytest.raises(HybridCBMError, match=path.name):
        checkpoint.load(saved)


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
        checkpoint.load(saved)


@pytest.mark.parametrize("renames", range(4))
def test_a_save_that_dies_leaves_the_old_model(model, saved, monkeypatch, renames):
    new = Pipeline().fit(synthetic_data(seed=1), Config(grounded=True))  # Every file differs.
    rename, allowed = Path.replace, iter(range(renames))

    def failing(source, target):
        if next(allowed, None) is None:
            raise OSError(28, "No space left on device")
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(HybridCBMError, match="No space"):
        patch.setattr(Path, "replace", failing)
        checkpoint.save(new, saved)
    assert np.array_equal(checkpoint.load(saved).head.weights, model.head.weights)

    (saved / "notes.txt").write_text("mine")
    checkpoint.save(new, saved)
    assert checkpoint.load(saved).config.grounded
    assert len(list(saved.iterdir())) == 5


def test_a_manifest_needs_every_field(saved):
    path = saved / "hybridcbm.json"
    fields = json.loads(path.read_text())
    for name in fields.keys() - {
        "former_texts",
        "labels",
        "normalises",
        "doubtful",
        "review_below",
    }:
        path.write_text(json.dumps({key: fields[key] for key in fields if key != name}))
        with pytest.raises(HybridCBMError, match=f"hybridcbm.json is damaged: it lacks '{name}'"):
            checkpoint.load(saved)


def test_saving_a_loaded_model_to_its_own_folder_replaces_no_mapped_file(model, tmp_path):
    checkpoint.save(model, tmp_path)
    before = {path: path.stat().st_ino for path in tmp_path.glob("*.safetensors")}
    checkpoint.save(checkpoint.load(tmp_path), tmp_path)
    assert {path: path.stat().st_ino for path in tmp_path.glob("*.safetensors")} == before
    next(iter(before)).write_bytes(b"damaged")
    checkpoint.save(model, tmp_path)
    assert checkpoint.load(tmp_path).bank.texts == model.bank.texts
