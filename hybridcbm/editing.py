"""A user's edits. Each gives a new model, and goes into the record that later fits apply."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.concepts.levels import with_levels
from hybridcbm.concepts.naming import fidelity_of
from hybridcbm.concepts.notices import warn_of_idle_phrases
from hybridcbm.concepts.phrases import phrase_bank
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.review import reviewed
from hybridcbm.model.bank import ConceptBank, combined, concept_id
from hybridcbm.model.classes import match
from hybridcbm.model.data import Phrases, picture_names
from hybridcbm.model.decisions import Kept, Relabel, Removal
from hybridcbm.model.folds import compact
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.trained import Fit, Fold, Head, Model
from hybridcbm.pipeline import Pipeline

LONGEST_PHRASE = 200
# A phrase with no class is for those that raise it at least this much of what the best one does.
_NEARLY_AS_SHOWN, _MOST_SCORED = 0.8, 2000


def tidy_phrase(text: str) -> str:
    phrase = " ".join(text.split())
    if not 0 < len(phrase) <= LONGEST_PHRASE:
        raise HybridCBMError(f"A phrase needs 1 to {LONGEST_PHRASE} characters, not {len(phrase)}.")
    return phrase


def renamed(pipeline: Pipeline, model: Model, index: int, text: str) -> Model:
    """No prediction changes. The concept is kept from now on, so that the name stays true of it."""
    text, old, decisions = tidy_phrase(text), model.bank[index], model.decisions
    name_vectors = model.bank.name_vectors.copy()
    name_vectors[index] = pipeline.embedder.phrases([text])[0]
    bank = replace(model.bank, name_vectors=name_vectors)
    if old.origin == "taught":
        lessons = (
            replace(each, text=text, name_vector=name_vectors[index]) if each.id == old.id else each
            for each in decisions.lessons
        )
        return replace(
            model,
            bank=bank.changed(index, replace(old, text=text)),
            decisions=replace(decisions, lessons=tuple(lessons)),
        )
    fidelity = (
        fidelity_of(pipeline.problem(model), bank, index) if model.data.has_pictures else None
    )
    former = old.former_text or (None if old.is_unnamed else old.text)
    split = None if fidelity is None else "train"
    bank = bank.changed(
        index,
        replace(
            old,
            text=text,
            edit="renamed",
            former_text=former,
            fidelity=fidelity,
            fidelity_split=split,
        ),
    )
    kept = Kept.of(bank, index, model.data.class_ids)
    # A grounded concept is its name for now, but the record holds what was learnt, if it has that.
    if earlier := next((each for each in decisions.kept if each.concept.id == old.id), None):
        as_learnt = {name: getattr(earlier.concept, name) for name in ("origin", "view", "reach")}
        kept = replace(
            earlier, concept=replace(bank[index], **as_learnt), name_vector=kept.name_vector
        )
    return replace(model, bank=bank, decisions=decisions.keeping(kept))


def without(model: Model, indices: Sequence[int], label: int | None = None) -> Model:
    """Their evidence goes at once, and no later fit brings them back.

    With a `label`, a concept that several classes share goes only from that class.
    """
    bank, class_ids, decisions = model.bank, model.data.class_ids, model.decisions
    shared = {
        at
        for at in indices
        if label is not None and set(bank[at].classes) - {label} and bank[at].origin != "taught"
    }
    gone = set(indices) - shared
    if len(gone) == len(bank):
        raise HybridCBMError("A model needs at least one concept.")

    def less(fit: Fit) -> Fit:
        own, weights = fit.bank, fit.head.weights.copy()
        for at in (
            at for at, each in enumerate(own.entries) if each.id in {bank[i].id for i in shared}
        ):
            own = own.changed(
                at,
                replace(
                    own[at],
                    classes=tuple(k for k in own[at].classes if k != label) or own[at].classes,
                ),
            )
            weights[label, at] = 0
        gone_ids = {bank[at].id for at in gone}
        return Fit(own, replace(fit.head, weights=weights)).take(
            [at for at, id in enumerate(own.ids) if id not in gone_ids]
        )

    after, removals = less(model.fit), list(decisions.removals)
    for at in dict.fromkeys(indices):
        concept = bank[at]
        decisions = decisions.without(concept.id)
        if at in shared and concept.edit:
            decisions = decisions.keeping(
                Kept.of(after.bank, after.bank.ids.index(concept.id), class_ids)
            )
        texts = tuple(filter(None, (concept.phrase, concept.former_text)))
        alike = (
            each for each in after.bank.entries if each.text.casefold() == concept.text.casefold()
        )
        spared = tuple({class_ids[k]: None for each in alike for k in each.classes})
        removal = Removal(texts, spared)
        if concept.is_dynamic and concept.origin != "grounded":
            own = tuple(class_ids[k] for k in concept.classes)
            removal = Removal(texts, spared, own, concept.view, bank.probes[at])
        removals.append(removal)
    folds = tuple(Fold(held_out, less(fit)) for held_out, fit in model.folds)
    decisions = replace(decisions, removals=tuple(removals))
    return reviewed(
        replace(
            model,
            bank=after.bank,
            head=after.head,
            folds=folds,
            decisions=decisions,
            measured=_unmeasured(model),
        )
    )


def with_phrase(pipeline: Pipeline, model: Model, text: str, labels: Sequence[int]) -> Model:
    """A static concept, with no weight until the head is refitted.

    With no `labels`, it is for the classes that show it most. One that the model has already is
    given to these classes as well.
    """
    model.data.require_pictures("a new concept needs them to get a weight")
    text, problem, bank = tidy_phrase(text), pipeline.problem(model), model.bank
    twin = next(
        (
            at
            for at, each in enumerate(bank.entries)
            if not each.is_dynamic and each.text.casefold() == text.casefold()
        ),
        None,
    )
    if twin is not None and (
        set(labels) <= set(bank[twin].classes) or bank[twin].origin == "taught"
    ):
        raise HybridCBMError(f"The model has the static concept {text!r} already.")
    if twin is None:
        new = phrase_bank(problem, Phrases.open_to_all([text], pipeline.embedder.phrases([text])))
        labels = labels or _showing_most(model, new)
        taken = [each.concept.id for each in model.decisions.kept]
        new = new.changed(0, replace(new[0], id=concept_id("added", f"{text} {taken}")))
    else:
        new = bank.take([twin])
    classes = tuple(sorted({*new[0].classes, *labels}))
    new = with_levels(
        new.changed(0, replace(new[0], classes=classes, edit=new[0].edit or "added")),
        model.training_pictures,
    )
    decisions = model.decisions.keeping(Kept.of(new, 0, model.data.class_ids))
    return with_concept(replace(model, decisions=decisions), [new] * (1 + len(model.folds)))


def with_concept(model: Model, banks: Sequence[ConceptBank]) -> Model:
    """Put one concept into the model and each of its folds, in place of any with its id."""
    train = model.training_pictures.sample(_MOST_SCORED)

    def put(fit: Fit, new: ConceptBank) -> Fit:
        if len(new) == 0:
            return fit
        new = new if fit.bank.vectors.shape[1] else new.only_for_scoring()
        same = [at for at, id in enumerate(fit.bank.ids) if id == new[0].id]
        is_as_before = len(same) == 1 and np.array_equal(
            fit.bank.probes[same[0]], new.probes[0].astype(fit.bank.probes[same[0]].dtype)
        )
        column = (
            fit.head.weights[:, same]
            if is_as_before
            else np.zeros((len(fit.head.bias), 1), np.float32)
        )
        mean = fit.head.score_means[same] if is_as_before else stored_scores(new, train).mean(0)
        head = Head(
            np.hstack([fit.head.weights, column]),
            fit.head.bias,
            np.concatenate([fit.head.score_means, mean]),
        )
        both = Fit(combined([fit.bank, new]), head)
        rows = np.setdiff1d(np.arange(len(both.bank)), same)
        return both.take(rows[np.argsort(both.bank.is_dynamic[rows], kind="stable")])

    bank, head = put(model.fit, banks[0])
    folds = (
        Fold(ids, compact(put(fit, new)))
        for (ids, fit), new in zip(model.folds, banks[1:], strict=True)
    )
    return replace(model, bank=bank, head=head, folds=tuple(folds))


def with_new_weights(pipeline: Pipeline, model: Model) -> Model:
    """Refit the head, and say so if a phrase that the user added still has no weight."""
    model = pipeline.refit_head(model)
    warn_of_idle_phrases(pipeline.problem(model), model)
    return model


def with_needed_accuracy(model: Model, needed: float | None) -> Model:
    return reviewed(replace(model, config=replace(model.config, needed_accuracy=needed)))


def relabelled(model: Model, labels: dict[int, int]) -> Model:
    """`labels` are classes by picture id. The model must be fitted again before it is used."""
    data, relabels = model.data, dict(model.decisions.relabels)
    splits = {}
    for name, split in data.splits.items():
        own, guessed = split.labels.copy(), ~split.is_confirmed
        for row in np.flatnonzero(np.isin(split.ids, list(labels))).tolist():
            id = int(split.ids[row])
            was = relabels[id].was if id in relabels else data.class_ids[own[row]]
            own[row], guessed[row], relabels[id] = (
                labels[id],
                False,
                Relabel(was, data.class_ids[labels[id]]),
            )
        splits[name] = replace(split, labels=own, guessed=guessed)
    return replace(
        model,
        data=replace(data, splits=splits),
        decisions=replace(model.decisions, relabels=relabels),
    )


def labels_by_id(model: Model, relabel: dict[str, str]) -> dict[int, int]:
    """From class names by picture. A picture goes by its path, or by the end of that."""
    names, labels = picture_names(model.data), {}
    for wanted, name in relabel.items():
        ends = Path(wanted).parts
        ids = [id for id, own in names.items() if own in (wanted, os.path.abspath(wanted))]  # noqa: PTH100
        ids = ids or [id for id, own in names.items() if Path(own).parts[-len(ends) :] == ends]
        if len(ids) != 1:
            raise HybridCBMError(f"{len(ids)} of the model's pictures are called {wanted}.")
        if (label := match(name, model.data.class_names, wanted)) is None:
            raise HybridCBMError(f"The model has no class {name!r}.")
        labels[ids[0]] = label
    return labels


def _showing_most(model: Model, concept: ConceptBank) -> list[int]:
    train = model.training_pictures.few_shot(max(1, _MOST_SCORED // len(model.data.class_names)), 0)
    scores = stored_scores(concept, train)[:, 0]
    lift = np.bincount(train.labels, scores) / np.bincount(train.labels) - scores.mean()
    return np.flatnonzero(lift >= _NEARLY_AS_SHOWN * lift.max()).tolist()


def _unmeasured(model: Model) -> dict[str, Any]:
    """An accuracy that was stored is no longer this model's. The probe's still holds."""
    return {name: value for name, value in model.measured.items() if name == "probe"}
