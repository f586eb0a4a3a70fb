"""Suspects from the model's own concepts: the parts that lie off the subject.

A part is off the subject if it lies where pictures have their surroundings, or if it is a *mark*,
wherever that lies. A mark looks the same from picture to picture, but is unlike the rest of its own
picture and unlike anything in the pictures that lack it.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from hybridcbm.budgets import A_GLANCE, PICTURES_AT_ONCE
from hybridcbm.config import Config
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.bank import REACH, ConceptBank, combined, learned_bank
from hybridcbm.method.data import SPLITS, TrainingData
from hybridcbm.method.discovery import starting_bank
from hybridcbm.method.model import best_mean
from hybridcbm.method.problem import STUDIED, Problem
from hybridcbm.method.regions import WIDTH
from hybridcbm.workbench.audit.extents import (
    border_cells,
    likenesses,
    mark_cells,
    most_like_a_mark,
    part_cells,
    widened,
)
from hybridcbm.workbench.audit.study import Study
from hybridcbm.workbench.audit.suspects import FEWEST_PICTURES, Suspect, box_of, hiding, moving

# How many times better a mark matches itself in other pictures than it matches anything else.
# Planted marks had 3.5 or more, and the parts of real subjects 2.5 or less.
_ALIKE_AS_A_MARK = 3
# What was sought for being like a mark needs more. In pictures with none, it had up to 3.2.
_ALIKE_AS_A_SOUGHT_MARK = 4


@dataclass(frozen=True, eq=False)
class _Part:
    """A concept of the class `label`, with the rows of the pictures that show it most."""

    index: int
    label: int
    clearest: np.ndarray
    is_mark: bool


def part_suspects(study: Study) -> list[Suspect]:
    """Marks come first. Concepts that lie on one thing, in whichever classes, give one suspect."""
    model = study.model
    is_own = model.has_regions and bool(_in_patches(model.bank).probes[model.bank.is_dynamic].any())
    learned = _in_patches(model.bank) if is_own else _discovered(study)
    bank = combined([learned, *(_strangest(study, label) for label in _searched(study))])
    study.embedder.progress("Looking for marks", 1, 1)
    parts = _off_the_subject(study, bank, len(learned))
    parts.sort(key=lambda each: (not each.is_mark, each.index))
    probes = tensor(bank.probes[[each.index for each in parts]])
    batches = np.array_split(
        np.arange(len(study.pictures)), len(study.pictures) // PICTURES_AT_ONCE + 1
    )
    scores = np.concatenate(
        [best_mean(tensor(study.patches(own)) @ probes.T, REACH) for own in batches]
    )
    suspects: list[Suspect] = []
    for part, own in zip(parts, scores.T, strict=True):
        concepts = (part.index,) if is_own and part.index < len(learned) else ()
        rows = _showing(study.pictures.labels, part.label, own)
        if len(rows) == 0:
            continue
        same = (at for at, each in enumerate(suspects) if _lies_on(study, bank, part, rows, each))
        if (at := next(same, None)) is not None:
            suspects[at] = replace(suspects[at], concepts=suspects[at].concepts + concepts)
        elif suspect := _suspect(study, bank, part, rows):
            suspects.append(replace(suspect, concepts=concepts))
    return suspects


def _in_patches(bank: ConceptBank) -> ConceptBank:
    """With the half of each probe that looks at the patches. A phrase's is all zeros."""
    return replace(bank, probes=bank.probes[:, :WIDTH].astype(np.float32))


def _searched(study: Study) -> list[int]:
    return np.flatnonzero(np.bincount(study.pictures.labels) >= FEWEST_PICTURES).tolist()


def _strangest(study: Study, label: int) -> ConceptBank:
    """One more concept: what is most like a mark in a few of the class's pictures.

    A mark that classes share tells none of them by itself, so no concept need lie on it. It still
    colours the rest of the picture for the encoder, and so reaches the concepts that lie elsewhere.
    """
    study.embedder.progress("Looking for marks", label, len(study.model.data.class_names))
    is_own = study.pictures.labels == label
    rows = np.flatnonzero(is_own)[:A_GLANCE]
    own, others = study.patches(rows), _some_of(study, ~is_own)
    found = [
        most_like_a_mark(
            study.photo(study.pictures, row).image, own[at], np.delete(own, at, 0), others
        )
        for at, row in enumerate(rows[: A_GLANCE // 2].tolist())
    ]
    probe = unit(np.mean(found, 0, keepdims=True))
    return learned_bank([label], probe, study.model.data.space.width)


def _off_the_subject(study: Study, bank: ConceptBank, learned: int) -> list[_Part]:
    """The bank's first concepts were `learned`. The rest count only if they are clearly marks."""
    labels, parts = study.pictures.labels, []
    for label in _searched(study):
        study.embedder.progress("Looking where the concepts lie", label, int(labels.max()) + 1)
        rows = np.flatnonzero(labels == label)
        own, others = study.patches(rows), _some_of(study, labels != label)
        subject = np.array([study.subject(study.pictures, row).ravel() for row in rows.tolist()])
        # Not the concepts that the user taught, which are meant to be where they are.
        for index in bank.dynamic_indices:
            if not bank.probes[index].any() or label not in bank[index].classes:
                continue
            matches = own @ bank.probes[index]
            clearest = np.argsort(-matches.max(1))[: max(FEWEST_PICTURES, len(own) // 2)]
            peaks = matches[clearest].argmax(1)
            found = [
                likenesses(own[at, [peak]], own[at], own[clearest[clearest != at]], others)
                for at, peak in zip(clearest, peaks, strict=True)
            ]
            to_itself, to_the_rest = np.median(found, 0)[:, 0]
            least = _ALIKE_AS_A_MARK if index < learned else _ALIKE_AS_A_SOUGHT_MARK
            is_mark = bool(to_itself > least * to_the_rest)
            if is_mark or (index < learned and subject[clearest, peaks].mean() <= 0.5):
                parts.append(_Part(index, label, rows[clearest], is_mark))
    study.embedder.progress("Looking where the concepts lie", 1, 1)
    return parts


def _some_of(study: Study, is_wanted: np.ndarray) -> np.ndarray:
    return study.patches(study.in_turn[is_wanted[study.in_turn]][:STUDIED])


def _showing(labels: np.ndarray, label: int, scores: np.ndarray) -> np.ndarray:
    """The rows that show a part, in the classes that it goes with, the clearest first.

    There are none if it goes with every class, since it then tells nothing.
    """
    present = np.quantile(scores[labels == label], 0.75)
    absent = np.quantile(scores[labels != label], 0.25)
    shows = scores > (present + absent) / 2
    counts, sizes = np.bincount(labels, shows), np.bincount(labels)
    shares = counts / sizes.clip(min=1)
    has_it = (counts >= FEWEST_PICTURES) & (shares > shares[label] / 2)
    if not has_it[label] or has_it[sizes > 0].all():
        return np.zeros(0, int)
    order = np.argsort(-scores)
    return order[(shows & has_it[labels])[order]]


def _lies_on(
    study: Study, bank: ConceptBank, part: _Part, rows: np.ndarray, suspect: Suspect
) -> bool:
    """A concept may find a mark by the notes that the encoder keeps of it in blank places.

    So two are of one mark if the same pictures show them, wherever in those they lie.
    """
    shared = [row for row in rows.tolist() if row in suspect.cells]
    if part.is_mark:
        return 2 * len(shared) > len(rows)
    peaks = (study.patches(np.array(shared, int)) @ bank.probes[part.index]).argmax(1)
    inside = sum(suspect.cells[row].flat[peak] for row, peak in zip(shared, peaks, strict=True))
    return 2 * inside > len(rows)


def _suspect(study: Study, bank: ConceptBank, part: _Part, rows: np.ndarray) -> Suspect | None:
    labels = np.unique(study.pictures.labels[rows])
    others, cells = _some_of(study, ~np.isin(study.pictures.labels, labels)), {}
    for row, patches in zip(rows.tolist(), study.patches(rows), strict=True):
        photo = study.photo(study.pictures, row)
        if part.is_mark:
            with_it = study.patches(part.clearest[part.clearest != row])
            own = mark_cells(photo.image, patches, with_it, others)
        else:
            own = part_cells(patches, bank.probes[part.index]) & ~photo.subject
        if own.any():
            cells[row] = own
    if len(cells) < FEWEST_PICTURES:
        return None
    kind, place = "mark" if part.is_mark else "background", _place(list(cells.values()))
    if part.is_mark and (border := border_cells(list(cells.values()))) is not None:
        kind, place, cells = "border", "around the edges", dict.fromkeys(cells, border)
    description = f"a {kind} {place}" if part.is_mark else f"something off the subject, {place}"
    put = moving(partial(study.photo, study.pictures), cells, spares_subject=not part.is_mark)
    # A sliver of a mark that is left in the next cell would be smeared over the whole filling.
    hide = hiding({row: widened(own) for row, own in cells.items()} if part.is_mark else cells)
    return Suspect(kind, description, tuple(labels.tolist()), cells, put, hide, (), place)


def _place(cells: list[np.ndarray]) -> str:
    boxes = np.array(list(map(box_of, cells)))
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    usual = np.median(middles, 0)
    if np.median(np.abs(middles - usual).max(1)) > 1 / 8:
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
    start = starting_bank(Problem(own, Config(), torch.device("cpu")))
    return learned_bank(
        np.repeat(present, start.shape[1]).tolist(), start.flatten(0, 1).numpy(), data.space.width
    )
