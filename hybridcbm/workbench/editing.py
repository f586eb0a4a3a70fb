"""A user's edits. Each gives a new model, and goes into the record that later fits apply."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import Phrases
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import match
from hybridcbm.limits import LETTERS
from hybridcbm.method.bank import Concept, ConceptBank, concept_id, with_levels
from hybridcbm.method.calibration import with_review_threshold
from hybridcbm.method.data import named_pictures
from hybridcbm.method.decisions import Kept, Relabel, Removal, Retired
from hybridcbm.method.model import scores_of
from hybridcbm.method.naming import fidelity_of
from hybridcbm.method.selection import phrase_bank
from hybridcbm.method.trained import (
    Fold,
    Model,
    compact,
    given_to_classes,
    in_every_fit,
    taken_from_class,
    with_one_more,
    without_concepts,
)
from hybridcbm.method.wording import warn_of_idle_phrases

# The pictures that give a new concept's mean score.
_SAMPLE = 2000


def tidy_phrase(text: str) -> str:
    """A user's phrase with single spaces, if it is neither empty nor too long."""
    phrase = " ".join(text.split())
    if not 0 < len(phrase) <= LETTERS:
        raise HybridCBMError(f"A phrase needs 1 to {LETTERS} characters, not {len(phrase)}.")
    return phrase


def with_decisions(model: Model, **records: Iterable) -> Model:
    """The model, with these records added to the lists of its decisions that have these names."""
    lists: dict = {name: (*getattr(model.decisions, name), *new) for name, new in records.items()}
    return replace(model, decisions=replace(model.decisions, **lists))


def rename_concept(pipeline: Pipeline, model: Model, index: int, text: str) -> Model:
    """The model with a new name for a concept, which later fits keep. No prediction changes."""
    text, old = tidy_phrase(text), model.bank[index]
    name_vectors = model.bank.name_vectors.copy()
    name_vectors[index] = name_vector = pipeline.embedder.phrases([text])[0]
    bank = replace(model.bank, name_vectors=name_vectors).changed(index, replace(old, text=text))
    if old.origin == "taught":
        lessons = tuple(
            replace(lesson, text=text, name_vector=name_vector) if lesson.id == old.id else lesson
            for lesson in model.decisions.lessons
        )
        model = replace(model, bank=bank, decisions=replace(model.decisions, lessons=lessons))
    else:
        has_pictures = model.data.has_pictures
        model = _keep(
            replace(model, bank=bank),
            old.id,
            edit="renamed",
            former_text=old.former_text or old.phrase,
            likeness=False,
            fidelity=fidelity_of(pipeline.problem(model), bank, index) if has_pictures else None,
            fidelity_split="train" if has_pictures else None,
        )
    return _retire(model, old)


def remove_concepts(model: Model, indices: Sequence[int], label: int | None = None) -> Model:
    """The model without these concepts, which no later fit brings back.

    With a `label`, a concept that several classes share goes only from that class.
    """
    gone, after = [], model
    for index in dict.fromkeys(indices):
        concept = model.bank[index]
        # A taught concept is no class's own.
        if label is None or concept.origin == "taught" or set(concept.classes) <= {label}:
            gone.append(index)
            continue
        after = in_every_fit(after, partial(taken_from_class, ids=[concept.id], label=label))
        after = _keep(after, concept.id) if concept.edit else after
        removal = Removal(concept.id, concept.text, (model.data.class_ids[label],))
        after = _retire(
            with_decisions(after, removals=[removal]), replace(concept, classes=(label,))
        )
    if len(gone) == len(model.bank):
        raise HybridCBMError("A model needs at least one concept.")

    after = in_every_fit(after, partial(without_concepts, ids=set(model.bank.take(gone).ids)))
    for index in gone:
        concept, kept = model.bank[index], _record(model, index)
        # A learned concept is known by what it matches, since a later fit may name it otherwise.
        is_learned = kept.concept.is_dynamic and kept.concept.origin != "grounded"
        removal = Removal(
            concept.id, concept.text, kept.class_ids, kept.probe if is_learned else None
        )
        after = replace(after, decisions=after.decisions.without(concept.id))
        after = _retire(with_decisions(after, removals=[removal]), concept)
    # The accuracy that a model without pictures carries is no longer its own.
    measured = {name: figure for name, figure in model.measured.items() if name != "accuracy"}
    return with_review_threshold(replace(after, measured=measured))


def add_phrase(pipeline: Pipeline, model: Model, text: str, labels: Sequence[int]) -> Model:
    """The model with a static concept, which has no weight until the head is refitted.

    With no `labels`, it is for the classes that show it most. One that the model has already is
    given to these classes as well.
    """
    model.data.require_pictures("a new concept needs them to get a weight")
    text = tidy_phrase(text)
    for old in model.bank.entries:
        if not old.is_dynamic and old.text.casefold() == text.casefold():
            if set(labels) <= set(old.classes) or old.origin == "taught":
                raise HybridCBMError(f"The model has the static concept {old.text!r} already.")
            model = in_every_fit(model, partial(given_to_classes, id=old.id, labels=labels))
            return _keep(model, old.id, edit=old.edit or "added")

    model = pipeline.editable(model)
    phrase = Phrases.open_to_all([text], pipeline.embedder.phrases([text]))
    new = phrase_bank(pipeline.problem(model), phrase)
    sample = model.training_pictures.even_sample(_SAMPLE)
    scores = scores_of(new, model.layout, sample)
    if not labels:
        lift = np.bincount(sample.labels, scores[:, 0]) / np.bincount(sample.labels) - scores.mean()
        labels = np.flatnonzero(lift >= min(lift.max(), 0.8 * lift.max())).tolist()
    # A renamed concept keeps the id of its first text, which may now be added once more.
    id = concept_id("added", f"{text} {[kept.concept.id for kept in model.decisions.kept]}")
    new = new.changed(0, replace(new[0], id=id, classes=tuple(sorted(set(labels))), edit="added"))
    new = with_levels(new, scores, sample.labels)
    return _keep(with_concept(model, new, [new] * len(model.folds)), id)


def with_concept(model: Model, new: ConceptBank, in_folds: Sequence[ConceptBank]) -> Model:
    """The model and its folds with one more concept, of no weight, in place of any with its id."""
    train = model.training_pictures.sample(_SAMPLE)
    bank, head, _ = with_one_more(model.fit, new, train)
    folds = tuple(
        Fold(held_out, compact(with_one_more(fit, its_own, train)))
        for (held_out, fit), its_own in zip(model.folds, in_folds, strict=True)
    )
    return replace(model, bank=bank, head=head, folds=folds)


def refit_head(pipeline: Pipeline, model: Model) -> Model:
    """The model with its head refitted. It warns if an added phrase still has no weight."""
    model = pipeline.refit_head(model)
    warn_of_idle_phrases(pipeline.problem(model), model)
    return model


def with_needed_accuracy(model: Model, needed: float | None) -> Model:
    return with_review_threshold(
        replace(model, config=replace(model.config, needed_accuracy=needed))
    )


def relabel_pictures(model: Model, labels: Mapping[int, int]) -> Model:
    """The model with these classes, by picture id. It must be fitted again before it is used."""
    if not labels:
        return model
    model.data.require_one_class_each("Changing a label")
    class_ids, relabels, splits = model.data.class_ids, dict(model.decisions.relabels), {}
    for name, split in model.data.splits.items():
        new_labels, is_chosen = split.labels.copy(), np.isin(split.ids, list(labels))
        for row in np.flatnonzero(is_chosen):
            id = int(split.ids[row])
            was = relabels[id].was if id in relabels else class_ids[split.labels[row]]
            relabels[id] = Relabel(was, class_ids[labels[id]])
            new_labels[row] = labels[id]
        splits[name] = replace(split, labels=new_labels, guessed=~(split.is_confirmed | is_chosen))
    decisions = replace(model.decisions, relabels=relabels)
    return replace(model, data=replace(model.data, splits=splits), decisions=decisions)


def labels_by_id(model: Model, relabel: Mapping[str, str]) -> dict[int, int]:
    """Classes by picture id, from class names by a picture's path or by the end of that."""
    pictures, labels = named_pictures(model.data), {}
    for wanted, name in relabel.items():
        in_full, end = (wanted, os.path.abspath(wanted)), Path(wanted).parts  # noqa: PTH100
        ids = {id for id, path in pictures if path in in_full}
        ids = ids or {id for id, path in pictures if Path(path).parts[-len(end) :] == end}
        if len(ids) != 1:
            raise HybridCBMError(f"{len(ids)} of the model's pictures are called {wanted}.")
        if (label := match(name, model.data.class_names, wanted)) is None:
            raise HybridCBMError(f"The model has no class {name!r}.")
        labels[ids.pop()] = label
    return labels


def _record(model: Model, index: int) -> Kept:
    """A concept with its present name and classes, and with what it was before any grounding."""
    kept = Kept.of(model.bank, index, model.data.class_ids, model.layout.width)
    if earlier := model.decisions.kept_as(kept.concept.id):
        concept = replace(kept.concept, origin=earlier.concept.origin, reach=earlier.concept.reach)
        return replace(kept, concept=concept, vector=earlier.vector, probe=earlier.probe)
    return kept


def _keep(model: Model, id: str, **changes: Any) -> Model:
    """The model with these changes to a concept, which every later fit then takes as it is."""
    index = model.bank.ids.index(id)
    model = replace(model, bank=model.bank.changed(index, replace(model.bank[index], **changes)))
    others = (kept for kept in model.decisions.kept if kept.concept.id != id)
    return replace(model, decisions=replace(model.decisions, kept=(*others, _record(model, index))))


def _retire(model: Model, lost: Concept) -> Model:
    """The model, whose later fits may not use the words of a concept that it has just lost."""
    return with_decisions(model, retired=[Retired.of(lost, model.bank, model.data.class_ids)])
