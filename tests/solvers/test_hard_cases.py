"""Sizes, splits and edits under which a fit once went wrong."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, save_textured, succeeds, synthetic_data
from PIL import Image

from hybridcbm import Config, HybridCBM
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import held_out_for_accuracy, held_out_for_tuning
from hybridcbm.store.checkpoint import load_model


@pytest.mark.parametrize("seed", range(4))
def test_five_pictures_among_thousands_are_learnt_from(seed):
    data = synthetic_data(classes=3, shots=2000, spread=0.5, seed=seed)
    train, test = data.splits["train"], data.splits["test"]
    train = train.take((train.labels < 2) | (train.ranks(0) < 5))
    data = replace(data, splits={**data.splits, "train": train})
    model = Pipeline().fit(data, Config(seed=seed), cross_validate=False)
    assert (model.logits(test.take(test.labels == 2)).argmax(1) == 2).mean() > 0.8


def test_with_no_test_split_the_figures_pictures_choose_nothing():
    data = synthetic_data()
    val, none = data.splits["test"], data.splits["test"].take(slice(0))

    def fitted(labels):
        splits = {**data.splits, "val": replace(val, labels=labels), "test": none}
        return Pipeline().fit(replace(data, splits=splits), Config(needed_accuracy=0.8))

    model, misled = fitted(val.labels), fitted(val.labels[::-1])
    assert np.array_equal(model.head.weights, misled.head.weights)
    assert model.review_below == misled.review_below
    shown, choosing = (
        each(model).pictures.ids for each in (held_out_for_accuracy, held_out_for_tuning)
    )
    assert len(shown) == len(val) and not np.isin(shown, choosing).any()


def test_a_removal_holds_through_a_refit():
    model = HybridCBM.from_pretrained("cifar10")
    own = [at for at, each in enumerate(model.concepts.entries) if each.classes == (3,)][:9]
    again, bank = model.remove_concepts(*own).refit()._model, model._model.bank
    cosines = again.bank.probes[again.head.weights[3] > 0] @ bank.probes[own].T
    assert np.abs(cosines[:, bank.is_dynamic[own]]).max() < 0.7
    assert not {bank.texts[at] for at in own} & {
        each.text for each in again.bank.entries if 3 in each.classes
    }


@pytest.mark.parametrize("counts", [(1, 1), (6, 1)])
def test_a_model_of_names_alone_learns_from_very_few_pictures(tiny_encoder, tmp_path, counts):
    for name, count in zip(COLOURS, counts, strict=False):
        save_textured(tmp_path / "data", {name: COLOURS[name]}, count, seed=count + len(name))
    succeeds("train", "--classes", "red,green", "--backbone", tiny_encoder, "--out", tmp_path / "m")
    model = HybridCBM.from_pretrained(tmp_path / "m")
    files, labels = labelled_files(tmp_path / "data")
    assert model.extend(files, labels).predict(files).tolist() == labels


def test_small_pictures_among_large_ones_change_nothing(tiny_encoder, tmp_path):
    files = labelled_files(save_textured(tmp_path / "data", COLOURS, 4))[0]
    flags = ["--data", tmp_path / "data", "--backbone", tiny_encoder, "--out"]
    for small, has_regions in ((files[::4], True), (files, False)):
        for file in small:
            Image.open(file).resize((100, 100)).save(file)
        said = succeeds("train", *flags, out := tmp_path / str(has_regions)).err
        assert load_model(out).has_regions == has_regions
        assert ("too small to have parts" in said) != has_regions
