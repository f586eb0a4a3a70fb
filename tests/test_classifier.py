import shutil
from operator import methodcaller

import numpy as np
import pytest
import torch
from PIL import Image

from hybridcbm import Config, HybridCBM, HybridCBMError, load_backbone
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.store import checkpoint

ROWS = np.arange(48, dtype=np.float32).reshape(2, 24)


@pytest.mark.parametrize("top_k", [0, 2, 100])
def test_contributions_add_up_to_the_logit(model, top_k):
    classifier, test = HybridCBM._of(model), model.data.splits["test"].vectors[::20]
    concepts = classifier.concepts
    for why, row in zip(classifier.explain(test, top_k=top_k), test, strict=True):
        listed = why.static + why.dynamic
        total = sum(each.contribution for each in listed) + why.remainder + why.bias
        assert total == pytest.approx(why.logit, abs=1e-4)
        assert why.probability == pytest.approx(classifier.predict_proba(row).max(), abs=1e-5)
        assert all(each.weight < 0 and each.score < 0 for each in why.absent)
        if top_k == 100:
            absent = sum(each.contribution for each in why.absent)
            assert why.remainder == pytest.approx(absent, abs=1e-6)
        for each in listed:
            assert each.concept.text == concepts.texts[each.index]
            assert each.weight == classifier.weights[why.class_index, each.index] != 0
            assert concepts.is_dynamic[each.index] == (each in why.dynamic)


@pytest.mark.slow
def test_the_prediction_passes_only_through_the_concept_scores(data):
    classifier = HybridCBM._of(Pipeline().fit(data, Config(per_class=4)))
    unseen = np.linalg.svd(np.array(classifier.concepts.probes))[2][-1]
    test = data.splits["test"].vectors.astype(np.float32)
    assert classifier.predict_proba(test + 30 * unseen) == pytest.approx(
        classifier.predict_proba(test), abs=1e-4
    )


def test_pictures_paths_and_embeddings_agree(trained, photos, tiny_encoder):
    classifier, paths = HybridCBM.from_pretrained(trained), sorted(photos.glob("test/*/0.png"))
    embeddings = load_backbone(tiny_encoder).encode_images(paths)
    expected = classifier.predict_proba(embeddings)
    assert expected.argmax(1).tolist() == [0, 1, 2]
    texts, images = list(map(str, paths)), [Image.open(path) for path in paths]
    for x in (paths, texts, np.array(texts), images, torch.tensor(embeddings), embeddings.tolist()):
        assert classifier.predict_proba(x) == pytest.approx(expected, abs=1e-4)
    assert [why.class_name for why in classifier.explain(texts[1])] == ["Green Disc"]
    assert classifier.predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.ones((2, 5)), "N by 48"), (np.full((1, 48), np.nan), "NaN"), (None, "N by")],
)
def test_bad_embeddings_are_refused(model, x, message):
    with pytest.raises(HybridCBMError, match=message):
        HybridCBM._of(model).predict_proba(x)


@pytest.mark.parametrize(
    "call",
    [
        *(
            methodcaller(name, ROWS)
            for name in ("predict", "predict_proba", "transform", "explain")
        ),
        *(methodcaller(name, ROWS) for name in ("out_of_scope", "needs_review", "to_label_next")),
        *(methodcaller(name, ROWS, ["red", "blue"]) for name in ("score", "evaluate", "extend")),
        methodcaller("presence", ROWS, "red paint"),
        methodcaller("predict", torch.tensor(ROWS)),
        methodcaller("predict", ROWS.tolist()),
        methodcaller("heat_map", ROWS[0]),
        methodcaller("sort", ROWS),
        methodcaller("teach_concept", "mine", ROWS[:1], ROWS[1:]),
        methodcaller("to_ask_about", 0, ROWS),
    ],
    ids=lambda call: repr(call).split("'")[1],
)
def test_a_model_with_regions_refuses_bare_embeddings(trained_with_regions, call):
    with pytest.raises(HybridCBMError, match="regions=False"):
        call(HybridCBM.from_pretrained(trained_with_regions))


def test_a_model_with_regions_answers_no_pictures_with_nothing(trained_with_regions):
    model = HybridCBM.from_pretrained(trained_with_regions)
    assert model.predict_proba([]).shape == (0, 3)
    assert [len(each([])) for each in (model.explain, model.needs_review, model.out_of_scope)] == [
        0
    ] * 3


def test_an_encoder_whose_weights_changed_is_refused(trained, other_encoder, photos, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "model")
    manifest, encoder = copy / "hybridcbm.json", checkpoint.load_model(copy).data.space.encoder
    manifest.write_text(manifest.read_text().replace(encoder, str(other_encoder)))
    with pytest.raises(HybridCBMError, match="same name, other weights"):
        HybridCBM.from_pretrained(copy).explain(next(photos.rglob("*.png")))


def test_dynamic_counts_round_halves_up():
    assert [Config(ratio=r, per_class=5).dynamic_per_class for r in (0.1, 0.5, 0.7)] == [1, 3, 4]
