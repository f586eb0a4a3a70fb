"""Cross-validation: the problems of a model's folds, and changes that keep their fits in step."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from hybridcbm.budgets import SAMPLE
from hybridcbm.encoders.space import unit
from hybridcbm.method.bank import ConceptBank, combined
from hybridcbm.method.data import ENOUGH_HELD_OUT
from hybridcbm.method.model import Fit, Head, scores_of
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.problem import FOLDS, Problem
from hybridcbm.method.regions import Layout
from hybridcbm.method.trained import Fold, Model


def folds_of(problem: Problem, held_out: int) -> list[Problem]:
    """The problem without each fold in turn. Fewer do if others are `held_out` for the figure."""
    val, has_figure = len(problem.data.splits["val"]), held_out >= ENOUGH_HELD_OUT
    # A third as many pictures say how sure the model may be, but not which answers need review.
    if val >= ENOUGH_HELD_OUT / (1 if problem.config.needed_accuracy else 3):
        return []
    train, problems, counted = problem.data.splits["train"], [], 0
    fold_of = train.folds(FOLDS, problem.config.seed)
    for fold in np.unique(fold_of[fold_of >= 0]):
        ids = train.ids[fold_of == fold]
        if (others := problem.data.others) and problem.data.is_multi_label:
            ids = np.concatenate([ids, others.ids[others.ids % FOLDS == fold]])  # An answer too.
        problems.append(problem.without(ids))
        counted += int(train.is_confirmed[fold_of == fold].sum())
        if counted >= (
            ENOUGH_HELD_OUT if has_figure else SAMPLE
        ):  # Another fold would add a whole fit, and little knowledge.
            break
    return problems


def with_pictures_to_stop_by(problem: Problem) -> Problem:
    """The paper's solver stops by validation pictures. If there are none, it sets some aside."""
    splits = problem.data.splits
    if problem.config.solver != "paper" or len(splits["val"]):
        return problem
    train = splits["train"]
    is_aside = train.folds(FOLDS + 1, problem.config.seed) == 0
    splits = {**splits, "train": train.take(~is_aside), "val": train.take(is_aside)}
    data = replace(problem.data, splits=splits)
    return replace(problem, data=data, shared=problem.once("without those to stop by", dict))


def standing_for(bank: ConceptBank, fold: Fit) -> Fit:
    """Give each of the fold's concepts the id of the one in `bank` that is most like it.

    An edit to that concept then reaches the fold too, so the fold measures the edited model.
    """
    entries = list(fold.bank.entries)
    for (label, is_dynamic), theirs in _unmatched(fold.bank, bank).items():
        ours = _counterparts(bank, fold.bank, label, is_dynamic)
        if not ours:
            continue
        likeness = unit(fold.bank.probes[theirs]) @ unit(bank.probes[ours]).T
        # They are paired off as far as they go, and any left over share a partner.
        partners = likeness.argmax(1)
        rows, columns = linear_sum_assignment(likeness, maximize=True)
        partners[rows] = columns
        for index, partner in zip(theirs, partners, strict=True):
            entries[index] = replace(entries[index], id=bank[ours[partner]].id)
    return fold._replace(bank=replace(fold.bank, entries=tuple(entries)))


def compact(fold: Fit) -> Fit:
    """With only what scoring needs."""
    probes = fold.bank.probes.astype(np.float16)
    return fold._replace(bank=replace(fold.bank.only_for_scoring(), probes=probes))


def _unmatched(fold: ConceptBank, bank: ConceptBank) -> dict[tuple[int, bool], list[int]]:
    """The fold's concepts that the model lacks, by their class and whether they are dynamic."""
    known, members = set(bank.ids), dict[tuple[int, bool], list[int]]()
    for index, concept in enumerate(fold.entries):
        if concept.id not in known and concept.origin != "taught" and concept.classes:
            members.setdefault((concept.classes[0], concept.is_dynamic), []).append(index)
    return members


def _counterparts(bank: ConceptBank, fold: ConceptBank, label: int, is_dynamic: bool) -> list[int]:
    """The class's concepts of that kind which the fold lacks. Failing those, any of its own."""
    in_fold = set(fold.ids)
    of_class = [
        index
        for index, concept in enumerate(bank.entries)
        if label in concept.classes and concept.origin != "taught"
    ]
    of_kind = [index for index in of_class if bank[index].is_dynamic == is_dynamic]
    return [index for index in of_kind if bank[index].id not in in_fold] or of_kind or of_class


def in_every_fit(model: Model, change: Callable[[Fit], Fit]) -> Model:
    bank, head, layout = change(model.fit)
    folds = tuple(Fold(held_out, change(fit)) for held_out, fit in model.folds)
    return replace(model, bank=bank, head=head, layout=layout, folds=folds)


def without_concepts(fit: Fit, ids: Collection[str]) -> Fit:
    return fit.take([index for index, id in enumerate(fit.bank.ids) if id not in ids])


def taken_from_class(fit: Fit, ids: Collection[str], label: int) -> Fit:
    """The class no longer has these concepts. One that is then nobody's goes."""
    bank, weights, remaining = fit.bank, fit.head.weights.copy(), []
    for index, concept in enumerate(fit.bank.entries):
        others = tuple(each for each in concept.classes if each != label)
        if concept.id in ids:
            bank = bank.changed(index, replace(concept, classes=others))
            weights[label, index] = 0
        if others or concept.id not in ids:
            remaining.append(index)
    return Fit(bank, replace(fit.head, weights=weights), fit.layout).take(remaining)


def given_to_classes(fit: Fit, id: str, labels: Collection[int]) -> Fit:
    """These classes have the concept too, with no weight yet."""
    entries = tuple(
        replace(each, classes=tuple(sorted({*each.classes, *labels}))) if each.id == id else each
        for each in fit.bank.entries
    )
    return fit._replace(bank=replace(fit.bank, entries=entries))


def with_one_more(fit: Fit, new: ConceptBank, train: FeatureSet) -> Fit:
    """With the one concept of `new`, which has no weight yet. It replaces any with its id."""
    if len(new) == 0:
        return fit
    bank, head, layout = without_concepts(fit, new.ids)
    is_a_folds = bank.vectors.shape[1] == 0
    bank = combined([bank, new.only_for_scoring() if is_a_folds else new])
    weights = np.pad(head.weights, ((0, 0), (0, 1)))
    means = np.concatenate([head.score_means, scores_of(new, layout, train).mean(0)])
    return static_first(Fit(bank, Head(weights, head.bias, means), layout))


def in_layout(fit: Fit, layout: Layout) -> Fit:
    """The fit of an earlier format, without the concepts that today's regions cannot score."""
    bank = replace(fit.bank, probes=fit.bank.probes[:, : layout.width])
    return Fit(bank, fit.head, layout).take(np.flatnonzero(bank.probes.any(1)))


def static_first(fit: Fit) -> Fit:
    return fit.take(np.argsort(fit.bank.is_dynamic, kind="stable"))


def with_distinct_ids(fit: Fit) -> Fit:
    """A fit may discover again the very part from which a concept that the user kept began."""
    taken = {concept.id for concept in fit.bank.entries if concept.edit or not concept.is_dynamic}
    entries = []
    for concept in fit.bank.entries:
        while concept.is_dynamic and not concept.edit and concept.id in taken:
            concept = replace(concept, id=f"{concept.id}+")
        taken.add(concept.id)
        entries.append(concept)
    return fit._replace(bank=replace(fit.bank, entries=tuple(entries)))
