"""The method, from a user's data to a named model. Python, the command line and the app call it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.gathering import with_candidates
from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.concepts.naming import choose_names, named_bank
from hybridcbm.concepts.proposals import propose, with_class_names
from hybridcbm.config import Config
from hybridcbm.data.dataset import Dataset, StoredDataset
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.survey import warn_of_unequal_classes
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.out_of_scope import fit_scope_check
from hybridcbm.explain.poor_fit import warn_of_poor_phrases
from hybridcbm.model import editing
from hybridcbm.model.bank import ConceptBank, Origin
from hybridcbm.model.data import SPLIT_NAMES, Phrases, TrainingData
from hybridcbm.model.fidelity import with_fidelity
from hybridcbm.model.moments import require_finite
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Model
from hybridcbm.runtime.processes import Runtime
from hybridcbm.solvers.base import Solution, solver_for
from hybridcbm.solvers.zero_shot import zero_shot_model
from hybridcbm.translator.model import Translator

log = logging.getLogger(__name__)


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for file, cause in skipped:
        log.warning("Skipped %s: %s.", file, cause)


@dataclass(frozen=True)
class Pipeline:
    """`load_embedder` is called only when something has to be embedded."""

    translator: Translator | None = None
    runtime: Runtime = field(default_factory=Runtime)
    load_embedder: Callable[[], Embedder] | None = None
    report_skipped: Callable[[Sequence[Skipped]], object] = log_skipped

    def train(self, dataset: Dataset | StoredDataset, config: Config, check_names: bool) -> Model:
        """Embed the data, choose static concepts, learn dynamic ones and a head, and name them."""
        data = self.prepare(dataset, config)
        if not data.has_pictures:
            return zero_shot_model(data, config, self.embedder)
        model = self.fit(data, config, check_names)
        warn_of_poor_phrases(model)
        return model

    def prepare(self, dataset: Dataset | StoredDataset, config: Config) -> TrainingData:
        """Embed the pictures and the class names, and give each class its candidate phrases."""
        if isinstance(dataset, StoredDataset):
            data = dataset.data
            warn_of_unequal_classes(
                data.class_names, np.bincount(data.splits["train"].labels), config
            )
        else:
            data, skipped = dataset.embed(self.embedder, config.seed)
            self.runtime.processes.on_main(lambda: self.report_skipped(skipped))
        if dataset.candidates is None:
            return data
        return with_candidates(data, dataset.classes, dataset.candidates, self.embedder, config)

    def fit(self, data: TrainingData, config: Config, check_names: bool = False) -> Model:
        """Solve, and name. With `check_names`, names that the translator writes compete too."""
        _require_trainable(data)
        solver = solver_for(config)
        translator = self.translator if check_names and config.dynamic_per_class else None
        data = data.without_proposals() if translator else data

        pool = self._pool(data, config)
        solution = solver.solve(pool, self.runtime)
        model = self._named(data, pool, solution, "provisional")

        if translator:
            written = propose(model, model.bank.dynamic_indices, translator, self.embedder)
            data = replace(data, proposals=written.plus(with_class_names(model, self.embedder)))
            pool = self._pool(data, config)
            if solver.starts_from_names:
                solution = solver.solve(pool, self.runtime)
            model = self._named(data, pool, solution, "checked")

        return self.ground(model) if config.grounded else model

    def retrain(self, model: Model, config: Config) -> Model:
        """Fit afresh, and keep the user's renames and additions. The data holds their deletions."""
        fitted, needs_weights = editing.with_edits_of(model, self.fit(model.data, config))
        return self.refit_head(fitted) if needs_weights else fitted

    def ground(self, model: Model) -> Model:
        """Replace every vector by its name's embedding for good, and fit a new head."""
        config, bank = replace(model.config, grounded=True), editing.grounded(model.bank)
        pool = self._pool(model.data, config, also=bank.names)
        head = solver_for(config).refit_head(pool, bank, None, self.runtime)
        return replace(model, config=config, bank=bank, head=head)

    def refit_head(self, model: Model) -> Model:
        """Fit the head to a bank that was edited, with the solver that trained the model."""
        pool = self._pool(model.data, model.config, also=model.bank.names)
        head = solver_for(model.config).refit_head(pool, model.bank, model.head, self.runtime)
        return replace(model, head=head)

    def rename(self, model: Model) -> Model:
        """Name the learned concepts from this translator. The user's own names stay."""
        source = self.translator._source if self.translator else None
        model = replace(model, data=model.data.without_proposals(), translator=source)
        kept = model.bank.names.take(_not_to_rename(model.bank))
        return self._renamed(model, model.bank.dynamic_indices, kept, "provisional")

    def check_names(self, model: Model, indices: Sequence[int]) -> Model:
        """Let the translator's own names compete for these concepts."""
        if self.translator is None:
            return model
        written = propose(model, indices, self.translator, self.embedder).less(model.data.banned)
        return self._renamed(model, indices, model.bank.names.plus(written), "checked")

    @cached_property
    def embedder(self) -> Embedder:
        assert self.load_embedder, "This step needs the encoder."
        return self.load_embedder()

    def _pool(self, data: TrainingData, config: Config, also: Phrases | None = None) -> NamePool:
        data.require_pictures("fitting needs them")
        problem = Problem(data.for_fitting(config.shots, config.seed), config, self.runtime.device)
        names = data.candidates
        if self.translator:
            names = self.translator._memory.plus(data.proposals)
            names = names.plus(vocabulary.plain_phrases(data.space) or names.take([]))
        names = names.less(data.banned)
        return NamePool(problem, names.plus(also) if also else names)

    def _named(
        self, data: TrainingData, pool: NamePool, solution: Solution, origin: Origin
    ) -> Model:
        origin = origin if self.translator else "nearest candidate"
        bank = self.runtime.processes.on_main(
            lambda: named_bank(pool, solution.static, solution.dynamic, origin)
        )
        bank = with_fidelity(bank, data, bank.dynamic_indices)
        source = self.translator._source if self.translator else None
        scope_check = fit_scope_check(pool.problem)
        config = pool.problem.config
        return Model(data, config, bank, solution.head, source, scope_check, data.is_normalised)

    def _renamed(
        self, model: Model, indices: Sequence[int], also: Phrases, origin: Origin
    ) -> Model:
        """Only names change, so no prediction does."""
        indices = sorted(set(indices).difference(_not_to_rename(model.bank)))
        if not indices:
            return model
        pool = self._pool(model.data, model.config, also)
        bank = choose_names(pool, model.bank, indices, origin)
        return replace(model, bank=with_fidelity(bank, model.data, indices))


def _not_to_rename(bank: ConceptBank) -> list[int]:
    """Concepts that are their phrase, or that the user named."""
    return [
        index
        for index, concept in enumerate(bank.entries)
        if concept.origin in ("phrase", "grounded") or concept.edit
    ]


def _require_trainable(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        require_finite(pictures, SPLIT_NAMES[split])
    data.require_pictures("fitting needs them")
    if len(data.candidates.less(data.banned)) == 0:
        raise HybridCBMError("There are no candidate phrases to choose concepts from.")
