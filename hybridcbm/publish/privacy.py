"""What may leave this machine with a model."""

from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from hybridcbm.evaluation.accuracy import accuracy_of, as_stored
from hybridcbm.model.data import FEW_PICTURES
from hybridcbm.model.decisions import Decisions
from hybridcbm.model.scope import Scope, fit_scope
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.store.sources import is_path


def is_of_public_data(model: Model) -> bool:
    """Whether all its pictures are those of a published data set."""
    return model.data.is_public and model.decisions.examples is None


def without_paths(model: Model) -> Model:
    """With no picture's path or notes, and only the last part of a folder's."""

    def shortened(source: str) -> str:
        return PureWindowsPath(source).name if is_path(source) else source

    space = replace(model.data.space, encoder=shortened(model.data.space.encoder))
    translator = model.translator and shortened(model.translator)
    data = replace(model.data.without_files(), space=space)
    return replace(model, data=data, translator=translator)


def without_pictures(model: Model) -> Model:
    """It predicts as before, and keeps its accuracy as a figure. It holds no picture's embedding.

    Of the user's decisions it keeps only what predicting needs, since it cannot be fitted again.
    """
    if not model.data.has_pictures:
        return model
    measured = as_stored(accuracy_of(model))
    model = _without_thin_means(model)
    nothing = model.data.splits["train"].take(slice(0))
    lessons = (replace(each, answers={}, starts_from=None) for each in model.decisions.lessons)
    repairs = (replace(each, pictures=nothing) for each in model.decisions.repairs)
    return replace(
        model,
        data=replace(model.data, splits=dict.fromkeys(model.data.splits, nothing)),
        decisions=Decisions(lessons=tuple(lessons), repairs=tuple(repairs)),
        folds=(),
        measured=measured,
    )


def thin_classes(model: Model) -> list[str]:
    """Those that learnt from so few distinct pictures that their mean would show each one."""
    is_thin = _distinct_pictures(model) < FEW_PICTURES
    return [model.data.class_names[label] for label in np.flatnonzero(is_thin)]


def _distinct_pictures(model: Model) -> np.ndarray:
    """For each class, its number of groups."""
    train = model.training_pictures
    return np.bincount(np.unique(np.stack([train.labels, train.groups]), axis=1)[0])


def _without_thin_means(model: Model) -> Model:
    """Classes with few pictures are pooled for the scope, and their concepts mean their names."""
    counts = _distinct_pictures(model)
    if not (is_thin := counts < FEW_PICTURES).any():
        return model
    data, bank = model.data, model.bank
    vectors = bank.vectors.copy()
    for index in bank.dynamic_indices:
        if is_thin[label := bank[index].classes[0]]:
            name = bank.name_vectors[index]
            vectors[index] = unit(name if name.any() else data.class_vectors[label])
    model = replace(model, bank=replace(bank, vectors=vectors))
    if counts.sum() >= FEW_PICTURES:
        # If the thin classes have too few pictures between them, all classes share one mean.
        is_pooled = is_thin | (counts[is_thin].sum() < FEW_PICTURES)
        train = model.training_pictures
        labels = np.where(is_pooled[train.labels], is_pooled.argmax(), train.labels)
        ignored = model.decisions.ignored("whole")
        return replace(model, scope=fit_scope(replace(train, labels=labels), data, ignored))
    # No mean is safe, so only a blank picture is out of scope.
    scope = Scope(unit(data.class_vectors), -1.0, None, np.zeros(data.space.width, np.float32))
    # The reference of an earlier format's model may have been made from its own pictures.
    is_own = data.reference is not None and len(data.reference.photos) == 1
    return replace(model, scope=scope, data=replace(data, reference=None) if is_own else data)
