"""Teaching a model a concept from pictures that have it and pictures that do not."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.budgets import SAMPLE
from hybridcbm.data.embedding import embedded
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.splits import grouped
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import some
from hybridcbm.method.bank import Concept, concept_id
from hybridcbm.method.decisions import UNKNOWN, Answer, Answers, Box, Decisions, Lesson, as_box
from hybridcbm.method.lessons import chance_of, taught_concept, was_learnt
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.trained import Model
from hybridcbm.workbench import editing

log = logging.getLogger(__name__)
Shown = Picture | tuple[Picture, Sequence[float] | None]
"""A picture, perhaps with the box in which to look."""


def taught(
    pipeline: Pipeline,
    model: Model,
    concept: str | int,
    present: Sequence[Shown],
    absent: Sequence[Shown],
) -> Model:
    """The model with this concept, and with new weights.

    `concept` is a name, or the index of a concept to correct. Earlier answers about it still count.
    """
    model.data.require_pictures("a new concept needs them to get a weight")
    lesson = _lesson_for(pipeline, model, concept)
    examples, answers = _read_examples(pipeline, model, lesson.text, present, absent)
    answers = Answers.of(lesson.answers).updated(answers)
    if answers.is_there.all() or not answers.is_there.any():
        raise HybridCBMError(f"To learn {lesson.text!r} takes a picture with it and one without.")

    lesson, model = replace(lesson, answers=answers), pipeline.editable(model)
    model = replace(model, decisions=_with_lesson(model.decisions, lesson, examples))
    own, *folds = pipeline.problems(model)
    banks = [taught_concept(own, lesson)]
    for fold, problem in zip(model.folds, folds, strict=True):
        # A fold must learn it again only if it holds out some of the examples.
        is_affected = np.isin(fold.held_out, answers.ids).any()
        banks.append(taught_concept(problem, lesson) if is_affected else banks[0])
    model = editing.with_new_weights(pipeline, editing.with_concept(model, banks))
    log.info("%s", how_well_learnt(model, model.bank.ids.index(lesson.id)))
    return model


def how_well_learnt(model: Model, index: int) -> str:
    """A sentence or two about a taught concept, for its teacher."""
    concept = model.bank[index]
    answers = _answers_about(model, concept)
    with_it, without = answers.is_there.sum(), (~answers.is_there).sum()
    learnt = f"Learnt {concept.text!r} from pictures: {with_it} with it and {without} without."
    if advice := _missing_examples(model, answers):
        return f"{learnt} So far it cannot be told from the class: {advice}"
    if not was_learnt(concept):
        return (
            f"Could not learn {concept.text!r} from {with_it} pictures with it and {without} "
            "without: it does no better than guessing, so it gets no weight. Give more, or box it."
        )
    if concept.fidelity is None:
        return f"{learnt} That is too few different ones to tell how well."
    return (
        f"{learnt} Of two examples that were left out, one with it and one without, it picks the "
        f"right one {concept.fidelity:.0%} of the time (the area under the ROC curve; chance is "
        "50%)."
    )


def _missing_examples(model: Model, answers: Answers) -> str | None:
    """Advice, if the examples' classes alone would give the answers, or all are of one class."""
    known, examples = model.data.pictures.without_regions(), model.decisions.examples
    labels = (
        dict(zip(examples.ids.tolist(), model.logits(examples).argmax(1), strict=True))
        if examples
        else {}
    )
    labels |= zip(known.ids.tolist(), known.labels, strict=True)
    with_it, without = (
        {model.data.class_names[labels[id]] for id in answers.ids[side].tolist() if id in labels}
        for side in (answers.is_there, ~answers.is_there)
    )
    if not with_it & without:
        classes = some(sorted(with_it))
        return f"give pictures of {classes} that do not show it, or of other classes that do."
    if len(with_it | without) == 1:
        return f"all are of {some(sorted(with_it))}. Give other pictures that do not show it too."
    return None


def worth_asking(model: Model, index: int, pictures: FeatureSet, count: int) -> list[int]:
    """Rows of the pictures whose answer would help most: those that the concept is least sure of.

    None has an answer yet, and no two are copies.
    """
    concept = model.bank[index]
    is_answered = _answers_about(model, concept).about(pictures.ids) != UNKNOWN
    rows = np.flatnonzero(~np.isin(pictures.groups, pictures.groups[is_answered]))
    rows = rows[:: len(rows) // SAMPLE + 1]
    scores = model.fit.take([index]).scores(pictures.take(rows))[:, 0]
    in_order = rows[np.argsort(_sureness(concept, scores), kind="stable")]
    firsts = np.unique(pictures.groups[in_order], return_index=True)[1]
    return in_order[np.sort(firsts)][:count].tolist()


def _sureness(concept: Concept, scores: np.ndarray) -> np.ndarray:
    if concept.calibration:
        return np.abs(chance_of(concept, scores) - 0.5)
    return np.abs(scores - np.mean(concept.levels or scores))


def _answers_about(model: Model, concept: Concept) -> Answers:
    lessons = (each for each in model.decisions.lessons if each.id == concept.id)
    return Answers.of(next((each.answers for each in lessons), {}))


def _lesson_for(pipeline: Pipeline, model: Model, concept: str | int) -> Lesson:
    """The lesson that this continues, or else a new one with no answers."""
    bank, lessons = model.bank, {each.id: each for each in model.decisions.lessons}
    if isinstance(concept, str):
        text = editing.tidy_phrase(concept)
        for lesson in lessons.values():
            if lesson.text.casefold() == text.casefold():
                return lesson
        # A concept that once had this name, and was renamed, keeps the id that came from it.
        id = concept_id("taught", f"{text} {list(lessons)}")
        return Lesson(id, text, pipeline.embedder.phrases([text])[0], {})
    old = bank[concept]
    if old.id in lessons:
        return lessons[old.id]
    name = bank.name_vectors[concept] if bank.name_vectors[concept].any() else bank.vectors[concept]
    text = old.text.replace("unnamed", "corrected", 1) if old.is_unnamed else old.phrase
    probe = bank.probes[concept, : model.layout.width]
    return Lesson(old.id, text, name, {}, probe if probe[model.layout.learnt].any() else None)


def _read_examples(
    pipeline: Pipeline, model: Model, name: str, present: Sequence[Shown], absent: Sequence[Shown]
) -> tuple[FeatureSet, Answers]:
    pairs = [_picture_and_box(each) for each in (*present, *absent)]
    if not pairs:
        raise HybridCBMError(f"There are no pictures to learn {name!r} from.")
    examples = embedded([picture for picture, _ in pairs], pipeline.embedder, model.data.projection)
    answers: dict[int, Answer] = {}
    for row, (id, (picture, box)) in enumerate(zip(examples.ids.tolist(), pairs, strict=True)):
        answer = Answer(row < len(present), box and _as_seen(model, pipeline, picture, box))
        if answers.setdefault(id, answer).is_there != answer.is_there:
            raise HybridCBMError(f"{picture} is given both with and without {name!r}.")
    # Copies must stay together when examples are left out. Training pictures are grouped already.
    if not np.isin(examples.ids, model.training_pictures.ids).all():
        examples = grouped(examples, np.zeros(len(examples), bool))
    return examples, Answers.of(answers)


def _picture_and_box(shown: Shown) -> tuple[Picture, Box | None]:
    picture, box = shown if isinstance(shown, tuple | list) and len(shown) == 2 else (shown, None)
    if not isinstance(picture, PICTURE_TYPES):
        raise HybridCBMError(
            f"An example is a picture, or a pair of a picture and a box, and not {shown!r:.60}."
        )
    return picture, None if box is None else as_box(box)


def _as_seen(model: Model, pipeline: Pipeline, picture: Picture, box: Box) -> Box:
    """The box, as shares of the part of the picture that the encoder sees."""
    frame = model.frame(pipeline.embedder.encoder, load_picture(picture).size)
    left, top, right, bottom = ((np.array(box) - 0.5) / np.tile(frame, 2) + 0.5).tolist()
    if min(right, bottom) <= 0 or max(left, top) >= 1:
        raise HybridCBMError(
            f"The box in {picture} lies outside the square in its middle, which is all that this "
            "encoder sees. Crop the picture around the box."
        )
    return left, top, right, bottom


def _with_lesson(decisions: Decisions, lesson: Lesson, examples: FeatureSet) -> Decisions:
    """In place of what was known of its concept. Each example is kept once, without its path."""
    known = joined([examples] if decisions.examples is None else [decisions.examples, examples])
    decisions = decisions.without(lesson.id)
    known = replace(known.take(np.sort(np.unique(known.ids, return_index=True)[1])), files=None)
    return replace(decisions, lessons=(*decisions.lessons, lesson), examples=known)
