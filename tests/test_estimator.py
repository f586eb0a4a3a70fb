"""The model as a scikit-learn estimator."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import labelled_files
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from hybridcbm import HybridCBM, HybridCBMError, load_backbone
from hybridcbm.data.dataset import warn_of_contradicted_names
from hybridcbm.encoders.space import unit
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.store import checkpoint

pytestmark = pytest.mark.slow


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


def test_embeddings_make_a_model_without_regions_and_groups_stay_together(
    tiny_encoder, textured_photos
):
    paths, labels = labelled_files(textured_photos)
    rows, groups = load_backbone(tiny_encoder).encode_images(paths), np.arange(30) // 2
    model = HybridCBM(backbone=tiny_encoder, candidates=["red spot", "blue spot"], per_class=2)
    model.fit(rows, labels, groups=groups)
    assert not model.has_regions
    assert model.predict_proba(paths) == pytest.approx(model.predict_proba(rows), abs=1e-2)
    ids = FeatureSet(rows, groups).ids
    for fold in model._model.folds:
        assert set(np.bincount(groups[np.isin(ids, fold.held_out)])) <= {0, 2}
    assert model.evaluate()["pictures"] == 30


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
    concepts = clone(loaded).fit(xy[0], y).concepts.entries
    named = {each.phrase for each in concepts if not each.is_class_name}
    assert named and named <= set(loaded._loaded.candidates.texts)


def test_misuse_is_named(estimator, xy, trained):
    with pytest.raises(NotFittedError):
        estimator.predict(xy[0])
    with pytest.raises(HybridCBMError, match="one label for each of the 39"):
        estimator.fit(xy[0], [0, 1])
    with pytest.raises(TypeError, match="'ration'"):
        HybridCBM(ration=1)
    with pytest.raises(HybridCBMError, match="no setting 'ration'"):
        HybridCBM.from_pretrained(trained).refit(ration=1)
    with pytest.raises(HybridCBMError, match="Cannot use the device 'abacus'"):
        HybridCBM.from_pretrained(trained, device="abacus")


def test_pictures_of_another_subject_are_out_of_scope():
    cifar, grocery = (HybridCBM.from_pretrained(name) for name in ("cifar10", "grocery"))
    for model, other in ((cifar, grocery), (grocery, cifar)):
        assert model.out_of_scope(model._loaded.splits["val"].vectors).mean() < 0.05
        foreign = other._loaded.splits["val"].vectors
        assert model.out_of_scope(foreign).mean() > 0.8
        assert model.explain(foreign[0])[0].out_of_scope


@pytest.mark.parametrize("labels", [(-1, 0, 1), (1, 2, 3), (0.5, 7.0, 30.0), ("a", "b", "c")])
def test_a_list_of_names_follows_the_sorted_labels(estimator, xy, labels):
    y = [labels[int(label[2]) - 1] for label in xy[1]]
    model = estimator.set_params(classes=["red disc", "green disc", "blue disc"]).fit(xy[0], y)
    assert model.explain(xy[0][0])[0].class_name == "red disc"


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "N/A"])
def test_inputs_without_a_label_are_left_out(estimator, xy, missing, caplog):
    model = estimator.fit(xy[0], pd.Series([missing, *xy[1][1:]]))
    assert model.classes_.tolist() == sorted(set(xy[1]))
    assert "1 inputs have no label" in caplog.text


@pytest.mark.parametrize("labels", [("ripe_banana", "01.kiwi", "Lime"), (5, -1, 30)])
def test_labels_outlast_saving(tiny_encoder, xy, tmp_path, labels, trained):
    y = [labels[int(label[2]) - 1] for label in xy[1]]
    HybridCBM(backbone=tiny_encoder, candidates=["red", "green", "blue"]).fit(
        xy[0], y
    ).save_pretrained(tmp_path)
    loaded = HybridCBM.from_pretrained(tmp_path)
    assert loaded.predict(xy[0]).tolist() == y
    assert loaded.score(xy[0], y) == HybridCBM.from_pretrained(trained).score(*xy) == 1


def test_a_number_is_an_index_and_a_label_can_be_given_as_text(estimator, xy):
    names = {1: "red disc", 2: "green disc", 3: "blue disc"}
    model = estimator.set_params(classes=names).fit(xy[0], [int(label[2]) for label in xy[1]])
    (label,) = model.predict(xy[0][0])
    with pytest.warns(UserWarning, match="A number is an index.*give '1'"):
        assert model.explain(xy[0][0], of=label)[0].class_name == "green disc"
    assert model.explain(xy[0][0], of=str(label))[0].class_name == "red disc"


def test_embeddings_of_unit_length_are_refused_unless_it_learnt_from_such(estimator, xy, tmp_path):
    cifar = HybridCBM.from_pretrained("cifar10")
    with pytest.raises(HybridCBMError, match="normalised to unit length"):
        cifar.predict(unit(cifar._loaded.splits["val"].vectors))
    rows = unit(load_backbone(estimator.backbone).encode_images(xy[0]))
    estimator.fit(rows, xy[1]).save_pretrained(tmp_path)
    model = HybridCBM.from_pretrained(tmp_path)
    assert model.transform(xy[0]) == pytest.approx(model.transform(rows), abs=1e-2)
    module = model.to_torch()
    assert module(module.preprocess(xy[0][0])[None])[0].numpy() == pytest.approx(
        model.transform(rows[:1]), abs=1e-2
    )


def test_class_names_that_contradict_their_pictures_get_a_warning(caplog):
    data = checkpoint.load_model("cifar10").data
    warn_of_contradicted_names(data)
    assert not caplog.text
    swap = [1, 0, *range(2, 10)]
    names = tuple(data.class_names[k] for k in swap)
    warn_of_contradicted_names(
        replace(data, class_names=names, class_vectors=data.class_vectors[swap])
    )
    assert f"The pictures of {names[0]!r} look like {names[1]!r}" in caplog.text
