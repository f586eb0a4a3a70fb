"""The model as a scikit-learn estimator."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from hybridcbm import HybridCBM, HybridCBMError, load_backbone


@pytest.fixture(scope="module")
def xy(photos):
    paths = sorted(photos.rglob("*.png"))
    return paths, [path.parent.name for path in paths]


@pytest.fixture
def estimator(tiny_encoder, concepts):
    return HybridCBM(backbone=tiny_encoder, candidates=concepts, per_class=4)


def test_it_works_in_cross_validation_and_a_grid_search(estimator, xy):
    assert cross_val_score(estimator, *xy, cv=3, error_score="raise").min() > 0.9
    search = GridSearchCV(estimator, {"ratio": [1.0]}, cv=2).fit(*xy)
    assert search.best_estimator_.concepts.is_dynamic.all()


def test_paths_pictures_and_embeddings_fit_alike(estimator, xy, tiny_encoder):
    paths, labels = xy
    for x in (
        np.array(paths),
        map(Image.open, paths),
        load_backbone(tiny_encoder).encode_images(paths),
    ):
        assert clone(estimator).fit(x, labels).predict(paths).tolist() == labels


def test_labels_come_back_as_they_were_given(estimator, xy):
    paths, labels = xy
    y = [{"1": 30, "2": 4, "3": 100}[label[2]] for label in labels]
    names = {30: "red disc", 4: "green disc", 100: "blue disc"}
    model = estimator.set_params(classes=names).fit(paths, y)
    assert model.classes_.tolist() == [4, 30, 100]
    assert model.class_names == ["green disc", "red disc", "blue disc"]
    assert model.refit(nec=3).predict(paths).tolist() == y
    scores = model.transform(paths)
    assert scores.shape[1] == len(model.get_feature_names_out())
    (why,) = model.explain(paths[0])
    assert (scores[0] @ model.weights.T + model.bias).max() == pytest.approx(why.logit, abs=1e-3)
    assert json.loads(json.dumps(why.to_dict())) == why.to_dict()


def test_a_loaded_model_can_be_cross_validated_with_its_own_phrases(trained, xy):
    loaded = HybridCBM.from_pretrained(trained, device="cpu")
    y = loaded.predict(xy[0])
    assert set(clone(loaded).fit(xy[0], y).concepts.texts) <= set(loaded._loaded.candidates.texts)


def test_misuse_is_named(estimator, xy, trained):
    with pytest.raises(NotFittedError):
        estimator.predict(xy[0])
    with pytest.raises(HybridCBMError, match="one label for each of the 39"):
        estimator.fit(xy[0], [0, 1])
    with pytest.raises(HybridCBMError, match="no setting 'ration'"):
        HybridCBM(ration=1)
    with pytest.raises(HybridCBMError, match="Cannot use the device 'abacus'"):
        HybridCBM.from_pretrained(trained, device="abacus")


def test_pictures_of_another_subject_are_out_of_scope():
    cifar, grocery = (HybridCBM.from_pretrained(name) for name in ("cifar10", "grocery"))
    for model, other in ((cifar, grocery), (grocery, cifar)):
        assert model.out_of_scope(model._loaded.splits["val"].vectors).mean() < 0.05
        foreign = other._loaded.splits["val"].vectors
        assert model.out_of_scope(foreign).mean() > 0.8
        assert model.explain(foreign[0])[0].out_of_scope
