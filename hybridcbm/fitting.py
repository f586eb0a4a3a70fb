"""From training data to a named model: solving, naming, checking the names, and grounding."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from hybridcbm.backbones import default_device
from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.fidelity import with_fidelity
from hybridcbm.naming.choosing import named_bank, renamed
from hybridcbm.naming.lexicon import Lexicon
from hybridcbm.naming.proposals import propose, with_class_names
from hybridcbm.problem import Problem, Solution
from hybridcbm.problem.moments import require_finite
from hybridcbm.processes import ALONE, Processes
from hybridcbm.progress import Progress, silent
from hybridcbm.records import SPLIT_NAMES, Model, Origin, Phrases, TrainingData, unit
from hybridcbm.scope import fit_scope
from hybridcbm.solvers import fast, paper
from hybridcbm.solvers.mending import mend_head
from hybridcbm.space import EmbeddingSpace
from hybridcbm.translator import Translator

log = logging.getLogger(__name__)


def find_translator(space: EmbeddingSpace, source: str | None) -> Translator | None:
    """The chosen translator, which must suit the encoder; else the bundled one, if it does."""
    translator = Translator.from_pretrained(source)
    if source is None:
        return translator if space.matches(translator.space) else None
    space.require(translator.space, f"The translator {source}")
    return translator


def translator_of(model: Model) -> Translator | None:
    """The translator that a model was trained with. The model itself is whole without it."""
    try:
        return find_translator(model.data.space, model.translator)
    except HybridCBMError as error:
        log.warning("Going on without this model's translator. %s", error)
        return find_translator(model.data.space, None)


@dataclass(frozen=True)
class Fitter:
    translator: Translator | None
    progress: Progress = silent
    processes: Processes = ALONE
    device: torch.device | None = None

    def fit(
        self,
        data: TrainingData,
        config: Config,
        checker: Embedder | None = None,
        resume_dir: Path | None = None,
    ) -> Model:
        """With a `checker` to embed them, the translator's own names replace provisional ones."""
        for split, pictures in data.splits.items():
            require_finite(pictures, SPLIT_NAMES[split])
        data.require_pictures("fitting needs them")
        if len(data.candidates.less(data.banned)) == 0:
            raise HybridCBMError("There are no candidate phrases to choose concepts from.")
        checking = bool(checker and self.translator and config.dynamic_per_class)
        if checking:
            data = data.without_proposals()
        lexicon = self._lexicon(data, config)
        solution = self._solve(lexicon, resume_dir)
        model = self._model(data, lexicon, solution, "provisional")
        if checking and checker and self.translator:
            dynamic = range(len(solution.static), len(model.bank))
            proposals = propose(model, dynamic, self.translator, checker)
            data = replace(data, proposals=proposals.plus(with_class_names(model, checker)))
            lexicon = self._lexicon(data, config)
            if config.solver == "fast":  # It can now start from the new names too.
                solution = self._solve(lexicon, None)
            model = self._model(data, lexicon, solution, "checked")
        return self.ground(model) if config.grounded else model

    def ground(self, model: Model) -> Model:
        """Replace every dynamic vector by its name's embedding for good, and refit the head."""
        config = replace(model.config, grounded=True)
        if unread := [
            c.text for c in model.bank.entries if c.edit == "renamed" and c.fidelity is None
        ]:
            raise HybridCBMError(f"The name {unread[0]!r} was never embedded. Rename it again.")
        entries = tuple(
            replace(concept, origin="grounded", other_names=(), edit=None)
            if concept.is_dynamic
            else concept
            for concept in model.bank.entries
        )
        is_dynamic = model.bank.is_dynamic[:, None]
        vectors = np.where(is_dynamic, unit(model.bank.name_vectors), model.bank.vectors)
        bank = replace(model.bank, entries=entries, vectors=vectors)
        lexicon = self._lexicon(model.data, config, also=bank.names)
        phrases = replace(bank.names, vectors=vectors)
        head = self.processes.on_main(lambda: fast.refit_head(lexicon, phrases, self.progress))
        return replace(model, config=config, bank=bank, head=head)

    def mend(self, model: Model) -> Model:
        """Refit the head to a bank that was edited."""
        lexicon = self._lexicon(model.data, model.config, also=model.bank.names)
        return replace(model, head=mend_head(lexicon, model.bank, model.head, self.progress))

    def rename(self, model: Model) -> Model:
        """Give the same vectors provisional names from this translator."""
        if model.config.grounded:
            return model
        static = model.bank.names.take(np.flatnonzero(~model.bank.is_dynamic).tolist())
        solution = Solution(static, model.bank.vectors[len(static) :], model.head)
        return self._model(
            model.data, self._lexicon(model.data, model.config), solution, "provisional"
        )

    def check(self, model: Model, indices: Sequence[int], checker: Embedder) -> Model:
        """Let the translator's own names compete for these concepts. No prediction changes."""
        if self.translator is None:
            return model
        written = propose(model, indices, self.translator, checker).less(model.data.banned)
        names = model.bank.names.plus(written)
        lexicon = self._lexicon(model.data, model.config, also=names)
        bank = renamed(lexicon, model.bank, indices, "checked")
        return replace(model, bank=with_fidelity(bank, model.data, set(indices)))

    def _lexicon(self, data: TrainingData, config: Config, also: Phrases | None = None) -> Lexicon:
        data.require_pictures("fitting needs them")
        device = self.device or default_device()
        problem = Problem(data.for_fitting(config.shots, config.seed), config, device)
        names = self.translator._memory.plus(data.proposals) if self.translator else data.candidates
        names = names.less(data.banned)
        return Lexicon(problem, names.plus(also) if also else names)

    def _solve(self, lexicon: Lexicon, resume_dir: Path | None) -> Solution:
        if lexicon.problem.config.solver == "paper":
            return paper.solve(lexicon.problem, self.processes, self.progress, resume_dir)
        try:
            return self.processes.on_main(lambda: fast.solve(lexicon, self.progress))
        except torch.linalg.LinAlgError as error:
            raise HybridCBMError("The fit broke down: the embeddings barely vary.") from error

    def _model(
        self, data: TrainingData, lexicon: Lexicon, solution: Solution, origin: Origin
    ) -> Model:
        origin = origin if self.translator else "nearest candidate"
        bank = self.processes.on_main(lambda: named_bank(lexicon, solution, origin))
        source = self.translator._source if self.translator else None
        config, scope = lexicon.problem.config, fit_scope(lexicon.problem)
        bank = with_fidelity(bank, data, range(len(solution.static), len(bank)))
        return Model(data, config, bank, solution.head, source, scope)
