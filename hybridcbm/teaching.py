"""Teaching a model a concept from pictures that have it and pictures that do not."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm import editing
from hybridcbm.concepts.lessons import chance_of, learn_lesson
from hybridcbm.data.embedding import embedded
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import Concept, concept_id
from hybridcbm.model.decisions import Answer, Box, Lesson, as_box
from hybridcbm.model.pictures import FeatureSet, joined
from hybridcbm.model.scoring import stored_scores
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline

log = logging.getLogger(__name__)
Shown = Picture | tuple[Picture, Sequence[float] | None]
"""A picture, perhaps with the box in which to look."""
_MOST_CONSIDERED = 2000


def taught(
    pipeline: Pipeline,
    model: Model,
    concept: str | int,
    present: Sequence[Shown],
    absent: Sequence[Shown],
) -> Model:
    """`concept` is a new name, or the index of a concept to correct. Earlier answers still count."""
    model.data.require_pictures("a new concept needs them to get a weight")
    lesson = _lesson_for(pipeline, model, concept)
    pairs = [each if isinstance(each, tuple) else (each, None) for each in (*present, *absent)]
    examples = embedded([picture for picture, _ in pairs], pipeline.embedder, model.data.projection)
    ids = examples.ids.tolist()
    if both := set(ids[: len(present)]) & set(ids[len(present) :]):
        raise HybridCBMError(
            f"{examples.file(ids.index(both.pop()))} is given both with and without {lesson.text!r}."
        )
    answers = dict(lesson.answers)
    for row, (picture, box) in enumerate(pairs):
        answers[ids[row]] = Answer(
            row < len(present), box and _as_seen(pipeline, picture, as_box(box))
        )  # type: ignore[arg-type]
    if len({answer.is_there for answer in answers.values()}) < 2:
        raise HybridCBMError(
            f"To learn {lesson.text!r} takes a picture with it, and one without it."
        )

    lesson, decisions = replace(lesson, answers=answers), model.decisions.without(lesson.id)
    known = joined([examples] if decisions.examples is None else [decisions.examples, examples])
    known = replace(known.take(np.sort(np.unique(known.ids, return_index=True)[1])), files=None)
    model = replace(
        model, decisions=replace(decisions, lessons=(*decisions.lessons, lesson), examples=known)
    )
    banks = [learn_lesson(problem, lesson) for problem in pipeline.problems(model)]
    model = editing.with_new_weights(pipeline, editing.with_concept(model, banks))
    log.info("%s", how_well_learnt(model, model.bank.ids.index(lesson.id)))
    return model


def how_well_learnt(model: Model, index: int) -> str:
    concept = model.bank[index]
    (lesson,) = (each for each in model.decisions.lessons if each.id == concept.id)
    count = sum(answer.is_there for answer in lesson.answers.values())
    learnt = f"Learnt {concept.text!r} from {count} pictures with it and {len(lesson.answers) - count} without."
    if concept.fidelity is None:
        return f"{learnt} That is too few to tell how well."
    return (
        f"{learnt} Of two examples that were left out, one with it and one without, it picks the "
        f"right one {concept.fidelity:.0%} of the time (the area under the ROC curve; chance is 50%)."
    )


def worth_asking(model: Model, index: int, pictures: FeatureSet, count: int) -> list[int]:
    """Rows of the pictures whose answer would help most: those that the concept is least sure of.

    None has an answer yet, and no two are copies.
    """
    concept = model.bank[index]
    answered = [
        id for each in model.decisions.lessons if each.id == concept.id for id in each.answers
    ]
    rows = np.flatnonzero(~np.isin(pictures.ids, answered))
    rows = rows[:: len(rows) // _MOST_CONSIDERED + 1]
    scores = stored_scores(model.bank.take([index]), pictures.take(rows))[:, 0]
    in_order = rows[np.argsort(_sureness(concept, scores), kind="stable")]
    firsts = np.unique(pictures.groups[in_order], return_index=True)[1]
    return in_order[np.sort(firsts)][:count].tolist()


def _sureness(concept: Concept, scores: np.ndarray) -> np.ndarray:
    if concept.calibration:
        return np.abs(chance_of(concept, scores) - 0.5)
    return np.abs(scores - np.mean(concept.levels or scores))


def _lesson_for(pipeline: Pipeline, model: Model, concept: str | int) -> Lesson:
    bank = model.bank
    if isinstance(concept, str):
        text = editing.tidy_phrase(concept)
        taken = [each.id for each in model.decisions.lessons]
        return Lesson(
            concept_id("taught", f"{text} {taken}"), text, pipeline.embedder.phrases([text])[0], {}
        )
    if earlier := next(
        (each for each in model.decisions.lessons if each.id == bank[concept].id), None
    ):
        return earlier
    old = bank[concept]
    name = bank.name_vectors[concept] if bank.name_vectors[concept].any() else bank.vectors[concept]
    text = (
        old.text.replace("unnamed concept", "corrected concept", 1) if old.is_unnamed else old.text
    )
    return Lesson(old.id, text, name, {}, None if old.view == "blocks" else bank.probes[concept])


def _as_seen(pipeline: Pipeline, picture: Picture, box: Box) -> Box:
    """As shares of what the encoder sees of the picture."""
    frame = pipeline.embedder.encoder.seen_box(load_picture(picture).size)
    left, top, right, bottom = ((np.array(box) - 0.5) / np.tile(frame, 2) + 0.5).tolist()
    return left, top, right, bottom
