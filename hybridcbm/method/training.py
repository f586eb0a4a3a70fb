"""Learning the dynamic bank and the head: one objective, under two sets of settings.

The objective is the paper's: the classification loss of Equation 1, plus the discriminability,
orthogonality and alignment of `losses.py`. A `Recipe` holds what the `paper` and `fast` solvers
set differently. docs/method.md says why.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.budgets import PICTURES_AT_ONCE, ROWS_AT_ONCE, VALUES_AT_ONCE, WIDE_ROWS_AT_ONCE
from hybridcbm.config import PAPER_BACKBONE, PAPER_BACKBONES, Config
from hybridcbm.encoders.places import GRID
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method import losses
from hybridcbm.method.bank import Concept, ConceptBank, combined, learned_bank, with_levels
from hybridcbm.method.decisions import UNKNOWN
from hybridcbm.method.discovery import barred_directions, class_balanced_mean, merged, name_skill
from hybridcbm.method.lessons import answers_about, scores_for, was_learnt
from hybridcbm.method.model import Bottleneck, Fit, Head, batch_size
from hybridcbm.method.pictures import NO_CLASS, FeatureSet
from hybridcbm.method.problem import Problem
from hybridcbm.published_settings import Paper
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.training_loop import Run, Task, train

# Orthogonality and alignment take most of a step's time, and their gradient changes slowly.
_STEPS_A_PENALTY = 20
# Adam moves a weight by at most its rate a step, so the published rates need over 100,000 steps.
_CONCEPT_PACE, _HEAD_PACE = 5, 1000
_PATIENCE, _PATIENT_EPOCHS = 400, 8
_SCORE_SPREAD = 0.05
# The most values of regions, or of static scores, that are worked out once and then kept.
_KEPT_VALUES = 50_000_000
_NOISE_ROWS = 4093
TUNE = dict(
    lr=0.053,
    epochs=3,
    steps=60,
    noise=1.5,
    hold=0.05,
    rest=2,
    dis=0.3,
    ali=1,
    nn=1.3,
    sn=1,
    say=12,
    sp=4,
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one fit learns. With no `scale`, each concept's scores are standardised.

    `noise` is added to the scores, in standard deviations. `hold` pulls a dynamic concept towards
    where it started. `one_against_rest` weighs a second classification loss, on the same logits.
    The next three multiply the weights that `Config` gives to the paper's losses.
    """

    rates: tuple[float, float]
    batch_size: int
    epochs: int
    scale: float | None = None
    noise: float = 0
    hold: float = 0
    one_against_rest: float = 0
    discriminability: float = 1
    orthogonality: float = 1
    alignment: float = 1
    head_penalty: float = 0
    alpha: float = 0
    margin: float = 0
    patience: int | None = None
    is_as_published: bool = False


def fast_recipe(problem: Problem) -> Recipe:
    """The default: a short run from good proposals, under noise, with nothing chosen by validation.

    Concepts fit the pictures that they were found in far better than they will fit new ones. The
    noise makes a class rest on several of them.
    """
    batch_size = int(np.clip(2 * problem.class_count, 128, 1024))
    steps = math.ceil(len(_rows_of_an_epoch(problem)) / batch_size)
    return Recipe(
        rates=(TUNE["lr"] / math.sqrt(problem.layout.learnt.stop), 0.04),
        batch_size=batch_size,
        epochs=max(TUNE["epochs"], math.ceil(TUNE["steps"] / steps)),
        noise=TUNE["noise"],
        hold=TUNE["hold"],
        one_against_rest=TUNE["rest"],
        discriminability=TUNE["dis"],
        alignment=TUNE["ali"],
    )


def paper_recipe(problem: Problem) -> Recipe:
    """The paper's settings, with a quicker schedule unless they are wanted `as_published`."""
    config, data, published = problem.config, problem.data, Config()
    names, is_papers = unit(data.class_vectors), data.space.encoder in PAPER_BACKBONES
    # Off the paper's encoders: as near to the class's name as its nearest candidates get.
    margin = Paper.MARGIN
    if not is_papers and len(data.candidates):
        margin = float(np.median((names @ unit(data.candidates.vectors).T).max(1)))
    # RN50's embeddings are so short that at the paper's scale the head's penalty holds the fit back.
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


def trained(problem: Problem, static: ConceptBank, start: Tensor, runtime: Runtime) -> Fit:
    """The fit that is learnt from `start`, beside the `static` concepts, which are held still."""
    recipe = (paper_recipe if problem.config.solver == "paper" else fast_recipe)(problem)
    objective = Objective(problem, recipe, static, start).to(problem.device)
    key = hashlib.sha256(repr((problem.config, static.ids)).encode())
    for array in (problem.train.ids, problem.train.labels, problem.held_out.ids, start.numpy()):
        key.update(np.ascontiguousarray(array).data)
    seed, count = problem.config.seed, len(objective.rows)
    train(objective, Run(count, recipe.batch_size, recipe.epochs, seed, key.hexdigest()), runtime)
    return runtime.processes.on_main(objective.fit)


class Objective(Task):
    """The loss of a `Bottleneck` on one problem's pictures."""

    stage = "Learning concepts and weights"
    advice_on_nan = "Lower concept_lr, head_lr, score_scale or the loss weights."

    def __init__(
        self, problem: Problem, recipe: Recipe, static: ConceptBank, start: Tensor
    ) -> None:
        super().__init__()
        self.problem, self.recipe, self.static = problem, recipe, static
        self.is_sparse, self.patience = recipe.scale is None, recipe.patience
        self.steps_between_checks = 1 if recipe.is_as_published else _STEPS_A_PENALTY
        self.is_in_use, train = start.any(2), problem.train
        self.rows = _rows_of_an_epoch(problem) if self.is_sparse else np.arange(len(train))
        self.importance = _importance(train.labels[self.rows]) if self.is_sparse else None
        places = 1 if train.patches is None else train.patches.shape[1]
        self._kept: tuple[Tensor, Tensor] | None = None
        self.model = Bottleneck(static, start, barred_directions(problem), None).to(problem.device)
        if len(train) * max(len(static), places * start.shape[2]) <= _KEPT_VALUES:
            self._kept = self._read(train)
        self.start = nn.Buffer(self.model.dynamic_probes().detach())
        self._measure_scores()
        self.noise = nn.Buffer(_lots(problem, 0, (_NOISE_ROWS, problem.class_count)))
        # A parameter, so that it is saved with the others for a run that resumes.
        self.penalty_slope = nn.Parameter(torch.zeros_like(start), requires_grad=False)

    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        model, recipe, config = self.model, self.recipe, self.problem.config
        pictures = self.rows[rows]
        static, regions = self._batch(pictures, step)
        labels = torch.tensor(self.problem.train.labels[pictures], device=regions.device).long()
        probes = model.dynamic_probes()
        dynamic, places = best_match(_some_places(regions, step), probes.flatten(0, 1))
        logits = self._logits(static, dynamic, probes).float()
        if recipe.noise:  # Independent noise on each score adds up to this much on a class's logit.
            lots = self.noise[(pictures * 7919 + step * 104729) % _NOISE_ROWS]
            logits = (
                logits
                + lots * ((model.weights * self.noise_by_concept).square().sum(1) + 1e-12).sqrt()
            )

        errors = F.cross_entropy(logits, labels, reduction="none", ignore_index=NO_CLASS)
        if recipe.one_against_rest:
            is_own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
            apart = F.binary_cross_entropy_with_logits(logits, is_own.float(), reduction="none")
            errors = errors + recipe.one_against_rest * apart.mean(1)
        penalty = recipe.head_penalty * losses.head_penalty(model.weights)
        if probes.numel():
            with torch.autocast(regions.device.type, enabled=False):  # Sinkhorn needs float32.
                shown = _some_places(regions, step), places.unflatten(1, probes.shape[:2])
                weight = config.discriminability * recipe.discriminability
                errors = errors + weight * self._discriminability(*shown, labels, step)
                if recipe.is_as_published or step % _STEPS_A_PENALTY == 0:
                    self._measure_penalty(step)
            straying = (probes - self.start).square().sum(2).mean()
            penalty = penalty + (model.dynamic * self.penalty_slope).sum() + recipe.hold * straying
        if self.importance is not None:
            errors = errors * tensor(self.importance[rows], errors)
        return errors.mean() + penalty

    def after_step(self) -> None:
        self.model.keep_signs()
        if self.is_sparse:  # One bias serves all classes, so that it favours none.
            self.model.bias.data.fill_(self.model.bias.data.mean())

    def optimizer(self) -> torch.optim.Optimizer:
        # Adam keeps no state across parameters, so two groups are the paper's two optimisers.
        groups = [self.model.dynamic], [self.model.weights, self.model.bias]
        pairs = zip(groups, self.recipe.rates, strict=True)
        return torch.optim.Adam([{"params": own, "lr": rate} for own, rate in pairs], fused=True)

    def validate(self) -> float:
        val = self.problem.data.splits["val"]
        if self.is_sparse or len(val) == 0:
            return math.nan
        (static, regions), probes = self._read(val), self.model.dynamic_probes()
        logits = self._logits(static, best_match(regions, probes.flatten(0, 1))[0], probes).float()
        labels = torch.tensor(val.labels, device=logits.device).long()
        # On a small split the accuracy ties for thousands of epochs. The lower loss then wins.
        right = int((logits.argmax(1) == labels).sum())
        return right + 0.5 / (1 + float(F.cross_entropy(logits, labels)))

    @torch.no_grad()
    def fit(self) -> Fit:
        """What was learnt, with weights that act on the scores as they are."""
        problem, model, layout = self.problem, self.model, self.problem.layout
        found = model.dynamic_probes()[self.is_in_use].cpu()
        probes = F.pad(found, (0, layout.width - found.shape[1])).numpy()
        learned = learned_bank(
            self.is_in_use.nonzero()[:, 0].tolist(), probes, problem.data.space.width
        )
        bank, some = combined([self.static, learned]), problem.sample
        is_kept = np.concatenate(
            [np.ones(len(self.static), bool), self.is_in_use.flatten().numpy()]
        )
        weights = (model.weights / model.scale).cpu().numpy()[:, is_kept]
        if not self.is_sparse:
            scores = problem.scores(bank, some)
            means, bank = scores.mean(0), with_levels(bank, scores, some.labels)
            shift = means - self._centres(model.dynamic_probes()).cpu().numpy()
            return Fit(
                bank, Head(weights, model.bias.cpu().numpy() + weights @ shift, means), layout
            )
        weights = weights + _say_of_names(problem, bank) / model.scale.cpu().numpy()[is_kept]
        bank, weights = merged(problem, bank, weights)
        scores = problem.scores(bank, some)
        head = Head(
            weights, np.zeros(len(weights), np.float32), class_balanced_mean(scores, some.labels)
        )
        return Fit(with_levels(bank, scores, some.labels), head, layout)

    def _logits(self, static: Tensor, dynamic: Tensor, probes: Tensor) -> Tensor:
        return self.model(torch.cat([static, dynamic], 1) - self._centres(probes))

    def _centres(self, probes: Tensor) -> Tensor:
        """The mean scores. Those of the dynamic concepts follow their probes."""
        return torch.cat([self.static_centres, (probes.flatten(0, 1) * self.usual_match).sum(1)])

    @torch.no_grad()
    def _read(self, pictures: FeatureSet) -> tuple[Tensor, Tensor]:
        """The static concepts' scores, and the features of the regions in which others are learnt."""
        problem, scores, learnt = self.problem, [], []
        for batch in pictures.batches(
            batch_size(pictures, max(len(self.static), problem.layout.width))
        ):
            regions = problem.layout.regions(batch, problem.device)
            scores.append(self.model.static(regions))
            learnt.append(regions[..., problem.layout.learnt].contiguous())
        return torch.cat(scores), torch.cat(learnt)

    def _batch(self, rows: np.ndarray, step: int) -> tuple[Tensor, Tensor]:
        train, decisions = self.problem.train, self.problem.decisions
        static, regions = (
            [e[rows] for e in self._kept] if self._kept else self._read(train.take(rows))
        )
        if decisions.lessons:  # In half of the steps, answers replace scores as a correction will.
            answers = answers_about(self.static, train.ids[rows], decisions)
            is_replaced = torch.tensor((answers != UNKNOWN) & ((rows + step) % 2 == 0)[:, None])
            static = tensor(scores_for(answers, self.static), static).where(
                is_replaced.to(static.device), static
            )
        return static, regions

    @torch.no_grad()
    def _measure_scores(self) -> None:
        """Set the scores' centres and scale, and for a sparse head its signs and first weights."""
        problem, model, recipe = self.problem, self.model, self.recipe
        some, probes, scores = problem.sample, self.start.flatten(0, 1), []
        shares = tensor(_importance(some.labels), probes) / len(some)
        usual = torch.zeros_like(probes)
        for step, batch in enumerate(
            some.batches(size := PICTURES_AT_ONCE if some.patches is not None else ROWS_AT_ONCE)
        ):
            static, regions = self._read(batch)
            regions = _some_places(regions, step)
            dynamic, places = best_match(regions, probes)
            own = shares[step * size :][: len(batch), None].expand_as(places)
            usual += _weighted_matches(regions, places, own)
            scores.append(torch.cat([static, dynamic], 1))
        every = torch.cat(scores)
        centres = shares @ every
        is_centred = (
            not recipe.is_as_published
        )  # Without it, the head learns many times more slowly.
        self.static_centres = nn.Buffer(centres[: len(self.static)] * is_centred)
        self.usual_match = nn.Buffer(usual * is_centred)
        if recipe.scale is not None:
            model.scale.div_(recipe.scale)
            return
        spread = (shares @ (every - centres).square()).sqrt()
        model.scale.copy_(spread.clamp(min=max(1e-3 * float(spread.max()), 1e-9)))
        standard = ((every - centres) / model.scale).cpu()
        sums = torch.zeros(problem.class_count, every.shape[1]).index_add_(
            0, torch.tensor(some.labels).long(), standard
        )
        lifts = sums.numpy() / np.bincount(some.labels)[:, None]
        signs = tensor(allowed_signs(problem, self.static, self.is_in_use.numpy(), lifts), every)
        is_dynamic = np.concatenate([self.static.is_dynamic, np.ones(len(probes), bool)])
        is_name = np.array(
            [each.is_class_name for each in self.static.entries] + [False] * len(probes), bool
        )
        noise = recipe.noise * np.where(is_dynamic, 1, np.where(is_name, TUNE["nn"], TUNE["sn"]))
        self.noise_by_concept = nn.Buffer(tensor(noise))
        model.signs = nn.Buffer(signs)
        # A weight starts low enough for a few steps to take it to zero, if its concept is false.
        model.weights.copy_((signs > 0) * tensor(np.where(is_dynamic, 0.5, 0.25), every))
        model.bias.fill_(-1)

    def _discriminability(
        self, regions: Tensor, places: Tensor, labels: Tensor, step: int
    ) -> Tensor:
        """For each picture. What stands for it is the regions that its class's concepts match."""
        problem, dynamic, own = self.problem, self.model.dynamic, labels.clamp(min=0)
        matched = regions.take_along_dim(places[torch.arange(len(own)), own][..., None], 1).mean(1)
        if self.is_sparse:
            matched = matched - self.usual_match.mean(0)
        noise = _lots(problem, step + 1, (len(dynamic), dynamic.shape[2])).to(dynamic.device)
        names = problem.once(
            "name probes", lambda: problem.layout.probes_of(problem.data.class_vectors)
        )
        return (labels != NO_CLASS) * losses.discriminability(
            F.normalize(matched.float()),
            own,
            losses.sample_class_concepts(dynamic, noise),
            names[:, problem.layout.learnt].to(dynamic.device),
            alpha=self.recipe.alpha,
            beta=problem.config.beta,
            margin=self.recipe.margin,
        )

    def _measure_penalty(self, step: int) -> None:
        """The slope of orthogonality and alignment, which compare the banks in the space of text."""
        config, recipe = self.problem.config, self.recipe
        dynamic = self.model.dynamic.detach().requires_grad_()
        to_text, static, targets = (each.to(dynamic.device) for each in self._in_text)
        meanings = dynamic[self.is_in_use]
        if self.is_sparse:  # Among many classes, a share of each bank stands for it at each step.
            every = math.ceil(max(len(meanings), len(targets), 1) / WIDE_ROWS_AT_ONCE)
            some = slice(step // _STEPS_A_PENALTY % every, None, every)
            meanings = F.normalize(meanings[some] @ to_text if to_text.numel() else meanings[some])
            static, targets = static[some], targets[some]
        overlap = losses.orthogonality_within(dynamic)
        if len(meanings):
            overlap = overlap + losses.orthogonality_between(meanings, static)
        penalty = config.orthogonality * recipe.orthogonality * overlap
        if weight := config.alignment * recipe.alignment:
            penalty = penalty + weight * losses.alignment(meanings, targets)
        self.penalty_slope.data = torch.autograd.grad(penalty, dynamic)[0]

    @cached_property
    def _in_text(self) -> tuple[Tensor, Tensor, Tensor]:
        """The map from learnt features to the space of text, the static bank there, and the targets.

        With no static concept, the dynamic ones are aligned with the candidates.
        """
        problem, layout = self.problem, self.problem.layout
        static = self.static.name_vectors[self.static.name_vectors.any(1)]
        banks = static, static if len(static) else problem.data.candidates.vectors
        if not self.is_sparse:  # As in the authors' code, a phrase is taken at its own length.
            return torch.empty(0), *map(tensor, banks)  # type: ignore[return-value]
        text = slice(layout.width - layout.learnt.stop, None)
        to_text = (
            problem.once("to text", lambda: _map_to_text(problem))
            if layout.has_places
            else torch.empty(0)
        )
        return to_text, *(F.normalize(layout.probes_of(each)[:, text]) for each in banks)  # type: ignore[return-value]


class _BestMatch(torch.autograd.Function):
    """Only each probe's best region has a gradient, so no array of all the matches is kept."""

    @staticmethod
    def forward(context: Any, regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
        size = max(1, VALUES_AT_ONCE // max(1, regions.shape[1] * len(probes)))
        found = [(probes @ some.mT).max(2) for some in regions.split(size)]
        matches, places = (torch.cat(each) for each in zip(*found, strict=True))
        context.save_for_backward(regions, places)
        return matches.float(), places

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[None, Tensor]:
        regions, places = context.saved_tensors
        return None, _weighted_matches(regions, places, slopes[0])


def best_match(regions: Tensor, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Pictures by probes: the best match, and its place."""
    if regions.shape[1] == 1 or len(probes) == 0:
        matches = regions[:, 0] @ probes.T
        return matches, torch.zeros_like(matches, dtype=torch.long)
    return _BestMatch.apply(regions, probes)


def _weighted_matches(regions: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Probes by features: the weighted sum over pictures of the region at each probe's place."""
    if regions.shape[1] == 1 or places.numel() == 0:
        return weights.T @ regions[:, 0]
    rows = places + regions.shape[1] * torch.arange(len(regions), device=places.device)[:, None]
    return F.embedding_bag(
        rows.T, regions.flatten(0, 1), mode="sum", per_sample_weights=weights.T.contiguous()
    )


def _some_places(regions: Tensor, step: int) -> Tensor:
    """Every other row and column. The best of those stands for the mean of a picture's best four."""
    side = math.isqrt(regions.shape[1])
    if side < GRID // 2:
        return regions
    return regions.unflatten(1, (side, side))[:, step % 2 :: 2, step // 2 % 2 :: 2].flatten(1, 2)


def allowed_signs(
    problem: Problem, static: ConceptBank, is_in_use: np.ndarray, lifts: np.ndarray
) -> np.ndarray:
    """Classes by concepts: the sign that a weight may have, or 0. A class has at most `nec`.

    `lifts` are the classes' mean standardised scores. A class's own concepts count for it, and what
    the user taught may count either way. Its neighbours' concepts count against it only where no
    learned concept can tell look-alikes apart, for an absence is a reason that nobody can see.
    """
    count, nec = problem.class_count, problem.config.nec
    owners = np.concatenate(
        [
            static.names.membership(count),
            np.repeat(np.eye(count, dtype=bool), is_in_use.shape[1], 1) & is_in_use.ravel(),
        ],
        1,
    )

    def where(test: Callable[[Concept], bool], of_learned: bool = False) -> np.ndarray:
        return np.array([*map(test, static.entries), *[of_learned] * is_in_use.size], bool)

    is_dynamic, is_edited = where(lambda c: c.is_dynamic, True), where(lambda c: bool(c.edit))
    owners &= ~where(lambda concept: concept.origin == "taught")
    has_learned = is_dynamic.any() and not problem.config.grounded
    is_learnt, signs = where(was_learnt), np.zeros(owners.shape, np.float32)
    for label, (own, lift) in enumerate(zip(owners, lifts, strict=True)):
        # The two kinds take turns, so that a short head has both.
        turns = zip_longest(_ranked(own & is_dynamic, lift), _ranked(own & ~is_dynamic, lift))
        in_turn = [index for pair in turns for index in pair if index is not None]
        in_favour = dict.fromkeys(_ranked(own & is_edited, lift) + in_turn, 1.0)
        taught = _ranked(is_learnt, np.abs(lift))[: max(nec - len(in_favour), nec // 3)]
        wanted = {index: float(np.sign(lift[index])) for index in taught} | in_favour
        if not has_learned:
            theirs = owners[problem.neighbours[label]].any(0) & ~own
            wanted |= dict.fromkeys(_ranked(theirs, lift), -1.0)
        chosen = list(wanted)[:nec]
        signs[label, chosen] = [wanted[index] for index in chosen]
    return signs


def _say_of_names(problem: Problem, bank: ConceptBank) -> np.ndarray:
    """Classes by concepts: more weight for the name of a class of few pictures, if names sort well.

    Those few pictures cannot show that their own parts will mislead, so no loss would give it.
    """
    weights = np.zeros((problem.class_count, len(bank)), np.float32)
    counts = np.bincount(problem.data.splits["train"].labels)
    for index, concept in enumerate(bank.entries):
        if concept.is_class_name and problem.config.nec > problem.config.per_class // 2:
            (label, *_), skill = concept.classes, name_skill(problem)
            weights[label, index] = (
                TUNE["say"] * skill ** TUNE["sp"] / (1 + (counts.mean() / 4) ** 3)
            )
    return weights


def _map_to_text(problem: Problem) -> Tensor:
    """The least-squares map from a region's first half to its second."""
    rows = problem.layout.regions(problem.sample.sample(PICTURES_AT_ONCE)).flatten(0, 1)
    looks, meanings = rows.chunk(2, 1)
    products = looks.T @ looks
    ridge = (0.1 * products.diagonal().mean() + 1e-9) * torch.eye(len(products))
    return torch.linalg.solve(products + ridge, looks.T @ meanings)


def _rows_of_an_epoch(problem: Problem) -> np.ndarray:
    """Every picture, and those of small classes several times, so that most batches have some."""
    _, classes, counts = np.unique(problem.train.labels, return_inverse=True, return_counts=True)
    return np.repeat(np.arange(len(classes)), np.sqrt(counts.max() / counts).astype(int)[classes])


def _importance(labels: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1, under which each class counts alike."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / len(counts) / counts[classes]


def _lots(problem: Problem, number: int, shape: tuple[int, int]) -> Tensor:
    """Seeded, so that all processes, and a resumed run, draw the same noise."""
    rng = np.random.default_rng([problem.config.seed, 1, number])
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def _ranked(marks: np.ndarray, merit: np.ndarray) -> list[int]:
    marked = np.flatnonzero(marks)
    return marked[np.argsort(-merit[marked], kind="stable")].tolist()
