"""`cross_val_predict` numbers the labels from 0 before it asks for probabilities."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_predict

from hybridcbm import Config, HybridCBM, HybridCBMError
from hybridcbm.data.arrays import dataset_of


@pytest.fixture(scope="module")
def xy(photos):
    paths = sorted(photos.rglob("*.png"))
    return paths, [path.parent.name for path in paths]


def probabilities(xy, **settings):
    return cross_val_predict(HybridCBM(per_class=4, **settings), *xy, cv=2, method="predict_proba")


@pytest.mark.slow
def test_it_works_with_classes_and_says_so_without(xy, tiny_encoder, concepts):
    settings, classes = {"backbone": tiny_encoder, "candidates": concepts}, sorted(set(xy[1]))
    with pytest.raises(HybridCBMError, match=r"cross_val_predict.*classes=sorted\(set\(y\)\)"):
        probabilities(xy, **settings)
    best = probabilities(xy, classes=classes, **settings).argmax(1)
    assert np.array(classes)[best].tolist() == xy[1]


def dataset(classes=None, candidates=None):
    return dataset_of(np.eye(6), np.arange(6) % 3, None, classes, candidates, Config(), None)[0]


def test_numbers_without_names_get_a_warning(caplog):
    dataset(["a", "b", "c"])
    assert "classes=" not in caplog.text
    dataset()
    assert "classes=sorted(set(y))" in caplog.text


@pytest.mark.parametrize("labels", [("ban", "kiw", "lim"), (1, 2, 3), (-1, 4, 30)])
def test_names_by_label_are_not_handed_to_other_labels(labels):
    with pytest.raises(HybridCBMError, match=r"no name for the label 0.*sorted\(set\(y\)\)"):
        dataset(dict(zip(labels, ["banana", "kiwi", "lime"], strict=True)))


def test_a_list_names_renumbered_labels_and_their_phrases():
    names = ["banana", "kiwi", "lime"]
    found = dataset(names, {name: [f"{name} skin"] for name in names})
    assert [(own.name, found.candidates.by_code[own.code]) for own in found.classes] == [
        (name, [f"{name} skin"]) for name in names
    ]
