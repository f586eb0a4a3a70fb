"""The method, from a user's data to a named model. Python, the command line and the app call it.

Each step has its own file:

- regions: `data/assembly.py` encodes the pictures, and `model/regions.py` says what a region is;
- discovery and the head: `solvers/fast/solver.py`, unless `config.solver` names another;
- names: `concepts/naming.py`;
- the explanation: `explain/contributions.py`, with each reason's box from `explain/sights.py`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybridcbm.concepts import naming, vocabulary
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.concepts.gathering import with_candidates, with_earlier_phrases
from hybridcbm.concepts.grounding import grounded
from hybridcbm.concepts.levels import with_levels
from hybridcbm.concepts.notices import report_on_phrases
from hybridcbm.config import Config
from hybridcbm.data.assembly import assemble
from hybridcbm.data.concept_labels import with_lessons
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.evaluation.review import reviewed
from hybridcbm.model.bank import ConceptBank, Origin
from hybridcbm.model.data import SPLIT_NAMES, Phrases, TrainingData
from hybridcbm.model.decisions import Decisions
from hybridcbm.model.fit_edits import static_first, with_distinct_ids
from hybridcbm.model.folds import compact, folds_of, standing_for, with_pictures_to_stop_by
from hybridcbm.model.memo import Memo, digest_of
from hybridcbm.model.moments import require_finite
from hybridcbm.model.problem import Problem
from hybridcbm.model.scope import Scope, fit_scope
from hybridcbm.model.trained import Fit, Fold, Model, uses_regions
from hybridcbm.runtime.processes import Runtime
from hybridcbm.solvers.base import solver_for, why_not_kept
from hybridcbm.solvers.zero_shot import zero_shot_model
from hybridcbm.translator.model import Translator

log = logging.getLogger(__name__)


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for file, cause in skipped:
        log.warning("Skipped %s: %s.", file, cause)


@dataclass(frozen=True)
class Pipeline:
    """`load_embedder` is called only when something has to be embedded.

    The `memo` lets a later fit of the same data do only the work that its settings change.
    """

    translator: Translator | None = None
    runtime: Runtime = field(default_factory=Runtime)
    load_embedder: Callable[[], Embedder] | None = None
    report_skipped: Callable[[Sequence[Skipped]], object] = log_skipped
    memo: Memo = field(default_factory=lambda: Memo(1))

    def train(
        self,
        dataset: Dataset,
        config: Config,
        earlier: Model | None = None,
        check_names: bool | None = None,
    ) -> Model:
        """Encode the pictures into regions, and fit a model to them.

        An `earlier` model gives its pictures, its phrases and its user's decisions as well.

        Every name goes through its trial. `check_names` also has the translator write new ones,
        which needs the encoder, and so is the default only if there are pictures.
        """
        data, decisions = self.prepare(dataset, config, earlier)
        if not data.has_pictures:
            return zero_shot_model(data, config, self.embedder)
        if check_names is None:
            check_names = dataset.embedded is None
        model = self.fit(data, config, decisions, check_names)
        report_on_phrases(self.problem(model), model)
        return model

    def prepare(
        self, dataset: Dataset, config: Config, earlier: Model | None = None
    ) -> tuple[TrainingData, Decisions]:
        """Embed the pictures and the class names, and give each class its candidate phrases."""
        known, decisions = (earlier.data, earlier.decisions) if earlier else (None, Decisions())
        data, decisions, skipped = assemble(dataset, self.embedder, config, known, decisions)
        self.runtime.processes.on_main(lambda: self.report_skipped(skipped))
        if dataset.answers:
            decisions = with_lessons(decisions, dataset.answers, data, self.embedder)
        if earlier and earlier.is_untested:  # Its suggestions were made without seeing a picture.
            known = earlier.data.without_suggestions()
        elif not (known and known.has_pictures):
            return self.with_phrases(data, dataset.candidates, config), decisions
        data = with_earlier_phrases(data, known, dataset.candidates, self.embedder, config)
        return data, decisions

    def with_phrases(
        self, data: TrainingData, candidates: Candidates, config: Config
    ) -> TrainingData:
        return with_candidates(data, candidates, self.embedder, config)

    def fit(
        self,
        data: TrainingData,
        config: Config,
        decisions: Decisions | None = None,
        check_names: bool = False,
        cross_validate: bool = True,
    ) -> Model:
        """Choose phrases, discover dynamic concepts, learn the head, and name what was discovered.

        Unless there are enough validation pictures, each fold is solved too, to measure the model
        by. With `check_names`, the translator's decoder writes names, which need the encoder.
        """
        whole = self._problem(data, config, decisions or Decisions())
        whole.once("finite", lambda: _require_finite(data))
        _warn_of_what_is_left_out(whole)
        problems = [whole, *(folds_of(whole) if cross_validate else ())]

        ready = list(map(with_pictures_to_stop_by, problems))
        fit, *fold_fits = solver_for(config).solve(ready, self.runtime)
        bank, head = static_first(with_distinct_ids(fit))
        bank = self.runtime.processes.on_main(lambda: naming.with_meanings(whole, bank))

        model = Model(data, config, bank, head, None, _scope(whole), data.is_normalised)
        model = self._with_names(replace(model, decisions=whole.decisions), check_names)
        fold_fits = [standing_for(model.bank, each) for each in fold_fits]
        model = _with_fits(model, problems, [model.fit, *fold_fits])
        return self.ground(model) if config.grounded else reviewed(model)

    def retrain(self, model: Model, config: Config, check_names: bool = False) -> Model:
        """Fit afresh to the stored pictures, under the user's decisions."""
        new = self.fit(model.data, config, model.decisions, check_names)
        return replace(new, measured=model.measured)

    def rename(self, model: Model, check_names: bool = False) -> Model:
        """Name the learned concepts anew, from this translator. No prediction changes."""
        is_same = model.translator == (self.translator._source if self.translator else None)
        data = model.data if is_same else model.data.without_proposals()
        return self._with_names(replace(model, data=data), check_names)

    def refit_head(self, model: Model) -> Model:
        """Fit new weights to the concepts as they are, with the solver that trained the model."""
        banks = [model.bank, *(fold.fit.bank for fold in model.folds)]
        return self._with_new_heads(model, self.problems(model), banks)

    def ground(self, model: Model) -> Model:
        """Replace every dynamic concept by its name, and fit a new head."""
        model = replace(model, config=replace(model.config, grounded=True))
        problems = self.problems(model)
        banks = [grounded(problems[0], model.bank)]
        for problem, fold in zip(problems[1:], model.folds, strict=True):
            # A fold names its concepts itself: the model's names were chosen on its pictures too.
            blank = np.zeros((len(fold.fit.bank), model.data.space.width), np.float32)
            bank = replace(fold.fit.bank, vectors=blank, name_vectors=blank)
            bank = self._named(problem, bank, model.data.proposals, are_checked=False)
            banks.append(grounded(problem, bank, model.bank))
        return self._with_new_heads(model, problems, banks)

    def problem(self, model: Model) -> Problem:
        return self._problem(model.data, model.config, model.decisions)

    def problems(self, model: Model) -> list[Problem]:
        """The model's own, and then those of its folds."""
        whole = self.problem(model)
        ids = whole.data.splits["train"].ids
        return [whole, *(whole.without(np.isin(ids, fold.held_out)) for fold in model.folds)]

    @cached_property
    def embedder(self) -> Embedder:
        assert self.load_embedder, "This step needs the encoder."
        return self.load_embedder()

    def _problem(self, data: TrainingData, config: Config, decisions: Decisions) -> Problem:
        """Problems that agree in all of `key` share the work that no other setting changes."""
        data.require_pictures("fitting needs them")
        key = (
            digest_of(data.without_proposals()),
            (config.shots, config.seed, config.balanced, config.solver, uses_regions(data, config)),
            tuple(repair.id for repair in decisions.repairs),
            self.runtime.device,
        )
        return Problem.of(data, config, self.runtime.device, decisions, self.memo.get(key, dict))

    def _with_names(self, model: Model, check_names: bool) -> Model:
        data, translator = model.data, self.translator
        if check_names and translator and model.bank.dynamic_indices:
            written = naming.written_names(model.bank, translator, self.embedder)
            data = replace(data, proposals=written)
        bank = self._named(self.problem(model), model.bank, data.proposals, check_names)
        source = translator._source if translator else None
        return replace(model, data=data, bank=bank, translator=source)

    def _named(
        self, problem: Problem, bank: ConceptBank, proposals: Phrases, are_checked: bool
    ) -> ConceptBank:
        """Without a translator, only the candidates can serve as names."""
        origin: Origin = "nearest candidate"
        names = proposals.take([])
        if self.translator:
            origin = "checked" if are_checked else "provisional"
            plain = vocabulary.plain_phrases(problem.data.space) or names
            names = self.translator._memory.plus(proposals).plus(plain)
        return self.runtime.processes.on_main(lambda: naming.named(problem, bank, names, origin))

    def _with_new_heads(
        self, model: Model, problems: Sequence[Problem], banks: Sequence[ConceptBank]
    ) -> Model:
        ready = list(map(with_pictures_to_stop_by, problems))
        fits = solver_for(model.config).refit_head(ready, banks, self.runtime)
        return reviewed(_with_fits(model, problems, fits))


def _with_fits(model: Model, problems: Sequence[Problem], fits: Sequence[Fit]) -> Model:
    """The model with the first fit as its own, and the other fits as its folds."""
    (bank, head), folds = fits[0], []
    for problem, fit in zip(problems[1:], fits[1:], strict=True):
        assert problem.left_out is not None
        folds.append(Fold(problem.left_out.ids, compact(fit)))
    bank = with_levels(bank, problems[0].data.splits["train"])
    return replace(model, bank=bank, head=head, folds=tuple(folds))


def _scope(problem: Problem) -> Scope:
    train, ignored = problem.data.splits["train"], problem.decisions.ignored("whole")
    return problem.once("scope", lambda: fit_scope(train, problem.data, ignored))


def _warn_of_what_is_left_out(problem: Problem) -> None:
    for kept in problem.decisions.kept:
        if cause := why_not_kept(problem, kept):
            message = "Your concept %r is left out of this fit, since %s. It returns when it can."
            log.warning(message, kept.concept.text, cause)


def _require_finite(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        require_finite(pictures, SPLIT_NAMES[split])
