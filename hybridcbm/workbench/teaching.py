"""Teaching a model a concept from pictures that have it and pictures that do not."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.data.embedding import embed_pictures
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.splits import with_copy_groups
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import first_few
from hybridcbm.method.bank import concept_id
from hybridcbm.method.decisions import UNKNOWN, Answer, Answers, Box, Lesson, as_box
from hybridcbm.method.lessons import chance_of, taught_bank, was_learnt
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.trained import Model
from hybridcbm.workbench import editing

_MOST_SCORED = 2000

log = logging.getLogger(__name__)
Shown = Picture | tuple[Picture, Sequence[float] | None]
"""A picture, perhaps with the box in which to look."""


def teach_concept(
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
    if not (shown := [_picture_and_box(pipeline, model, own) for own in (*present, *absent)]):
        raise HybridCBMError(f"There are no pictures to learn {lesson.text!r} from.")
    examples = embed_pictures(
        [picture for picture, _ in shown], pipeline.embedder, model.data.projection
    )
    answers: dict[int, Answer] = {}
    for row, (picture, box) in enumerate(shown):
        answer = Answer(row < len(present), box)
        if answers.setdefault(int(examples.ids[row]), answer).is_there != answer.is_there:
            raise HybridCBMError(f"{picture} is given both with and without {lesson.text!r}.")
    lesson = replace(lesson, answers=lesson.answers.updated(Answers.of(answers)))
    if len(set(lesson.answers.is_there)) < 2:
        raise HybridCBMError(f"To learn {lesson.text!r} takes a picture with it and one without.")

    # Copies must stay together when examples are left out. Training pictures are grouped already.
    if not np.isin(examples.ids, model.training_pictures.ids).all():
        examples = with_copy_groups(examples, np.zeros(len(examples), bool))
    # Each example is kept once, without its path.
    examples = concatenate(list(filter(None, [model.decisions.examples, examples])))
    examples = examples.take(np.sort(np.unique(examples.ids, return_index=True)[1]))
    decisions = replace(model.decisions.without(lesson.id), examples=replace(examples, files=None))
    model = editing.with_decisions(
        replace(pipeline.editable(model), decisions=decisions), lessons=[lesson]
    )

    whole, *problems = pipeline.problems(model)
    new = taught_bank(whole, lesson)
    # A fold must learn it again only if it holds out some of the examples.
    in_folds = [
        taught_bank(problem, lesson) if np.isin(fold.held_out, lesson.answers.ids).any() else new
        for fold, problem in zip(model.folds, problems, strict=True)
    ]
    model = editing.refit_head(pipeline, editing.with_concept(model, new, in_folds))
    log.info("%s", how_well_learnt(model, model.bank.ids.index(lesson.id)))
    return model


def how_well_learnt(model: Model, index: int) -> str:
    """A sentence or two about a taught concept, for its teacher."""
    concept = model.bank[index]
    answers = model.decisions.answers(concept.id)
    without, with_it = np.bincount(answers.is_there, minlength=2)
    source = f"{concept.text!r} from pictures: {with_it} with it and {without} without."
    if advice := _missing_examples(model, answers):
        return f"Learnt {source} So far it cannot be told from the class: {advice}"
    if not was_learnt(concept):
        return (
            f"Could not learn {source} It does no better than guessing, so it gets no weight. Give "
            "more, or box it."
        )
    if concept.fidelity is None:
        return f"Learnt {source} That is too few different ones to tell how well."
    return (
        f"Learnt {source} Of two examples that were left out, one with it and one without, it "
        f"picks the right one {concept.fidelity:.0%} of the time (the area under the ROC curve; "
        "chance is 50%)."
    )


def most_uncertain(model: Model, index: int, pictures: FeatureSet, count: int) -> list[int]:
    """Rows of the pictures whose answer would help most: those that the concept is least sure of.

    None has an answer yet, and no two are copies.
    """
    concept = model.bank[index]
    is_answered = model.decisions.answers(concept.id).about(pictures.ids) != UNKNOWN
    rows = np.flatnonzero(~np.isin(pictures.groups, pictures.groups[is_answered]))
    rows = rows[:: len(rows) // _MOST_SCORED + 1]
    scores = model.fit.take([index]).scores(pictures.take(rows))[:, 0]
    if concept.calibration:
        sureness = abs(chance_of(concept, scores) - 0.5)
    else:
        sureness = abs(scores - np.mean(concept.levels or scores))
    rows = rows[np.argsort(sureness, kind="stable")]
    return rows[np.sort(np.unique(pictures.groups[rows], return_index=True)[1])][:count].tolist()


def _missing_examples(model: Model, answers: Answers) -> str | None:
    """Advice, if the examples' classes alone would give the answers, or all are of one class."""
    labels = {}
    if examples := model.decisions.examples:
        labels = dict(zip(examples.ids, model.logits(examples).argmax(1), strict=True))
    for split in model.data.splits.values():
        labels.update(zip(split.ids, split.labels, strict=True))
    with_it, without = (
        {model.data.class_names[labels[id]] for id in labels.keys() & answers.ids[side].tolist()}
        for side in (answers.is_there, ~answers.is_there)
    )
    classes = first_few(sorted(with_it))
    if not with_it & without:
        return f"give pictures of {classes} that do not show it, or of other classes that do."
    if len(with_it | without) == 1:
        return f"all are of {classes}. Give other pictures that do not show it too."
    return None


def _lesson_for(pipeline: Pipeline, model: Model, concept: str | int) -> Lesson:
    """The lesson that this continues, or else a new one with no answers."""
    bank, lessons = model.bank, {lesson.id: lesson for lesson in model.decisions.lessons}
    if isinstance(concept, str):
        text = editing.tidy_phrase(concept)
        for lesson in lessons.values():
            if lesson.text.casefold() == text.casefold():
                return lesson
        # A concept that once had this name, and was renamed, keeps the id that came from it.
        id = concept_id("taught", f"{text} {list(lessons)}")
        return Lesson(id, text, pipeline.embedder.phrases([text])[0], Answers.of({}))
    old, name = bank[concept], bank.name_vectors[concept]
    probe = bank.probes[concept, : model.layout.width]
    return lessons.get(old.id) or Lesson(
        old.id,
        old.text.replace("unnamed", "corrected", 1) if old.is_unnamed else old.phrase,
        name if name.any() else bank.vectors[concept],
        Answers.of({}),
        probe if probe[model.layout.learnt].any() else None,
    )


def _picture_and_box(pipeline: Pipeline, model: Model, shown: Shown) -> tuple[Picture, Box | None]:
    """The example's picture, and its box as shares of the part that the encoder sees."""
    picture, box = shown if isinstance(shown, tuple | list) and len(shown) == 2 else (shown, None)
    if not isinstance(picture, PICTURE_TYPES):
        raise HybridCBMError(
            f"An example is a picture, or a pair of a picture and a box, and not {shown!r:.60}."
        )
    if box is None:
        return picture, None
    frame = model.frame(pipeline.embedder.encoder, load_picture(picture).size)
    edges = (np.array(as_box(box)) - 0.5) / np.tile(frame, 2) + 0.5
    if edges[2:].min() <= 0 or edges[:2].max() >= 1:
        raise HybridCBMError(
            f"The box in {picture} lies outside the square in its middle, which is all that this "
            "encoder sees. Crop the picture around the box."
        )
    return picture, tuple(edges.tolist())
