"""How much a model can tell with the subject hidden, and which classes it tells by the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.stats import binom

from hybridcbm.budgets import PICTURES_AT_ONCE, PICTURES_SHOWN
from hybridcbm.encoders.places import box_of_best
from hybridcbm.method.bank import REACH
from hybridcbm.method.decisions import as_box
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import WIDTH
from hybridcbm.method.trained import SURE_FROM, softmax
from hybridcbm.workbench.audit.extents import widened
from hybridcbm.workbench.audit.finding import Check, Finding, Shown, finding_id, listed
from hybridcbm.workbench.audit.study import Photo, Study, held_out_logits
from hybridcbm.workbench.audit.suspects import FEWEST_PICTURES, Suspect, hidden, hiding, moving

# How seldom luck may give a result that is reported. Every check of the audit uses it.
BY_CHANCE = 0.01
_MOST_PICTURES = 60


def rows_to_hide(study: Study) -> np.ndarray:
    """Held-out pictures of every class: about half of a small set's, and two a class of a large."""
    rows = study.in_turn[study.is_held_out[study.in_turn]]
    of_a_small_set = min(_MOST_PICTURES, max(len(rows) // 2, _MOST_PICTURES // 4))
    return rows[: max(of_a_small_set, 2 * len(study.model.data.class_names))]


def with_the_subject_hidden(
    study: Study, rows: np.ndarray, marks: Sequence[Suspect]
) -> tuple[Check, list[Suspect]]:
    """The accuracy that is left, and the surroundings of the classes that keep most of theirs.

    Those leave out the `marks`, which are tried by themselves.
    """
    pictures, names = study.pictures.take(rows), study.model.data.class_names
    labels, logits = pictures.labels, _logits_without_subject(study, pictures)
    # The filling itself looks most like some class, and would draw every answer there.
    answers = (logits - logits.mean(0)).argmax(1)
    is_right = answers == labels
    whole, left = float((study.logits[rows].argmax(1) == labels).mean()), float(is_right.mean())
    chance = np.bincount(labels).max() / len(labels)
    keeps_most = left - chance > (whole - chance) / 2
    is_sure = is_right & (softmax(logits)[np.arange(len(rows)), labels] >= SURE_FROM)
    # Most of such a class's pictures are still sure, and most answers that name it are right.
    told = [
        label
        for label in np.unique(labels).tolist()
        if is_sure[labels == label].mean() > 0.5 and is_right[answers == label].mean() > 0.5
    ]
    is_no_luck = binom.sf(is_right.sum() - 1, len(rows), chance) < BY_CHANCE
    is_a_fault = bool(told and keeps_most and is_no_luck)
    figures = (
        f"With the subject hidden, what is left gives the right class for {left:.0%} of "
        f"{len(rows)} pictures. With the subject it is {whole:.0%}, and guessing gets {chance:.0%}."
    )
    which = f" It gives away {listed([names[k] for k in told])}." * bool(told)
    shown = [
        Shown(
            study.altered(pictures, at, _without_subject),
            None,
            f"{names[labels[at]]}, " + ("still right" if is_right[at] else "no longer right"),
        )
        for at in np.argsort(is_right != is_a_fault, kind="stable")[:PICTURES_SHOWN].tolist()
    ]
    fields = {
        "pictures": len(rows),
        "accuracy": 100 * left,
        "with_subject": 100 * whole,
        "chance": 100 * float(chance),
        "classes": [names[label] for label in told],
        "confirmed": is_a_fault,
    }
    headline = f"The model uses evidence outside the subject. {figures}" if is_a_fault else None
    id = finding_id("outside")
    check = Check([Finding("surroundings", id, figures + which, fields, shown, headline)])
    if not (keeps_most or told) and whole > chance:
        check.clean.append(
            f"The model needs the subject: with that hidden, {whole:.0%} right falls to {left:.0%}."
        )
    elif not (is_a_fault or told):
        check.not_checked.append(
            f"Whether the model needs the subject: {len(rows)} pictures gave no clear answer."
        )
    suspects = (
        replace(_surroundings(study, label, marks), sure_alone=is_sure[labels == label].tolist())
        for label in told
    )
    return check, [each for each in suspects if len(each.cells) >= FEWEST_PICTURES]


def _logits_without_subject(study: Study, pictures: FeatureSet) -> np.ndarray:
    parts = []
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        study.embedder.progress("Hiding the subject", start, len(pictures))
        some = pictures.take(slice(start, start + PICTURES_AT_ONCE))
        images = [study.altered(some, at, _without_subject) for at in range(len(some))]
        parts.append(held_out_logits(study.model, study.encoded(some, images)))
    study.embedder.progress("Hiding the subject", 1, 1)
    return np.concatenate(parts)


def _without_subject(photo: Photo, _: object) -> Image.Image:
    return hidden(photo.image, ndimage.binary_fill_holes(photo.subject))


def _surroundings(study: Study, label: int, marks: Sequence[Suspect]) -> Suspect:
    """Its boxes are where the class's parts find most outside the subject, the strongest first."""
    bank, weights = study.model.bank, study.model.head.weights[label]
    parts = [
        at
        for at in np.flatnonzero(weights > 0).tolist()
        if study.model.has_regions and bank[at].is_dynamic
    ]
    rows, cells = np.flatnonzero(study.pictures.labels == label).tolist(), {}
    grids: dict[int, np.ndarray] = {}
    for row, patches in zip(rows, study.patches(np.array(rows)), strict=True):
        around = ~study.subject(study.pictures, row)
        for mark in (each for each in marks if row in each.cells):
            around &= ~widened(mark.cells[row])
        if around.any():
            cells[row] = around
            for at in parts:
                matches = (patches @ bank.probes[at, :WIDTH]).clip(min=0) * around.ravel()
                grids[row] = grids.get(row, 0) + weights[at] * matches
    if grids:
        cells = {row: cells[row] for row in sorted(cells, key=lambda row: -grids[row].max())}
    boxes = {row: as_box(box_of_best(grid, REACH) or (0, 0, 1, 1)) for row, grid in grids.items()}
    put = moving(partial(study.photo, study.pictures), cells, spares_subject=True)
    description = "what surrounds the subject"
    return Suspect("background", description, (label,), cells, put, hiding(cells), boxes=boxes)
