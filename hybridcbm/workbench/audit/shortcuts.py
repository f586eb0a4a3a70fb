"""Shortcuts: suspects that are proved by moving them to other pictures, and by hiding them.

The suspects are parts (`parts.py`), traits of whole files (`traits.py`), and the surroundings of a
class that the model still tells when the subject is hidden.
"""

from collections.abc import Generator
from functools import partial
from itertools import compress

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.stats import binom

from hybridcbm.limits import PICTURES_SHOWN
from hybridcbm.method.bank import REACH
from hybridcbm.method.boxes import box_of_best
from hybridcbm.method.data import picture_names
from hybridcbm.method.regions import WIDTH
from hybridcbm.method.trained import SURE_FROM, softmax
from hybridcbm.workbench.audit.checks import (
    BY_CHANCE,
    Evidence,
    Finding,
    Illustration,
    Note,
    Results,
    finding_id,
)
from hybridcbm.workbench.audit.parts import part_suspects, why_foreign
from hybridcbm.workbench.audit.study import (
    FEWEST_PICTURES,
    Photo,
    Study,
    Suspect,
    box_of,
    erase,
    held_out_logits,
    transplant,
    widen,
)
from hybridcbm.workbench.audit.traits import trait_suspects
from hybridcbm.workbench.audit.wording import say, short_name

TRIES = 20
# Shares of the photos that a suspect was tried on, and fooled.
_AT_TIMES, _OFTEN = 0.1, 0.3
# One fault shows in several ways: a small picture is also blurred.
_SAME_AS = {"size": "blur", "format": "blur", "exposure": "colour cast"}


def find_shortcuts(evidence: Evidence) -> Results:
    if (study := evidence.study) is None:
        yield Note("no pictures")
        return
    suspects = list(trait_suspects(study))
    if study.projection:
        parts = part_suspects(study)
        surroundings = yield from _hide_the_subject(study, [own for own in parts if own.is_mark])
        suspects = surroundings + suspects + parts
    else:
        yield Note("no regions")
    _try_all(study, suspects)

    # The most fooling come first. Those that only show a proved fault in another way are dropped.
    suspects.sort(key=lambda s: (not _is_used(s), not s.is_mark, -len(s.fooled), not s.tried))
    findings = {}
    for at, suspect in enumerate(suspects):
        if not _is_explained(suspect, suspects[:at]):
            findings[suspect] = _finding(study, suspect)
    yield from findings.values()

    if small := sorted(range(len(study.model.data.class_names)) - study.by_class.keys()):
        yield Note("small classes", {"classes": study.class_names(small), "least": FEWEST_PICTURES})
    if count := sum(finding.section == "untried" for finding in findings.values()):
        yield Note("untried", {"count": count})
    are_parts = [suspect.is_part for suspect in findings if findings[suspect].section != "harmless"]
    if count := len(study.by_class):
        if study.projection and not any(are_parts):
            yield Note("no part", {"count": count})
        if all(are_parts):
            yield Note("no trait", {"count": count})


def hosts_for(study: Study, suspect: Suspect) -> list[Photo]:
    """Other classes' photos that the model does not give to the suspect's classes already."""
    others = study.others(suspect.labels)
    return [photo for photo in others if study.answers[photo] not in suspect.labels]


def _fools(suspect: Suspect, share: float) -> bool:
    return len(suspect.fooled) >= max(2, share * max(len(suspect.tried), TRIES // 2))


def _is_used(suspect: Suspect) -> bool:
    """Whether the model uses it. A mark must fool often, or fool at times and be missed if hidden.

    Anything else must both fool often and be missed, since moving it also harms the picture.
    """
    is_missed = 2 * len(suspect.weakened) >= len(suspect.hidden)
    if is_missed:
        return _fools(suspect, _AT_TIMES if suspect.is_mark else _OFTEN)
    return suspect.is_mark and _fools(suspect, _OFTEN)


def _is_explained(suspect: Suspect, earlier: list[Suspect]) -> bool:
    """Whether an earlier suspect is proved, and is the same trait or mostly covers this one."""
    for known in filter(_is_used, earlier):
        if known.is_part and suspect.is_part:
            both = known.cells.keys() & suspect.cells
            inside = sum(known.cells[photo][suspect.cells[photo]].mean() for photo in both)
            is_same = not suspect.is_mark and 2 * inside > len(suspect.cells)
        else:
            is_same = len({_SAME_AS.get(kind, kind) for kind in (known.kind, suspect.kind)}) == 1
        if is_same and set(suspect.labels) <= set(known.labels):
            return True
    return False


def _try_all(study: Study, suspects: list[Suspect]) -> None:
    """Give each suspect a few tries, marks first, and then the rest to those that fooled at all."""
    # Two encodings for each picture, and in a small set enough for a few suspects.
    budget = max(2 * study.model.data.picture_count, 6 * TRIES)
    for is_first_round in (True, False):
        suspects.sort(key=lambda suspect: (not suspect.is_mark, -len(suspect.fooled)))
        for at, suspect in enumerate(study.track("Trying suspects on other pictures", suspects)):
            if not (is_first_round or suspect.fooled) or _is_explained(suspect, suspects[:at]):
                continue
            passed_over = set(suspect.tried)
            if suspect.kind == "background":  # It would cover a mark, and seem to fool by that.
                passed_over.update(
                    *(own.cells for own in suspects if own.is_mark and _is_used(own))
                )
            tries = TRIES if suspect.fooled else TRIES // 2 if suspect.is_mark else TRIES // 4
            hosts = [photo for photo in hosts_for(study, suspect) if photo not in passed_over]
            hosts = hosts[: tries - len(suspect.tried)]
            suspect.was_cut_short = len(hosts) > budget
            if hosts := hosts[:budget]:
                _move(study, suspect, hosts)
                budget -= len(hosts)


def _move(study: Study, suspect: Suspect, hosts: list[Photo]) -> None:
    """Put the suspect on the hosts. Once it has fooled enough of them, hide it in a few photos."""
    answers = held_out_logits(study.model, study.encode(hosts, suspect.put)).argmax(1)
    suspect.tried += tuple(hosts)
    suspect.fooled += tuple(compress(hosts, np.isin(answers, suspect.labels)))
    if suspect.hide and _is_used(suspect) and not suspect.hidden:
        suspect.hidden = photos = tuple(filter(suspect.cells.__contains__, study.in_turn))[:5]
        hidden = study.encode(photos, suspect.hide)
        before = _lead(np.array([study.logits[photo] for photo in photos]), hidden.labels)
        after = _lead(held_out_logits(study.model, hidden), hidden.labels)
        suspect.weakened = tuple(compress(photos, after < before))
        suspect.lost = tuple(compress(photos, (before > 0) & (after <= 0)))


def _lead(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far each picture's own class is ahead of the best other."""
    is_own = np.arange(logits.shape[1]) == labels[:, None]
    return logits[is_own] - logits.max(1, where=~is_own, initial=-np.inf)


def _finding(study: Study, suspect: Suspect) -> Finding:
    data, classes = study.model.data, study.class_names(suspect.labels)
    sentences = ["suspect", "moved" if suspect.tried else "not moved"]
    names, examples, shown = picture_names(data), [], []
    for photo in list(suspect.cells)[:PICTURES_SHOWN]:
        image, name = photo.image(whole=True), names[photo.id]
        box = study.on_the_picture(suspect.boxes.get(photo) or box_of(suspect.cells[photo]), image)
        examples.append({"picture": name, "box": list(box)})
        is_all = box == (0, 0, 1, 1)
        shown.append(Illustration(photo.row.file(0), None if is_all else box, short_name(name)))
    if suspect.hide and suspect.hidden:
        sentences.append("hidden")
        caption = say("hidden and lost" if suspect.lost else "hidden and right")
        shown.append(Illustration(suspect.hide((suspect.lost or suspect.hidden)[0]), None, caption))
    for photo in suspect.fooled[:2]:
        caption = say("fooled", label=data.class_names[photo.label])
        shown.append(Illustration(suspect.put(photo), None, caption))
    if suspect.is_sure_alone:
        sentences.append("alone")

    if _is_used(suspect) and (evidence := why_foreign(study, suspect)):
        section = "shortcuts"
        sentences.append(evidence)
    elif _is_used(suspect) or (suspect.is_sure_alone and suspect.fooled):
        section = "questions"
        sentences.append("question")
    else:
        is_open = suspect.was_cut_short or not suspect.tried or _fools(suspect, _OFTEN)
        section = "untried" if is_open else "harmless"
    counts = "tried fooled hidden weakened lost".split()
    fields = {
        "class": classes[0],
        "classes": classes,
        "kind": suspect.kind,
        "description": suspect.description,
        "share": len(suspect.cells) / int(np.isin(study.pictures.labels, suspect.labels).sum()),
        **{name: len(getattr(suspect, name)) for name in counts},
        "alone": len(suspect.is_sure_alone),
        "sure_alone": sum(suspect.is_sure_alone),
        "concepts": list(suspect.concepts),
        "examples": examples,
    }
    id = finding_id(suspect.kind, [data.class_ids[k] for k in suspect.labels], suspect.place)
    return Finding(section, id, sentences, fields, shown, suspect)


def _hide_the_subject(
    study: Study, marks: list[Suspect]
) -> Generator[Finding | Note, None, list[Suspect]]:
    """Yield the accuracy that is left, and return the surroundings that give their class away."""
    names = study.model.data.class_names
    photos = [photo for photo in study.in_turn if photo.id in study.held_out_ids]
    # About half of a small set's, and two a class of a large one.
    if not (photos := photos[: max(np.clip(len(photos) // 2, 15, 60), 2 * len(names))]):
        yield Note("nothing to hide")
        return []
    hidden = study.encode(photos, _without_subject, "Hiding the subject")
    labels, logits = hidden.labels, held_out_logits(study.model, hidden)
    # The filling itself looks most like some class, and would draw every answer there.
    answers = (logits - logits.mean(0)).argmax(1)
    is_right = answers == labels
    is_sure = is_right & (softmax(logits)[range(len(labels)), labels] >= SURE_FROM)
    # Most of such a class's pictures are still sure, and most answers that name it are right.
    told = [
        label
        for label in np.unique(labels).tolist()
        if is_sure[labels == label].mean() > 0.5 and is_right[answers == label].mean() > 0.5
    ]
    whole = np.mean([study.answers[photo] == photo.label for photo in photos])
    left, chance = is_right.mean(), np.bincount(labels).max() / len(labels)
    keeps_most = left > (whole + chance) / 2
    is_no_luck = binom.sf(is_right.sum() - 1, len(labels), chance) < BY_CHANCE
    is_a_fault = bool(told and keeps_most and is_no_luck)

    fields = {
        "pictures": len(photos),
        "accuracy": 100 * left.item(),
        "with_subject": 100 * whole.item(),
        "chance": 100 * chance.item(),
        "classes": study.class_names(told),
        "confirmed": is_a_fault,
    }
    shown = []
    for row in np.argsort(is_right != is_a_fault, kind="stable")[:PICTURES_SHOWN]:
        caption = say(
            "still right" if is_right[row] else "no longer right", label=names[labels[row]]
        )
        shown.append(Illustration(_without_subject(photos[row]), None, caption))
    sentences = list(compress(["outside", "surroundings", "given away"], [is_a_fault, True, told]))
    yield Finding("surroundings", finding_id("outside"), sentences, fields, shown)
    if not told:
        yield Note(
            "unclear subject" if keeps_most or whole <= chance else "needs the subject", fields
        )
    suspects = (_surroundings(study, k, marks, is_sure[labels == k].tolist()) for k in told)
    return [suspect for suspect in suspects if len(suspect.cells) >= FEWEST_PICTURES]


def _without_subject(photo: Photo) -> Image.Image:
    return erase(photo, ndimage.binary_fill_holes(photo.subject))


def _surroundings(study: Study, label: int, marks: list[Suspect], is_sure: list[bool]) -> Suspect:
    """All around a class's subject but the `marks`, boxed where the class's parts find most."""
    model, weights, cells, boxes = study.model, study.model.head.weights[label], {}, {}
    for photo in study.by_class.get(label, ()):
        covered = [widen(mark.cells[photo]) for mark in marks if photo in mark.cells]
        if (around := ~np.any([photo.subject, *covered], 0)).any():
            cells[photo] = around
            if model.has_regions:
                matches = (photo.patches @ model.bank.probes[weights > 0, :WIDTH].T).clip(min=0)
                heat = matches @ weights[weights > 0] * around.ravel()
                boxes[photo] = box_of_best(heat, REACH)
    return Suspect(
        "background",
        "what surrounds the subject",
        [label],
        cells,
        partial(transplant, cells, is_mark=False),
        lambda photo: erase(photo, cells[photo]),
        boxes=boxes,
        is_sure_alone=is_sure,
    )
