"""A table that says which concepts each picture shows, and the lessons that it gives."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from hybridcbm import limits
from hybridcbm.data.readers import label_columns, tables
from hybridcbm.data.readers.folders import plain_split
from hybridcbm.data.readers.label_columns import path_column, require_agreement, split_cell
from hybridcbm.data.readers.label_files import read_table
from hybridcbm.data.readers.listing import Columns, Example, Listing, is_placeholder
from hybridcbm.data.readers.tables import Table
from hybridcbm.data.readers.trees import File, Finder, Tree
from hybridcbm.encoders.embedder import Embedder, picture_key
from hybridcbm.encoders.pictures import UnreadablePicture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.classes import caseless, first_few, readable_names, spelling
from hybridcbm.method.bank import concept_id
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import NO, UNKNOWN, YES, Answers, Decisions, Lesson, key_of_words
from hybridcbm.method.pictures import id_of

log = logging.getLogger(__name__)
_MEANINGS = dict.fromkeys([*label_columns.YES, "+", "present"], YES)
_MEANINGS |= dict.fromkeys([*label_columns.NO, "absent"], NO)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?%?")
_CUB_BY_PICTURE, _CUB_BY_CLASS = (
    "image_attribute_labels.txt",
    "class_attribute_labels_continuous.txt",
)


class Attribute(NamedTuple):
    """A column of answers. `answers` is concepts by pictures, and holds `YES`, `NO` or `UNKNOWN`.

    A yes-or-no column is one concept. A categorical one has a concept for each of its values.
    """

    family: str
    concepts: list[str]
    answers: np.ndarray
    is_categorical: bool = False


class ConceptLabels(NamedTuple):
    """Each of the `attributes` has an answer, or none, for each of the `pictures`."""

    source: str
    pictures: list[File]
    attributes: list[Attribute]


def read_concept_labels(path: Path, listing: Listing) -> ConceptLabels:
    """The answers for the listing's pictures, and for others that the table's paths lead to."""
    tree = Tree(Path())
    for example in listing.examples:
        tree.pictures[_absolute(str(example.picture)).parts] = cast(File, example.picture)
    tree.folders = tree.picture_folders()
    if cub := _cub_labels_at(path):
        images = _near_cub(cub, "images.txt")
        listed = pd.Series(tables.read_pairs(images))
        pictures = _pictures(listed, images.parent / "images", tree, cub, listing)
        return ConceptLabels(str(cub), list(pictures), _cub_attributes(cub, pictures.index))
    table = read_table(path, Columns(), Finder(_absolute(path.parent), tree))
    column = path_column(table)
    pictures = _pictures(table.cells[column], path.parent, tree, path, listing)
    if "".join(table.header).isdecimal():
        raise HybridCBMError(f"{path} needs a first line that names its columns.")
    cells = table.cells.loc[table.cells.index.isin(pictures.index)].drop(columns=column)
    by_picture = {str(example.picture): example for example in listing.examples}
    rows = [by_picture.get(str(picture), Example(picture, "")) for picture in pictures]
    return ConceptLabels(str(path), list(pictures), _attributes(table, cells, rows, listing))


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would ask the disk.


def _pictures(listed: pd.Series, folder: Path, tree: Tree, path: Path, data: Listing) -> pd.Series:
    """The picture of each row that has one: where its path leads, or else its name in the data."""
    finder = Finder(_absolute(folder), tree)
    files = [_absolute(folder / cell.replace("\\", "/")) for cell in listed]
    # Otherwise the table may lie with the originals, while the data holds smaller copies of them.
    lies_with_the_data = any(file.parts in tree.pictures for file in files)
    found = []
    for (place, cell), file in zip(listed.items(), files, strict=True):
        own = finder.find(cell)
        if (lies_with_the_data or not own) and os.path.isfile(file):  # noqa: PTH113
            own = [tree.pictures.get(file.parts, file)]
        if len(own) > 1:
            raise HybridCBMError(f"{path}, {place}: {cell!r} could mean {own[0]} or {own[1]}.")
        found.append(own[0] if own else None)
    pictures = pd.Series(found, listed.index, object)
    if pictures.isna().all():
        raise HybridCBMError(
            f"{path} names none of the pictures of {data.source}. Concept labels need a row for "
            "each picture, with its file's name or path, and a column for each concept."
        )
    if len(missing := listed[pictures.isna()]):
        message = "%s: %d rows name no picture of the data, such as %r in %s."
        log.warning(message, path, len(missing), missing.iloc[0], missing.index[0])
    return pictures.dropna()


def _attributes(
    table: Table, cells: pd.DataFrame, rows: Sequence[Example], listing: Listing
) -> list[Attribute]:
    """The columns of `cells` that are concepts. `rows` has each row's example."""
    names = list(map(listing.name, listing.codes()))
    classes = set(map(spelling, [*listing.codes(), *names, *readable_names(names)]))
    attributes, unused = [], []
    for title, values in _values(cells).items():
        if cause := _why_no_concept(title, values, rows, classes):
            unused.append(f"The column {title!r} is no concept: {cause}.")
            log.info("%s: %s", table.name, unused[-1])
            continue
        family, distinct = _as_words(title), set(values) - {""}
        if _is_yes_or_no(distinct):
            if odd := sorted(distinct - _MEANINGS.keys()):
                message = "%s: the column %r says yes or no, so these count as no answer: %s."
                log.warning(message, table.name, title, first_few(odd))
            answers = values.map(_MEANINGS).fillna(UNKNOWN)
            attributes.append(Attribute(family, [family], answers.to_numpy(np.int8)[None]))
            values = answers.map({YES: "yes", NO: "no", UNKNOWN: ""})
        else:
            ticks = values.map(split_cell).str.join("|").str.get_dummies()
            answers = np.where(values == "", UNKNOWN, ticks.T).astype(np.int8)
            attributes.append(Attribute(family, [f"{family}: {v}" for v in ticks], answers, True))
        require_agreement(table, [row.picture for row in rows], values)
    if not attributes:
        raise HybridCBMError(" ".join([f"{table.name} has no column of concepts.", *unused]))
    return attributes


def _as_words(text: str) -> str:
    return " ".join(text.replace("_", " ").split())


def _value(cell: object) -> str:
    """A cell in one spelling, or empty if it gives no answer."""
    text = caseless(tables.as_code(str(cell))).removesuffix(".")
    return "" if is_placeholder(text) or text == "unknown" else _as_words(text)


def _values(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells in one spelling. A dash and -1 each have one meaning all over a table.

    A dash is no beside `+`, and otherwise no answer. -1 is no, unless a column says no otherwise.
    """
    spelt = [{cell: _value(cell) for cell in set(cells[title])} for title in cells]
    columns = [set(own.values()) for own in spelt]
    has_plus = any("+" in own for own in columns)
    has_three = any("-1" in own and NO in map(_MEANINGS.get, own) for own in columns)
    signs = {"-": "no" if has_plus else "", "-1": "" if has_three else "no"}
    meant = {cell: signs.get(value, value) for own in spelt for cell, value in own.items()}
    return cells.map(meant.get)


def _is_yes_or_no(values: set[str]) -> bool:
    """Whether a column's values are yes and no, perhaps with a word such as "maybe"."""
    others = values - _MEANINGS.keys()
    has_both = {YES, NO} <= set(map(_MEANINGS.get, values))
    return not others or (has_both and not any(map(_NUMBER.fullmatch, others)))


def _why_no_concept(
    title: str, values: pd.Series, rows: Sequence[Example], classes: Collection[str]
) -> str | None:
    """Why a column must be left out, or None. `classes` are their codes' and names' spellings."""
    distinct, heading = set(values) - {""}, tables.heading(title)
    pairs = [(value, row) for value, row in zip(values, rows, strict=True) if value and row.code]
    by_class = {(value, row.code) for value, row in pairs}
    by_group = {(value, row.group) for value, row in pairs if row.group}
    if not distinct or title.isdecimal():
        return "it is empty, or has no heading"
    if (
        label_columns.names_the_split(title)
        or plain_split(title)
        or all(map(plain_split, distinct))
    ):
        return "it is the split"
    if _is_yes_or_no(distinct):
        names_classes = spelling(re.sub(r"(?i)^(is|class|label)[\W_]+", "", title)) in classes
    else:
        words = [value for value in distinct if not _NUMBER.fullmatch(value)]
        names_classes = 2 * sum(spelling(word) in classes for word in words) > len(words)
    repeats_codes = len(by_class) > 1 and all(value == _value(code) for value, code in by_class)
    if heading in label_columns.LABELS or names_classes or repeats_codes:
        return "it is the class"
    is_an_id = re.search(r"(^|[\W_])(?i:id|groups?|annotator)$|[a-z]I[dD]$", title)
    if is_an_id or _is_one_to_one(by_group):
        return "it is a group or an id"
    if _is_yes_or_no(distinct):
        return None
    if any(_NUMBER.fullmatch(value) and not value.lstrip("-").isdecimal() for value in distinct):
        return "it holds measurements"
    if len(distinct) == 1:
        return "it says the same of every picture"
    if _is_one_to_one(by_class):
        return "it has one value for each class, so it may be the class in other words"
    # Patients, farms and photographers have few pictures each, or divide up the classes.
    counts = Counter(entry for value in values for entry in split_cell(value))
    is_nested = len(dict(by_class)) == len(by_class) >= 2 * len({code for _, code in by_class})
    most = 2 if is_nested else min(limits.CATEGORIES, max(3, median(counts.values() or [0])))
    return "it has too many different values" if len(counts) > most else None


def _is_one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return 1 < len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))


def _cub_labels_at(path: Path) -> Path | None:
    """CUB's file of labels, if the path is one, or is its folder or its list of attributes."""
    if not (path.is_dir() or path.name == "attributes.txt"):
        return path if path.name in (_CUB_BY_PICTURE, _CUB_BY_CLASS) else None
    folder = path if path.is_dir() else path.parent
    places = "", "attributes", "CUB_200_2011/attributes"
    files = (folder / place / name for name in (_CUB_BY_PICTURE, _CUB_BY_CLASS) for place in places)
    return next(filter(Path.is_file, files), None)


def _near_cub(path: Path, name: str) -> Path:
    """Another of CUB's files. Its archive has them up to two folders above the labels."""
    for folder in path.absolute().parents[:3]:
        if (folder / name).is_file():
            return folder / name
    raise HybridCBMError(f"{path} needs CUB's {name}, beside it or up to two folders above.")


def _cub_attributes(path: Path, pictures: pd.Index) -> list[Attribute]:
    """CUB's attributes, with their answers for the pictures of these numbers."""
    names = tables.read_pairs(_near_cub(path, "attributes.txt"))
    lines = tables.read_text(path).split("\n")
    try:
        if path.name == _CUB_BY_CLASS:  # A picture has what most of its class's labellers saw.
            class_of = pd.Series(tables.read_pairs(_near_cub(path, "image_class_labels.txt")))
            percentages = np.loadtxt(lines, ndmin=2)
            answers = percentages[class_of[pictures].astype(int) - 1].T >= 50
        else:  # Some rows have a stray sixth cell. A certainty of 3 is "probably".
            picture, name, is_there, certainty = np.loadtxt(lines, int, usecols=range(4), ndmin=2).T
            sure = certainty >= 3
            grid = np.full((len(names), max(*pictures.astype(int), picture.max())), UNKNOWN)
            grid[name[sure] - 1, picture[sure] - 1] = np.where(is_there[sure], YES, NO)
            answers = grid[:, pictures.astype(int) - 1]
        texts = [_as_words(n.removeprefix("has_").replace("::", ": ")) for n in names.values()]
        # A wing may be both black and white, so each value is a yes-or-no column of its own.
        return [
            Attribute(text.partition(":")[0], [text], own[None].astype(np.int8))
            for text, own in zip(texts, answers, strict=True)
        ]
    except (ValueError, LookupError) as error:
        raise HybridCBMError(
            f"Cannot read {path} as numbers that fit attributes.txt: {first_line(error)}."
        ) from error


def with_lessons(
    decisions: Decisions, labels: ConceptLabels, data: TrainingData, embedder: Embedder
) -> Decisions:
    """The decisions with the table's answers added to earlier ones. A removed concept stays so."""
    if not (id_of_row := _ids_in(data, labels.pictures)):
        raise HybridCBMError(f"{labels.source} names none of the pictures that the model has.")
    ids = np.array(list(id_of_row.values()), np.int64)
    texts = [text for attribute in labels.attributes for text in attribute.concepts]
    vector_of = dict(zip(texts, embedder.phrases(texts, "Embedding concepts"), strict=True))
    lesson_ids = {text: _lesson_id(text, decisions) for text in texts}
    lessons = {lesson.id: lesson for lesson in decisions.lessons}

    for attribute in labels.attributes:
        cells, answers = attribute.answers[:, list(id_of_row)], {}
        for text, own in zip(attribute.concepts, cells, strict=True):
            if id := lesson_ids[text]:
                lessons.setdefault(id, Lesson(id, text, vector_of[text], Answers.of({})))
                answers[id] = _answers(ids[own == YES], ids[own == NO])
        if attribute.is_categorical:
            answered = ids[cells[0] != UNKNOWN]
            answers = _with_other_values(answers, answered, attribute.family, decisions)
        for id, new in answers.items():
            merged = lessons[id].answers.updated(new)
            lessons[id] = replace(lessons[id], answers=merged, family=attribute.family)

    log.info("%s: %d concepts, for %d pictures.", labels.source, len(texts), len(set(ids)))
    if removed := [text for text, id in lesson_ids.items() if id is None]:
        log.info(
            "You removed %d of them, and they stay removed: %s.", len(removed), first_few(removed)
        )
    _check_learnable(labels.source, [own for own in lessons.values() if own.family], data)
    return replace(decisions, lessons=tuple(lessons.values()))


def _lesson_id(text: str, decisions: Decisions) -> str | None:
    """The id of the lesson that this concept of a table adds to, or starts. None if it was removed.

    A renamed one is known by its id, and one that was taught from examples by its name.
    """
    id, key = concept_id("labelled", text), key_of_words(text)
    if any(lesson.id == id for lesson in decisions.lessons):
        return id
    for lesson in decisions.lessons:
        if lesson.text.casefold() == text.casefold():
            return lesson.id
    for removal in decisions.removals:
        was_taught = removal.concept_id.startswith("taught") and key_of_words(removal.text) == key
        if removal.concept_id == id or was_taught:
            return None
    return id


def _ids_in(data: TrainingData, files: Sequence[File]) -> dict[int, int]:
    """By its place, the id of each file that is one of the data's pictures, or a copy of one."""
    id_by_name, known = dict[str, int](), set[int]()
    for split in data.splits.values():
        known.update(split.ids.tolist())
        id_by_name |= {str(split.file(row)): id for row, id in enumerate(split.ids.tolist())}
    found = {}
    for at, file in enumerate(files):
        with suppress(UnreadablePicture):
            if (id := id_by_name.get(str(file)) or id_of(picture_key(file))) in known:
                found[at] = id
    return found


def _answers(with_it: np.ndarray, without: np.ndarray) -> Answers:
    """Yes and no for these ids. Where two files with one content disagree, neither is kept."""
    answered = np.setxor1d(with_it, without)
    return Answers(answered, np.isin(answered, with_it))


def _with_other_values(
    answers: dict[str, Answers], answered: np.ndarray, family: str, earlier: Decisions
) -> dict[str, Answers]:
    """The answers by lesson, with a no for each other value that another table gave this column.

    `answered` are the pictures that have a value in this table.
    """
    siblings = {
        lesson.id: lesson.answers
        for lesson in earlier.lessons
        if lesson.family and key_of_words(lesson.family) == key_of_words(family)
    }
    nobody = answered[:0]
    before = np.concatenate([nobody, *(old.ids[old.is_there] for old in siblings.values())])
    noes = _answers(nobody, before)
    own = {id: new if id in siblings else noes.updated(new) for id, new in answers.items()}
    return dict.fromkeys(siblings, _answers(nobody, answered)) | own


def _check_learnable(source: str, lessons: Sequence[Lesson], data: TrainingData) -> None:
    ids = data.splits["train"].ids
    idle = [own.text for own in lessons if {YES, NO} - set(own.answers.about(ids))]
    need = (
        "A concept needs a training picture with it and one without, and an empty cell is neither"
    )
    if idle and len(idle) == len(lessons):
        raise HybridCBMError(f"No concept of {source} can be learnt. {need}.")
    if idle:
        log.warning("%s, so %d are not learnt: %s.", need, len(idle), first_few(idle))
