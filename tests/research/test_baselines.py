import math
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import synthetic_data
from sklearn.linear_model import LogisticRegression

from hybridcbm import HybridCBMError, load_backbone
from hybridcbm.encoders.base import before_projection
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.method.selection import discriminability_scores
from hybridcbm.research.baselines import label_free, res_cbm
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.research.baselines.linear_probe import Probe
from hybridcbm.research.baselines.registry import METHODS
from hybridcbm.research.baselines.tuning import search
from hybridcbm.workbench.evaluation.elastic_net import ElasticNet, standardised

CPU = torch.device("cpu")
DATA = synthetic_data()
TEST = torch.tensor(DATA.splits["test"].vectors).float()
MEMORY = Phrases.open_to_all([f"known{n}" for n in range(84)], DATA.candidates.vectors[::-1] + 0.5)


def caption(vectors):
    """The nearest phrase in memory, but for the first picture, which gets a new one."""
    nearest = (vectors @ unit(MEMORY.vectors).T).argmax(1)
    return ["a new caption", *(MEMORY.texts[row] for row in nearest[1:])]


def task_for(data=DATA, seed=0, quick=True):
    translator = SimpleNamespace(_memory=MEMORY, translate=caption)

    def embed(texts):
        return np.ones((len(texts), data.space.width), np.float16)

    return Task(data.for_fitting(None, seed), seed, CPU, translator, embed, quick=quick)


def fit(name, seed=0):
    method = METHODS[name]
    base = fitted(method.builds_on) if method.builds_on else None
    return method.fit(replace(task_for(seed=seed), base=base))


fitted = cache(fit)


def accuracy(logits, data=DATA):
    return 100 * (logits.argmax(1).numpy() == data.splits["test"].labels).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract(name):
    method, found = METHODS[name], fitted(name)
    logits = found.logits(TEST)
    assert logits.shape == (len(TEST), 6) and logits.isfinite().all() and not logits.requires_grad
    assert accuracy(logits) > 45  # Chance is 17.
    assert torch.allclose(found.logits(TEST[3:4]), logits[3:4], rtol=1e-3, atol=1e-2)
    assert torch.equal(fit(name, seed=0 if method.seeded else 1).logits(TEST), logits)
    assert all(math.isfinite(value) for value in found.settings.values())
    assert found.bottleneck or not method.interpretable
    if concepts := found.bottleneck:
        assert concepts.weights.shape == (6, len(concepts.texts))
        assert all(concepts.texts) == method.interpretable
        # Nothing goes round the concepts: what they leave of the logits is a constant bias.
        rest = logits - concepts.scores(TEST) @ concepts.weights.T
        assert rest.std(0).max() < 1e-3 * logits.std()


@pytest.mark.parametrize("shots", [2, 20])
def test_the_probe_agrees_with_scikit_learn(shots):
    data = synthetic_data(shots=shots, spread=1.3)
    task, train = task_for(data, quick=False), data.splits["train"]
    test = data.splits["test"].vectors.astype(np.float32)
    chosen = METHODS["probe"].fit(task)
    for probe in (chosen, Probe(task).at(-2), Probe(task).at(1)):
        theirs = LogisticRegression(C=probe.settings["C"], tol=1e-10, max_iter=10_000)
        theirs.fit(train.vectors.astype(float), train.labels)
        logits = probe.logits(torch.tensor(test))
        score = 100 * theirs.score(test, data.splits["test"].labels)
        assert abs(accuracy(logits, data) - score) <= 0.3
        assert np.abs(logits.softmax(1).numpy() - theirs.predict_proba(test)).max() < 0.01
    coarse = [task.merit(Probe(task).at(exponent).logits)[0] for exponent in (-6, -2, 2)]
    assert task.merit(chosen.logits)[0] >= max(coarse)


@pytest.mark.parametrize("one_against_rest", [False, True])
def test_the_elastic_net_agrees_with_scikit_learn(one_against_rest):
    task, strength = task_for(), 0.02
    bank = standardised(task.pictures, task.tensor(DATA.candidates.vectors[::7]))
    net = ElasticNet.of(task.pictures, task.labels, bank, 0.9, one_against_rest)
    ours = torch.zeros(6, len(bank) + 1)
    for _ in range(3):  # One call stops when the objective has nearly settled.
        ours, _ = net.solve(strength, ours, 1.0, 1000)
    scores = ((task.pictures - task.pictures.mean(0)) @ bank.T).double().numpy()
    theirs = LogisticRegression(
        C=1 / (strength * len(scores)), l1_ratio=0.9, solver="saga", tol=1e-7, max_iter=10_000
    ).fit(scores, task.labels == 0 if one_against_rest else task.labels)
    assert np.abs(theirs.coef_).max() > 0.3 and (ours == 0).any()
    assert ours[: len(theirs.coef_), :-1].numpy() == pytest.approx(theirs.coef_, abs=0.02)


def test_a_constant_concept_is_not_divided_by_zero():
    task = task_for()
    bank = standardised(task.pictures, torch.stack([torch.ones(48), torch.zeros(48)]))
    assert (task.pictures @ bank.T).std(0).tolist() == pytest.approx([1, 0], abs=1e-3)


def test_the_search_leaves_its_first_value_until_the_best_is_inside():
    task, tried = task_for(quick=False), []
    right = F.one_hot(torch.tensor(DATA.splits["val"].labels)).float()

    def train(first, second):
        tried.append((first, second))
        # The best first value depends on the second, so one round cannot find both.
        miss = math.log10(first * second) ** 2 + 3 * (math.log10(second) + 3) ** 2
        return Fitted(lambda _: right * (4 - miss / 10))

    found = search(task, train, {"first": (1.0, 10.0), "second": (1.0, 10.0)})
    assert found.settings == pytest.approx({"first": 1e3, "second": 1e-3})
    assert len(set(tried)) == len(tried)


def test_tuning_needs_validation_pictures():
    splits = dict(DATA.splits) | {"val": DATA.splits["val"].take(np.arange(0))}
    with pytest.raises(HybridCBMError, match="no validation pictures"):
        METHODS["labo"].fit(task_for(replace(DATA, splits=splits)))


@pytest.mark.parametrize("beta", [0.1, 1e4])
def test_labos_selection_equals_a_brute_force_greedy(beta):
    train, vectors = DATA.splits["train"], unit(DATA.candidates.vectors)
    means = np.stack([train.vectors[train.labels == k].astype(float).mean(0) for k in range(6)])
    merit = 1e7 * discriminability_scores(means @ vectors.T)

    def objective(rows):
        return merit[rows].sum() + beta * (vectors[:14] @ vectors[rows].T).max(1).sum(dtype=float)

    chosen = []
    for _ in range(4):
        chosen.append(max(set(range(14)) - set(chosen), key=lambda c: objective([*chosen, c])))
    assert task_for().submodular(4, beta).texts[:4] == DATA.candidates.take(chosen).texts


def test_labos_weights_are_a_softmax_that_favours_a_classs_own_phrases():
    found = fitted("labo")
    shares = found.bottleneck.weights / found.settings["scale"]
    assert (shares > 0).all() and shares.sum(1).tolist() == pytest.approx([1] * 6)
    assert shares[0, :14].mean() > 2 * shares[0, 14:].mean()


def test_label_free_drops_long_class_like_and_repeated_phrases():
    texts = ("x" * 31, "The Class0", "like a class", "first", "its twin", "second")
    axes = np.eye(48, dtype=np.float32)
    vectors = np.stack([*axes[:2], DATA.class_vectors[1], axes[3], axes[3] + axes[4] / 4, axes[4]])
    kept = label_free.distinct(task_for(), Phrases.open_to_all(texts, vectors))
    assert kept.texts == ("its twin", "second")  # Of a pair, the one more like the rest stays.
    with pytest.raises(HybridCBMError, match="left none"):
        label_free.distinct(task_for(), Phrases.open_to_all(texts[:2], vectors[:2]))


def test_label_frees_threshold_drops_a_tenth_at_most():
    mean = DATA.splits["train"].vectors.mean(0)
    phrases = Phrases.open_to_all(["seen", "unseen"], np.stack([mean, -mean]))
    assert label_free.shown(task_for(), phrases).texts == ("seen",)
    noise = np.random.default_rng(0).normal(size=(20, len(mean))) * np.abs(mean).mean() / 20
    faint = Phrases.open_to_all(list(map(str, range(20))), noise - mean)
    assert len(label_free.shown(task_for(), faint)) == 18


def test_res_cbm_standardises_each_picture_across_all_its_concepts():
    network = fitted("residual").logits
    vectors = torch.cat([network.bank, F.normalize(network.residual.vectors, dim=1)])
    scores = F.normalize(TEST, dim=1) @ vectors.T
    scores = (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True)
    weights = torch.cat([network.base.weights, network.residual.weights], 1)
    expected = F.linear(scores, weights, network.base.bias + network.residual.bias)
    assert network.residual.weights.abs().sum() > 0
    assert torch.allclose(network(TEST), expected, atol=1e-3)


def test_discovery_swaps_every_residual_vector_for_a_new_phrase():
    found = fitted("res-cbm")
    texts, vectors = found.bottleneck.texts[84:], found.logits.bank[84:]
    assert len(set(texts)) == 10 and len(found.logits.residual.vectors) == 0
    rows = [MEMORY.texts.index(text) for text in texts]
    assert np.allclose(vectors, unit(MEMORY.vectors[rows]))
    with pytest.raises(HybridCBMError, match="Discovery needs a translator"):
        res_cbm.fit(replace(task_for(), translator=None, base=fitted("residual")))


def test_captions_follow_the_static_concepts_and_need_a_translator():
    texts = fitted("caption").bottleneck.texts
    assert all(text.startswith("feature") for text in texts[:30])
    assert all(text.startswith("known") for text in texts[30:-1]) and texts[-1] == "a new caption"
    with pytest.raises(HybridCBMError, match="needs a translator"):
        METHODS["caption"].fit(replace(task_for(), translator=None))


@pytest.mark.parametrize("folder", ["tiny_encoder", "tiny_clip"])
def test_the_probes_features_become_the_embedding_once_projected(request, photos, folder):
    encoder = load_backbone(request.getfixturevalue(folder))
    paths, model = sorted(photos.rglob("*.png"))[:3], encoder.model
    embeddings = Embedder(encoder).pictures(paths)
    features = Embedder(before_projection(encoder)).pictures(paths)
    projection = model.visual.proj if folder == "tiny_encoder" else model.visual_projection.weight.T
    assert features.shape[1] > embeddings.shape[1]
    assert features @ projection.numpy() == pytest.approx(embeddings, abs=0.01)
    assert encoder.encode_images(paths) == pytest.approx(embeddings, abs=0.01)


@pytest.mark.slow
def test_an_encoder_with_no_separate_projection_has_no_other_features(siglip):
    assert before_projection(siglip) is None
