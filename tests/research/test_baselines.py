import math
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import synthetic_data
from sklearn.linear_model import LogisticRegression

from hybridcbm import HybridCBMError, load_backbone
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.base import before_projection
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.method.selection import discriminability_scores
from hybridcbm.research import baselines, res_cbm
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.tuning import Fitted, Task, search
from hybridcbm.runtime.processes import Runtime
from hybridcbm.workbench.evaluation.nec import ElasticNet, standardised

RUNTIME = Runtime()  # On CUDA, where there is one.
DATA = synthetic_data()
TEST = torch.tensor(DATA.splits["test"].vectors, device=RUNTIME.device).float()
MEMORY = Phrases.open_to_all([f"known{n}" for n in range(84)], DATA.candidates.vectors[::-1] + 0.5)


def caption(vectors):
    """The nearest phrase in memory, but for the first picture, which gets a new one."""
    nearest = (vectors @ unit(MEMORY.vectors).T).argmax(1)
    return ["a new caption", *(MEMORY.texts[row] for row in nearest[1:])]


TRANSLATOR = SimpleNamespace(_memory=MEMORY, translate=caption)
EMBEDDER = SimpleNamespace(phrases=lambda texts: np.ones((len(texts), 48), np.float16))


def task_for(data=DATA, seed=0, quick=True, translator=TRANSLATOR):
    pipeline = Pipeline(translator, RUNTIME, lambda: EMBEDDER)
    return Task(data.for_fitting(None, seed), pipeline, seed, quick)


def fit(name, seed=0):
    method = METHODS[name]
    bases = [fitted(method.builds_on)] if method.builds_on else []
    return method.fit(task_for(seed=seed), *bases)


def rows_among(bank, phrases):
    """Each of the bank's rows must be one of the phrases. Returns which."""
    cosines = bank.cpu().numpy() @ unit(phrases.vectors).T
    assert cosines.max(1) == pytest.approx(1, abs=1e-4)
    return cosines.argmax(1)


fitted = cache(fit)


def accuracy(logits, data=DATA):
    return 100 * (logits.argmax(1).cpu().numpy() == data.splits["test"].labels).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract(name):
    method, found = METHODS[name], fitted(name)
    logits = found.logits(TEST)
    assert logits.shape == (len(TEST), 6) and logits.isfinite().all() and not logits.requires_grad
    assert accuracy(logits) > 45  # Chance is 17.
    assert torch.allclose(found.logits(TEST[3:4]), logits[3:4], rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(fit(name, seed=0 if method.seeded else 1).logits(TEST), logits)
    assert all(math.isfinite(value) for value in found.settings.values())
    assert found.scores or not method.interpretable
    if found.scores:
        # Nothing goes round the concepts: what they leave of the logits is a constant bias.
        rest = logits - found.scores(TEST) @ found.weights.T
        assert rest.std(0).max() < 1e-3 * logits.std()


@pytest.mark.parametrize(("classes", "shots"), [(6, 2), (6, 20), (2, 20)])
def test_the_probe_is_logistic_regression_at_the_best_strength(classes, shots):
    data = synthetic_data(classes=classes, shots=shots, spread=1.3)
    task, (train, val, test) = task_for(data, quick=False), data.splits.values()

    def reference(strength):
        model = LogisticRegression(C=strength, tol=1e-10, max_iter=10_000)
        return model.fit(train.vectors.astype(float), train.labels)

    probe = baselines.linear_probe(task)
    found = probe.logits(task.tensor(test.vectors)).argmax(1).cpu().numpy()
    assert (found == reference(probe.settings["C"]).predict(test.vectors)).mean() > 0.95
    coarse = [reference(strength).score(val.vectors, val.labels) for strength in (1e-4, 1e-2, 1)]
    assert task.merit(probe)[0] >= max(coarse) - 1e-6


@pytest.mark.parametrize("one_against_rest", [False, True])
def test_the_elastic_net_agrees_with_scikit_learn(one_against_rest):
    task, strength = task_for(), 0.02
    bank = standardised(task.embeddings, task.tensor(DATA.candidates.vectors[::7]))
    net = ElasticNet(task.embeddings, task.labels, bank, 0.9, one_against_rest)
    ours = bank.new_zeros(6, len(bank) + 1)
    for _ in range(3):  # One call stops when the objective has nearly settled.
        ours = net.solve(strength, ours, 1000)
    scores = ((task.embeddings - task.embeddings.mean(0)) @ bank.T).double().cpu().numpy()
    labels = task.labels.cpu().numpy()
    theirs = LogisticRegression(
        C=1 / (strength * len(scores)), l1_ratio=0.9, solver="saga", tol=1e-7, max_iter=10_000
    ).fit(scores, labels == 0 if one_against_rest else labels)
    assert np.abs(theirs.coef_).max() > 0.3 and (ours == 0).any()
    assert ours[: len(theirs.coef_), :-1].cpu().numpy() == pytest.approx(theirs.coef_, abs=0.02)


def test_a_constant_concept_is_not_divided_by_zero():
    task = task_for()
    bank = standardised(task.embeddings, task.tensor(np.stack([np.ones(48), np.zeros(48)])))
    assert (task.embeddings @ bank.T).std(0).tolist() == pytest.approx([1, 0], abs=1e-3)


def test_the_search_leaves_its_first_value_until_the_best_is_inside():
    task, tried = task_for(quick=False), []
    right = F.one_hot(task.val_labels).float()

    def train(first, second):
        tried.append((first, second))
        # The best first value depends on the second, so one round cannot find both.
        miss = math.log10(first * second) ** 2 + 3 * (math.log10(second) + 3) ** 2
        return Fitted(lambda _: right * (4 - miss / 10))

    found = search(task, train, first=(1.0, 10.0), second=(1.0, 10.0))
    assert found.settings == pytest.approx({"first": 1e3, "second": 1e-3})
    assert len(set(tried)) == len(tried)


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
    shares = found.weights / found.settings["scale"]
    assert (shares > 0).all() and shares.sum(1).tolist() == pytest.approx([1] * 6)
    assert shares[0, :14].mean() > 2 * shares[0, 14:].mean()


def test_label_free_drops_long_class_like_and_repeated_phrases():
    texts = ("x" * 31, "The Class0", "like a class", "first", "its twin", "second")
    axes = np.eye(48, dtype=np.float32)
    vectors = np.stack([*axes[:2], DATA.class_vectors[1], axes[3], axes[3] + axes[4] / 4, axes[4]])
    kept = baselines.distinct_phrases(task_for(), Phrases.open_to_all(texts, vectors))
    assert kept.texts == ("its twin", "second")  # Of a pair, the one more like the rest stays.
    with pytest.raises(HybridCBMError, match="left none"):
        baselines.distinct_phrases(task_for(), Phrases.open_to_all(texts[:2], vectors[:2]))


def test_label_frees_threshold_drops_a_tenth_at_most():
    mean = DATA.splits["train"].vectors.mean(0)
    phrases = Phrases.open_to_all(["seen", "unseen"], np.stack([mean, -mean]))
    assert baselines.seen_phrases(task_for(), phrases).texts == ("seen",)
    noise = np.random.default_rng(0).normal(size=(20, len(mean))) * np.abs(mean).mean() / 20
    faint = Phrases.open_to_all(list(map(str, range(20))), noise - mean)
    assert len(baselines.seen_phrases(task_for(), faint)) == 18


def test_res_cbm_standardises_each_picture_across_all_its_concepts():
    network = fitted("residual").logits
    vectors = torch.cat([network.bank, F.normalize(network.residual.vectors, dim=1)])
    scores = F.normalize(TEST, dim=1) @ vectors.T
    scores = (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True, correction=0)
    weights = torch.cat([network.base.weights, network.residual.weights], 1)
    expected = F.linear(scores, weights, network.base.bias + network.residual.bias)
    assert network.residual.weights.abs().sum() > 0
    assert torch.allclose(network(TEST), expected, atol=1e-3)


def test_discovery_swaps_every_residual_vector_for_a_new_phrase():
    found = fitted("res-cbm")
    assert len(set(rows_among(found.logits.bank[84:], MEMORY))) == 10
    assert len(found.logits.bank) == 94 and len(found.logits.residual.vectors) == 0
    with pytest.raises(HybridCBMError, match="Discovery needs a translator"):
        res_cbm.with_discovery(task_for(translator=None), fitted("residual"))


def test_captions_follow_the_static_concepts_and_need_a_translator():
    bank = fitted("caption").scores(torch.eye(48).to(TEST)).T
    assert len(set(rows_among(bank[:30], DATA.candidates))) == 30
    assert len(set(rows_among(bank[30:-1], MEMORY))) == len(bank) - 31 > 0
    assert bank[-1].tolist() == pytest.approx([48**-0.5] * 48)  # The caption that is new.
    with pytest.raises(HybridCBMError, match="needs a translator"):
        baselines.caption_cbm(task_for(translator=None))


@pytest.mark.parametrize("folder", ["tiny_encoder", "tiny_clip"])
def test_the_probes_features_become_the_embedding_once_projected(request, photos, folder):
    encoder = load_backbone(request.getfixturevalue(folder))
    paths, model = sorted(photos.rglob("*.png"))[:3], encoder.model
    embeddings = Embedder(encoder).pictures(paths)
    features = Embedder(before_projection(encoder)).pictures(paths)
    projection = model.visual.proj if folder == "tiny_encoder" else model.visual_projection.weight.T
    assert features.shape[1] > embeddings.shape[1]
    assert features @ projection.float().cpu().numpy() == pytest.approx(embeddings, abs=0.01)
    assert encoder.encode_images(paths) == pytest.approx(embeddings, abs=0.01)


@pytest.mark.slow
def test_an_encoder_with_no_separate_projection_has_no_other_features(siglip):
    assert before_projection(siglip) is None
