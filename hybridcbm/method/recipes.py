"""What the `fast` and `paper` solvers set differently. docs/method.md says why."""

import math
from dataclasses import dataclass

import numpy as np

from hybridcbm.config import PAPER_BACKBONE, PAPER_BACKBONES, Config
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method.problem import Problem
from hybridcbm.published_settings import Paper

# Adam moves a weight by at most its rate a step, so the published rates need over 100,000 steps.
_CONCEPT_PACE, _HEAD_PACE = 5, 1000


_PATIENCE, _PATIENT_EPOCHS = 400, 8


_SCORE_SPREAD = 0.05


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one fit learns. With no `scale`, each concept's scores are standardised.

    `noise` is added to the scores, in standard deviations, and `name_noise` to those of the
    classes' names. `hold` pulls a dynamic concept towards where it started. `one_against_rest`
    weighs a second classification loss, on the same logits. `discriminability` multiplies the
    weight that `Config` gives to that loss.
    """

    rates: tuple[float, float]
    batch_size: int
    epochs: int
    scale: float | None = None
    noise: float = 0
    name_noise: float = 0
    hold: float = 0
    one_against_rest: float = 0
    discriminability: float = 1
    head_penalty: float = 0
    alpha: float = 0
    margin: float = 0
    patience: int | None = None
    is_as_published: bool = False


def fast_recipe(problem: Problem) -> Recipe:
    """The default: a short run from good proposals, under noise, that no validation split stops.

    Concepts fit the pictures that they were found in far better than they will fit new ones. The
    noise makes a class rest on several of them. The best of many regions matches by chance more
    often than one does, so it gets more. There a name gets most, so that parts lead.
    """
    batch_size = int(np.clip(2 * problem.class_count, 128, 1024))
    steps = math.ceil(len(rows_of_an_epoch(problem)) / batch_size)
    noise, name_noise = (1.8, 2.35) if problem.layout.has_places else (1.2, 0.7)
    if problem.data.is_multi_label:  # A class must pass its own threshold, and not only a rival.
        noise, name_noise = noise * 2 / 3, name_noise * 2 / 3
    # A pass over regions is dear, and a large set's first has all the steps that it needs.
    least_epochs = min(3, math.ceil(120 / steps)) if problem.layout.has_places else 3
    return Recipe(
        rates=(0.56 / problem.layout.learnt.stop, 0.04),
        batch_size=batch_size,
        epochs=max(least_epochs, math.ceil(60 / steps)),
        noise=noise,
        name_noise=name_noise,
        hold=0.05,
        one_against_rest=2,
        discriminability=0.3,
    )


def paper_recipe(problem: Problem) -> Recipe:
    """The paper's settings, with a quicker schedule unless they are wanted `as_published`."""
    config, data, published = problem.config, problem.data, Config()
    names, is_papers = unit(data.class_vectors), data.space.encoder in PAPER_BACKBONES
    # Off the paper's encoders: as near to the class's name as its nearest candidates get.
    margin = Paper.MARGIN
    if not is_papers and len(data.candidates):
        margin = float(np.median((names @ unit(data.candidates.vectors).T).max(1)))
    # RN50's embeddings are so short that at the paper's scale the head's penalty stifles the fit.
    spread = (tensor(problem.sample.vectors) @ tensor(names).T).std(0, correction=0).mean()
    usual = _SCORE_SPREAD / max(float(spread), 1e-9)
    is_fixed = data.space.encoder == PAPER_BACKBONE or (config.as_published and is_papers)
    scale = config.score_scale or (Paper.SCORE_SCALE if is_fixed else usual)
    concepts, head, patience = config.concept_lr, config.head_lr, None
    if not config.as_published:  # A rate that the user changed is taken as it is.
        concepts *= _CONCEPT_PACE if concepts == published.concept_lr else 1
        head *= _HEAD_PACE * usual / scale if head == published.head_lr else 1
        patience = max(
            _PATIENCE, _PATIENT_EPOCHS * math.ceil(len(problem.train) / config.batch_size)
        )
    return Recipe(
        rates=(concepts, head),
        batch_size=config.batch_size,
        epochs=config.epochs,
        scale=scale,
        head_penalty=Paper.HEAD_PENALTY,
        alpha=config.alpha,
        margin=margin if config.margin is None else config.margin,
        patience=patience,
        is_as_published=config.as_published,
    )


def rows_of_an_epoch(problem: Problem) -> np.ndarray:
    """Every picture, and those of small classes several times, so that most batches have some."""
    _, classes, counts = np.unique(problem.train.labels, return_inverse=True, return_counts=True)
    return np.repeat(np.arange(len(classes)), np.sqrt(counts.max() / counts).astype(int)[classes])
