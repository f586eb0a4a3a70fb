"""From a table of concept labels to a lesson for each concept."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybridcbm.data.readers.concept_columns import Attribute
from hybridcbm.data.readers.concept_labels import ConceptLabels, File
from hybridcbm.encoders.embedder import Embedder, picture_key
from hybridcbm.encoders.pictures import UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.answers import NO, UNKNOWN, YES, Answers
from hybridcbm.model.bank import concept_id
from hybridcbm.model.classes import some
from hybridcbm.model.data import TrainingData
from hybridcbm.model.decisions import Decisions, Lesson
from hybridcbm.model.pictures import id_of

log = logging.getLogger(__name__)


def with_lessons(
    decisions: Decisions, labels: ConceptLabels, data: TrainingData, embedder: Embedder
) -> Decisions:
    """With the table's answers added to any earlier ones. A removed concept stays removed."""
    id_of_row = _ids_in(data, labels.pictures)
    if not id_of_row:
        raise HybridCBMError(f"{labels.source} names none of the pictures that the model has.")
    rows, ids = list(id_of_row), np.array(list(id_of_row.values()), np.int64)
    lessons, removed = {each.id: each for each in decisions.lessons}, []
    texts = [text for attribute in labels.attributes for text in attribute.concepts]
    vector_of = dict(zip(texts, embedder.phrases(texts, "Embedding concepts"), strict=True))
    # A concept that was taught by hand under the same name learns from the table as well.
    id_by_text = {each.text.casefold(): each.id for each in decisions.lessons}
    removed_ids = {each.concept_id for each in decisions.removals}

    for attribute in labels.attributes:
        answers = {}
        for text, own in zip(attribute.concepts, attribute.answers, strict=True):
            id = concept_id("labelled", text)
            id = id if id in lessons else id_by_text.get(text.casefold(), id)
            if id in removed_ids and id not in lessons:
                removed.append(text)
                continue
            answers[id] = _answers(ids, own[rows])
            lessons.setdefault(id, Lesson(id, text, vector_of[text], {}))
        if attribute.is_categorical:
            answers = _with_other_values(answers, attribute, decisions, ids, rows)
        for id, new in answers.items():
            merged = Answers.of(lessons[id].answers).updated(new)
            lessons[id] = replace(lessons[id], answers=merged, family=attribute.family)

    log.info("%s: %d concepts, for %d pictures.", labels.source, len(texts), len(set(ids)))
    if removed:
        log.info("You removed %d of them, and they stay removed: %s.", len(removed), some(removed))
    _check_learnable(labels.source, list(lessons.values()), data)
    return replace(decisions, lessons=tuple(lessons.values()))


def _ids_in(data: TrainingData, files: Sequence[File]) -> dict[int, int]:
    """By its place, the id of each file that is one of the data's pictures, or a copy of one."""
    id_by_name, known = {}, set()
    for split in data.splits.values():
        known.update(split.ids.tolist())
        id_by_name |= {str(split.file(row)): id for row, id in enumerate(split.ids.tolist())}
    found = {}
    for at, file in enumerate(files):
        with suppress(UnreadablePicture):
            if (id := id_by_name.get(str(file)) or id_of(picture_key(file))) in known:
                found[at] = id
    return found


def _answers(ids: np.ndarray, cells: np.ndarray) -> Answers:
    """Where two files with the same content disagree, neither answer is kept."""
    with_it, without = np.unique(ids[cells == YES]), np.unique(ids[cells == NO])
    answered = np.setxor1d(with_it, without, assume_unique=True)
    return Answers(answered, np.isin(answered, with_it))


def _with_other_values(
    answers: Mapping[str, Answers],
    attribute: Attribute,
    earlier: Decisions,
    ids: np.ndarray,
    rows: list[int],
) -> dict[str, Answers]:
    """A picture with one value lacks the others, even those that only another table has."""
    family = attribute.family.casefold()
    siblings = {
        each.id: Answers.of(each.answers)
        for each in earlier.lessons
        if (each.family or "").casefold() == family
    }

    def lacking(pictures: np.ndarray) -> Answers:
        return _answers(pictures, np.full(len(pictures), NO))

    before = lacking(np.concatenate([ids[:0], *(each.ids for each in siblings.values())]))
    now = lacking(ids[attribute.answers[0, rows] != UNKNOWN])
    own = {id: new if id in siblings else before.updated(new) for id, new in answers.items()}
    return dict.fromkeys(siblings, now) | own


def _check_learnable(source: str, lessons: Sequence[Lesson], data: TrainingData) -> None:
    ids, from_tables = data.splits["train"].ids, [each for each in lessons if each.family]
    idle = [
        each.text
        for each in from_tables
        if not np.isin([YES, NO], Answers.of(each.answers).about(ids)).all()
    ]
    need = (
        "A concept needs a training picture with it and one without, and an empty cell is neither"
    )
    if idle and len(idle) == len(from_tables):
        raise HybridCBMError(f"No concept of {source} can be learnt. {need}.")
    if idle:
        log.warning("%s, so %d are not learnt: %s.", need, len(idle), some(idle))
