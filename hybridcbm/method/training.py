"""Learning the dynamic bank and the head, by the paper's Equation 1:

    minimise  classification(head(static scores, dynamic scores), labels) + head penalty
              + discriminability + orthogonality + alignment

`Objective.forward` adds these up, with the model of `model.py` and the terms of `losses.py`. A
`Recipe` holds what the `paper` and `fast` solvers set differently. The `fast` one has a sparse
head, and adds noise, a yes-or-no loss for each class, and a pull towards each concept's start.
docs/method.md says why.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.utils import compute_sample_weight
from torch import Tensor, nn

from hybridcbm.config import PAPER_BACKBONE, PAPER_BACKBONES, Config
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.method import losses
from hybridcbm.method.bank import Concept, ConceptBank, concatenate_banks, concept_id, with_levels
from hybridcbm.method.boxes import GRID
from hybridcbm.method.decisions import UNKNOWN
from hybridcbm.method.discovery import barred_directions, merge_twins
from hybridcbm.method.lessons import answers_about, scores_for, was_learnt
from hybridcbm.method.model import Bottleneck, Fit, Head, batch_size, best_match
from hybridcbm.method.pictures import NO_CLASS, FeatureSet
from hybridcbm.method.problem import Problem, means_by_class
from hybridcbm.method.selection import name_skill
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.training_loop import Run, Task, train


def train_fit(problem: Problem, static: ConceptBank, start: Tensor, runtime: Runtime) -> Fit:
    """The fit that is learnt from `start`, beside the `static` concepts, which are held still."""
    objective = Objective(problem, static, start).to(problem.device)
    key, recipe = hashlib.sha256(repr((problem.config, static.ids)).encode()), objective.recipe
    for array in (problem.train.ids, problem.train.labels, problem.held_out.ids, start.numpy()):
        key.update(array.tobytes())
    run = Run(
        len(recipe.rows), recipe.batch_size, recipe.epochs, problem.config.seed, key.hexdigest()
    )
    train(objective, run, runtime)
    return runtime.processes.on_main(objective.fit)._replace(layout=problem.layout)


@dataclass(frozen=True)
class Recipe:
    """How one fit learns. An epoch has these `rows` of the pictures, each of this `importance`.

    A dense head sees the scores times `scale`. `noise` is added to a sparse one's, in standard
    deviations, and `name_noise` to those of the classes' names. `hold` pulls a dynamic concept
    towards where it started. `one_against_rest` weighs a second classification loss, on the same
    logits. `discriminability` multiplies the weight that `Config` gives to that loss.
    """

    rows: np.ndarray
    importance: np.ndarray
    batch_size: int
    epochs: int
    concept_rate: float
    head_rate: float
    scale: float = 0
    noise: float = 0
    name_noise: float = 0
    hold: float = 0
    one_against_rest: float = 0
    discriminability: float = 1
    head_penalty: float = 0
    alpha: float = 0
    margin: float = 0
    patience: int | None = None


def fast_recipe(problem: Problem) -> Recipe:
    """The default: a short run from good proposals, under noise, that no validation split stops.

    Concepts fit the pictures that they were found in far better than they will fit new ones. The
    noise makes a class rest on several of them. The best of many regions matches by chance more
    often than one does, so it gets more. There a name gets most, so that parts lead.
    """
    labels, has_places = problem.train.labels, problem.layout.has_places
    # The pictures of small classes are repeated, so that most batches have some.
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.repeat(range(len(labels)), np.sqrt(counts.max() / counts).astype(int)[classes])
    size = min(max(2 * problem.class_count, 128), 1024)
    steps = math.ceil(len(rows) / size)
    # A pass over regions is dear, and a large set's first has all the steps that it needs.
    least_epochs = min(3, math.ceil(120 / steps)) if has_places else 3
    # With several classes a picture, each must pass its own threshold, and not only a rival.
    calm = 2 / 3 if problem.data.is_multi_label else 1
    return Recipe(
        rows=rows,
        importance=compute_sample_weight("balanced", labels[rows]),
        batch_size=size,
        epochs=max(least_epochs, math.ceil(60 / steps)),
        concept_rate=0.56 / problem.layout.learnt.stop,
        head_rate=0.04,
        noise=calm * (1.8 if has_places else 1.2),
        name_noise=calm * (2.35 if has_places else 0.7),
        hold=0.05,
        one_against_rest=2,
        discriminability=0.3,
    )


def paper_recipe(problem: Problem) -> Recipe:
    """The paper's settings, with a quicker schedule unless they are wanted `as_published`."""
    config, data, count = problem.config, problem.data, len(problem.train)
    names, is_papers = unit(data.class_vectors), data.space.encoder in PAPER_BACKBONES
    margin = 0.85
    if data.candidates and not is_papers:  # As near to a name as its nearest candidates get.
        margin = float(np.median((names @ unit(data.candidates.vectors).T).max(1)))
    # RN50's embeddings are so short that at the paper's scale the head's penalty stifles the fit.
    spread = (tensor(problem.sample.vectors) @ tensor(names).T).std(0, correction=0).mean()
    usual = 0.05 / max(float(spread), 1e-9)
    is_fixed = data.space.encoder == PAPER_BACKBONE or (config.as_published and is_papers)
    scale = config.score_scale or (0.1 if is_fixed else usual)
    concept_rate, head_rate, patience = config.concept_lr, config.head_lr, None
    # Adam moves a weight by at most its rate a step, so the published rates need over 100,000
    # steps. A rate that the user changed is taken as it is.
    if not config.as_published:
        concept_rate *= 5 if concept_rate == Config().concept_lr else 1
        head_rate *= 1000 * usual / scale if head_rate == Config().head_lr else 1
        patience = max(400, 8 * math.ceil(count / config.batch_size))
    return Recipe(
        rows=np.arange(count),
        importance=np.ones(count),
        batch_size=config.batch_size,
        epochs=config.epochs,
        concept_rate=concept_rate,
        head_rate=head_rate,
        scale=scale,
        head_penalty=0.001,
        alpha=config.alpha,
        margin=margin if config.margin is None else config.margin,
        patience=patience,
    )


class Objective(Task):
    """The loss of a `Bottleneck` on one problem's pictures."""

    stage = "Learning concepts and weights"
    advice_on_nan = "Lower concept_lr, head_lr, score_scale or the loss weights."

    def __init__(self, problem: Problem, static: ConceptBank, start: Tensor) -> None:
        super().__init__()
        layout, self.problem, self.static = problem.layout, problem, static
        self.is_sparse = problem.config.solver == "fast"
        self.recipe = (fast_recipe if self.is_sparse else paper_recipe)(problem)
        is_as_published = problem.config.as_published and not self.is_sparse
        self.patience = self.recipe.patience
        self.steps_between_checks = 1 if is_as_published else 20
        self.model = Bottleneck(static, start, barred_directions(problem)).to(problem.device)
        self.start = nn.Buffer(self.model.dynamic_probes().detach())
        self.has_start = start.any(2).flatten().numpy()
        self.is_in_use = np.append(np.ones(len(static), bool), self.has_start)
        self.names = nn.Buffer(layout.probes_of(problem.data.class_vectors)[:, layout.learnt])
        self.noise = nn.Buffer(self._draw(0, (4093, problem.class_count)))
        # A parameter, so that it is saved with the others for a run that resumes.
        self.penalty_slope = nn.Parameter(torch.zeros_like(start), requires_grad=False)

        # A small set's scores and regions are worked out once. A large one's are read by the batch.
        values = max(part.numel() for part in self._read(problem.train.take(slice(1))))
        self.cached = self._read(problem.train) if values * len(problem.train) <= 5e7 else None
        if self.is_sparse:
            self._start_sparse_head(self._centre_scores())
            return
        self.model.scale.div_(self.recipe.scale)
        if not is_as_published:  # Without centring, the head learns many times more slowly.
            self._centre_scores()

    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        """A batch's loss, which has the gradient of Equation 1.

        Orthogonality and alignment enter by their stored gradient, so its value differs.
        """
        model, recipe, pictures = self.model, self.recipe, self.recipe.rows[rows]
        static, regions = self._batch(pictures, step)
        labels = torch.tensor(self.problem.train.labels[pictures], device=regions.device).long()
        logits, places = model(static, regions)
        if recipe.noise:  # Independent noise on each score adds up to this much on a class's logit.
            # The picture and the step pick a row of fixed noise, so that all processes agree.
            draws = self.noise[(pictures * 7919 + step * 104729) % len(self.noise)]
            variance = (model.weights * self.noise_by_concept).square().sum(1)
            logits = logits + draws * (variance + 1e-12).sqrt()

        errors = self._classification(logits, labels, pictures)
        penalty = recipe.head_penalty * losses.head_penalty(model.weights)
        if model.dynamic.numel():
            with torch.autocast(regions.device.type, enabled=False):  # Sinkhorn needs float32.
                errors = errors + self._discriminability(regions, places, labels, step)
                if step % self.steps_between_checks == 0:
                    self.penalty_slope.data = self._regularisers_gradient(step)
            straying = (model.dynamic_probes() - self.start).square().sum(1).mean()
            penalty = penalty + (model.dynamic * self.penalty_slope).sum() + recipe.hold * straying
        return (errors * tensor(recipe.importance[rows], errors)).mean() + penalty

    def _classification(self, logits: Tensor, labels: Tensor, rows: np.ndarray) -> Tensor:
        """For each picture: the loss of choosing among the classes, and of yes or no to each."""
        truth = tensor(self.problem.train.take(rows).truth(logits.shape[1]), logits)
        yes_or_no = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        if self.problem.data.is_multi_label:
            return yes_or_no.sum(1)
        choice = F.cross_entropy(logits, labels, reduction="none", ignore_index=NO_CLASS)
        return choice + self.recipe.one_against_rest * yes_or_no.mean(1)

    def _discriminability(
        self, regions: Tensor, places: Tensor, labels: Tensor, step: int
    ) -> Tensor:
        """Each picture's discriminability loss, at the places that its class's concepts match."""
        config, recipe, dynamic = self.problem.config, self.recipe, self.model.dynamic
        own = labels.clamp(min=0)
        own_places = places.unflatten(1, dynamic.shape[:2])[torch.arange(len(own)), own]
        matched = regions.take_along_dim(own_places[..., None], 1).mean(1).float()
        if self.is_sparse:
            matched = matched - self.model.usual_match.mean(0)
        noise = self._draw(step + 1, self.names.shape).to(dynamic.device)
        errors = losses.discriminability(
            F.normalize(matched),
            own,
            losses.sample_class_concepts(dynamic, noise),
            self.names,
            alpha=recipe.alpha,
            beta=config.beta,
            margin=recipe.margin,
        )
        return config.discriminability * recipe.discriminability * errors * (labels != NO_CLASS)

    def _regularisers_gradient(self, step: int) -> Tensor:
        """The gradient of orthogonality and alignment. It is dear, so several steps use it."""
        config, dynamic = self.problem.config, self.model.dynamic.detach().requires_grad_()
        meanings, phrases = dynamic.flatten(0, 1)[self.has_start], self._phrases
        if self.is_sparse:  # Among many classes, a share of each bank stands for it at each step.
            every = math.ceil(max(len(meanings), len(phrases), 1) / 512)
            share = slice(step // self.steps_between_checks % every, None, every)
            meanings, phrases = F.normalize(meanings[share] @ self._to_text), phrases[share]
        overlap = losses.orthogonality_within(dynamic)
        if self.static.name_vectors.any():
            overlap = overlap + losses.orthogonality_between(meanings, phrases)
        penalty = config.orthogonality * overlap
        if config.alignment:
            penalty = penalty + config.alignment * losses.alignment(meanings, phrases)
        return torch.autograd.grad(penalty, dynamic)[0]

    @cached_property
    def _phrases(self) -> Tensor:
        """What the dynamic concepts are aligned with: the static ones, or else the candidates."""
        layout, names = self.problem.layout, self.static.name_vectors
        names = names[names.any(1)] if names.any() else self.problem.data.candidates.vectors
        if not self.is_sparse:  # As in the authors' code, a phrase is taken at its own length.
            return tensor(names, self.start)
        return F.normalize(layout.probes_of(names)[:, -layout.learnt.stop :]).to(layout.device)

    @cached_property
    def _to_text(self) -> Tensor:
        """The least-squares map from the features in which concepts are learnt to those of text."""
        problem = self.problem
        identity = torch.eye(problem.layout.learnt.stop).to(problem.device)
        if not problem.layout.has_places:
            return identity
        patches, blocks = problem.regions(problem.sample.sample(32)).flatten(0, 1).chunk(2, 1)
        products = patches.T @ patches
        ridge = 0.1 * products.diagonal().mean() + 1e-9
        return torch.linalg.solve(products + ridge * identity, patches.T @ blocks)

    def optimizer(self) -> torch.optim.Optimizer:
        # Adam keeps no state across parameters, so two groups are the paper's two optimisers.
        concepts = {"params": [self.model.dynamic], "lr": self.recipe.concept_rate}
        head = {"params": [self.model.weights, self.model.bias], "lr": self.recipe.head_rate}
        return torch.optim.Adam([concepts, head], fused=True)

    @torch.no_grad()
    def after_step(self) -> None:
        weights, bias = self.model.weights, self.model.bias
        if self.is_sparse:
            weights.masked_fill_(weights * self.signs <= 0, 0)
            # Where classes compete, one bias serves them all, so that it favours none.
            if not self.problem.data.is_multi_label:
                bias.fill_(bias.mean())

    def validate(self) -> float:
        val = self.problem.data.splits["val"]
        if self.is_sparse or not val:
            return math.nan
        logits, labels = self.model(*self._read(val))[0].cpu(), torch.tensor(val.labels).long()
        # On a small split the accuracy ties for thousands of epochs. The lower loss then wins.
        right = int((logits.argmax(1) == labels).sum())
        return right + 0.5 / (1 + float(F.cross_entropy(logits, labels)))

    @torch.no_grad()
    def fit(self) -> Fit:
        """What was learnt, with weights that act on the scores as they are."""
        problem, model, sample = self.problem, self.model, self.problem.sample
        bank, weights = self._bank(), (model.weights / model.scale).cpu().numpy()
        if self.is_sparse:
            if (is_name := bank.where(lambda concept: concept.is_class_name)).any():
                # One scale serves all the names, since a few pictures would measure each badly.
                extra = (self.signs[:, is_name] > 0) / model.scale[is_name].mean()
                weights[:, is_name] += _extra_weight_of_names(problem) * extra.cpu().numpy()
            in_use = np.flatnonzero(self.is_in_use)
            bank, weights = merge_twins(problem, bank.take(in_use), weights[:, in_use])
        scores = problem.scores(bank, sample)
        if self.is_sparse:  # Calibration gives the bias.
            means = means_by_class(scores, sample.labels).mean(0)
            bias = np.zeros_like(weights[:, 0])
        else:
            means = scores.mean(0)
            shift = means - model.score_means(model.dynamic_probes()).cpu().numpy()
            bias = model.bias.cpu().numpy() + weights @ shift
        head = Head(weights, bias, means)
        return Fit(with_levels(bank, scores, sample.labels), head, problem.layout)

    def _bank(self) -> ConceptBank:
        """The concepts as they now are. The dynamic ones get their meanings when they are named."""
        layout, learnt = self.problem.layout, self.model.dynamic_probes().detach().cpu()
        probes = F.pad(learnt, (0, layout.width - learnt.shape[1])).numpy()
        # Each id depends on those before it, so it is never that of one the user kept.
        id, entries = concept_id("static", str(self.static.ids)), []
        for index, probe in enumerate(probes):
            id = concept_id("learned", id + probe.tobytes().hex())
            label = index // self.problem.config.dynamic_per_class
            entries.append(Concept("", (label,), "unnamed", id=id, reach=layout.reach))
        blank = np.zeros((len(probes), self.problem.data.space.width), np.float16)
        return concatenate_banks(
            [self.static, ConceptBank(tuple(entries), unit(blank), blank, probes)]
        )

    @torch.no_grad()
    def _read(self, pictures: FeatureSet) -> tuple[Tensor, Tensor]:
        """The static concepts' scores, and the regions' features in which others are learnt."""
        layout, scores, features = self.problem.layout, [], []
        size = batch_size(pictures, max(len(self.static), layout.width), layout.device)
        for regions in map(self.problem.regions, pictures.batches(size)):
            scores.append(self.model.static(regions))
            features.append(layout.to_learn_from(regions).contiguous())
        return torch.cat(scores), torch.cat(features)

    def _batch(self, rows: np.ndarray, step: int) -> tuple[Tensor, Tensor]:
        """What `_read` gives of these training pictures, as this step sees it."""
        train, decisions = self.problem.train, self.problem.decisions
        static, regions = (
            [own[rows] for own in self.cached] if self.cached else self._read(train.take(rows))
        )
        if decisions.lessons:  # In half of the steps, answers replace scores as a correction will.
            answers = answers_about(self.static, train.ids[rows], decisions)
            is_replaced = (answers != UNKNOWN) & ((rows + step) % 2 == 0)[:, None]
            answered = tensor(scores_for(answers, self.static), static)
            static = answered.where(tensor(is_replaced, static).bool(), static)
        return static, self._some_places(regions, step)

    def _some_places(self, regions: Tensor, step: int) -> Tensor:
        """Every other row and column. Their best stands for the mean of a picture's best four."""
        side = math.isqrt(regions.shape[1])
        if side < GRID // 2 or self.problem.layout.is_tiled:
            return regions
        grid = regions.unflatten(1, (side, side))
        return grid[:, step % 2 :: 2, step // 2 % 2 :: 2].flatten(1, 2)

    @torch.enable_grad()
    def _centre_scores(self) -> Tensor:
        """The sample's centred scores. The model keeps the means, in which classes count alike."""
        sample, probes, scores = self.problem.sample, self.start.clone().requires_grad_(), []
        shares = tensor(compute_sample_weight("balanced", sample.labels), probes) / len(sample)
        size = 32 if self.problem.layout.has_places else 8192
        for step, share in enumerate(shares.split(size)):
            static, regions = self._read(sample.take(slice(step * size, (step + 1) * size)))
            dynamic = best_match(self._some_places(regions, step), probes)[0]
            self.model.static_means.add_(share @ static)
            # A score's gradient is the region that gave it.
            self.model.usual_match.add_(torch.autograd.grad((share @ dynamic).sum(), probes)[0])
            scores.append(torch.cat([static, dynamic.detach()], 1))
        return torch.cat(scores) - self.model.score_means(self.start)

    @torch.no_grad()
    def _start_sparse_head(self, scores: Tensor) -> None:
        """Standardise the sample's centred scores, and set the head's signs and first weights."""
        model, bank, labels = self.model, self._bank(), self.problem.sample.labels
        spread = tensor(means_by_class(scores.square().cpu().numpy(), labels).mean(0)).sqrt()
        model.scale.copy_(spread.clamp(min=max(1e-3 * float(spread.max()), 1e-9)))
        lifts = means_by_class((scores / model.scale).cpu().numpy(), labels)
        signs = allowed_signs(self.problem, bank, self.is_in_use, lifts)
        self.signs = nn.Buffer(tensor(signs))
        is_name = bank.where(lambda concept: concept.is_class_name)
        noise = np.where(is_name, self.recipe.name_noise, self.recipe.noise)
        self.noise_by_concept = nn.Buffer(tensor(noise))
        # A weight starts low enough for a few steps to take it to zero, if its concept is false.
        model.weights.copy_(tensor((signs > 0) * np.where(bank.is_dynamic, 0.5, 0.25)))
        model.bias.fill_(-1)

    def _draw(self, number: int, shape: tuple[int, ...]) -> Tensor:
        """Normal noise. It is seeded, so that all processes, and a resumed run, draw the same."""
        rng = np.random.default_rng([self.problem.config.seed, 1, number])
        return tensor(rng.standard_normal(shape, np.float32))


def allowed_signs(
    problem: Problem, bank: ConceptBank, is_in_use: np.ndarray, lifts: np.ndarray
) -> np.ndarray:
    """Classes by concepts: the sign that a weight may have, or 0. A class has at most `nec`.

    `lifts` are the classes' mean standardised scores. A class's own concepts count for it, and what
    the user taught may count either way. Its neighbours' concepts count against it only where no
    learned concept can tell look-alikes apart, for nobody can see an absence.
    """
    owners, nec = bank.owners(problem.class_count) & is_in_use, problem.config.nec
    is_dynamic, is_name = bank.is_dynamic, bank.where(lambda concept: concept.is_class_name)
    is_edited, is_taught = bank.where(lambda concept: concept.edit), bank.where(was_learnt)
    signs = np.zeros_like(lifts)
    for label, (own, lift) in enumerate(zip(owners, lifts, strict=True)):
        # The two kinds take turns, so that a short head has both. The name leads the static ones.
        static = _ranked(own & is_name, lift) + _ranked(own & ~is_dynamic & ~is_name, lift)
        turns = chain(
            _ranked(own & is_edited, lift), *zip_longest(_ranked(own & is_dynamic, lift), static)
        )
        in_favour = {index: 1 for index in turns if index is not None}
        taught = _ranked(is_taught, abs(lift))[: max(nec - len(in_favour), nec // 3)]
        wanted = {index: np.sign(lift[index]) for index in taught} | in_favour
        if problem.config.grounded or not is_dynamic.any():
            theirs = owners[problem.neighbours[label]].any(0) & ~own
            wanted |= dict.fromkeys(_ranked(theirs, lift), -1)
        signs[label, list(wanted)[:nec]] = list(wanted.values())[:nec]
    return signs


def _ranked(is_marked: np.ndarray, merits: np.ndarray) -> list[int]:
    return sorted(np.flatnonzero(is_marked).tolist(), key=lambda index: -merits[index])


def _extra_weight_of_names(problem: Problem) -> float:
    """More weight for each class's name, if classes have few pictures and names sort them well.

    Those few pictures cannot show that their own parts will mislead, so no loss would give it. It
    is up to 20 with no picture, and half of that with four a class.
    """
    pictures_a_class = len(problem.data.splits["train"]) / problem.class_count
    return 20 * name_skill(problem) ** 3 / (1 + (pictures_a_class / 4) ** 3)
