"""The method, from a user's data to a named model. Python, the command line and the app call it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.candidates import Candidates
from hybridcbm.concepts.gathering import with_candidates
from hybridcbm.concepts.name_pool import NamePool
from hybridcbm.concepts.naming import choose_names, named_bank
from hybridcbm.concepts.proposals import propose, with_class_names
from hybridcbm.config import Config
from hybridcbm.data.dataset import Dataset, StoredDataset, classes_in
from hybridcbm.data.growing import grown
from hybridcbm.data.readers.listing import Listing, Skipped
from hybridcbm.data.survey import warn_of_unequal_classes
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation import review
from hybridcbm.explain.out_of_scope import fit_scope_check
from hybridcbm.explain.poor_fit import warn_of_poor_phrases
from hybridcbm.model import editing
from hybridcbm.model.bank import ConceptBank, Origin
from hybridcbm.model.classes import Class
from hybridcbm.model.data import SPLIT_NAMES, FeatureSet, Phrases, TrainingData, joined
from hybridcbm.model.fidelity import with_fidelity
from hybridcbm.model.memo import Memo, digest_of
from hybridcbm.model.moments import require_finite
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Model, softmax
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import silent
from hybridcbm.solvers.base import Solution, solver_for
from hybridcbm.solvers.zero_shot import zero_shot_model
from hybridcbm.translator.model import Translator

log = logging.getLogger(__name__)
_FOLDS = 5


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for file, cause in skipped:
        log.warning("Skipped %s: %s.", file, cause)


@dataclass(frozen=True)
class Pipeline:
    """`load_embedder` is called only when something has to be embedded.

    With a `memo`, a later fit of the same data does only the work that its settings change.
    """

    translator: Translator | None = None
    runtime: Runtime = field(default_factory=Runtime)
    load_embedder: Callable[[], Embedder] | None = None
    report_skipped: Callable[[Sequence[Skipped]], object] = log_skipped
    memo: Memo | None = None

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
        pool.problem.once("finite", lambda: _require_finite(data))
        solution = solver.solve(pool, self.runtime)
        model = self._named(data, pool, solution, "provisional")

        if translator:
            written = propose(model, model.bank.dynamic_indices, translator, self.embedder)
            data = replace(data, proposals=written.plus(with_class_names(model, self.embedder)))
            pool = self._pool(data, config, shared=pool.problem.shared)
            if solver.starts_from_names:
                solution = solver.solve(pool, self.runtime)
            model = self._named(data, pool, solution, "checked")

        model = self.ground(model) if config.grounded else model
        return self.with_review(model, config.needed_accuracy)

    def extend(
        self,
        model: Model,
        listing: Listing,
        classes: list[Class],
        phrases: Candidates,
        config: Config,
    ) -> Model:
        """Train again with more pictures, classes or phrases, and keep every edit and repair."""
        old, embedder = model.data, replace(self.embedder, known=model.data.candidates)
        data, added = grown(old, listing, classes, embedder, config.seed)
        if added or phrases.by_code or phrases.general:
            codes, by_code = data.class_codes or data.class_names, dict[str, list[str]]()
            for text, labels in zip(old.candidates.texts, old.candidates.classes, strict=True):
                for label in labels:
                    by_code.setdefault(codes[label], []).append(text)
            for code, texts in phrases.by_code.items():
                by_code.setdefault(code, []).extend(texts)
            general = [
                t
                for t, own in zip(old.candidates.texts, old.candidates.classes, strict=True)
                if not own
            ]
            both = replace(phrases, by_code=by_code, general=general + phrases.general)
            data = with_candidates(data, classes_in(data), both, embedder, config)
            doubtful = tuple(dict.fromkeys(old.doubtful + data.doubtful))
            data = replace(data, doubtful=doubtful, suggested=old.suggested + data.suggested)
        return self._with_edits(model, self.fit(data, config))

    def with_review(self, model: Model, needed: float | None) -> Model:
        """Mark the answers that a person must see, for the others to be this accurate."""
        config, below = replace(model.config, needed_accuracy=needed), None
        if needed is not None:
            pictures, chances = self.held_out(model)
            if (below := review.threshold(chances, pictures.labels, needed)) == review.EVERYTHING:
                message = (
                    "%d pictures cannot show %g%% accuracy, so every answer is marked for review."
                )
                log.warning(message, len(pictures), 100 * needed)
        return replace(model, config=config, review_below=below)

    def held_out(self, model: Model) -> tuple[FeatureSet, np.ndarray]:
        """The training and validation pictures, with chances from fits that did not see them."""
        data, train = model.data, model.data.splits["train"]
        data.require_pictures("this needs them")
        config = replace(model.config, needed_accuracy=None, solver="fast")
        quiet = replace(self, runtime=replace(self.runtime, progress=silent), memo=None)
        chances = softmax(model.logits(train.vectors))
        # A class's only picture cannot be left out.
        folds = np.where(
            np.bincount(train.labels)[train.labels] > 1, train.ranks(config.seed) % _FOLDS, -1
        )
        for fold in range(folds.max() + 1):
            self.runtime.progress("Testing on each part of the pictures", fold, _FOLDS)
            rest = replace(
                data, splits={**data.splits, "train": train.take(np.flatnonzero(folds != fold))}
            )
            chances[folds == fold] = softmax(
                quiet.fit(rest, config).logits(train.vectors[folds == fold])
            )
        self.runtime.progress("Testing on each part of the pictures", _FOLDS, _FOLDS)
        val = data.splits["val"]
        return joined([train, val]), np.concatenate([chances, softmax(model.logits(val.vectors))])

    def retrain(self, model: Model, config: Config) -> Model:
        """Fit afresh, and keep the user's renames and additions. The data holds their deletions."""
        return self._with_edits(model, self.fit(model.data, config))

    def _with_edits(self, model: Model, fitted: Model) -> Model:
        fitted, needs_weights = editing.with_edits_of(model, fitted)
        return self.refit_head(fitted) if needs_weights else fitted

    def ground(self, model: Model) -> Model:
        """Replace every vector by its name's embedding for good, and fit a new head."""
        config, bank = replace(model.config, grounded=True), editing.grounded(model.bank)
        pool = self._pool(model.data, config, also=bank.names)
        head = solver_for(config).refit_head(pool, bank, None, self.runtime)
        return editing.blinded(replace(model, config=config, bank=bank, head=head))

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

    def _pool(
        self,
        data: TrainingData,
        config: Config,
        also: Phrases | None = None,
        shared: dict[str, Memo] | None = None,
    ) -> NamePool:
        data.require_pictures("fitting needs them")
        device, source = self.runtime.device, self.translator and self.translator._source
        if shared is None and self.memo:
            key = digest_of(data), config.shots, config.seed, config.balanced, device, source
            shared = self.memo.get(key, dict)
        seen = data.for_fitting(config.shots, config.seed)
        problem = Problem(seen, config, device, {} if shared is None else shared)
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
        scope_check = pool.problem.once("scope", lambda: fit_scope_check(pool.problem))
        config = pool.problem.config
        model = Model(data, config, bank, solution.head, source, scope_check, data.is_normalised)
        return editing.blinded(model)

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


def _require_finite(data: TrainingData) -> None:
    for split, pictures in data.splits.items():
        require_finite(pictures, SPLIT_NAMES[split])


def _require_trainable(data: TrainingData) -> None:
    data.require_pictures("fitting needs them")
    if len(data.candidates.less(data.banned)) == 0:
        raise HybridCBMError("There are no candidate phrases to choose concepts from.")
