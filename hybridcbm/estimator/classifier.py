"""The public face of a model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from sklearn.base import ClassifierMixin, TransformerMixin

from hybridcbm.config import Config
from hybridcbm.data.arrays import dataset_of, settled
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.concept_labels import read_concept_labels
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.space import Phrases
from hybridcbm.estimator.answers import Answers
from hybridcbm.estimator.auditing import Auditing
from hybridcbm.estimator.changes import Changes
from hybridcbm.estimator.exporting import Exporting
from hybridcbm.estimator.sorting import Sorting
from hybridcbm.estimator.state import SETTINGS, Inputs, Source
from hybridcbm.language.classes import prompt
from hybridcbm.language.translator.model import find_translator
from hybridcbm.runtime.processes import Runtime, as_device
from hybridcbm.runtime.sources import with_revision
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model
from hybridcbm.workbench.measuring import report_of, report_on
from hybridcbm.workbench.sharing import push_model

log = logging.getLogger(__name__)


class HybridCBM(ClassifierMixin, TransformerMixin, Answers, Changes, Sorting, Auditing, Exporting):
    """An image classifier that shows its reasons. Call `fit`, or get one from `from_pretrained`.

    Methods take pictures or paths. A model without regions also takes an N by d array of the
    encoder's embeddings as it returns them (not normalised). The encoder loads when it is first
    needed. `settings` are the fields of `Config`.
    """

    # The mixin's own would not take class names for labels.
    score = Answers.score

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        *,
        revision: str | None = None,
        device: str | torch.device | None = None,
    ) -> Self:
        """Load a bundled model (such as `animals` or `cifar100`), a folder or a Hub id."""
        as_device(device)
        return cls._of(load_model(with_revision(source, revision)), device)

    def save_pretrained(self, folder: Source) -> None:
        checkpoint.save(self._model, Path(folder))

    def push_to_hub(
        self, repo: str, *, private: bool = False, embeddings: bool | None = None
    ) -> str:
        """Upload it with a card, in one commit. Returns the repository's address.

        By default the pictures' embeddings go only to a private repository, or if they are public.
        """
        return push_model(self._model, repo, private, embeddings)

    def fit(
        self, X: Inputs, y: Any, groups: Any = None, concept_labels: Source | None = None
    ) -> Self:
        """Learn from scratch. Inputs with equal `groups` are never on two sides of a fold.

        `concept_labels` is a table that says which concepts each picture shows.
        """
        X, config = settled(X), Config(**{name: getattr(self, name) for name in SETTINGS})
        names, phrases = self.classes, self.candidates
        dataset, labels = dataset_of(X, y, groups, names, phrases, config, self._loaded)
        dataset = replace(dataset, candidates=replace(dataset.candidates, about=self.about))
        if concept_labels is not None:
            answers = read_concept_labels(Path(concept_labels), dataset.listing)
            dataset = replace(dataset, answers=answers)
        if self._fitted and (decided := self._fitted.decisions.count):
            message = "fit starts afresh, without your %d edits and repairs. extend keeps them."
            log.warning(message, decided)
        log.info("%s", "\n".join(dataset.summary))
        examples = dataset.listing.examples if dataset.embedded is None else []
        embedder = self._embedder([each.picture for each in examples])
        source = self.translator and os.fspath(self.translator)
        translator = find_translator(embedder.encoder.space, source or None)
        runtime = Runtime(device=as_device(self.device))
        pipeline = Pipeline(translator, runtime, lambda: embedder, memo=self._memo)
        self._fitted = model = pipeline.train(dataset, config, check_names=self.check_names)
        self.classes_ = labels[[str(each) in model.data.class_codes for each in labels.tolist()]]
        self._uses_cache = True
        return self

    def evaluate(self, X: Inputs | None = None, y: Any = None) -> dict[str, Any]:
        """What `hybridcbm evaluate --json` prints: of the model's held-out pictures, or of these.

        Inputs that the model learnt from, and their copies, are left out.
        """
        if X is None:
            return report_of(self._model)
        listing, classes, rows = self._labelled(X, y, None)
        return report_on(self._model, listing, classes, Embedder(self._encoder), rows)

    def _embedder(self, pictures: Sequence[Picture]) -> Embedder:
        name, data, known = os.fspath(self.backbone), self._loaded, None
        backbone = self._encoders.for_new_model(name, self.device, self.encoder_mode, pictures)
        if data and data.space.matches(backbone.space):
            prompts = Phrases.open_to_all(list(map(prompt, data.class_names)), data.class_vectors)
            known = data.candidates.plus(prompts)
        return Embedder(backbone, known=known)
