"""What must hold of a fit, on embeddings made up for the purpose."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import synthetic_data

from hybridcbm import Config, HybridCBMError, losses
from hybridcbm.evaluation.reports import accuracy, accuracy_report, names_report
from hybridcbm.model.data import FeatureSet, Phrases
from hybridcbm.model.memo import Memo
from hybridcbm.model.moments import Moments
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.model.trained import softmax
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.processes import Runtime
from hybridcbm.solvers.fast import distillation
from hybridcbm.solvers.fast.teacher import fit_teacher
from hybridcbm.solvers.objective import Objective

CPU = torch.device("cpu")
SOLVERS = [
    {"solver": "fast"},
    {"solver": "paper", "epochs": 120, "head_lr": 0.02, "concept_lr": 0.02},
]
both_solvers = pytest.mark.parametrize("solver", SOLVERS, ids=["fast", "paper"])


def fit(data, device=CPU, **settings):
    return Pipeline(None, Runtime(device=device)).fit(data, Config(**settings))


def score(model):
    return accuracy(model, model.data.splits["test"])


def with_pictures(data, change, splits=("train", "val", "test")):
    changed = {s: FeatureSet(change(data.splits[s].vectors), data.splits[s].labels) for s in splits}
    return replace(data, splits=data.splits | changed)


@both_solvers
@pytest.mark.parametrize(("ratio", "dynamic"), [(0, 0), (0.25, 3), (0.5, 5), (1, 10)])
def test_every_ratio_trains(data, solver, ratio, dynamic):
    model = fit(data, ratio=ratio, **solver)
    assert model.bank.is_dynamic.tolist() == [False] * 6 * (10 - dynamic) + [True] * 6 * dynamic
    assert np.linalg.norm(model.bank.vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert score(model) > 80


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
    means = problem.moments.unit_means
    apart = Objective(problem).discriminability(dynamic, no_noise, means, torch.arange(6))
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


@pytest.mark.parametrize("loss", ["discriminability", "orthogonality", "alignment"])
def test_each_loss_counts_at_its_default_weight_in_the_paper_solver(data, loss):
    assert share_lowered(data, loss, **SOLVERS[1]) > 0.02


def test_in_the_fast_solver_alignment_does_nothing_at_its_default_as_the_docs_say(data):
    assert abs(share_lowered(data, "alignment")) < 0.01 < share_lowered(data, "discriminability")


@pytest.mark.parametrize("loss", ["discriminability", "orthogonality", "alignment"])
def test_a_larger_weight_lowers_its_own_loss_in_the_fast_solver(data, loss):
    off = {"discriminability": 0, "orthogonality": 0, "alignment": 0, "min_fidelity": 0.9}
    none, some, much = (loss_values(fit(data, **off | {loss: w}))[loss] for w in (0, 1, 100))
    assert much < some < none
    assert none - much > 0.02


def test_the_paper_solver_takes_the_recipes_first_step(data):
    """From a zero head, Adam's first step has the size of the learning rate."""
    model = fit(data, solver="paper", epochs=1, score_scale=0.1, as_published=True)
    assert np.abs(model.head.weights) == pytest.approx(5e-5 * 0.1, rel=0.01)
    start = np.random.default_rng(0).standard_normal((30, 48))
    assert model.bank.vectors[30:] == pytest.approx(unit(start), abs=1e-3)


def test_the_paper_solver_keeps_its_best_validation_checkpoint(data):
    val = data.splits["val"]
    misleading = replace(
        data, splits=data.splits | {"val": FeatureSet(val.vectors, (val.labels + 1) % 6)}
    )
    early, late = (fit(misleading, solver="paper", epochs=n, as_published=True) for n in (1, 60))
    assert np.abs(late.head.weights).max() < 30 * np.abs(early.head.weights).max()
    assert accuracy(late, misleading.splits["val"]) >= accuracy(early, misleading.splits["val"])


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


def test_a_memo_spares_the_teacher_and_changes_no_result(data, monkeypatch):
    fits, pipeline = [], Pipeline(memo=Memo(1))
    monkeypatch.setattr(distillation, "fit_teacher", lambda p: fits.append(1) or fit_teacher(p))
    pipeline.fit(data, Config())
    again = pipeline.fit(replace(data), Config(ratio=0.8, nec=4))
    assert len(fits) == 1
    assert np.array_equal(again.head.weights, fit(data, ratio=0.8, nec=4).head.weights)
    for other, config in (
        (data, Config(shots=3)),
        (data, Config(balanced=True, seed=1)),
        (
            with_pictures(data, lambda vectors: np.roll(vectors, 1, 1)),
            Config(balanced=True, seed=1),
        ),
        (replace(data, banned=data.candidates.texts[:9]), Config(balanced=True, seed=1)),
    ):
        found, afresh = (each.fit(other, config) for each in (pipeline, Pipeline()))
        assert np.array_equal(found.head.weights, afresh.head.weights)


def test_the_papers_margin_and_scale_are_kept_for_its_encoders_only(data):
    def constants(encoder, **settings):
        named = replace(data, space=replace(data.space, encoder=encoder))
        objective = Objective(Problem(named, Config(**settings), CPU))
        return objective.margin, objective.score_scale

    assert constants("ViT-L/14") == constants("RN50", as_published=True) == (0.85, 0.1)
    other = Objective(Problem(data, Config(), CPU))
    assert constants("RN50") == (0.85, other.score_scale)
    scaled = Objective(Problem(with_pictures(data, lambda vectors: vectors * 10), Config(), CPU))
    assert other.margin != 0.85
    assert scaled.score_scale == pytest.approx(other.score_scale / 10, rel=0.01)


@pytest.mark.parametrize("nec", [1, 3, 5, 8])
def test_nec_sets_the_number_of_weights_and_the_rest_are_exact_zeros(data, nec):
    counts = np.count_nonzero(fit(data, nec=nec).head.weights, axis=1)
    assert counts.max() == nec
    # A slot stays empty when no concept that the class's pictures show would help.
    assert counts.mean() > min(nec, 6.5) - 0.5


def test_a_concept_counts_for_a_class_only_if_its_pictures_show_it(model):
    train = model.data.splits["train"]
    names = train.vectors @ unit(model.bank.name_vectors).T
    lift = np.array([names[train.labels == k].mean(0) for k in range(6)]) - names.mean(0)
    assert (model.head.weights > 0).sum() >= 18
    assert lift[model.head.weights > 0].min() > 0


def test_the_minimum_fidelity_holds_and_vectors_do_leave_their_names(data):
    short, free = (names_report(fit(data, min_fidelity=f), data.splits["test"]) for f in (0.95, 0))
    assert 0.94 < short["mean_fidelity"] < 0.999
    assert free["mean_fidelity"] < short["mean_fidelity"] - 0.02


def test_useless_phrases_lower_the_fidelity_and_mark_the_names_weak(data):
    noise = np.random.default_rng(0).standard_normal((len(data.candidates), 48))
    # The phrases can say nothing of the first 40 coordinates, and only those tell classes apart.
    blind = replace(data.candidates, vectors=(noise * (np.arange(48) >= 40)).astype(np.float16))
    rng = np.random.default_rng(1)
    hidden = with_pictures(data, lambda v: np.c_[v[:, :40], 2 * rng.standard_normal((len(v), 8))])
    model = fit(replace(hidden, candidates=blind))
    assert score(model) > 75
    assert any(concept.is_weak for concept in model.bank.entries)


def test_with_many_pictures_the_short_head_answers_as_its_teacher_does():
    large = synthetic_data(shots=1200, spread=1.8)
    pictures, rows = large.splits["train"], np.random.default_rng(0).permutation(7200)
    train, val, test = (pictures.take(np.sort(part)) for part in np.split(rows, [2000, 5200]))
    large = replace(large, splits={"train": train, "val": val, "test": test})
    problem = Problem(large, Config(), CPU)
    taught = fit_teacher(problem).logits(problem.centred(test)).argmax(1).numpy()
    agreed = fit(large, nec=5, min_fidelity=0).logits(test.vectors).argmax(1) == taught
    assert agreed.mean() > 0.99


def test_grounding_makes_every_concept_its_phrase(model):
    grounded = Pipeline().ground(model)
    assert np.array_equal(grounded.bank.vectors, unit(model.bank.name_vectors))
    assert grounded.bank.texts == model.bank.texts
    assert grounded.bank[-1].origin == "grounded"
    assert grounded.bank[-1].fidelity == model.bank[-1].fidelity < 1
    assert score(grounded) > score(model) - 6


def test_balanced_weights_find_the_rare_classes():
    data = synthetic_data(classes=3, shots=300, spread=2.5)
    train = data.splits["train"]
    kept = train.take(np.flatnonzero((train.labels == 0) | (train.ranks(0) < 15)))
    skewed = replace(data, splits=data.splits | {"train": kept})
    plain, balanced = (
        accuracy_report(fit(skewed, balanced=choice), data.splits["test"])["balanced_accuracy"]
        for choice in (False, True)
    )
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


def test_removing_pictures_from_moments_equals_leaving_them_out(data):
    train = data.splits["train"]
    held = train.ranks(0) < 3
    direct = Moments.of(train.take(np.flatnonzero(~held)), 6, CPU)
    removed = Moments.of(train, 6, CPU).without(train.take(np.flatnonzero(held)))
    for name in ("counts", "mean", "offsets", "scatter"):
        torch.testing.assert_close(
            getattr(removed, name), getattr(direct, name), atol=1e-3, rtol=1e-4
        )


def test_a_large_bank_is_aligned_in_sampled_blocks(monkeypatch):
    sizes, alignment = [], losses.alignment
    monkeypatch.setattr(
        losses, "alignment", lambda x, y: sizes.append((len(x), len(y))) or alignment(x, y)
    )
    model = fit(synthetic_data(classes=220, shots=4, width=32, spread=0.3), nec=5, min_fidelity=0.8)
    assert model.bank.is_dynamic.sum() == 1100
    assert set(sizes) == {(1000, 1000)}
    assert score(model) > 80


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@both_solvers
def test_cuda_agrees_with_the_cpu_and_with_itself(data, solver):
    first, again = (fit(data, torch.device("cuda"), **solver) for _ in range(2))
    assert score(first) == pytest.approx(score(fit(data, **solver)), abs=3)
    assert first.head.weights == pytest.approx(again.head.weights, abs=1e-4)


def test_more_weights_than_concepts_cost_nothing(data):
    huge, enough = (fit(data, per_class=4, nec=nec) for nec in (10**6, 24))
    assert np.array_equal(huge.head.weights, enough.head.weights)
