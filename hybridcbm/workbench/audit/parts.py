"""Suspects that are parts of a picture, and the evidence that a part is not the subject.

A concept of the model is suspected if it lies where pictures have their surroundings, or if it lies
on a *mark*. A mark looks the same from picture to picture, but is unlike the rest of its own
picture and unlike anything in the pictures that lack it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from hybridcbm.config import Config
from hybridcbm.encoders.pictures import PICTURE_SIDE
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.language import vocabulary
from hybridcbm.limits import PICTURES_SHOWN
from hybridcbm.method.bank import REACH
from hybridcbm.method.data import SPLITS
from hybridcbm.method.discovery import starting_bank
from hybridcbm.method.explanation import cut
from hybridcbm.method.model import best_mean
from hybridcbm.method.problem import STUDIED, Problem
from hybridcbm.method.regions import WIDTH
from hybridcbm.workbench.audit.study import (
    FEWEST_PICTURES,
    TOUCHING,
    WARM,
    Photo,
    Study,
    Suspect,
    box_of,
    erase,
    rows_of,
    square,
    transplant,
    widen,
)

# The pictures of a class in which a mark is sought.
_COMPARED = 12

# The answers that the encoder may give for a crop, beside the classes and everyday subjects.
_ADDITIONS = ["writing", "numbers", "a logo", "a watermark", "a label", "a sticker", "a ruler"]


class _Part(NamedTuple):
    """A probe of the class `label`, with the photos that show it most."""

    is_mark: bool
    was_sought: bool
    label: int
    probe: np.ndarray
    concepts: tuple[int, ...]
    clearest: list[Photo]


def part_suspects(study: Study) -> list[Suspect]:
    """The marks, and then the other parts off the subject. Probes on one thing give one suspect."""
    parts = sorted(_off_the_subject(study), key=lambda part: (not part.is_mark, part.was_sought))
    probes = tensor(np.reshape([part.probe for part in parts], (-1, WIDTH)))
    matches = (tensor(photo.patches)[None] @ probes.T for photo in study.photos)
    scores = np.concatenate([best_mean(own, REACH) for own in matches])
    suspects: list[Suspect] = []
    for part, its_scores in zip(parts, scores.T, strict=True):
        if photos := _showing(study, part.label, its_scores):
            if same := next((known for known in suspects if _lies_on(part, photos, known)), None):
                same.concepts += part.concepts
            elif suspect := _suspect(study, part, photos):
                suspects.append(suspect)
    return suspects


def _learned_probes(study: Study) -> Sequence[tuple[int, np.ndarray, tuple[int, ...]]]:
    """Each with its class and its concept. A model that has no parts lends those it would find."""
    model, bank = study.model, study.model.bank
    # Not the concepts that the user taught, which are meant to be where they are.
    own = [
        (label, bank.probes[index, :WIDTH], (index,))
        for index in bank.dynamic_indices
        for label in bank[index].classes
        if model.has_regions and bank.probes[index, :WIDTH].any()
    ]
    if own or len(set(study.pictures.labels)) < len(model.data.class_names):
        return own
    splits = dict.fromkeys(SPLITS, study.pictures)
    data = replace(model.data, splits=splits, projection=study.projection, others=None)
    start = starting_bank(Problem(data, Config(), torch.device("cpu"))).numpy()
    return [(label, start[label, at], ()) for label, at in np.argwhere(start.any(2))]


def _off_the_subject(study: Study) -> Iterator[_Part]:
    """The learned probes that lie off the subject, and each class's most mark-like part.

    A mark that classes share tells none of them by itself, so no concept need lie on it. It still
    colours the rest of the picture for the encoder, and so reaches the concepts that lie elsewhere.
    """
    learned = _learned_probes(study)
    for label, photos in study.track("Looking for marks", study.by_class.items()):
        patches, others = _patches(photos), _patches(study.others([label], STUDIED))
        oddest = []
        for at, photo in enumerate(photos[: _COMPARED // 2]):
            strangeness, contrast = _mark_maps(photo, np.delete(patches[:_COMPARED], at, 0), others)
            oddest.append(patches[at, (strangeness * contrast).argmax()])
        sought = unit(np.mean(oddest, 0))
        for owner, probe, concepts in [*learned, (label, sought, ())]:
            if owner != label:
                continue
            matches = patches @ probe
            rows = np.argsort(-matches.max(1))[: max(FEWEST_PICTURES, len(photos) // 2)]
            likenesses, on_the_subject = [], []
            for row, peak in zip(rows, matches[rows].argmax(1), strict=True):
                with_it = patches[rows[rows != row]]
                likenesses.append(_likenesses(patches[row, [peak]], patches[row], with_it, others))
                on_the_subject.append(photos[row].subject.flat[peak])
            to_itself, to_the_rest = np.median(likenesses, 0)[:, 0]
            # Planted marks had a ratio of 3.5 or more, and real subjects' parts 2.5 or less. What
            # was sought for being like a mark had up to 3.2 in pictures with none.
            was_sought = probe is sought
            is_mark = to_itself > (4 if was_sought else 3) * to_the_rest
            if is_mark or (not was_sought and np.mean(on_the_subject) <= 0.5):
                clearest = [photos[row] for row in rows]
                yield _Part(is_mark, was_sought, label, probe, concepts, clearest)


def _patches(photos: Sequence[Photo]) -> np.ndarray:
    return np.array([photo.patches for photo in photos])


def _likenesses(
    cells: np.ndarray, picture: np.ndarray, with_it: np.ndarray, without_it: np.ndarray
) -> np.ndarray:
    """Two rows, with a column for each of these cells of the picture. All inputs are patches.

    The first is how well the cell recurs in the pictures `with_it`. The second is how like it is to
    the rest of its own picture, plus to the pictures `without_it`. The lower quartile of those
    counts, so that most of the classes may share a mark.
    """
    to_its_picture = np.quantile(picture @ cells.T, 0.75, axis=0)
    to_others = np.quantile((without_it @ cells.T).max(1), 0.25, axis=0)
    return np.stack([np.median((with_it @ cells.T).max(1), 0), to_its_picture + to_others])


def _mark_maps(photo: Photo, with_it: np.ndarray, without_it: np.ndarray) -> list[np.ndarray]:
    """For each cell, how like a mark it is, and the sharpest step of colour in it or at its edge.

    The encoder keeps notes on a mark in blank places, which recur just as the mark does.
    """
    to_itself, to_the_rest = _likenesses(photo.patches, photo.patches, with_it, without_it)
    # More weight on the rest leaves out the subject's own parts, which recur fairly well too.
    strangeness = square(to_itself - 1.5 * to_the_rest).clip(min=0)
    side = len(strangeness)
    step = PICTURE_SIDE // 4 // side
    pixels = np.asarray(photo.image().resize((side * step,) * 2), np.float32)
    steps = ndimage.morphological_gradient(pixels, (5, 5, 1))
    return [strangeness, steps.reshape(side, step, side, -1).max((1, 3))]


def _mark_cells(strangeness: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """The cells that are like a mark, less those in which the pixels show nothing."""
    visible = strangeness * contrast
    best = visible.argmax()
    is_warm = strangeness > WARM * strangeness.flat[best]
    is_warm &= contrast > WARM**2 * contrast.flat[best]
    pieces, _ = ndimage.label(is_warm, TOUCHING)
    weights = np.bincount(pieces.ravel(), (visible * is_warm).ravel())
    kept = weights[pieces] > WARM * weights.max()
    return ndimage.binary_closing(np.pad(kept, 1), TOUCHING)[1:-1, 1:-1]


def _showing(study: Study, label: int, scores: np.ndarray) -> list[Photo]:
    """The photos that show a part, in the classes that it goes with, the clearest first.

    There are none if it goes with every class, since it then tells nothing.
    """
    labels = study.pictures.labels
    present = np.quantile(scores[labels == label], 0.75)
    absent = np.quantile(scores[labels != label], 0.25)
    shows = scores > (present + absent) / 2
    counts = np.bincount(labels, shows)
    shares = counts / np.bincount(labels).clip(min=1)
    has_it = (counts >= FEWEST_PICTURES) & (shares > shares[label] / 2)
    if not has_it[label] or has_it[labels].all():
        return []
    return [study.photos[row] for row in np.argsort(-scores) if shows[row] and has_it[labels[row]]]


def _lies_on(part: _Part, photos: list[Photo], suspect: Suspect) -> bool:
    """Whether the part is on a known suspect, in most of the photos that show it.

    A probe may find a mark by the encoder's notes in blank places, so any place in them will do.
    """
    inside = (
        part.is_mark or suspect.cells[photo].flat[(photo.patches @ part.probe).argmax()]
        for photo in suspect.cells.keys() & photos
    )
    return 2 * sum(inside) > len(photos)


def _suspect(study: Study, part: _Part, photos: list[Photo]) -> Suspect | None:
    """The suspect that a part lies on, which covers far more cells than its probe matches."""
    labels = sorted({photo.label for photo in photos})
    others, cells = _patches(study.others(labels, STUDIED)), {}
    for photo in photos:
        if part.is_mark:
            with_it = _patches([other for other in part.clearest if other is not photo])
            own = _mark_cells(*_mark_maps(photo, with_it, others))
        else:
            matches = square(photo.patches @ part.probe)
            best = matches.max()
            own = ndimage.binary_propagation(matches == best, TOUCHING, matches > WARM * best)
            own = widen(own) & ~photo.subject
        if own.any():
            cells[photo] = own
    if len(cells) < FEWEST_PICTURES:
        return None
    masks = list(cells.values())
    kind, place = "mark" if part.is_mark else "background", _place(masks)
    if part.is_mark and (border := _border(masks)).any():
        kind, place, cells = "border", "around the edges", dict.fromkeys(cells, border)
    return Suspect(
        kind,
        f"a {kind} {place}" if part.is_mark else f"something off the subject, {place}",
        labels,
        cells,
        partial(transplant, cells, is_mark=part.is_mark),
        # A sliver of a mark that is left in the next cell would be smeared over the whole filling.
        lambda photo: erase(photo, widen(cells[photo]) if part.is_mark else cells[photo]),
        place,
        part.concepts,
    )


def _border(masks: list[np.ndarray]) -> np.ndarray:
    """The whole border if a mark's cells often lie along all four edges, and else no cell.

    A border's plain stretches are like nothing in particular, so `_mark_cells` misses them.
    """
    often = np.mean(masks, 0) > 1 / 4
    depths = ndimage.distance_transform_cdt(np.pad(np.ones_like(often), 1))[1:-1, 1:-1]
    depth = int(np.median(depths[often])) if often.any() else 0
    shares = (np.rot90(often, turns)[:depth].any(0).mean() for turns in range(4))
    return (depths <= depth) & (min(shares) > 1 / 4 and depth < len(often) / 4)


def _place(masks: list[np.ndarray]) -> str:
    middles = np.reshape(list(map(box_of, masks)), (-1, 2, 2)).mean(1)
    usual = np.median(middles, 0)
    if np.median(np.abs(middles - usual).max(1)) > 1 / 8:
        return "in varying places"
    across, down = (3 * usual).astype(int)
    words = f"{('top', '', 'bottom')[down]} {('left', '', 'right')[across]}".strip()
    return f"at the {words}" if words else "in the middle"


def why_foreign(study: Study, suspect: Suspect) -> str | None:
    """The name of the evidence that a suspect is not the subject. With none, the audit asks.

    Before a fixed camera an animal is just like a stamp: it recurs, it is unlike all around it, and
    it decides the class. So none of that is evidence.
    """
    if not suspect.is_part:
        return "trait"
    if suspect.kind == "border":
        return "border"
    embedder, photos = vocabulary.with_vocabulary(study.embedder), list(suspect.cells)
    prompts = map(vocabulary.subject_prompt, [*_ADDITIONS, *vocabulary.subjects()])
    answers = np.concatenate([study.model.data.class_vectors, embedder.phrases(list(prompts))])
    crops = [
        cut(photo.image(), suspect.boxes.get(photo) or box_of(suspect.cells[photo]))
        for photo in photos[:PICTURES_SHOWN]
    ]
    readings = (embedder.pictures(crops) @ unit(answers).T).argmax(1)
    if np.isin(readings, suspect.labels).mean() >= 0.5:
        return None
    if np.isin(readings - len(study.model.data.class_names), range(len(_ADDITIONS))).mean() >= 0.5:
        return "writing"
    parts = [photo.patches[suspect.cells[photo].ravel()] for photo in photos[: 2 * PICTURES_SHOWN]]
    sameness = [
        np.median([(part @ other.T).max(1) for other in parts if other is not part], 0).max()
        for part in parts
    ]
    # Photos of one real thing differ more than this, and copies of one drawing do not.
    is_constant = np.median(sameness) > 0.9
    return "constant" if is_constant and not _carries_its_name(study, suspect) else None


def _carries_its_name(study: Study, suspect: Suspect) -> bool:
    """Whether other pictures come to match its class's name, once it is put on them.

    A product or a road sign is the same in every picture too, but it does that.
    """
    if study.usual_name_match is None:
        return False
    own = [photo for photo in study.in_turn if photo.label in suspect.labels][:PICTURES_SHOWN]
    hosts = study.others(suspect.labels, PICTURES_SHOWN)
    before, after, wanted = (
        np.median(study.name_matches(pictures)[..., suspect.labels].max((1, 2)))
        for pictures in (rows_of(hosts), study.encode(hosts, suspect.put), rows_of(own))
    )
    return after - before > (wanted - before) / 3
