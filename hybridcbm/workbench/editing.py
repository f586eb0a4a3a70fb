"""A user's edits. Each gives a new model, and goes into the record that later fits apply."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import match
from hybridcbm.limits import LETTERS
from hybridcbm.method.bank import Concept, ConceptBank, concept_id, with_levels
from hybridcbm.method.data import named_pictures
from hybridcbm.method.decisions import Decisions, Kept, Relabel, Removal, Retired
from hybridcbm.method.folds import (
    compact,
    given_to_classes,
    in_every_fit,
    taken_from_class,
    with_one_more,
    without_concepts,
)
from hybridcbm.method.held_out import reviewed
from hybridcbm.method.model import scores_of
from hybridcbm.method.naming import fidelity_of
from hybridcbm.method.notices import warn_of_idle_phrases
from hybridcbm.method.selection import phrase_bank
from hybridcbm.method.trained import Fold, Model

# A phrase with no class is for those that raise it at least this much of what the best one does.
_NEARLY_AS_SHOWN = 0.8


def tidy_phrase(text: str) -> str:
    phrase = " ".join(text.split())
    if not 0 < len(phrase) <= LETTERS:
        raise HybridCBMError(f"A phrase needs 1 to {LETTERS} characters, not {len(phrase)}.")
    return phrase


def renamed(pipeline: Pipeline, model: Model, index: int, text: str) -> Model:
    """No prediction changes. The concept is kept from now on, so that the name stays true of it."""
    text, old = tidy_phrase(text), model.bank[index]
    name_vectors = model.bank.name_vectors.copy()
    name_vectors[index] = pipeline.embedder.phrases([text])[0]
    bank = replace(model.bank, name_vectors=name_vectors)
    if old.origin == "taught":
        bank = bank.changed(index, replace(old, text=text))
        decisions = _with_lesson_renamed(model.decisions, bank, index)
    else:
        new = replace(old, text=text, edit="renamed", former_text=old.former_text or old.phrase)
        new = replace(new, fidelity=None, fidelity_split=None, likeness=False)
        if model.data.has_pictures:
            fidelity = fidelity_of(pipeline.problem(model), bank, index)
            new = replace(new, fidelity=fidelity, fidelity_split="train")
        bank = bank.changed(index, new)
        decisions = _keeping(replace(model, bank=bank), index)
    return _retiring(replace(model, bank=bank, decisions=decisions), old)


def without(model: Model, indices: Sequence[int], label: int | None = None) -> Model:
    """Their evidence goes at once, and no later fit brings them back.

    With a `label`, a concept that several classes share goes only from that class.
    """
    chosen = list(dict.fromkeys(indices))
    shared = [index for index in chosen if _is_shared(model.bank[index], label)]
    gone = [index for index in chosen if index not in shared]
    if len(gone) == len(model.bank):
        raise HybridCBMError("A model needs at least one concept.")

    after = model
    for index in shared:
        assert label is not None
        after = _taken_from_class(after, model.bank[index], label)
    ids = {model.bank[index].id for index in gone}
    after = in_every_fit(after, lambda fit: without_concepts(fit, ids))
    for index in gone:
        concept, decisions = model.bank[index], after.decisions
        removals = (*decisions.removals, _removal(model, index))
        after = replace(after, decisions=replace(decisions.without(concept.id), removals=removals))
        after = _retiring(after, concept)
    # The accuracy that a model without pictures carries is no longer its own.
    measured = {name: figure for name, figure in model.measured.items() if name != "accuracy"}
    return reviewed(replace(after, measured=measured))


def with_phrase(pipeline: Pipeline, model: Model, text: str, labels: Sequence[int]) -> Model:
    """With a static concept, which has no weight until the head is refitted.

    With no `labels`, it is for the classes that show it most. One that the model has already is
    given to these classes as well.
    """
    model.data.require_pictures("a new concept needs them to get a weight")
    text = tidy_phrase(text)
    for index, concept in enumerate(model.bank.entries):
        if not concept.is_dynamic and concept.text.casefold() == text.casefold():
            return _given_to_classes(model, index, labels)

    model = pipeline.editable(model)
    phrase = Phrases.open_to_all([text], pipeline.embedder.phrases([text]))
    new = phrase_bank(pipeline.problem(model), phrase)
    classes = tuple(sorted(set(labels or _showing_most(model, new))))
    # A renamed concept keeps the id of its first text, which may now be added once more.
    id = concept_id("added", f"{text} {[each.concept.id for each in model.decisions.kept]}")
    new = new.changed(0, replace(new[0], id=id, classes=classes, edit="added"))
    some = model.training_pictures.even_sample(SAMPLE)
    new = with_levels(new, scores_of(new, model.layout, some), some.labels)
    model = with_concept(model, [new] * (1 + len(model.folds)))
    return replace(model, decisions=_keeping(model, model.bank.ids.index(id)))


def with_concept(model: Model, banks: Sequence[ConceptBank]) -> Model:
    """Put one concept into the model and each of its folds, in place of any with its id.

    `banks` hold it as the model has it, and then as each fold does. It has no weight yet.
    """
    train = model.training_pictures.sample(SAMPLE)
    bank, head, _ = with_one_more(model.fit, banks[0], train)
    folds = []
    for (held_out, fit), new in zip(model.folds, banks[1:], strict=True):
        folds.append(Fold(held_out, compact(with_one_more(fit, new, train))))
    return replace(model, bank=bank, head=head, folds=tuple(folds))


def with_new_weights(pipeline: Pipeline, model: Model) -> Model:
    """Refit the head, and say so if a phrase that the user added still has no weight."""
    model = pipeline.refit_head(model)
    warn_of_idle_phrases(pipeline.problem(model), model)
    return model


def with_needed_accuracy(model: Model, needed: float | None) -> Model:
    return reviewed(replace(model, config=replace(model.config, needed_accuracy=needed)))


def relabelled(model: Model, labels: Mapping[int, int]) -> Model:
    """`labels` are classes by picture id. The model must be fitted again before it is used."""
    if labels:
        model.data.require_one_class_each("Changing a label")
    class_ids, relabels, splits = model.data.class_ids, dict(model.decisions.relabels), {}
    for name, split in model.data.splits.items():
        new_labels, is_chosen = split.labels.copy(), np.isin(split.ids, list(labels))
        for row in np.flatnonzero(is_chosen).tolist():
            id = int(split.ids[row])
            was = relabels[id].was if id in relabels else class_ids[split.labels[row]]
            relabels[id] = Relabel(was, class_ids[labels[id]])
            new_labels[row] = labels[id]
        splits[name] = replace(split, labels=new_labels, guessed=~(split.is_confirmed | is_chosen))
    decisions = replace(model.decisions, relabels=relabels)
    return replace(model, data=replace(model.data, splits=splits), decisions=decisions)


def labels_by_id(model: Model, relabel: Mapping[str, str]) -> dict[int, int]:
    """From class names by picture. A picture goes by its path, or by the end of that."""
    pictures, labels = named_pictures(model.data), {}
    for wanted, name in relabel.items():
        in_full, end = (wanted, os.path.abspath(wanted)), Path(wanted).parts  # noqa: PTH100
        ids = {id for id, own in pictures if own in in_full}
        ids = ids or {id for id, own in pictures if Path(own).parts[-len(end) :] == end}
        if len(ids) != 1:
            raise HybridCBMError(f"{len(ids)} of the model's pictures are called {wanted}.")
        if (label := match(name, model.data.class_names, wanted)) is None:
            raise HybridCBMError(f"The model has no class {name!r}.")
        labels[ids.pop()] = label
    return labels


def _keeping(model: Model, index: int) -> Decisions:
    """The model's record, with this concept's present name and classes in it."""
    kept = Kept.of(model.bank, index, model.data.class_ids, model.layout.width)
    # Grounding has replaced what was learnt only for now, so the record goes on holding that.
    if earlier := model.decisions.kept_as(kept.concept.id):
        learnt = earlier.concept
        concept = replace(kept.concept, origin=learnt.origin, reach=learnt.reach)
        kept = replace(kept, concept=concept, vector=earlier.vector, probe=earlier.probe)
    return model.decisions.keeping(kept)


def _with_lesson_renamed(decisions: Decisions, bank: ConceptBank, index: int) -> Decisions:
    name = {"text": bank[index].text, "name_vector": bank.name_vectors[index]}
    lessons = (
        replace(each, **name) if each.id == bank[index].id else each for each in decisions.lessons
    )
    return replace(decisions, lessons=tuple(lessons))


def _retiring(model: Model, old: Concept) -> Model:
    """No later fit may use the words of `old`, which the model has just lost."""
    retired = Retired.of(old, model.bank, model.data.class_ids)
    decisions = replace(model.decisions, retired=(*model.decisions.retired, retired))
    return replace(model, decisions=decisions)


def _removal(model: Model, index: int) -> Removal:
    """A learned concept is known by what it matches, since a later fit may name it otherwise."""
    id, class_ids = model.bank[index].id, model.data.class_ids
    removed = model.decisions.kept_as(id) or Kept.of(
        model.bank, index, class_ids, model.layout.width
    )
    concept = removed.concept
    is_learned = concept.is_dynamic and concept.origin != "grounded"
    probe = removed.probe if is_learned else None
    return Removal(id, concept.text, removed.class_ids, probe)


def _is_shared(concept: Concept, label: int | None) -> bool:
    """Whether classes besides this one have it. A taught concept is no class's own."""
    return label is not None and concept.origin != "taught" and bool(set(concept.classes) - {label})


def _taken_from_class(model: Model, concept: Concept, label: int) -> Model:
    model = in_every_fit(model, lambda fit: taken_from_class(fit, [concept.id], label))
    decisions = model.decisions
    if concept.edit:
        decisions = _keeping(model, model.bank.ids.index(concept.id))
    removal = Removal(concept.id, concept.text, (model.data.class_ids[label],))
    decisions = replace(decisions, removals=(*decisions.removals, removal))
    return _retiring(replace(model, decisions=decisions), replace(concept, classes=(label,)))


def _given_to_classes(model: Model, index: int, labels: Sequence[int]) -> Model:
    concept = model.bank[index]
    if set(labels) <= set(concept.classes) or concept.origin == "taught":
        raise HybridCBMError(f"The model has the static concept {concept.text!r} already.")
    model = in_every_fit(model, lambda fit: given_to_classes(fit, concept.id, labels))
    marked = replace(model.bank[index], edit=concept.edit or "added")
    model = replace(model, bank=model.bank.changed(index, marked))
    return replace(model, decisions=_keeping(model, index))


def _showing_most(model: Model, concept: ConceptBank) -> list[int]:
    train = model.training_pictures.even_sample(SAMPLE)
    scores = scores_of(concept, model.layout, train)[:, 0]
    lift = np.bincount(train.labels, scores) / np.bincount(train.labels) - scores.mean()
    return np.flatnonzero(lift >= min(lift.max(), _NEARLY_AS_SHOWN * lift.max())).tolist()
