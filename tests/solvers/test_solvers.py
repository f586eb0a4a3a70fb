"""What must hold of a fit, on embeddings made up for the purpose."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import synthetic_data

from hybridcbm import Config, HybridCBMError
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.method import losses
from hybridcbm.method.decisions import Decisions, Kept
from hybridcbm.method.discovery import starting_bank
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import stored_reference
from hybridcbm.method.problem import Problem
from hybridcbm.method.trained import softmax
from hybridcbm.method.training import paper_recipe
from hybridcbm.runtime.processes import Runtime

CPU = torch.device("cpu")
SOLVERS = [
    {"solver": "fast"},
    {"solver": "paper", "epochs": 120, "head_lr": 0.02, "concept_lr": 0.02},
]
both_solvers = pytest.mark.parametrize("solver", SOLVERS, ids=["fast", "paper"])


def fit(data, device=CPU, **settings):
    if settings.get("solver") != "paper" and np.isfinite(data.splits["train"].vectors).all():
        data = replace(data, reference=stored_reference(data))
    return Pipeline(None, Runtime(device=device)).fit(
        data, Config(**settings), cross_validate=False
    )


def accuracy(model, pictures):
    return 100 * (model.logits(pictures).argmax(1) == pictures.labels).mean()


def score(model):
    return accuracy(model, model.data.splits["test"])


def with_pictures(data, change, splits=("train", "val", "test")):
    changed = {s: FeatureSet(change(data.splits[s].vectors), data.splits[s].labels) for s in splits}
    return replace(data, splits=data.splits | changed)


@both_solvers
@pytest.mark.parametrize(("ratio", "dynamic"), [(0, 0), (0.25, 3), (0.5, 5), (1, 10)])
def test_every_ratio_trains(data, solver, ratio, dynamic):
    model = fit(data, ratio=ratio, **solver)
    static = len(model.bank) - 6 * dynamic
    assert model.bank.is_dynamic.tolist() == [False] * static + [True] * 6 * dynamic
    assert 5 * (10 - dynamic) <= static <= 6 * (10 - dynamic)
    assert np.linalg.norm(model.bank.vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert score(model) > 80


@both_solvers
def test_each_bank_tells_the_classes_without_the_head(data, solver):
    """A head can do well on any concepts, so here each class's own ones vote with equal weights."""
    model, test = fit(data, **solver), data.splits["test"]
    scores = model.scores(test) - model.head.score_means
    for is_of_kind in (model.bank.is_dynamic, ~model.bank.is_dynamic):
        votes = scores @ (model.bank.owners(6) & is_of_kind).T
        assert (votes.argmax(1) == test.labels).mean() > 0.5


@both_solvers
def test_the_seed_decides_the_model_and_test_pictures_do_not(data, solver):
    first = fit(data, **solver)
    again = fit(with_pictures(data, lambda vectors: -vectors[::-1], ["test"]), **solver)
    assert np.array_equal(first.head.weights, again.head.weights)
    assert np.array_equal(first.bank.vectors, again.bank.vectors)
    assert first.bank.texts == again.bank.texts
    assert not np.array_equal(first.bank.vectors, fit(data, seed=1, **solver).bank.vectors)


def loss_values(model):
    problem = Problem(model.data, model.config, CPU)
    vectors, is_dynamic = torch.tensor(model.bank.vectors), torch.tensor(model.bank.is_dynamic)
    rows, static = vectors[is_dynamic], vectors[~is_dynamic]
    dynamic, no_noise = rows.view(6, 5, -1), torch.zeros(6, rows.shape[1])
    train, recipe = model.data.splits["train"], paper_recipe(problem)
    apart = losses.discriminability(
        torch.tensor(unit(train.vectors)),
        torch.tensor(train.labels),
        losses.sample_class_concepts(dynamic, no_noise),
        torch.tensor(unit(model.data.class_vectors)),
        alpha=recipe.alpha,
        beta=model.config.beta,
        margin=recipe.margin,
    )
    overlap = losses.orthogonality_within(dynamic) + losses.orthogonality_between(rows, static)
    return {
        "discriminability": float(apart.mean()),
        "orthogonality": float(overlap),
        "alignment": float(losses.alignment(rows, static)),
    }


def share_lowered(data, loss, **settings):
    """How much of a loss its default weight removes, with the other two at theirs."""
    none, usual = (loss_values(fit(data, **settings | off))[loss] for off in ({loss: 0}, {}))
    return (none - usual) / abs(none)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["discriminability", "orthogonality", "alignment"])
def test_each_loss_counts_at_its_default_weight_in_the_paper_solver(data, loss):
    assert share_lowered(data, loss, **SOLVERS[1]) > 0.02


@pytest.mark.parametrize("loss", ["discriminability", "orthogonality", "alignment"])
def test_each_loss_changes_what_the_fast_solver_learns(data, loss):
    usual, other = (fit(data, **{loss: weight}) for weight in (0, 1))
    assert usual.bank.ids != other.bank.ids


def test_the_paper_solver_takes_the_recipes_first_step(data):
    """From a zero head, Adam's first step has the size of the learning rate."""
    model = fit(data, solver="paper", epochs=1, score_scale=0.1, as_published=True)
    assert np.abs(model.head.weights) == pytest.approx(5e-5 * 0.1, rel=0.01)
    start = starting_bank(Pipeline().problem(model)).flatten(0, 1).numpy()
    assert model.bank.vectors[30:] == pytest.approx(unit(start), abs=1e-3)


def test_the_paper_solver_keeps_its_best_validation_checkpoint(data):
    val = data.splits["val"]
    misleading = replace(
        data, splits=data.splits | {"val": FeatureSet(val.vectors, (val.labels + 1) % 6)}
    )
    early, late = (fit(misleading, solver="paper", epochs=n, as_published=True) for n in (1, 60))
    assert np.abs(late.head.weights).max() < 30 * np.abs(early.head.weights).max()
    assert accuracy(late, misleading.splits["val"]) >= accuracy(early, misleading.splits["val"])


@pytest.mark.slow
def test_the_paper_solver_learns_a_small_set_and_stops_by_itself(data, model, caplog):
    caplog.set_level("INFO")
    fitted, test = fit(data, solver="paper"), data.splits["test"]
    (steps,) = re.findall(r"stopped after (\d+) steps", caplog.text)
    assert int(steps) < Config().epochs
    assert accuracy(fitted, test) > accuracy(model, test) - 4
    chances = softmax(fitted.logits(test.vectors))
    assert 100 * chances.max(1).mean() == pytest.approx(accuracy(fitted, test), abs=15)


def test_a_rate_that_the_user_gives_is_taken_as_it_is(data):
    model = fit(data, solver="paper", epochs=1, score_scale=0.1, head_lr=1e-3)
    assert np.abs(model.head.weights).max() == pytest.approx(1e-3 * 0.1, rel=0.01)


def test_a_kept_concept_shares_its_id_with_no_other(data):
    model = fit(data)
    kept = Kept.of(model.bank, len(model.bank) - 1, data.class_ids, model.layout.width)
    kept = replace(kept, concept=replace(kept.concept, edit="renamed"))
    again = Pipeline().fit(model.data, Config(), Decisions(kept=(kept,)), cross_validate=False)
    assert kept.concept.id in again.bank.ids
    assert len(set(again.bank.ids)) == len(again.bank) == len(model.bank)


@pytest.mark.slow
def test_what_a_pipeline_remembers_changes_no_result(data):
    pipeline = Pipeline()
    pipeline.fit(data, Config())
    for other, config in (
        (replace(data), Config(ratio=0.8, nec=4)),
        (data, Config(per_class=6, orthogonality=1)),
        (data, Config(shots=3)),
        (data, Config(balanced=True, seed=1)),
        (with_pictures(data, lambda rows: np.roll(rows, 1, 1)), Config(balanced=True, seed=1)),
    ):
        found, afresh = (each.fit(other, config) for each in (pipeline, Pipeline()))
        assert np.array_equal(found.head.weights, afresh.head.weights)
        assert found.bank.texts == afresh.bank.texts


def test_the_papers_margin_and_scale_are_kept_for_its_encoders_only(data):
    def constants(encoder, **settings):
        named = replace(data, space=replace(data.space, encoder=encoder))
        recipe = paper_recipe(Problem(named, Config(**settings), CPU))
        return recipe.margin, recipe.scale

    assert constants("ViT-L/14") == constants("RN50", as_published=True) == (0.85, 0.1)
    other = paper_recipe(Problem(data, Config(), CPU))
    assert constants("RN50") == (0.85, other.scale)
    scaled = paper_recipe(Problem(with_pictures(data, lambda vectors: vectors * 10), Config(), CPU))
    assert other.margin != 0.85
    assert scaled.scale == pytest.approx(other.scale / 10, rel=0.01)


@pytest.mark.parametrize("nec", [1, 3, 5, 8])
def test_nec_sets_the_number_of_weights_and_the_rest_are_exact_zeros(data, nec):
    counts = np.count_nonzero(fit(data, nec=nec).head.weights, axis=1)
    assert counts.max() == nec
    assert counts.mean() > nec - 0.5


def test_a_phrase_counts_for_a_class_only_if_its_pictures_show_it(model):
    train, is_static = model.data.splits["train"], ~model.bank.is_dynamic
    names = train.vectors @ unit(model.bank.name_vectors[is_static]).T
    lift = np.array([names[train.labels == k].mean(0) for k in range(6)]) - names.mean(0)
    in_favour = model.head.weights[:, is_static] > 0
    assert in_favour.sum() >= 18
    assert lift[in_favour].min() > 0


def test_rivals_count_against_a_class_only_where_nothing_can_be_learnt(data, model):
    assert model.head.weights.min() == 0
    assert fit(data, ratio=0).head.weights.min() < 0


def test_useless_phrases_cost_no_accuracy_and_are_only_likenesses(data):
    noise = np.random.default_rng(0).standard_normal((len(data.candidates), 48))
    # The phrases can say nothing of the first 40 coordinates, and only those tell classes apart.
    blind = replace(data.candidates, vectors=(noise * (np.arange(48) >= 40)).astype(np.float16))
    rng = np.random.default_rng(1)
    hidden = with_pictures(data, lambda v: np.c_[v[:, :40], 2 * rng.standard_normal((len(v), 8))])
    model = fit(replace(hidden, candidates=blind))
    assert score(model) > 75
    assert all(model.bank[index].likeness for index in model.bank.dynamic_indices)


def test_grounding_makes_every_concept_its_phrase(data):
    model = fit(data)
    grounded = Pipeline().ground(model)
    assert grounded.bank.vectors == pytest.approx(unit(model.bank.name_vectors), abs=1e-5)
    assert grounded.bank.texts == list(model.bank.names.texts)
    assert grounded.bank[-1].origin == "grounded"
    assert score(grounded) > score(model) - 6


def test_balanced_weights_find_the_rare_classes():
    data = synthetic_data(classes=3, shots=300, spread=2.5)
    train = data.splits["train"]
    kept = train.take(np.flatnonzero((train.labels == 0) | (train.ranks(0) < 15)))
    skewed = replace(data, splits=data.splits | {"train": kept})
    plain, balanced = (score(fit(skewed, balanced=choice)) for choice in (False, True))
    assert balanced > plain + 5


def test_scaled_embeddings_train_as_well(data, model):
    scaled = fit(with_pictures(data, lambda vectors: vectors.astype(np.float32) * 10))
    assert score(scaled) == pytest.approx(score(model), abs=1.5)


@both_solvers
def test_one_picture_a_class_two_classes_and_no_validation(solver):
    data = synthetic_data(classes=2, shots=1, spread=0.3)
    bare = replace(data, splits=data.splits | {"val": data.splits["val"].take(np.arange(0))})
    assert score(fit(bare, **solver)) > 90


@both_solvers
def test_one_phrase_or_many_with_one_embedding_still_train(data, solver):
    one = data.candidates.take([0])
    copies = Phrases.open_to_all([f"copy{n}" for n in range(12)], one.vectors.repeat(12, 0))
    for candidates in (one, copies):
        assert score(fit(replace(data, candidates=candidates), **solver)) > 50


@both_solvers
def test_hopeless_embeddings_get_a_message(data, solver):
    with pytest.raises(HybridCBMError, match="one embedding"):
        fit(with_pictures(data, np.ones_like), **solver)
    broken = with_pictures(data, lambda v: np.where(np.arange(len(v))[:, None] == 7, np.nan, v))
    with pytest.raises(HybridCBMError, match="training picture 7 holds NaN"):
        fit(broken, **solver)


def test_few_shots_are_seeded_nested_and_per_class(data):
    train = data.splits["train"]
    two, four = train.few_shot(2, 0), train.few_shot(4, 0)
    assert np.bincount(two.labels).tolist() == [2] * 6
    assert set(map(bytes, two.vectors)) < set(map(bytes, four.vectors))
    assert not np.array_equal(two.vectors, train.few_shot(2, 1).vectors)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@both_solvers
def test_cuda_agrees_with_the_cpu_and_with_itself(data, solver):
    first, again = (fit(data, torch.device("cuda"), **solver) for _ in range(2))
    assert score(first) == pytest.approx(score(fit(data, **solver)), abs=3)
    assert first.head.weights == pytest.approx(again.head.weights, abs=1e-4)


def test_more_weights_than_concepts_cost_nothing(data):
    huge, enough = (fit(data, per_class=4, nec=nec) for nec in (10**6, 24))
    assert np.array_equal(huge.head.weights, enough.head.weights)
