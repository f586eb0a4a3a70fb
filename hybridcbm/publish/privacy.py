"""What may leave this machine with a model."""

from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from hybridcbm.evaluation.accuracy import with_figures
from hybridcbm.model.scope import fit_scope
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Model
from hybridcbm.store.sources import is_path

# A mean of fewer pictures is still much like each of them.
_FEWEST_IN_A_MEAN = 5


def is_of_public_data(model: Model) -> bool:
    """Whether all its pictures are those of a published data set."""
    return model.data.is_public and model.decisions.examples is None


def without_paths(model: Model) -> Model:
    """With no picture's path or notes, and only the last part of a folder's."""

    def shortened(source: str) -> str:
        return PureWindowsPath(source).name if is_path(source) else source

    space = replace(model.data.space, encoder=shortened(model.data.space.encoder))
    translator = model.translator and shortened(model.translator)
    return replace(
        model, data=replace(model.data.without_files(), space=space), translator=translator
    )


def without_pictures(model: Model) -> Model:
    """It predicts as before, and keeps its accuracy as a figure. Nothing in it shows one picture."""
    if not model.data.has_pictures:
        return model
    model = _without_thin_means(with_figures(model))
    nothing = {name: split.take(slice(0)) for name, split in model.data.splits.items()}
    decisions = replace(
        model.decisions,
        lessons=tuple(replace(each, answers={}) for each in model.decisions.lessons),
        repairs=tuple(replace(each, pictures=nothing["train"]) for each in model.decisions.repairs),
        examples=None,
        relabels={},
    )
    measured = {name: own for name, own in model.measured.items() if name == "accuracy"}
    return replace(
        model,
        data=replace(model.data, splits=nothing),
        decisions=decisions,
        folds=(),
        measured=measured,
    )


def _without_thin_means(model: Model) -> Model:
    """Classes with few pictures are pooled for the scope, and their parts go by their names."""
    data, train, bank = model.data, model.training_pictures, model.bank
    counts = np.bincount(np.unique(np.stack([train.labels, train.groups]), axis=1)[0])
    if not (is_thin := counts < _FEWEST_IN_A_MEAN).any():
        return model
    # With too few even so, all the pictures share one mean.
    pooled = is_thin if counts[is_thin].sum() >= _FEWEST_IN_A_MEAN else np.ones_like(is_thin)
    merged = replace(train, labels=np.where(pooled[train.labels], pooled.argmax(), train.labels))
    scope = fit_scope(merged, data, model.decisions.ignored("whole"))
    if counts.sum() < _FEWEST_IN_A_MEAN:
        scope = replace(scope, class_means=unit(data.class_vectors), least_to_mean=-1.0)
    vectors = bank.vectors.copy()
    for index in (at for at in bank.dynamic_indices if is_thin[list(bank[at].classes)].any()):
        name = bank.name_vectors[index]
        vectors[index] = unit(name if name.any() else data.class_vectors[bank[index].classes[0]])
    vector_of = dict(zip(bank.ids, vectors, strict=True))
    kept = (
        replace(each, vector=vector_of[each.concept.id])
        for each in model.decisions.kept
        if each.concept.id in vector_of
    )
    return replace(
        model,
        bank=replace(bank, vectors=vectors),
        scope=scope,
        decisions=replace(model.decisions, kept=tuple(kept)),
    )
