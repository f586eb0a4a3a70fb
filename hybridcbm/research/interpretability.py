"""Purity, Separation, Semantics and Precision@t (Equations 6 to 9), in percent.

Each is of the `kind` of concept that it is given, and raises `NotMeasured` where it has no value.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.preprocessing import normalize

from hybridcbm.config import Config
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.llm.base import LanguageModel, Verdict
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.trained import Model
from hybridcbm.research.study import NotMeasured, Study
from hybridcbm.workbench.evaluation.judges import PictureJudge

Kind = Literal["static", "dynamic"]


class Judged(NamedTuple):
    """`value` is the share of yes among the questions.

    `undecided` says how many got neither yes nor no, or were of a concept with no words.
    `shuffled` is the share of yes when each class is given the concepts of another.
    """

    value: float
    shuffled: float | None
    undecided: str


def purity(model: Model, kind: Kind) -> float:
    """The mean cosine of a class's concepts to its name, averaged over the classes with any."""
    labels, means = _class_means(model, kind, least=1)
    return 100 * float(np.vecdot(means, unit(model.data.class_vectors[labels])).mean())


def separation(model: Model, kind: Kind) -> float:
    """One less the mean cosine between the mean concepts of two classes."""
    _, means = _class_means(model, kind, least=2)
    return 100 * float(pdist(means, "cosine").mean())


def semantics(
    model: Model, kind: Kind, judge: LanguageModel | None, classes: Sequence[int]
) -> Judged:
    """The share of these classes' concepts that the judge finds true of their class."""
    if judge is None:
        raise NotMeasured("no text judge was given")
    owned = _ownership(model, kind)
    cases = [(model.data.class_names[label], np.flatnonzero(owned[label])) for label in classes]

    def confirms(name: str, phrases: Sequence[str]) -> list[Verdict]:
        return judge.verdicts([f"Can a {name} have {phrase}?" for phrase in phrases])

    return _judged(model, kind, cases, confirms)


def precision_at_t(
    model: Model, kind: Kind, judge: PictureJudge | None, pictures: FeatureSet, t: int = 5
) -> Judged:
    """The share of each picture's `t` top reasons for its own class that the judge sees in it."""
    if pictures.files is None:
        raise NotMeasured("stored embeddings come with no pictures to show")
    if judge is None:
        raise NotMeasured("no picture judge was given")
    scores = model.scores(pictures.vectors) - model.head.score_means
    weights = model.head.weights[pictures.labels]
    # A concept that helps by its absence is not claimed to be in the picture.
    contributions = weights.clip(0) * scores.clip(0) * _is_of_kind(model, kind)
    cases = [
        (file, np.argsort(-row, kind="stable")[: min(t, np.count_nonzero(row))])
        for file, row in zip(pictures.files, contributions, strict=True)
    ]
    return _judged(model, kind, cases, judge.confirms)


def _judged(
    model: Model,
    kind: Kind,
    cases: Sequence[tuple[Any, np.ndarray]],
    confirms: Callable[[Any, Sequence[str]], list[Verdict]],
) -> Judged:
    """The judge's verdicts on each class or picture, with its own concepts and with another's."""
    # An unnamed concept is judged by its best guess, if it has one.
    names = [
        None if concept.is_unnamed and not concept.other_names else concept.phrase
        for concept in model.bank.entries
    ]
    # In a random order, so that the case before, whose concepts are borrowed, is no close kin.
    cases = random.Random(0).sample(cases, len(cases))
    phrases = [[names[row] for row in rows] for _, rows in cases]
    if not any(map(any, phrases)):
        raise NotMeasured(f"there are no {kind} concepts with words to judge")
    own: list[Verdict] = []
    borrowed: list[Verdict] = []
    for index, (subject, _) in enumerate(cases):
        texts = phrases[index]
        asked = texts + phrases[index - 1] if len(cases) > 1 else texts
        try:
            replies = iter(confirms(subject, [text for text in asked if text]))
        except HybridCBMError as error:
            raise NotMeasured(str(error).rstrip(".")) from error
        verdicts = [next(replies) if text else None for text in asked]
        own += verdicts[: len(texts)]
        borrowed += verdicts[len(texts) :]
    if (value := _share_of_yes(own)) is None:
        raise NotMeasured("no reply of the judge was yes or no")
    return Judged(value, _share_of_yes(borrowed), f"{own.count(None)} of {len(own)}")


def _share_of_yes(verdicts: list[Verdict]) -> float | None:
    is_decided = verdicts.count(None) < len(verdicts)
    return 100 * verdicts.count(True) / len(verdicts) if is_decided else None


def _is_of_kind(model: Model, kind: Kind) -> np.ndarray:
    return model.bank.is_dynamic == (kind == "dynamic")


def _ownership(model: Model, kind: Kind) -> np.ndarray:
    """Classes by concepts: whether the concept is of this kind, and is the class's own."""
    return model.bank.names.membership(len(model.data.class_names)) & _is_of_kind(model, kind)


def _class_means(model: Model, kind: Kind, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes that have concepts of this kind, and the mean of each one's concepts."""
    owned = _ownership(model, kind)
    if len(labels := np.flatnonzero(owned.any(1))) < least:
        raise NotMeasured(f"too few classes have {kind} concepts")
    return labels, normalize(owned[labels], "l1") @ unit(model.bank.vectors)


def named_as_in_the_paper(study: Study, config: Config) -> Model:
    """The config's model. With the `paper` solver, its names are the translator's raw output.

    Our own naming picks among phrases that are true of the class, which would flatter even noise.
    """
    model, translator = study.model(config), study.pipeline.translator
    if config.solver != "paper" or not translator:
        return model
    rows, entries = np.flatnonzero(model.bank.is_dynamic), list(model.bank.entries)
    for row, text in zip(rows, translator.translate(model.bank.vectors[rows]), strict=True):
        entries[row] = replace(entries[row], text=text, origin="provisional", likeness=False)
    return replace(model, bank=replace(model.bank, entries=tuple(entries)))


def sampled_classes(study: Study, count: int | None) -> list[int]:
    """That many classes: the same in every run, and fewer are a subset of more."""
    return sorted(np.random.default_rng(0).permutation(len(study.data.class_names))[:count])


def sampled_pictures(study: Study, count: int | None) -> FeatureSet:
    """One held-out picture of each of the `sampled_classes` that has any."""
    first = study.held_out.few_shot(1, seed=0)
    return first.take(np.isin(first.labels, sampled_classes(study, count)))
