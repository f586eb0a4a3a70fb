"""Suspects from the model's own concepts: the parts that lie off the subject.

A part is off the subject if it lies where pictures have their surroundings, or if it is a *mark*:
unlike the rest of its picture and unlike anything in other classes, wherever it lies.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from hybridcbm.audit.study import Study
from hybridcbm.audit.suspects import FEWEST_PICTURES, Suspect, box_of, hiding, moving
from hybridcbm.config import Config
from hybridcbm.model.bank import ConceptBank, learned_bank
from hybridcbm.model.data import SPLITS, TrainingData
from hybridcbm.model.problem import Problem
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.space import unit
from hybridcbm.solvers.fast.discovery import discover

# A part's likeness to the rest of its picture, plus that to other classes' pictures. Planted marks
# had 0.14 to 0.27, and the parts of real subjects 0.33 or more.
_KINSHIP_OF_A_MARK = 0.3
# A cell belongs to the part if it matches this share as well as the best cell does.
_WARM = 0.4
# Two concepts lie on one thing if their patches have this cosine.
_SAME_THING = 0.7
_OTHER_PICTURES = 40


@dataclass(frozen=True, eq=False)
class _Thing:
    """`direction` is the mean of the patches that lie on it."""

    direction: np.ndarray
    is_mark: bool
    label: int
    concepts: tuple[int, ...]


def part_suspects(study: Study) -> list[Suspect]:
    """Marks come first. Concepts that lie on one thing, in whichever classes, give one suspect."""
    things: list[_Thing] = []
    for thing in sorted(_off_the_subject(study), key=lambda each: not each.is_mark):
        for at, known in enumerate(things):
            if known.direction @ thing.direction > _SAME_THING:
                things[at] = replace(known, concepts=known.concepts + thing.concepts)
                break
        else:
            things.append(thing)
    if not things:
        return []
    directions = np.array([each.direction for each in things])
    scores = stored_scores(learned_bank(0, directions, "patches", 1), study.pictures)
    found = (_suspect(study, thing, own) for thing, own in zip(things, scores.T, strict=True))
    return [each for each in found if each]


def _off_the_subject(study: Study) -> list[_Thing]:
    model, labels, things = study.model, study.pictures.labels, []
    is_part = np.array([each.view == "patches" for each in model.bank.entries])
    bank = model.bank if is_part.any() else _discovered(study)
    for label in np.flatnonzero(np.bincount(labels) >= FEWEST_PICTURES).tolist():
        study.embedder.progress("Looking where the concepts lie", label, int(labels.max()) + 1)
        own = study.patches(np.flatnonzero(labels == label))
        others = study.patches(study.in_turn[labels[study.in_turn] != label][:_OTHER_PICTURES])
        subject = np.array([study.subject_scores(each).ravel() for each in own])
        for index, concept in enumerate(bank.entries):
            # What the user taught is meant to be there.
            if concept.view != "patches" or not concept.is_dynamic or label not in concept.classes:
                continue
            matches = own @ bank.probes[index]
            rows = np.argsort(-matches.max(1))[: max(FEWEST_PICTURES, len(own) // 2)]
            peaks = matches[rows].argmax(1)
            is_mark = _kinship(own[rows], peaks, others) < _KINSHIP_OF_A_MARK
            if is_mark or np.median(subject[rows, peaks]) < 0.5:
                direction = _spread_over_the_thing(own[rows], bank.probes[index])
                things.append(_Thing(direction, is_mark, label, (index,) * (bank is model.bank)))
    study.embedder.progress("Looking where the concepts lie", 1, 1)
    return things


def _kinship(own: np.ndarray, peaks: np.ndarray, others: np.ndarray) -> float:
    """How like the part is to the rest of its pictures, plus how like to other classes' pictures.

    The lower quartile of those counts, so that a mark may be shared by most of the classes.
    """
    parts = own[np.arange(len(own)), peaks]
    to_the_rest = np.quantile(np.einsum("pcf,pf->pc", own, parts), 0.75, axis=1)
    to_others = np.quantile((others @ parts.T).max(1), 0.25, axis=0)
    return float(np.median(to_the_rest + to_others))


def _spread_over_the_thing(pictures: np.ndarray, probe: np.ndarray) -> np.ndarray:
    """A concept lies on one letter or one edge, and this on the whole label or frame."""
    for _ in range(3):
        probe = unit(sum(each[_cells(each, probe).ravel()].mean(0) for each in pictures))  # type: ignore[arg-type]
    return probe


def _cells(patches: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A grid that marks the warm cells which touch the best one."""
    side = math.isqrt(len(patches))
    matches = (patches @ direction).reshape(side, side)
    is_best = matches == matches.max()
    is_warm = is_best | (matches > _WARM * matches.max())
    return ndimage.binary_propagation(is_best, np.ones((3, 3)), is_warm)


def _suspect(study: Study, thing: _Thing, scores: np.ndarray) -> Suspect | None:
    """None if it goes with no class, or with all of them."""
    labels = study.pictures.labels
    present = np.quantile(scores[labels == thing.label], 0.75)
    absent = np.quantile(scores[labels != thing.label], 0.25)
    shows = scores > (present + absent) / 2
    counts, sizes = np.bincount(labels, shows), np.bincount(labels)
    shares = counts / sizes.clip(min=1)
    has_it = (counts >= FEWEST_PICTURES) & (shares > shares[thing.label] / 2)
    if not has_it[thing.label] or has_it[sizes > 0].all():
        return None
    cells = {}
    for row in np.argsort(-scores).tolist():
        if shows[row] and has_it[labels[row]]:
            (patches,) = study.patches(np.array([row]))
            own = _cells(patches, thing.direction)
            if not thing.is_mark:
                own = ndimage.binary_dilation(own) & (study.subject_scores(patches) <= 0.5)
            if own.any():
                cells[row] = own
    if len(cells) < FEWEST_PICTURES:
        return None
    place = _place(np.array([box_of(each) for each in cells.values()]))
    kind, what = ("mark", "a mark") if thing.is_mark else ("background", "something")
    if thing.is_mark and place == "around the edges":
        kind, what = "border", "a border"
    description = f"{what} {place}" + ", off the subject" * (not thing.is_mark)
    put = moving(partial(study.photo, study.pictures), cells, spares_subject=not thing.is_mark)
    classes = tuple(np.flatnonzero(has_it).tolist())
    return Suspect(kind, description, classes, cells, put, hiding(cells), thing.concepts, place)


def _place(boxes: np.ndarray) -> str:
    if np.median((boxes[:, 2:] - boxes[:, :2]).min(1)) > 0.75:
        return "around the edges"
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    usual = np.median(middles, 0)
    if np.median(np.abs(middles - usual).max(1)) > 1 / 6:
        return "in varying places"
    across, down = (3 * usual).astype(int)
    words = f"{('top', '', 'bottom')[down]} {('left', '', 'right')[across]}".strip()
    return f"at the {words}" if words else "in the middle"


def _discovered(study: Study) -> ConceptBank:
    """For a model that has no parts: those that a model with regions would find."""
    data = study.model.data
    present, labels = np.unique(study.pictures.labels, return_inverse=True)
    pictures, nothing = replace(study.pictures, labels=labels), data.candidates.take([])
    own = TrainingData(
        data.space,
        tuple(data.class_names[label] for label in present),
        data.class_vectors[present],
        dict.fromkeys(SPLITS, pictures.take(slice(0))) | {"train": pictures},
        nothing,
        nothing,
        reference=data.reference,
        projection=study.projection,
    )
    with torch.no_grad():
        bank = discover(Problem(own, Config(), torch.device("cpu")))
    entries = (replace(each, classes=(int(present[each.classes[0]]),)) for each in bank.entries)
    return replace(bank, entries=tuple(entries))
