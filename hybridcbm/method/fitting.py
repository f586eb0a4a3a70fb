"""The method from end to end: from embedded pictures and phrases to a named, calibrated model."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import tensor, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.bank import ConceptBank, Origin, concatenate_banks
from hybridcbm.method.calibration import calibrate, fit_scope, least_evidence, with_review_threshold
from hybridcbm.method.data import ENOUGH_HELD_OUT, SPLIT_NAMES, TrainingData, digest_of_data
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.discovery import learned_by_class, starting_bank
from hybridcbm.method.lessons import taught_bank
from hybridcbm.method.model import Fit, Head
from hybridcbm.method.naming import ground, name_concepts, written_names
from hybridcbm.method.problem import FOLDS, Problem
from hybridcbm.method.regions import Layout
from hybridcbm.method.selection import name_concept, phrase_concept, picked_phrases, static_bank
from hybridcbm.method.trained import Fold, Model, compact, in_every_fit, static_first
from hybridcbm.method.training import train_fit
from hybridcbm.runtime.cache import Memo
from hybridcbm.runtime.files import example_photos
from hybridcbm.runtime.processes import Runtime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitter:
    """Fits models. `load_embedder` is called only when something has to be embedded.

    The `memo` lets a later fit of the same data do only the work that its settings change.
    """

    translator: Translator | None = None
    runtime: Runtime = field(default_factory=Runtime)
    load_embedder: Callable[[], Embedder] | None = None
    memo: Memo = field(default_factory=lambda: Memo(1))

    def fit(
        self,
        data: TrainingData,
        config: Config,
        decisions: Decisions | None = None,
        check_names: bool = False,
        cross_validate: bool = True,
    ) -> Model:
        """A model with chosen phrases, learned concepts, a head, and a name for all that it learnt.

        Unless enough pictures are held out, each fold is fitted too, to measure the model by. With
        `check_names`, the translator's decoder writes names, which need the encoder.
        """
        warn_of_pictures_left_behind(data)
        data, decisions = replace(data, left_behind=None), decisions or Decisions()
        whole = self._problem(data, config, decisions)
        _require_usable(data)
        held_out = data.splits["test"] or data.validation(config.shots, config.seed)
        folds = whole.folds(len(held_out) >= ENOUGH_HELD_OUT) if cross_validate else []

        fit, *fold_fits = self.solved([whole, *folds])
        scope = fit_scope(whole.data.splits["train"], data, decisions.ignored("whole"))
        model = Model(
            data, config, *static_first(fit), None, scope, data.is_normalised, decisions=decisions
        )
        model = self._with_names(model, check_names)
        fold_fits = [_with_ids_of(model.bank, fold) for fold in fold_fits]
        held_out_ids = [fold.left_out.ids for fold in folds if fold.left_out]
        model = _with_thresholds(model, held_out_ids, fold_fits)
        return self.ground(model) if config.grounded else model

    def solved(self, problems: Sequence[Problem]) -> list[Fit]:
        """A fit for each problem, whose learned concepts have no names yet."""

        def banks(problem: Problem) -> tuple[ConceptBank, Tensor]:
            static = concatenate_banks(
                [static_bank(problem), taught_bank(problem), *_kept_banks(problem)]
            )
            if len(static) + problem.config.dynamic_per_class == 0 and problem.left_out is None:
                raise HybridCBMError("There are no candidate phrases to choose concepts from.")
            return static, starting_bank(problem)

        return self._train(problems, banks)

    def retrain(self, model: Model, config: Config, check_names: bool = False) -> Model:
        """A model fitted afresh to the stored pictures, under the user's decisions."""
        new = self.fit(model.data, config, model.decisions, check_names)
        return replace(new, measured=model.measured)

    def rename(self, model: Model, check_names: bool = False) -> Model:
        """The model with its learned concepts named anew. It predicts the same."""
        if model.translator != self._source:
            model = replace(model, data=model.data.without_proposals())
        return self._with_names(model, check_names)

    def refit_head(self, model: Model) -> Model:
        """The model with new weights for its concepts as they are."""
        model = self.editable(model)
        return self._with_new_heads(model, [model.bank, *(fold.fit.bank for fold in model.folds)])

    def ground(self, model: Model) -> Model:
        """The model with every dynamic concept replaced by its name, and with a new head."""
        model = self.editable(replace(model, config=replace(model.config, grounded=True)))
        whole, *problems = self.problems(model)
        banks = [ground(whole, model.bank, model.bank)]
        for problem, (_, fit) in zip(problems, model.folds, strict=True):
            # A fold names its concepts itself: the model's names were chosen on its pictures too.
            blank = np.zeros((len(fit.bank), model.data.space.width), np.float32)
            bank = self._name(problem, replace(fit.bank, vectors=blank, name_vectors=blank))
            banks.append(ground(problem, bank, model.bank))
        return self._with_new_heads(model, banks)

    def editable(self, model: Model) -> Model:
        """The model on today's regions, where concepts can be added. It needs a new head then.

        One of an earlier format loses the concepts that today's regions cannot score.
        """
        layout = self.problem(model).layout

        def in_layout(fit: Fit) -> Fit:
            bank = replace(fit.bank, probes=fit.bank.probes[:, : layout.width])
            return Fit(bank, fit.head, layout).take(np.flatnonzero(bank.probes.any(1)))

        return in_every_fit(model, in_layout)

    def problem(self, model: Model) -> Problem:
        return self._problem(model.data, model.config, model.decisions)

    def problems(self, model: Model) -> list[Problem]:
        """The model's own, and then those of its folds."""
        whole = self.problem(model)
        return [whole, *(whole.without(fold.held_out) for fold in model.folds)]

    @cached_property
    def embedder(self) -> Embedder:
        assert self.load_embedder, "This step needs the encoder."
        return self.load_embedder()

    @property
    def _source(self) -> str | None:
        return self.translator._source if self.translator else None

    def _problem(self, data: TrainingData, config: Config, decisions: Decisions) -> Problem:
        data.require_pictures("fitting needs them")
        if config.solver == "paper":
            data.require_one_class_each("The paper's solver")
        for name, value in {"multi_label": data.is_multi_label, "tiles": data.tiles}.items():
            if getattr(config, name) not in (None, value):
                raise HybridCBMError(
                    f"This model's pictures were read with {name}={value}. For another value, "
                    "train a new model from the pictures."
                )
        # Problems that agree in all of this have the same pictures, and share their slow steps.
        key = (
            digest_of_data(data.without_proposals()),
            (config.shots, config.seed, config.solver, data.layout(config).name),
            tuple(repair.id for repair in decisions.repairs),
            self.runtime.device,
        )
        seen = data.for_fitting(config.shots, config.seed)
        return Problem(seen, config, self.runtime.device, decisions, self.memo.get(key, dict))

    def _train(
        self, problems: Sequence[Problem], banks: Callable[[Problem], tuple[ConceptBank, Tensor]]
    ) -> list[Fit]:
        """A fit for each problem, from the static bank and the start that `banks` gives it."""
        fits, on_main = list[Fit](), self.runtime.processes.on_main

        def progress(stage: str, done: int, total: int) -> None:
            self.runtime.progress(stage, len(fits) * total + done, len(problems) * total)

        for problem in map(_with_pictures_to_stop_by, problems):
            # Chosen once: rounding that differs between processes must not give them other banks.
            static, start = on_main(partial(banks, problem))
            # Only the model's own fit is saved for resuming.
            folder = self.runtime.resume_dir if start.numel() and not fits else None
            runtime = replace(self.runtime, progress=progress, resume_dir=folder)
            fits.append(train_fit(problem, static, start, runtime))
        return (
            fits if problem.config.solver == "paper" else on_main(lambda: calibrate(problems, fits))
        )

    def _with_new_heads(self, model: Model, banks: Sequence[ConceptBank]) -> Model:
        waiting = iter(banks)
        nothing = torch.zeros(len(model.head.bias), 0, model.layout.learnt.stop)
        fit, *fold_fits = self._train(self.problems(model), lambda _: (next(waiting), nothing))
        model = replace(model, bank=fit.bank, head=fit.head)
        return _with_thresholds(model, [fold.held_out for fold in model.folds], fold_fits)

    def _with_names(self, model: Model, check_names: bool) -> Model:
        problem, probes = self.problem(model), model.bank.probes
        bank = self._name(problem, replace(model.bank, probes=probes[:, : problem.layout.width]))
        if check_names and self.translator and learned_by_class(bank):
            proposals = written_names(bank, self.translator, self.embedder)
            model = replace(model, data=replace(model.data, proposals=proposals))
            bank = self._name(self.problem(model), bank, "checked")
        return replace(model, bank=replace(bank, probes=probes), translator=self._source)

    def _name(
        self, problem: Problem, bank: ConceptBank, origin: Origin = "provisional"
    ) -> ConceptBank:
        return self.runtime.processes.on_main(
            lambda: name_concepts(problem, bank, self.translator, origin)
        )


def warn_of_pictures_left_behind(data: TrainingData) -> None:
    if data.left_behind is not None:
        log.warning(
            "This model carries only %d of its training pictures, so the new one will not learn "
            "from the other %d. To use them all, train from the pictures' own folder.",
            len(data.splits["train"]),
            len(data.left_behind),
        )


def _require_usable(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        for row in np.flatnonzero(~np.isfinite(pictures.vectors).all(1)):
            name = SPLIT_NAMES[split]
            raise HybridCBMError(f"The embedding of {name} picture {row} holds NaN or infinity.")
    sample = data.splits["train"].sample(10_000).vectors
    if (sample == sample[0]).all():
        raise HybridCBMError("All training pictures have one embedding: nothing to learn from.")


def _with_pictures_to_stop_by(problem: Problem) -> Problem:
    """The problem, with some pictures set aside if the paper's solver has none to validate on."""
    train = problem.data.splits["train"]
    if problem.config.solver != "paper" or problem.data.splits["val"]:
        return problem
    is_aside = train.folds(FOLDS + 1, problem.config.seed) == 0
    data = problem.data.with_splits(train=train.take(~is_aside), val=train.take(is_aside))
    return replace(problem, data=data, shared={})


def _kept_banks(problem: Problem) -> Iterator[ConceptBank]:
    """Each concept that the user added or renamed, unless this fit must do without it."""
    for kept in problem.kept:
        concept, bank = kept.concept, kept.bank(problem.data.class_ids)
        if not bank[0].classes:
            cause = "its class is gone"
        elif concept.is_dynamic and not problem.config.dynamic_per_class:
            cause = "this ratio leaves no dynamic concept"
        elif concept.is_phrase or (len(kept.probe) == problem.layout.width and kept.probe.any()):
            probes = (
                problem.layout.probes_of(bank.vectors) if concept.is_phrase else tensor(bank.probes)
            )
            yield replace(bank, probes=problem.blind(probes).numpy())
            continue
        else:
            cause = "it was learnt on other regions than this model has"
        if problem.left_out is None:
            message = "Your concept %r is left out of this fit, since %s. It returns when it can."
            log.warning(message, concept.text, cause)


def _with_ids_of(bank: ConceptBank, fold: Fit) -> Fit:
    """The fold, with each concept under the id of the one in `bank` that is most like it.

    An edit to that concept then reaches the fold too, so the fold measures the edited model.
    """
    entries, known, unmatched = list(fold.bank.entries), set(bank.ids), defaultdict(list)
    for index, concept in enumerate(entries):
        if concept.classes and concept.id not in known:
            unmatched[concept.classes[0], concept.is_dynamic].append(index)
    owners, kinds = bank.owners(len(fold.head.bias)), bank.is_dynamic
    is_unmatched = ~np.isin(bank.ids, fold.bank.ids)
    for (label, is_dynamic), theirs in unmatched.items():
        of_kind = owners[label] & (kinds == is_dynamic)
        # Partners are of its kind and still free. Failing those, any of the class's will do.
        choices = filter(np.any, (of_kind & is_unmatched, of_kind))
        if len(ours := np.flatnonzero(next(choices, owners[label]))):
            likeness = unit(fold.bank.probes[theirs]) @ unit(bank.probes[ours]).T
            # They are paired off as far as they go, and any left over share a partner.
            partners = likeness.argmax(1)
            np.put(partners, *linear_sum_assignment(likeness, maximize=True))
            for index, partner in zip(theirs, ours[partners], strict=True):
                entries[index] = replace(entries[index], id=bank[partner].id)
    return fold._replace(bank=replace(fold.bank, entries=tuple(entries)))


def _with_thresholds(model: Model, held_out: Sequence[np.ndarray], fits: Sequence[Fit]) -> Model:
    """The model with these folds, and with the thresholds that their pictures decide."""
    model = replace(model, folds=tuple(map(Fold, held_out, map(compact, fits))))
    if model.scope and model.config.solver != "paper" and not model.data.is_multi_label:
        model = replace(model, scope=replace(model.scope, least_evidence=least_evidence(model)))
    return with_review_threshold(model)


def zero_shot_model(data: TrainingData, config: Config, embedder: Embedder) -> Model:
    """A model from class names alone: the encoder's zero-shot classifier, told in phrases.

    Every concept is static, since there are no pictures to learn a dynamic one from.
    """
    count, phrases = len(data.class_names), unit(data.candidates.vectors)
    likeness = unit(unit(data.class_vectors) - phrases.mean(0)) @ unit(phrases - phrases.mean(0)).T
    ranked = zip(np.argsort(-likeness), data.class_candidates, strict=True)
    picks = (rows[is_open[rows]][: config.per_class // 2] for rows, is_open in ranked)
    chosen = picked_phrases(data.candidates, picks)
    names = (name_concept(data, label) for label in range(count))
    entries = (*names, *map(phrase_concept, chosen.texts, chosen.classes))
    vectors = np.concatenate([data.class_vectors, chosen.vectors])
    bank = ConceptBank(entries, unit(vectors), vectors, unit(vectors))

    # The class's own name keeps most of the weight. Phrases alone are far less accurate.
    own = chosen.membership(count)
    shares = 0.3 * own / own.sum(1, keepdims=True).clip(min=1)
    weights = np.hstack([np.diag(1 - shares.sum(1)), shares], dtype=np.float32)
    # Any few photos give the embeddings' length, and a level that scores can be read against.
    photos = embedder.pictures(example_photos()).astype(np.float32)
    weights *= 100 / np.linalg.norm(photos, axis=1).mean()  # CLIP's scale of logits.
    means = np.median(photos @ bank.probes.T, 0)
    head = Head(weights, (weights - weights.mean(0)) @ means, means)
    layout = Layout(data.space.width, data.reference)
    return Model(data, replace(config, ratio=0), bank, head, layout, None)
