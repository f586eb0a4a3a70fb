"""Shortcuts: suspects that are proved by moving them to other pictures, and by hiding them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm.budgets import PICTURES_SHOWN
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.method.data import picture_names
from hybridcbm.workbench.audit.finding import (
    Check,
    Finding,
    Shown,
    counted,
    finding_id,
    listed,
    short_name,
)
from hybridcbm.workbench.audit.foreign import why_foreign
from hybridcbm.workbench.audit.parts import part_suspects
from hybridcbm.workbench.audit.study import Study, held_out_logits
from hybridcbm.workbench.audit.surroundings import rows_to_hide, with_the_subject_hidden
from hybridcbm.workbench.audit.suspects import FEWEST_PICTURES, Suspect
from hybridcbm.workbench.audit.traits import trait_suspects

NO_PICTURES = "Shortcuts were not looked for: the training pictures are not on this machine."
# Encodings for each picture of the model. Reading and altering take the rest of three.
_ENCODINGS_A_PICTURE = 2.2
_FIRST_TRIES, TRIES = 5, 20
# Shares of the pictures that a suspect was tried on, and fooled.
_AT_TIMES, _OFTEN = 0.1, 0.3
_STAGE = "Trying suspects on other pictures"
# One fault shows in several ways: a small picture is also blurred.
_FAMILIES = ({"size", "blur", "format"}, {"colour cast", "exposure"})


@dataclass(frozen=True, eq=False)
class Shortcut:
    """A suspect, and how it fared. All the numbers are rows of the study.

    Put on the `tried` pictures of other classes, it got the `fooled` ones taken for its own class.
    Taken off the `hidden` pictures, it lowered their class's lead in the `weakened` ones, and cost
    the `lost` ones their right answer. `evidence` says why it is not the subject.
    """

    suspect: Suspect
    tried: tuple[int, ...] = ()
    fooled: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    weakened: tuple[int, ...] = ()
    lost: tuple[int, ...] = ()
    was_cut_short: bool = False
    evidence: str | None = None

    @property
    def is_used(self) -> bool:
        """A mark is proved by fooling often, or by fooling at times and being missed when hidden.

        Anything else must both fool often and be missed, since moving it also harms the picture.
        """
        is_missed = 2 * len(self.weakened) >= len(self.hidden)
        if self.suspect.is_mark:
            return self._fools(_OFTEN) or (self._fools(_AT_TIMES) and is_missed)
        return self._fools(_OFTEN) and is_missed

    def _fools(self, share: float) -> bool:
        return len(self.fooled) >= max(2, share * max(len(self.tried), TRIES // 2))

    @property
    def section(self) -> str:
        if self.is_used:
            return "shortcuts" if self.evidence else "questions"
        if self.suspect.sure_alone and self.fooled:
            return "questions"
        is_open = self.was_cut_short or not self.tried or self._fools(_OFTEN)
        return "untried" if is_open else "harmless"


def find_shortcuts(study: Study) -> tuple[Check, dict[str, Shortcut]]:
    """The check, and its shortcuts by their findings' ids."""
    model, names = study.model, study.model.data.class_names
    counts = np.bincount(study.pictures.labels, minlength=len(names))
    if np.count_nonzero(counts) < 2:
        return Check(not_checked=[NO_PICTURES]), {}
    # However small the set, there is enough for a few suspects, which takes seconds.
    budget = max(_ENCODINGS_A_PICTURE * sum(map(len, model.data.splits.values())), 6 * TRIES)
    check, suspects = Check(), list(trait_suspects(study))
    if study.projection is None:
        cause = "this model's encoder gives no regions of a picture"
        check.not_checked.append(f"Marks, surroundings and the subject's part: {cause}.")
    else:
        budget -= len(study.pictures) * (model.data.projection is None)
        parts, around = part_suspects(study), list[Suspect]()
        marks = [each for each in parts if each.is_mark]
        if len(rows := rows_to_hide(study)):
            (check, around), budget = (
                with_the_subject_hidden(study, rows, marks),
                budget - len(rows),
            )
        else:
            check.not_checked.append("The accuracy with the subject hidden: nothing is held out.")
        suspects = [*around, *suspects, *parts]

    shortcuts = {}
    for each in _distinct(_tried(study, suspects, budget)):
        if each.is_used:
            each = replace(each, evidence=why_foreign(study, each.suspect))
        finding = _finding(study, each)
        if finding.id not in shortcuts:
            shortcuts[finding.id] = each
            check.findings.append(finding)
    _say_what_was_covered(check, list(shortcuts.values()), study, counts >= FEWEST_PICTURES)
    return check, shortcuts


def hosts_for(study: Study, suspect: Suspect) -> np.ndarray:
    """Rows of other classes' pictures that the model does not give to the suspect's already."""
    is_host = ~np.isin(study.pictures.labels, suspect.labels)
    is_host &= ~np.isin(study.logits.argmax(1), suspect.labels)
    return study.in_turn[is_host[study.in_turn]]


def _tried(study: Study, suspects: Sequence[Suspect], budget: float) -> list[Shortcut]:
    """Each gets a few tries, marks first. Then those that fooled the model at all get the rest."""
    found = sorted(map(Shortcut, suspects), key=lambda each: not each.suspect.is_mark)

    def go_on(at: int, tries: int) -> None:
        nonlocal budget
        study.embedder.progress(_STAGE, at, len(found))
        each = found[at]
        if any(other.is_used and _is_same_fault(other, each) for other in found[:at]):
            return
        passed_over = list(each.tried)
        if each.suspect.kind == "background":  # It would cover a mark, and seem to fool by that.
            marks = (other.suspect for other in found if other.is_used and other.suspect.is_mark)
            passed_over += [row for mark in marks for row in mark.cells]
        hosts = hosts_for(study, each.suspect)
        wanted = hosts[~np.isin(hosts, passed_over)][: tries - len(each.tried)]
        rows = wanted[: max(0, int(budget))]
        each = replace(_after_moving(study, each, rows), was_cut_short=len(rows) < len(wanted))
        if each.is_used and not each.hidden:
            each, budget = _after_hiding(study, each), budget - _FIRST_TRIES
        found[at], budget = each, budget - len(rows)

    for at, each in enumerate(found):
        go_on(at, TRIES // 2 if each.suspect.is_mark else _FIRST_TRIES)
    found.sort(key=lambda each: (not each.suspect.is_mark, -len(each.fooled)))
    for at, each in enumerate(found):
        if each.fooled:
            go_on(at, TRIES)
    study.embedder.progress(_STAGE, 1, 1)
    return found


def _after_moving(study: Study, shortcut: Shortcut, rows: np.ndarray) -> Shortcut:
    if len(rows) == 0:
        return shortcut
    hosts, suspect = study.pictures.take(rows), shortcut.suspect
    images = [study.altered(hosts, at, suspect.put) for at in range(len(hosts))]
    answers = held_out_logits(study.model, study.encoded(hosts, images)).argmax(1)
    fooled = rows[np.isin(answers, suspect.labels)].tolist()
    return replace(
        shortcut, tried=(*shortcut.tried, *rows.tolist()), fooled=(*shortcut.fooled, *fooled)
    )


def _after_hiding(study: Study, shortcut: Shortcut) -> Shortcut:
    suspect = shortcut.suspect
    if not suspect.hide:
        return shortcut
    rows = study.in_turn[np.isin(study.in_turn, list(suspect.cells))][:_FIRST_TRIES]
    images = [study.altered(study.pictures, row, suspect.hide[row]) for row in rows.tolist()]
    own = study.pictures.take(rows)
    before = _lead(study.logits[rows], own.labels)
    after = _lead(held_out_logits(study.model, study.encoded(own, images)), own.labels)
    return replace(
        shortcut,
        hidden=tuple(rows.tolist()),
        weakened=tuple(rows[after < before].tolist()),
        lost=tuple(rows[(before > 0) & (after <= 0)].tolist()),
    )


def _lead(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far each picture's own class is ahead of the best other."""
    is_own = np.arange(logits.shape[1]) == labels[:, None]
    return logits[is_own] - np.where(is_own, -np.inf, logits).max(1)


def _distinct(found: Sequence[Shortcut]) -> list[Shortcut]:
    """The most fooling first, without those that only show a proved fault in another way."""
    ranked = sorted(
        found, key=lambda e: (not e.is_used, not e.suspect.is_mark, -len(e.fooled), not e.tried)
    )
    best: list[Shortcut] = []
    for each in ranked:
        if not any(other.is_used and _is_same_fault(other, each) for other in best):
            best.append(each)
    return best


def _is_same_fault(proved: Shortcut, other: Shortcut) -> bool:
    """Whether the other suspect is a trait of the same family, or mostly within the proved one."""
    known, suspect = proved.suspect, other.suspect
    if not set(suspect.labels) <= set(known.labels):
        return False
    kinds = {known.kind, suspect.kind}
    if not (known.is_placed and suspect.is_placed):
        return len(kinds) == 1 or any(kinds <= family for family in _FAMILIES)
    inside = (
        known.cells[row][own].mean() for row, own in suspect.cells.items() if row in known.cells
    )
    return not suspect.is_mark and sum(inside) > len(suspect.cells) / 2


def _finding(study: Study, shortcut: Shortcut) -> Finding:
    data, suspect, pictures = study.model.data, shortcut.suspect, study.pictures
    classes, places = [data.class_names[k] for k in suspect.labels], picture_names(data)
    share = len(suspect.cells) / int(np.isin(pictures.labels, suspect.labels).sum())
    examples, shown = [], []
    for row in list(suspect.cells)[:PICTURES_SHOWN]:
        file, name = pictures.file(row), places[int(pictures.ids[row])]
        box = study.on_the_picture(suspect.box(row), load_picture(file, 1).size)
        examples.append({"picture": name, "box": list(box)})
        shown.append(Shown(file, None if box == (0, 0, 1, 1) else box, short_name(name)))
    if shortcut.hidden:
        row = (shortcut.lost or shortcut.hidden)[0]
        outcome = "and no longer right" if shortcut.lost else "and the answer is the same"
        shown.append(
            Shown(study.altered(pictures, row, suspect.hide[row]), None, f"Hidden, {outcome}")
        )
    for row in shortcut.fooled[:2]:
        caption = f"Moved to {data.class_names[pictures.labels[row]]}, which it fooled"
        shown.append(Shown(study.altered(pictures, row, suspect.put), None, caption))

    title, tried, fooled = (
        f"{listed(classes)}: {suspect.description}",
        shortcut.tried,
        shortcut.fooled,
    )
    moved = f"Put on {counted(len(tried), 'picture')} of other classes, it fooled {len(fooled)}."
    sentences = [
        f"{title}, in {share:.0%} of the pictures.",
        moved if tried else "It was not tried.",
    ]
    if shortcut.hidden:
        sentences.append(
            f"Hidden in {len(shortcut.hidden)} that have it, it weakened the right answer in "
            f"{len(shortcut.weakened)} and lost it in {len(shortcut.lost)}."
        )
    if alone := suspect.sure_alone:
        sentences.append(
            f"With the subject hidden, it made the model sure in {sum(alone)} of {len(alone)}."
        )
    headline = None
    if shortcut.evidence:
        sentences.append(shortcut.evidence)
        headline = f"A shortcut for {title}. {moved}"
    elif shortcut.section == "questions":
        sentences.append("If it belongs to the class, dismiss this. If it does not, repair it.")
        headline = f"Should this decide the class? {title}. Look at its pictures."
    fields = {
        "class": classes[0],
        "classes": classes,
        "kind": suspect.kind,
        "description": suspect.description,
        "share": share,
        **{
            key: len(getattr(shortcut, key))
            for key in ("tried", "fooled", "hidden", "weakened", "lost")
        },
        "concepts": list(suspect.concepts),
        "examples": examples,
    }
    return Finding(
        shortcut.section,
        finding_id(suspect.kind, [data.class_ids[k] for k in suspect.labels], suspect.place),
        " ".join(sentences),
        fields,
        shown,
        headline,
    )


def _say_what_was_covered(
    check: Check, shortcuts: Sequence[Shortcut], study: Study, was_searched: np.ndarray
) -> None:
    names = np.array(study.model.data.class_names, object)
    if not was_searched.all():
        check.not_checked.append(
            f"Shortcuts of {listed(names[~was_searched].tolist())}: that takes {FEWEST_PICTURES} "
            "distinct pictures of a class on this machine."
        )
    if untried := sum(each.section == "untried" for each in shortcuts):
        check.not_checked.append(
            f"{counted(untried, 'suspect')}, neither proved nor cleared: the trials disagreed, "
            "had no picture to use, or stopped at about two encodings for each picture."
        )
    is_placed = [each.suspect.is_placed for each in shortcuts if each.section != "harmless"]
    where = f"in {counted(int(was_searched.sum()), 'class', 'classes')}"
    if was_searched.any() and study.projection and not any(is_placed):
        check.clean.append(f"No mark or other part off the subject fooled the model, {where}.")
    if was_searched.any() and all(is_placed):
        traits = "colour cast, exposure, blur, grain, size or format"
        check.clean.append(f"No {traits} fooled the model, {where}.")
