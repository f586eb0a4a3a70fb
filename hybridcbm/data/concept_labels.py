"""From a table of concept labels to a lesson for each concept."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybridcbm.data.readers.concept_labels import ConceptLabels, File
from hybridcbm.encoders.embedder import Embedder, picture_key
from hybridcbm.encoders.pictures import UnreadablePicture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some
from hybridcbm.method.bank import concept_id
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import NO, UNKNOWN, YES, Answers, Decisions, Lesson, key_of_words
from hybridcbm.method.pictures import id_of

log = logging.getLogger(__name__)


def with_lessons(
    decisions: Decisions, labels: ConceptLabels, data: TrainingData, embedder: Embedder
) -> Decisions:
    """With the table's answers added to any earlier ones. A removed concept stays removed."""
    if not (id_of_row := _ids_in(data, labels.pictures)):
        raise HybridCBMError(f"{labels.source} names none of the pictures that the model has.")
    ids = np.array(list(id_of_row.values()), np.int64)
    texts = [text for attribute in labels.attributes for text in attribute.concepts]
    vector_of = dict(zip(texts, embedder.phrases(texts, "Embedding concepts"), strict=True))
    lesson_ids = {text: _lesson_id(text, decisions) for text in texts}
    lessons = {each.id: each for each in decisions.lessons}

    for attribute in labels.attributes:
        cells, answers = attribute.answers[:, list(id_of_row)], {}
        for text, own in zip(attribute.concepts, cells, strict=True):
            if id := lesson_ids[text]:
                lessons.setdefault(id, Lesson(id, text, vector_of[text], {}))
                answers[id] = _answers(ids, own)
        if attribute.is_categorical:
            answered = ids[cells[0] != UNKNOWN]
            answers = _with_other_values(answers, answered, attribute.family, decisions)
        for id, new in answers.items():
            merged = Answers.of(lessons[id].answers).updated(new)
            lessons[id] = replace(lessons[id], answers=merged, family=attribute.family)

    log.info("%s: %d concepts, for %d pictures.", labels.source, len(texts), len(set(ids)))
    if removed := [text for text, id in lesson_ids.items() if id is None]:
        log.info("You removed %d of them, and they stay removed: %s.", len(removed), some(removed))
    _check_learnable(labels.source, list(lessons.values()), data)
    return replace(decisions, lessons=tuple(lessons.values()))


def _lesson_id(text: str, decisions: Decisions) -> str | None:
    """Of the lesson that this concept of a table adds to, or starts. None if it was removed.

    A renamed one is known by its id, and one that was taught from examples by its name.
    """
    id, name = concept_id("labelled", text), text.casefold()
    if any(each.id == id for each in decisions.lessons):
        return id
    if namesakes := [each.id for each in decisions.lessons if each.text.casefold() == name]:
        return namesakes[0]
    for each in decisions.removals:
        was_taught = each.concept_id.startswith("taught") and key_of_words(
            each.text
        ) == key_of_words(text)
        if each.concept_id == id or was_taught:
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


def _answers(ids: np.ndarray, cells: np.ndarray) -> Answers:
    """Where two files with the same content disagree, neither answer is kept."""
    with_it, without = np.unique(ids[cells == YES]), np.unique(ids[cells == NO])
    answered = np.setxor1d(with_it, without, assume_unique=True)
    return Answers(answered, np.isin(answered, with_it))


def _with_other_values(
    answers: dict[str, Answers], answered: np.ndarray, family: str, earlier: Decisions
) -> dict[str, Answers]:
    """A picture with one value of a column lacks the others, even those of another table.

    `answers` are by lesson, and `answered` are the pictures that have a value in this table.
    """
    siblings = {
        each.id: Answers.of(each.answers)
        for each in earlier.lessons
        if each.family and key_of_words(each.family) == key_of_words(family)
    }
    if not siblings:
        return answers
    answered_before = np.concatenate([each.ids[each.is_there] for each in siblings.values()])
    earlier_noes, new_noes = (_answers(i, np.full(len(i), NO)) for i in (answered_before, answered))
    own = {id: new if id in siblings else earlier_noes.updated(new) for id, new in answers.items()}
    return dict.fromkeys(siblings, new_noes) | own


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
