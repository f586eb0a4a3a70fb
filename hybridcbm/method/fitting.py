"""The method from end to end: from embedded pictures and phrases to a named, calibrated model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE, ROWS_AT_ONCE
from hybridcbm.config import Config
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.language import vocabulary
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.bank import ConceptBank, Origin, combined
from hybridcbm.method.calibration import calibrated_heads, least_evidence
from hybridcbm.method.data import SPLIT_NAMES, TrainingData, digest_of_data
from hybridcbm.method.decisions import Decisions, Kept
from hybridcbm.method.discovery import learned_by_class, starting_bank
from hybridcbm.method.folds import (
    compact,
    folds_of,
    in_every_fit,
    in_layout,
    standing_for,
    static_first,
    with_distinct_ids,
    with_pictures_to_stop_by,
)
from hybridcbm.method.grounding import grounded
from hybridcbm.method.held_out import reviewed
from hybridcbm.method.lessons import taught_bank
from hybridcbm.method.model import Fit
from hybridcbm.method.naming import named, written_names
from hybridcbm.method.problem import Problem
from hybridcbm.method.scope import fit_scope
from hybridcbm.method.selection import static_bank
from hybridcbm.method.trained import Fold, Model
from hybridcbm.method.training import trained
from hybridcbm.runtime.memo import Memo
from hybridcbm.runtime.processes import Runtime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitter:
    """`load_embedder` is called only when something has to be embedded.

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
        data = replace(data, left_behind=None)
        whole = self._problem(data, config, decisions or Decisions())
        whole.once("usable", lambda: _require_usable(data))
        _warn_of_what_is_left_out(whole)
        held_out = len(data.splits["test"]) or len(data.validation(config.shots, config.seed))
        problems = [whole, *(folds_of(whole, held_out) if cross_validate else ())]

        fit, *fold_fits = self.solved(problems)
        fit = static_first(with_distinct_ids(fit))
        ignored = whole.decisions.ignored("whole")
        scope = whole.once("scope", lambda: fit_scope(whole.data.splits["train"], data, ignored))
        model = Model(
            data, config, *fit, None, scope, data.is_normalised, decisions=whole.decisions
        )
        model = self._with_names(model, check_names)
        fold_fits = [standing_for(model.bank, each) for each in fold_fits]
        model = _with_fits(model, problems, [model.fit, *fold_fits])
        return self.ground(model) if config.grounded else model

    def solved(self, problems: Sequence[Problem]) -> list[Fit]:
        """A fit for each problem, whose learned concepts have no names yet."""

        def banks(problem: Problem) -> tuple[ConceptBank, Tensor]:
            static = combined([static_bank(problem), taught_bank(problem), _kept_bank(problem)])
            if len(static) + problem.config.dynamic_per_class == 0 and problem.left_out is None:
                raise HybridCBMError("There are no candidate phrases to choose concepts from.")
            return static, starting_bank(problem)

        return self._trained(problems, banks)

    def retrain(self, model: Model, config: Config, check_names: bool = False) -> Model:
        """A model fitted afresh to the stored pictures, under the user's decisions."""
        new = self.fit(model.data, config, model.decisions, check_names)
        return replace(new, measured=model.measured)

    def rename(self, model: Model, check_names: bool = False) -> Model:
        """The model with its learned concepts named anew. It predicts the same."""
        is_same = model.translator == (self.translator._source if self.translator else None)
        data = model.data if is_same else model.data.without_proposals()
        return self._with_names(replace(model, data=data), check_names)

    def refit_head(self, model: Model) -> Model:
        """The model with new weights for its concepts as they are."""
        model = self.editable(model)
        return self._with_new_heads(model, [model.bank, *(fold.fit.bank for fold in model.folds)])

    def ground(self, model: Model) -> Model:
        """The model with every dynamic concept replaced by its name, and with a new head."""
        model = self.editable(replace(model, config=replace(model.config, grounded=True)))
        own, *problems = self.problems(model)
        banks = [grounded(own, model.bank)]
        for problem, fold in zip(problems, model.folds, strict=True):
            # A fold names its concepts itself: the model's names were chosen on its pictures too.
            blank = np.zeros((len(fold.fit.bank), model.data.space.width), np.float32)
            bank = self._named(
                problem, replace(fold.fit.bank, vectors=blank, name_vectors=blank), False
            )
            banks.append(grounded(problem, bank, model.bank))
        return self._with_new_heads(model, banks)

    def editable(self, model: Model) -> Model:
        """The model on today's regions, where concepts can be added. It needs a new head then."""
        layout = self.problem(model).layout
        return in_every_fit(model, lambda fit: in_layout(fit, layout))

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

    def _problem(self, data: TrainingData, config: Config, decisions: Decisions) -> Problem:
        """Problems that agree in all of `key` share the work that no other setting changes."""
        data.require_pictures("fitting needs them")
        _require_as_it_was_read(data, config)
        key = (
            digest_of_data(data.without_proposals()),
            (config.shots, config.seed, config.solver, data.layout(config).name),
            tuple(repair.id for repair in decisions.repairs),
            self.runtime.device,
        )
        seen = data.for_fitting(config.shots, config.seed)
        return Problem(seen, config, self.runtime.device, decisions, self.memo.get(key, dict))

    def _trained(
        self, problems: Sequence[Problem], banks: Callable[[Problem], tuple[ConceptBank, Tensor]]
    ) -> list[Fit]:
        """A fit for each problem, from the static bank and the start that `banks` gives it."""
        problems, fits = list(map(with_pictures_to_stop_by, problems)), list[Fit]()
        on_main, is_paper = self.runtime.processes.on_main, problems[0].config.solver == "paper"

        def progress(stage: str, done: int, total: int) -> None:
            self.runtime.progress(stage, len(fits) * total + done, len(problems) * total)

        for problem in problems:
            # Chosen once: rounding that differs between processes must not give them other banks.
            static, start = on_main(partial(banks, problem))
            # Only the model's own fit is saved for resuming.
            folder = self.runtime.resume_dir if start.numel() and not fits else None
            runtime = replace(self.runtime, progress=progress, resume_dir=folder)
            fits.append(trained(problem, static, start, runtime))
        if is_paper:
            return fits
        heads = on_main(lambda: calibrated_heads(problems, fits))
        return [fit._replace(head=head) for fit, head in zip(fits, heads, strict=True)]

    def _with_new_heads(self, model: Model, banks: Sequence[ConceptBank]) -> Model:
        problems, waiting = self.problems(model), iter(banks)
        nothing = torch.zeros(len(model.data.class_names), 0, model.layout.learnt.stop)
        return _with_fits(
            model, problems, self._trained(problems, lambda _: (next(waiting), nothing))
        )

    def _with_names(self, model: Model, check_names: bool) -> Model:
        problem, translator = self.problem(model), self.translator
        probes = model.bank.probes
        bank = self._named(
            problem, replace(model.bank, probes=probes[:, : problem.layout.width]), False
        )
        if check_names and translator and learned_by_class(bank):
            data = replace(model.data, proposals=written_names(bank, translator, self.embedder))
            model = replace(model, data=data)
            bank = self._named(self.problem(model), bank, True)
        source = translator._source if translator else None
        return replace(model, bank=replace(bank, probes=probes), translator=source)

    def _named(self, problem: Problem, bank: ConceptBank, are_checked: bool) -> ConceptBank:
        """Without a translator, only the candidates can serve as names."""
        origin: Origin = "nearest candidate"
        names = problem.data.proposals.take([])
        if translator := self.translator:
            origin = "checked" if are_checked else "provisional"
            known = problem.once(
                "known names",
                lambda: translator._memory.plus(vocabulary.names(problem.data.space) or names),
                translator._source,
            )
            names = known.plus(problem.data.proposals)
        return self.runtime.processes.on_main(lambda: named(problem, bank, names, origin))


def warn_of_pictures_left_behind(data: TrainingData) -> None:
    if data.left_behind is not None:
        log.warning(
            "This model carries only %d of its training pictures, so the new one will not learn "
            "from the other %d. To use them all, train from the pictures' own folder.",
            *(len(data.splits["train"]), len(data.left_behind)),
        )


def _with_fits(model: Model, problems: Sequence[Problem], fits: Sequence[Fit]) -> Model:
    """The model with the first fit as its own and the others as its folds, and its thresholds."""
    folds = []
    for problem, fit in zip(problems[1:], fits[1:], strict=True):
        assert problem.left_out is not None
        folds.append(Fold(problem.left_out.ids, compact(fit)))
    model = replace(model, bank=fits[0].bank, head=fits[0].head, folds=tuple(folds))
    if model.scope and model.config.solver != "paper" and not model.data.is_multi_label:
        model = replace(model, scope=replace(model.scope, least_evidence=least_evidence(model)))
    return reviewed(model)


def _why_not_kept(problem: Problem, kept: Kept) -> str | None:
    """Why this fit must do without a concept that the user kept. The record still holds it."""
    if not set(kept.class_ids) & set(problem.data.class_ids):
        return "its class is gone"
    if kept.concept.is_dynamic and not problem.config.dynamic_per_class:
        return "this ratio leaves no dynamic concept"
    is_learned = kept.concept.origin not in ("phrase", "grounded")
    if is_learned and (len(kept.probe) != problem.layout.width or not kept.probe.any()):
        return "it was learnt on other regions than this model has"
    return None


def _kept_bank(problem: Problem) -> ConceptBank:
    """The concepts that the user added or renamed. A fold gets no learned one: that saw it all."""
    banks = [problem.empty_bank()]
    for kept in problem.decisions.kept:
        if _why_not_kept(problem, kept) or (
            kept.concept.is_dynamic and problem.left_out is not None
        ):
            continue
        bank = kept.bank(problem.data.class_ids)
        is_phrase = kept.concept.origin in ("phrase", "grounded")
        probes = problem.layout.probes_of(bank.vectors) if is_phrase else tensor(bank.probes)
        banks.append(replace(bank, probes=problem.blind(probes).numpy()))
    return combined(banks)


def _warn_of_what_is_left_out(problem: Problem) -> None:
    for kept in problem.decisions.kept:
        if cause := _why_not_kept(problem, kept):
            message = "Your concept %r is left out of this fit, since %s. It returns when it can."
            log.warning(message, kept.concept.text, cause)


def _require_as_it_was_read(data: TrainingData, config: Config) -> None:
    if config.solver == "paper":
        data.require_one_class_each("The paper's solver")
    kept = {"multi_label": data.is_multi_label, "tiles": data.tiles}
    for name, value in kept.items():
        if getattr(config, name) not in (None, value):
            raise HybridCBMError(
                f"This model's pictures were read with {name}={value}. For another value, train a "
                "new model from the pictures."
            )


def _require_usable(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        for at, batch in enumerate(pictures.without_regions().batches(ROWS_AT_ONCE)):
            for row in np.flatnonzero(~tensor(batch.vectors).sum(1).isfinite().numpy()):
                number, name = at * ROWS_AT_ONCE + row, SPLIT_NAMES[split]
                raise HybridCBMError(
                    f"The embedding of {name} picture {number} holds NaN or infinity."
                )
    if not np.ptp(data.splits["train"].sample(LARGE_SAMPLE).vectors, axis=0).any():
        raise HybridCBMError("All training pictures have one embedding: nothing to learn from.")
