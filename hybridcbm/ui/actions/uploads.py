"""Adding uploaded pictures to a project, without undoing what the user has corrected."""

import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hybridcbm.data.readers.listing import Example, Skipped
from hybridcbm.encoders.pictures import UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import shown_names
from hybridcbm.limits import require_at_most
from hybridcbm.ui.actions.readings import Labelled, Reading, Upload
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.messages import collect_warnings, counted
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.album import digest_of, readable_content, safe_name
from hybridcbm.ui.workspace.cards import Cards

ADDING = "Adding the pictures"
_DEEPEST = 12


def received(visit: Visit, files: Sequence[tuple[Path, str]]) -> Path:
    """A new folder of the workspace that holds each file under its own relative path."""
    if not files:
        raise HybridCBMError("No file arrived. Choose it again.")
    workspace = visit.writable()
    size, room = sum(file.stat().st_size for file, _ in files), workspace.room()
    require_at_most(size, int(min(room, size)), "bytes", "The upload")
    lot = workspace.folder / "incoming" / secrets.token_hex(8)
    for file, name in files:
        path = lot.joinpath(*map(safe_name, name.strip("/").split("/")[-_DEEPEST:]))
        while path.exists():  # Two cameras may use one name.
            path = path.with_stem(f"{path.stem}+")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(file, path)
        except OSError:  # They are on different disks.
            shutil.copyfile(file, path)
    return lot


def add_pictures(visit: Visit, lot: Path, card: str | None = None, asks: bool = False) -> None:
    """To a `card`, or else to the classes that the upload gives. What is unclear is asked."""
    if card:
        visit.cards.card(card)
    key, job = visit.own_cards().key, Job(ADDING)

    def work() -> str | None:
        upload, trouble = Upload(lot), ""
        is_plain = not (upload.has_structure or (upload.named_trees and not card))
        if is_plain:
            return _add(visit, job, lot, upload.read(Reading("none")), card)
        if not (card or asks or upload.named_trees):
            try:
                labelled = upload.read(Reading("usual"))
            except HybridCBMError as error:
                trouble = str(error)
            else:
                return _add(visit, job, lot, labelled, None)
        collect_warnings(None)  # They would be about readings that nobody has chosen.
        job.remarks.clear()
        if not (choices := upload.choices()) and card:
            return _add(visit, job, lot, upload.read(Reading("none")), card)
        question = {"lot": lot.name, "card": card, "choices": choices, "depth": upload.depth}
        with visit.workspace.db.transaction():
            waiting = [*questions(visit), question | {"trouble": "" if choices else trouble}]
            visit.workspace.keep_result(key, "uploads", "", waiting)
        return None

    visit.start(job, work)


def questions(visit: Visit) -> list[dict]:
    """The uploads that wait for the user to say how they are to be read."""
    waiting = visit.workspace.result(visit.project.key, "uploads")[1] or []
    return [
        each for each in waiting if (visit.workspace.folder / "incoming" / each["lot"]).is_dir()
    ]


def answer(visit: Visit, name: str, choice: int | None, group_level: int = 0) -> None:
    """`choice` is a place in the question's choices. Past their end, nothing gives classes.

    None discards the upload.
    """
    with visit.workspace.db.transaction():
        waiting = questions(visit)
        rest = [each for each in waiting if each["lot"] != name]
        visit.workspace.keep_result(visit.project.key, "uploads", "", rest)
    if len(rest) == len(waiting):
        raise HybridCBMError("That upload has been dealt with already.")
    (question,) = (each for each in waiting if each["lot"] == name)
    lot, job = visit.workspace.folder / "incoming" / name, Job(ADDING)
    if choice is None:
        shutil.rmtree(lot, ignore_errors=True)
        return
    reading, card = Reading("none"), question["card"]
    if choice < len(question["choices"]):
        reading, card = Reading(*question["choices"][choice][1]), None
        reading = reading._replace(group_by=f"folder:{group_level}" if group_level else None)
    visit.own()
    visit.start(job, lambda: _add(visit, job, lot, Upload(lot).read(reading), card))


@dataclass
class _Stored:
    """The `new` pictures and the `known` ones by number, each with its example."""

    new: dict[int, Example] = field(default_factory=dict)
    known: dict[int, Example] = field(default_factory=dict)
    # The other classes of new pictures that have several.
    further: list[tuple[int, Example]] = field(default_factory=list)
    removed_before: int = 0


def _add(visit: Visit, job: Job, lot: Path, labelled: Labelled, card: str | None) -> str | None:
    workspace, projects, stored = visit.workspace, visit.workspace.projects, _Stored()
    try:
        _store(visit, job, labelled, stored, is_wanted=card is not None)
        with workspace.db.transaction():
            job.require_wanted()
            before = projects.get(job.project).step.cards or Cards()
            cards = _placed(before, labelled, stored, card)
            require_at_most(
                len(cards.classes), visit.server.quota.classes, "classes", "The project"
            )
            job.remarks += _remarks(labelled, stored, card)
            if cards == before:
                return "Added no picture."
            title = f"Added {counted(len(stored.new), 'picture')}{_where(before, cards, card)}"
            projects.add(job.project, title, job.remarks, cards=cards)
            return None
    except BaseException:
        with suppress(HybridCBMError):
            workspace.album.remove(stored.new)
        raise
    finally:
        shutil.rmtree(lot, ignore_errors=True)


def _store(visit: Visit, job: Job, labelled: Labelled, stored: _Stored, is_wanted: bool) -> None:
    """Put the new pictures in the album. Only those that are `wanted` undo a removal."""
    workspace, quota = visit.workspace, visit.server.quota
    cards = workspace.projects.get(job.project).step.cards or Cards()
    entries = workspace.album.entries(cards.pictures)
    number_of = {entry.digest: number for number, entry in entries.items()}
    removed, room = set(() if is_wanted else cards.removed), workspace.room()
    require_at_most(len(labelled.examples), quota.pictures, "pictures", "The upload")
    for done, example in enumerate(labelled.examples):
        job("", done, len(labelled.examples))
        try:
            content = readable_content(example.picture, quota.picture_bytes)  # type: ignore[arg-type]
        except UnreadablePicture as error:
            labelled.skipped.append(Skipped(str(example.picture), error.cause))
            continue
        if (number := number_of.get(digest := digest_of(content))) is None and digest in removed:
            stored.removed_before += 1
        elif number is None:
            require_at_most(
                len(number_of) + 1, quota.pictures, "pictures", "With these, the project"
            )
            number_of[digest] = workspace.album.add(example, content, job.project)
            stored.new[number_of[digest]] = example
            room = room - len(content) if room > len(content) else workspace.room()
        elif number not in stored.new:
            stored.known[number] = example
        elif labelled.is_multi_label:
            stored.further.append((number, example))
        elif (first := stored.new[number]).code != example.code:
            labelled.skipped.append(Skipped(str(example.picture), f"it is also {first.picture}"))


def _placed(cards: Cards, labelled: Labelled, stored: _Stored, card: str | None) -> Cards:
    """A known picture stays where it is, unless it was unsorted or has been put on a card."""
    if card:
        return cards.with_pictures([*stored.new, *stored.known], card)
    open_to_change, by_code = {*cards.unsorted, *cards.guessed}, defaultdict(list)
    moving = stored.new | {n: e for n, e in stored.known.items() if n in open_to_change and e.code}
    for number, example in moving.items():
        by_code[example.code].append(number)
    cards, further = cards.without_pictures(moving), defaultdict(list)
    for number, example in stored.further:
        further[example.code].append(number)
    for own, name in zip(labelled.classes, shown_names(labelled.classes), strict=True):
        if by_code[own.code] or own.code in further:
            cards, id = cards.with_class_called(name, own.parent, own.code)
            cards = cards.also_on(by_code[own.code] + further[own.code], id)
    guessed = tuple(number for number, example in moving.items() if example.is_guessed)
    return replace(cards.with_pictures(by_code[""], None), guessed=cards.guessed + guessed)


def _where(before: Cards, after: Cards, card: str | None) -> str:
    if card:
        return f" to “{after.titles[card]}”"
    unsorted = len(set(after.unsorted) - set(before.unsorted))
    is_all = unsorted == len(after.pictures) - len(before.pictures) > 0
    return " to the unsorted pile" if is_all else f", {unsorted} of them unsorted" * (unsorted > 0)


def _remarks(labelled: Labelled, stored: _Stored, card: str | None) -> list[str]:
    remarks = []
    if stored.known:
        fate = "they are on this card now" if card else "those with a class keep it"
        remarks.append(f"{len(stored.known)} were in the project already, and {fate}.")
    if stored.removed_before:
        remarks.append(
            f"{stored.removed_before} that you had removed were left out. "
            "To bring one back, add it to a card."
        )
    if several := {number for number, _ in stored.further}:
        remarks.append(f"{len(several)} have several classes, and are on the card of each.")
    return remarks + [f"Skipped {file}: {cause}." for file, cause in labelled.skipped]
