"""Adding uploaded pictures to a project, without undoing what the user has corrected.

An upload's folders and tables can give its pictures their classes in several ways. Where it is not
clear which is meant, the upload waits in the project until the user has chosen.
"""

import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hybridcbm.data.readers.classes import classes_of
from hybridcbm.data.readers.folders import split_in
from hybridcbm.data.readers.label_files import read_table
from hybridcbm.data.readers.listing import Columns, Example, Listing, Skipped
from hybridcbm.data.readers.source import DataSource
from hybridcbm.data.readers.tables import TABLE_SUFFIXES
from hybridcbm.data.readers.trees import Finder, Tree, is_zip, read_tree, sidecars
from hybridcbm.encoders.pictures import Packed, UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, caseless, first_few, shown_names
from hybridcbm.limits import require_at_most
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.parts import Files, action
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.cards import NO_CLASS, Cards
from hybridcbm.ui.workspace.storage import digest_of, readable_content, safe_name
from hybridcbm.workbench.audit.wording import counted

# The most levels, tables and columns that are tried as the classes.
_MOST_OFFERED = 12

ADDING = "Adding the pictures"
_DEEPEST = 12
_TABLES = (*TABLE_SUFFIXES, ".parquet", ".json", ".jsonl")


class Reading(NamedTuple):
    """`way` is "usual", "level", "column", "names" (each zip or folder is a class) or "none"."""

    way: str
    value: Any = None
    group_by: str | None = None


class Labelled(NamedTuple):
    """An upload as one reading has it. An example with an empty code has no class."""

    examples: list[Example]
    classes: list[Class]
    skipped: list[Skipped]
    is_multi_label: bool


class Upload:
    """`lot` is a folder of the files as they were sent. Each zip in it is read as a tree.

    As a context, it deletes that folder at the end.
    """

    def __init__(self, lot: Path) -> None:
        self.lot, loose, zips = lot, read_tree(lot), sorted(filter(is_zip, lot.iterdir()))
        loose.other_files = {at: file for at, file in loose.other_files.items() if file not in zips}
        self.trees, self.damaged = [loose] * bool(loose.pictures or loose.other_files), []
        for path in zips:
            try:
                self.trees.append(read_tree(path))
            except HybridCBMError as error:
                self.damaged.append(Skipped(path.name, error.message.rstrip(".")))
        if not self.trees:
            cause = self.damaged[0].cause if self.damaged else "The upload holds no picture"
            raise HybridCBMError(f"{cause}.")
        self.structured = [tree for tree in self.trees if _has_structure(tree)]
        self.depth = max((len(parts) - 1 for t in self.trees for parts in t.pictures), default=0)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.lot, ignore_errors=True)

    def named_trees(self, by_zip: bool = False) -> list[tuple[str, Tree]]:
        """Each zip or folder that holds only pictures, with its innermost name or its zip's."""
        found = []
        for tree in self.trees:
            if tree.pictures and not _has_structure(tree):
                names = [tree.root.stem] * (tree.root != self.lot) + [
                    *next(iter(tree.pictures))[:-1]
                ]
                found += [(names[0 if by_zip else -1], tree)] if names else []
        return found

    def read(self, reading: Reading) -> Labelled:
        """Raises `HybridCBMError` if it cannot be read in this way."""
        plain = Listing("", skipped=list(self.damaged))
        for tree in self.trees:
            if reading.way == "none" or not _has_structure(tree):
                plain.skipped += tree.skipped
                for parts in sorted(tree.other_files.keys() - sidecars(tree)):
                    plain.skip(tree.name(parts), "it is not a picture")
        if reading.way == "names":
            trees = self.named_trees(reading.value)
            plain.examples = [
                Example(p, name) for name, tree in trees for p in tree.pictures.values()
            ]
        listings = [plain]
        if reading.way not in ("names", "none"):
            roots = [tree.root for tree in self.structured]
            # Each is read by itself, unless they are the splits of one set, as `train.zip` is.
            are_splits = len(roots) > 1 and all(split_in(root.stem) for root in roots)
            listings += [
                _read(own, reading) for own in ([roots] if are_splits else [[r] for r in roots])
            ]
        examples, classes, skipped = list[Example](), dict[Class, None](), list[Skipped]()
        for listing in listings:
            listing.examples += [other._replace(code=NO_CLASS) for other in listing.others]
            examples, skipped = examples + listing.examples, skipped + listing.skipped
            classes |= dict.fromkeys(classes_of(listing, None))
        listed = {str(example.picture) for example in examples}
        rest = {
            str(p): Example(p, "")
            for t in self.trees
            for p in t.pictures.values()
            if str(p) not in listed
        }
        skipped = [skip for skip in skipped if skip.file not in rest]
        is_multi_label = any(listing.is_multi_label for listing in listings)
        in_order = sorted(classes, key=lambda own: own.code == NO_CLASS)
        return Labelled([*examples, *rest.values()], in_order, skipped, is_multi_label)

    def choices(self) -> list[tuple[str, Reading]]:
        """Each reading that gives other classes than those before it, with its description."""
        found: dict[tuple[str, ...], tuple[str, Reading]] = {}
        for title, reading in self._readings():
            with suppress(HybridCBMError):
                examples, classes, *_ = self.read(reading)
                fewest = len(self.named_trees()) if reading.way == "names" else 2
                if fewest <= len(classes) < len(examples) + (reading.way != "column"):
                    count = counted(len(classes), "class", "classes")
                    summary = f"{count}: {first_few(shown_names(classes))}"
                    codes = tuple(sorted(example.code for example in examples))
                    found.setdefault(codes, (f"{title}. {summary}", reading))
        return list(found.values())

    def _readings(self) -> Iterator[tuple[str, Reading]]:
        if self.named_trees():
            yield "By the names of the uploads", Reading("names", True)
            yield "By the folders inside", Reading("names", False)
        if not self.structured:
            return
        yield "As it is laid out", Reading("usual")
        for level in range(1, min(self.depth, _MOST_OFFERED) + 1):
            yield f"By the folders at level {level}", Reading("level", level)
        yield "By each innermost folder", Reading("level", "all")
        for tree in self.structured:
            for path, packed in _tables(tree)[:_MOST_OFFERED]:
                with suppress(HybridCBMError):
                    table = read_table(path, Columns(), Finder(path.parent, tree), packed)
                    for heading in table.header[:_MOST_OFFERED]:
                        yield f"By the column “{heading}”", Reading("column", heading)


def _has_structure(tree: Tree) -> bool:
    """Whether it has several folders of pictures, or a table, that could give classes."""
    return len({parts[:-1] for parts in tree.pictures}) > 1 or bool(_tables(tree))


def _tables(tree: Tree) -> list[tuple[Path, Packed | None]]:
    beside = {Path(tree.name(parts)) for parts in sidecars(tree)}
    return [
        (p, packed)
        for p, packed in tree.other_paths()
        if p not in beside and p.suffix.lower() in _TABLES
    ]


def _read(roots: list[Path], reading: Reading) -> Listing:
    # A folder that was dropped whole is the data set, and not a class.
    while len(roots) == 1 and roots[0].is_dir() and len(inside := list(roots[0].iterdir())) == 1:
        roots = inside
    return DataSource(
        list(map(str, roots)),
        columns=Columns(label=reading.value if reading.way == "column" else None),
        class_level=reading.value if reading.way == "level" else None,
        group_by=reading.group_by,
    ).read()


def received(visit: Visit, files: Files) -> Path:
    """A new folder of the workspace that holds each file under its own relative path."""
    if not files:
        raise HybridCBMError("No file arrived. Choose it again.")
    workspace, size = visit.writable(), sum(file.stat().st_size for file, _ in files)
    require_at_most(size, int(min(workspace.room(), size)), "bytes", "The upload")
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


@action
def add_pictures(visit: Visit, card: str | None, files: Files) -> None:
    """To a `card`, or else to the classes that the upload gives. What is unclear is asked."""
    lot, job = received(visit, files), Job(ADDING)
    visit.own_cards()
    asks = card or visit.kept("drafts", {}).get("asks")

    def work() -> str | None:
        upload, trouble = Upload(lot), ""
        has_names = upload.named_trees() and not card
        if not (upload.structured or has_names):
            return _add(visit, job, upload, upload.read(Reading("none")), card)
        if not (asks or has_names):
            try:
                labelled = upload.read(Reading("usual"))
            except HybridCBMError as error:
                trouble = error.message
            else:
                return _add(visit, job, upload, labelled, None)
        choices = upload.choices()
        job.remarks.clear()  # They are about readings that nobody has chosen.
        if card and not choices:
            return _add(visit, job, upload, upload.read(Reading("none")), card)
        question = {"lot": lot.name, "card": card, "choices": choices, "depth": upload.depth}
        with visit.workspace.db.transaction():
            visit.keep(
                "uploads", [*questions(visit), question | {"trouble": "" if choices else trouble}]
            )
        return "An upload waits under Pictures, for you to say what its classes are."

    visit.start(job, work)


def questions(visit: Visit) -> list[dict[str, Any]]:
    """The uploads that wait for the user to say how they are to be read."""
    incoming = visit.workspace.folder / "incoming"
    return [asked for asked in visit.kept("uploads", []) if (incoming / asked["lot"]).is_dir()]


@action
def answer_upload(visit: Visit, lot: str, choice: str, group_by: str = "") -> None:
    """`choice` is a place in the question's choices. Past their end, nothing gives classes."""
    if not choice.isdecimal():
        raise HybridCBMError("Choose one of the readings first.")
    visit.own()
    question, job = _take_question(visit, lot), Job(ADDING)
    reading, card = Reading("none"), question["card"]
    if int(choice) < len(question["choices"]):
        way, value, _ = question["choices"][int(choice)][1]
        reading, card = Reading(way, value, group_by or None), None

    def work() -> str | None:
        upload = Upload(visit.workspace.folder / "incoming" / lot)
        try:
            labelled = upload.read(reading)
        except HybridCBMError:  # It may still be read in another way.
            visit.keep("uploads", [question, *questions(visit)])
            raise
        return _add(visit, job, upload, labelled, card)

    visit.start(job, work)


@action
def discard_upload(visit: Visit, lot: str) -> None:
    _take_question(visit, lot)
    shutil.rmtree(visit.workspace.folder / "incoming" / lot, ignore_errors=True)
    visit.tell("Discarded the upload.")


def _take_question(visit: Visit, lot: str) -> dict[str, Any]:
    with visit.workspace.db.transaction():
        waiting = {question["lot"]: question for question in questions(visit)}
        if (question := waiting.pop(lot, None)) is None:
            raise HybridCBMError("That upload has been dealt with already.")
        visit.keep("uploads", list(waiting.values()))
        return question


def _add(
    visit: Visit, job: Job, upload: Upload, labelled: Labelled, card: str | None
) -> str | None:
    """Store the pictures, and make one step of them. If that fails, none of them is kept."""
    workspace, new = visit.workspace, list[int]()
    try:
        with upload, workspace.adding:
            numbered = _store(visit, job, labelled, new, is_wanted=card is not None)
            with workspace.db.transaction():
                job.require_wanted()
                before = visit.latest_cards()
                if card in before.titles:
                    cards, where = (
                        before.with_pictures(list(numbered), card),
                        f" to “{before.titles[card]}”",
                    )
                else:
                    job.remarks += ["Their card was removed meanwhile."] * bool(card)
                    cards = _placed(before, labelled, numbered, job.remarks)
                    unsorted = len(set(cards.unsorted) & set(new))
                    where = (
                        " to the unsorted pile"
                        if unsorted == len(new)
                        else f", {unsorted} of them unsorted"
                    )
                    where *= bool(unsorted)
                require_at_most(
                    len(cards.classes), visit.server.quota.classes, "classes", "The project"
                )
                if known := len(numbered) - len(new):
                    fate = "they are on this card now" if card else "those with a class keep it"
                    job.remarks.append(f"{known} were in the project already, and {fate}.")
                job.remarks += [f"Skipped {file}: {cause}." for file, cause in labelled.skipped]
                if cards == before:
                    return "Added no picture."
                title = f"Added {counted(len(new), 'picture')}{where}"
                workspace.projects.add(job.project, title, job.remarks, cards=cards)
                return None
    except BaseException:
        with suppress(HybridCBMError):
            workspace.album.remove(new)
        raise


def _store(
    visit: Visit, job: Job, labelled: Labelled, new: list[int], is_wanted: bool
) -> dict[int, list[Example]]:
    """Each picture's number in the album, with an example for each of its classes.

    The numbers that were made for this go in `new`. Only what `is_wanted` undoes a removal.
    """
    workspace, quota, cards = visit.workspace, visit.server.quota, visit.latest_cards()
    number_of, numbered = (
        workspace.album.by_digest(cards.pictures),
        defaultdict[int, list[Example]](list),
    )
    removed, left_out, room = set(() if is_wanted else cards.removed), set(), workspace.room()
    require_at_most(len(labelled.examples), quota.pictures, "pictures", "The upload")
    for done, example in enumerate(labelled.examples):
        job("", done, len(labelled.examples))
        try:
            content = readable_content(example.picture, quota.picture_bytes)
        except UnreadablePicture as error:
            labelled.skipped.append(Skipped(str(example.picture), error.cause))
            continue
        if (digest := digest_of(content)) not in number_of:
            if digest in removed:
                left_out.add(digest)
                continue
            require_at_most(
                len(number_of) + 1, quota.pictures, "pictures", "With these, the project"
            )
            number_of[digest] = workspace.album.add(example, content, project=job.project)
            new.append(number_of[digest])
            room = room - len(content) if room > len(content) else workspace.room()
        if (own := numbered[number_of[digest]]) and not labelled.is_multi_label:
            labelled.skipped.append(Skipped(str(example.picture), f"it is also {own[0].picture}"))
        else:
            own.append(example)
    if left_out:
        job.remarks.append(
            f"{len(left_out)} that you had removed were left out. "
            "To bring one back, add it to a card."
        )
    return numbered


def _placed(
    cards: Cards, labelled: Labelled, numbered: dict[int, list[Example]], remarks: list[str]
) -> Cards:
    """The cards with these pictures. One that a person has put on a card stays where it is."""
    settled = set(cards.pictures) - {*cards.unsorted, *cards.guessed}
    known, by_code = set(cards.pictures), defaultdict(list)
    moving = {n: own for n, own in numbered.items() if n not in (settled if own[0].code else known)}
    for number, examples in moving.items():
        for example in examples:
            by_code[example.code].append(number)
    cards, names = cards.without_pictures(moving), shown_names(labelled.classes)
    for own, name in zip(labelled.classes, names, strict=True):
        if by_code[own.code]:
            cards, id = cards.with_class_called(
                name, own.code, own.parent, set(map(caseless, names))
            )
            cards = cards.also_on(by_code[own.code], id)
            if caseless(now := cards.titles[id]) != caseless(name):
                remarks.append(f"“{name}” went to “{now}”, which had that name before.")
    if several := sum(len(examples) > 1 for examples in moving.values()):
        remarks.append(f"{several} have several classes, and are on the card of each.")
    guessed = tuple(number for number, examples in moving.items() if examples[0].is_guessed)
    return replace(cards.with_pictures(by_code[""], None), guessed=cards.guessed + guessed)
