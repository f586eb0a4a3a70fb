"""Purity, Separation, Semantics and Precision@t (Equations 6 to 9), in percent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hybridcbm.encoders.space import as_embeddings, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.llm.base import PictureFile, Verdict
from hybridcbm.method.trained import Model
from hybridcbm.workbench.evaluation.judges import PictureJudge, TextJudge

Shown = tuple[PictureFile, np.ndarray, int]
"""A picture's path, its embedding and its label."""
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Judged:
    """`value` is the share of yes among the `asked` questions, or None with a `why_not`.

    `undecided` of those got neither yes nor no, or were of a concept with no words to ask about.
    `shuffled` is the share of yes when each class is given the concepts of another.
    """

    value: float | None = None
    shuffled: float | None = None
    undecided: int = 0
    why_not: str | None = None
    asked: int = 0


def purity(model: Model, kind: str) -> float | None:
    """The mean cosine of a class's concepts to its name, averaged over the classes with any."""
    labels, means = _class_means(model, kind)
    if not len(labels):
        return None
    return 100 * float((means * unit(model.data.class_vectors[labels])).sum(1).mean())


def separation(model: Model, kind: str) -> float | None:
    """One less the mean cosine between the mean concepts of two classes."""
    labels, means = _class_means(model, kind)
    if len(labels) < 2:
        return None
    cosines = unit(means) @ unit(means).T
    return 100 * (1 - float(cosines[np.triu_indices(len(labels), 1)].mean()))


def semantics(model: Model, kind: str, judge: TextJudge | None, classes: Sequence[int]) -> Judged:
    """The share of these classes' concepts that the judge finds true of their class."""
    owned, names = _ownership(model, kind), model.data.class_names
    _require_classes(model, classes)
    cases = [(names[label], _texts(model, np.flatnonzero(owned[label]))) for label in classes]
    if not any(any(phrases) for _, phrases in cases):
        return Judged(why_not=f"the classes have no {kind} concepts with words to judge")
    if judge is None:
        return Judged(why_not="no text judge was given")
    return _judged(cases, judge.confirms)


def precision_at_t(
    model: Model, kind: str, judge: PictureJudge | None, shown: Sequence[Shown], t: int = 5
) -> Judged:
    """The share of each picture's `t` top reasons for its own class that the judge sees in it."""
    if t < 1:
        raise HybridCBMError(f"t must be 1 or more, not {t}.")
    wanted = _of_kind(model, kind)
    _require_classes(model, [label for _, _, label in shown])
    if not wanted.any():
        return Judged(why_not=f"the model has no {kind} concepts")
    if judge is None:
        return Judged(why_not="no picture judge was given")
    if not shown:
        return Judged(why_not="there are no pictures to show")
    cases = []
    for path, embedding, label in shown:
        (uncentred,) = model.scores(as_embeddings(embedding, model.data.space))
        scores = uncentred - model.head.score_means
        weights = model.head.weights[label]
        # A concept that helps by its absence is not claimed to be in the picture.
        rows = np.flatnonzero(wanted & (weights > 0) & (scores > 0))
        top = rows[np.argsort(-(weights * scores)[rows], kind="stable")[:t]]
        cases.append((path, _texts(model, top)))
    if not any(phrases for _, phrases in cases):
        return Judged(why_not=f"no {kind} concept counts for the class of any picture")
    return _judged(cases, judge.confirms)


def _judged(
    cases: Sequence[tuple[Subject, list[str | None]]],
    confirms: Callable[[Subject, Sequence[str]], list[Verdict]],
) -> Judged:
    """Ask about each class or picture with its own phrases, and with those of another."""
    # One cycle through the cases, so that none keeps its own phrases.
    order = np.random.default_rng(0).permutation(len(cases)).tolist()
    donors = dict(zip(order, order[1:] + order[:1], strict=True))
    own: list[Verdict] = []
    borrowed: list[Verdict] = []
    for index, (subject, phrases) in enumerate(cases):
        others = cases[donors[index]][1] if len(cases) > 1 else []
        try:
            replies = iter(confirms(subject, [text for text in phrases + others if text]))
        except HybridCBMError as error:
            return Judged(why_not=str(error).rstrip("."))
        verdicts = [next(replies) if text else None for text in phrases + others]
        own += verdicts[: len(phrases)]
        borrowed += verdicts[len(phrases) :]
    value = _share_of_yes(own)
    why_not = "no reply of the judge was yes or no" if value is None else None
    return Judged(value, _share_of_yes(borrowed), own.count(None), why_not, len(own))


def _share_of_yes(verdicts: list[Verdict]) -> float | None:
    if verdicts.count(None) == len(verdicts):
        return None
    return 100 * verdicts.count(True) / len(verdicts)


def _of_kind(model: Model, kind: str) -> np.ndarray:
    if kind not in ("static", "dynamic"):
        raise HybridCBMError(f"kind must be static or dynamic, not {kind!r}.")
    return model.bank.is_dynamic == (kind == "dynamic")


def _ownership(model: Model, kind: str) -> np.ndarray:
    """Classes by concepts: whether the concept is of this kind, and is the class's own."""
    return model.bank.names.membership(len(model.data.class_names)) & _of_kind(model, kind)


def _class_means(model: Model, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The classes that have concepts of this kind, and the mean of each one's meanings."""
    owned = _ownership(model, kind)
    labels = np.flatnonzero(owned.any(1))
    shares = owned[labels] / owned[labels].sum(1, keepdims=True)
    return labels, shares @ unit(model.bank.vectors)


def _require_classes(model: Model, labels: Sequence[int]) -> None:
    count = len(model.data.class_names)
    if bad := [label for label in labels if not 0 <= label < count]:
        raise HybridCBMError(f"The model has {count} classes, and no class {bad[0]}.")


def _texts(model: Model, rows: np.ndarray) -> list[str | None]:
    """Each concept's name, or else its best guess, or else None."""
    concepts = (model.bank[row] for row in rows.tolist())
    return [None if each.is_unnamed and not each.other_names else each.phrase for each in concepts]
