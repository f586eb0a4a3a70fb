"""From a user's data to a named model. Python, the command line and the app all call this."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.adding_regions import with_regions_added
from hybridcbm.data.assembly import assemble
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.concept_labels import with_lessons
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.gathering import with_candidates, with_earlier_phrases
from hybridcbm.data.readers.listing import Skipped
from hybridcbm.data.tiling import with_tiles
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator, find_translator
from hybridcbm.method.accuracy import with_figures
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.fitting import Fitter, warn_of_pictures_left_behind
from hybridcbm.method.notices import report_on_phrases
from hybridcbm.method.trained import Model
from hybridcbm.method.zero_shot import zero_shot_model

log = logging.getLogger(__name__)
# Regions take 30 KB a picture. With more training pictures than this, a model carries a sample.
_MOST_CARRIED, _SAMPLE_CARRIED = 50_000, 20_000


def log_skipped(skipped: Sequence[Skipped]) -> None:
    for file, cause in skipped:
        log.warning("Skipped %s: %s.", file, cause)


@dataclass(frozen=True)
class Pipeline(Fitter):
    """A `Fitter` that can start from a data set's files."""

    report_skipped: Callable[[Sequence[Skipped]], object] = log_skipped

    def train(
        self,
        dataset: Dataset,
        config: Config,
        earlier: Model | None = None,
        check_names: bool | None = None,
    ) -> Model:
        """Encode the pictures into regions, and fit a model to them.

        An `earlier` model gives its pictures, its phrases and its user's decisions as well.

        `check_names` has the translator's decoder write names beside those that it remembers. That
        needs the encoder, and so is the default only if there are pictures.
        """
        data, decisions = self.prepare(dataset, config, earlier)
        if not data.has_pictures:
            return zero_shot_model(data, config, self.embedder)
        if check_names is None:
            check_names = dataset.embedded is None
        model = self.fit(data, config, decisions, check_names)
        report_on_phrases(self.problem(model), model)
        return _with_fewer_pictures(model)

    def prepare(
        self, dataset: Dataset, config: Config, earlier: Model | None = None
    ) -> tuple[TrainingData, Decisions]:
        """Embed the pictures and the class names, and give each class its candidate phrases."""
        known, decisions = (earlier.data, earlier.decisions) if earlier else (None, Decisions())
        if known:
            warn_of_pictures_left_behind(known)
        data, decisions, skipped = assemble(dataset, self.embedder, config, known, decisions)
        self.runtime.processes.on_main(lambda: self.report_skipped(skipped))
        if known and known.is_of_thumbnails and not data.is_of_thumbnails and config.regions:
            try:
                data = with_regions_added(data, decisions, lambda: self.embedder)
            except HybridCBMError as error:
                log.warning("%s", error)
        if data.has_pictures and not (known and (known.projection or known.has_pictures)):
            data = with_tiles(data, config, self.embedder)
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


def _with_fewer_pictures(model: Model) -> Model:
    """A large model with a sample of its training pictures. Its figures stay as they were."""
    data, train = model.data, model.data.splits["train"]
    if not model.has_regions or len(train) <= _MOST_CARRIED:
        return model
    held_out = np.concatenate([data.splits[split].groups for split in ("val", "test")])
    ids = [train.even_sample(_SAMPLE_CARRIED).ids, *(fold.held_out for fold in model.folds)]
    # A held-out picture's copy stays, since it keeps that picture out of the accuracy.
    stays = np.isin(train.ids, np.concatenate(ids)) | np.isin(train.groups, held_out)
    log.info("The model carries %d of its %d training pictures.", stays.sum(), len(train))
    splits = {**data.splits, "train": train.take(stays)}
    data = replace(data, splits=splits, left_behind=train.ids[~stays])
    return replace(with_figures(model), data=data)


def translator_of(model: Model) -> Translator | None:
    """The translator that a model was trained with. The model itself is whole without it."""
    try:
        return find_translator(model.data.space, model.translator)
    except HybridCBMError as error:
        log.warning("Going on without this model's translator. %s", error)
        return find_translator(model.data.space, None)
