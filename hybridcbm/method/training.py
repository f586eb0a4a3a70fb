"""Learning the dynamic bank and the head: one objective, under two sets of settings.

The objective is the paper's: the classification loss of Equation 1, plus the discriminability,
orthogonality and alignment of `losses.py`. A `Recipe` holds what the `paper` and `fast` solvers
set differently. docs/method.md says why.
"""

import hashlib
import math
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.budgets import PICTURES_AT_ONCE, ROWS_AT_ONCE, WIDE_ROWS_AT_ONCE
from hybridcbm.encoders.places import GRID
from hybridcbm.encoders.space import tensor
from hybridcbm.method import losses
from hybridcbm.method.bank import ConceptBank, combined, learned_bank, with_levels
from hybridcbm.method.decisions import UNKNOWN
from hybridcbm.method.discovery import barred_directions, merged
from hybridcbm.method.lessons import answers_about, scores_for
from hybridcbm.method.model import Bottleneck, Fit, Head, batch_size, best_match, weighted_matches
from hybridcbm.method.pictures import NO_CLASS, FeatureSet
from hybridcbm.method.problem import Problem
from hybridcbm.method.recipes import Recipe, fast_recipe, paper_recipe, rows_of_an_epoch
from hybridcbm.method.selection import class_balanced_mean
from hybridcbm.method.sparsity import allowed_signs, say_of_names
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.training_loop import Run, Task, train

# Orthogonality and alignment take most of a step's time, and their gradient changes slowly.
_STEPS_A_PENALTY = 20
# The most values of regions, or of static scores, that are worked out once and then kept.
_KEPT_VALUES = 50_000_000
_NOISE_ROWS = 4093


def trained(problem: Problem, static: ConceptBank, start: Tensor, runtime: Runtime) -> Fit:
    """The fit that is learnt from `start`, beside the `static` concepts, which are held still."""
    recipe = (paper_recipe if problem.config.solver == "paper" else fast_recipe)(problem)
    objective = Objective(problem, recipe, static, start).to(problem.device)
    key = hashlib.sha256(repr((problem.config, static.ids)).encode())
    for array in (problem.train.ids, problem.train.labels, problem.held_out.ids, start.numpy()):
        key.update(np.ascontiguousarray(array).data)
    seed, count = problem.config.seed, len(objective.rows)
    train(objective, Run(count, recipe.batch_size, recipe.epochs, seed, key.hexdigest()), runtime)
    return runtime.processes.on_main(objective.fit)._replace(layout=problem.layout)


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
        self.is_in_use, train, layout = start.any(2), problem.train, problem.layout
        self.rows = rows_of_an_epoch(problem) if self.is_sparse else np.arange(len(train))
        self.importance = _importance(train.labels[self.rows]) if self.is_sparse else None
        self._shape = layout.to_learn_from(layout.regions(train.take(slice(1)))).shape[1:]
        self._kept: tuple[Tensor, Tensor] | None = None
        self.model = Bottleneck(static, start, barred_directions(problem)).to(problem.device)
        if len(train) * max(len(static), self._shape.numel()) <= _KEPT_VALUES:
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
        regions = self._some_places(regions, step)
        dynamic, places = best_match(regions, probes.flatten(0, 1))
        logits = self._logits(static, dynamic, probes).float()
        if recipe.noise:  # Independent noise on each score adds up to this much on a class's logit.
            lots = self.noise[(pictures * 7919 + step * 104729) % _NOISE_ROWS]
            variance = (model.weights * self.noise_by_concept).square().sum(1)
            logits = logits + lots * (variance + 1e-12).sqrt()

        errors = self._classification_errors(logits, labels, pictures)
        penalty = recipe.head_penalty * losses.head_penalty(model.weights)
        if probes.numel():
            with torch.autocast(regions.device.type, enabled=False):  # Sinkhorn needs float32.
                shown = regions, places.unflatten(1, probes.shape[:2])
                weight = config.discriminability * recipe.discriminability
                errors = errors + weight * self._discriminability(*shown, labels, step)
                if recipe.is_as_published or step % _STEPS_A_PENALTY == 0:
                    self._measure_penalty(step)
            straying = (probes - self.start).square().sum(2).mean()
            penalty = penalty + (model.dynamic * self.penalty_slope).sum() + recipe.hold * straying
        if self.importance is not None:
            errors = errors * tensor(self.importance[rows], errors)
        return errors.mean() + penalty

    def _classification_errors(self, logits: Tensor, labels: Tensor, rows: np.ndarray) -> Tensor:
        """For each picture: the loss of choosing among the classes, and of yes or no to each."""
        if (targets := self.problem.train.targets) is not None:
            wanted = tensor(targets[rows], logits)
            return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)
        errors = F.cross_entropy(logits, labels, reduction="none", ignore_index=NO_CLASS)
        if not self.recipe.one_against_rest:
            return errors
        is_own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
        apart = F.binary_cross_entropy_with_logits(logits, is_own.float(), reduction="none")
        return errors + self.recipe.one_against_rest * apart.mean(1)

    def after_step(self) -> None:
        self.model.keep_signs()
        # Where classes compete, one bias serves them all, so that it favours none.
        if self.is_sparse and not self.problem.data.is_multi_label:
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
            self.is_in_use.nonzero()[:, 0].tolist(), probes, problem.data.space.width, layout.reach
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
        if names := [at for at, each in enumerate(self.static.entries) if each.is_class_name]:
            # One scale serves all the names, since a few pictures would measure each one badly.
            assert model.signs is not None
            say = say_of_names(problem) * (model.signs[:, names] > 0) / model.scale[names].mean()
            weights[:, names] += say.cpu().numpy()
        bank, weights = merged(problem, bank, weights)
        scores = problem.scores(bank, some)
        head = Head(
            weights, np.zeros(len(weights), np.float32), class_balanced_mean(scores, some.labels)
        )
        return Fit(with_levels(bank, scores, some.labels), head, layout)

    def _some_places(self, regions: Tensor, step: int) -> Tensor:
        """Every other row and column. Their best stands for the mean of a picture's best four."""
        side = math.isqrt(regions.shape[1])
        if side < GRID // 2 or self.problem.layout.is_tiled:
            return regions
        grid = regions.unflatten(1, (side, side))
        return grid[:, step % 2 :: 2, step // 2 % 2 :: 2].flatten(1, 2)

    def _logits(self, static: Tensor, dynamic: Tensor, probes: Tensor) -> Tensor:
        return self.model(torch.cat([static, dynamic], 1) - self._centres(probes))

    def _centres(self, probes: Tensor) -> Tensor:
        """The mean scores. Those of the dynamic concepts follow their probes."""
        return torch.cat([self.static_centres, (probes.flatten(0, 1) * self.usual_match).sum(1)])

    @torch.no_grad()
    def _read(self, pictures: FeatureSet) -> tuple[Tensor, Tensor]:
        """The static concepts' scores, and the regions' features in which others are learnt."""
        layout, device = self.problem.layout, self.problem.device
        size = batch_size(pictures, max(len(self.static), layout.width), device)
        scores = torch.empty(len(pictures), len(self.static), device=device)
        learnt = torch.empty(len(pictures), *self._shape, device=device)
        for start in range(0, len(pictures), size):
            some = slice(start, start + size)
            regions = self.problem.regions(pictures.take(some))
            scores[some], learnt[some] = (
                self.model.static(regions),
                layout.to_learn_from(regions),
            )
        return scores, learnt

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
        size = PICTURES_AT_ONCE if problem.layout.has_places else ROWS_AT_ONCE
        for step, batch in enumerate(some.batches(size)):
            static, regions = self._read(batch)
            regions = self._some_places(regions, step)
            dynamic, places = best_match(regions, probes)
            own = shares[step * size :][: len(batch), None].expand_as(places)
            usual += weighted_matches(regions, places, own)
            scores.append(torch.cat([static, dynamic], 1))
        every = torch.cat(scores)
        centres = shares @ every
        # Without centring, the head learns many times more slowly.
        is_centred = not recipe.is_as_published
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
        noise = np.where(is_name, recipe.name_noise, recipe.noise)
        self.noise_by_concept = nn.Buffer(tensor(noise))
        model.signs = signs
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
            "name probes",
            lambda: problem.layout.probes_of(problem.data.class_vectors).to(problem.device),
        )
        return (labels != NO_CLASS) * losses.discriminability(
            F.normalize(matched.float()),
            own,
            losses.sample_class_concepts(dynamic, noise),
            names[:, problem.layout.learnt],
            alpha=self.recipe.alpha,
            beta=problem.config.beta,
            margin=self.recipe.margin,
        )

    def _measure_penalty(self, step: int) -> None:
        """The slope of orthogonality and alignment, which are taken in the space of text."""
        config = self.problem.config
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
        penalty = config.orthogonality * overlap
        if config.alignment:
            penalty = penalty + config.alignment * losses.alignment(meanings, targets)
        self.penalty_slope.data = torch.autograd.grad(penalty, dynamic)[0]

    @cached_property
    def _in_text(self) -> tuple[Tensor, Tensor, Tensor]:
        """The map from learnt features to the space of text, the static bank, and the targets.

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


def _map_to_text(problem: Problem) -> Tensor:
    """The least-squares map from a region's first half to its second."""
    rows = problem.regions(problem.sample.sample(PICTURES_AT_ONCE)).flatten(0, 1)
    looks, meanings = rows.chunk(2, 1)
    products = looks.T @ looks
    ridge = (0.1 * products.diagonal().mean() + 1e-9) * torch.eye(len(products)).to(products)
    return torch.linalg.solve(products + ridge, looks.T @ meanings)


def _importance(labels: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1, under which each class counts alike."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / len(counts) / counts[classes]


def _lots(problem: Problem, number: int, shape: tuple[int, int]) -> Tensor:
    """Seeded, so that all processes, and a resumed run, draw the same noise."""
    rng = np.random.default_rng([problem.config.seed, 1, number])
    return torch.from_numpy(rng.standard_normal(shape, np.float32))
