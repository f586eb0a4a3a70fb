"""`HybridCBM`, the public face of a model. It reads a caller's arguments, and hands the work on."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from hybridcbm.config import DEFAULT_BACKBONE, Config, Selection, Solver
from hybridcbm.data.arrays import as_pictures, dataset_of, label_sets, listing_of, materialise
from hybridcbm.data.concept_labels import read_concept_labels
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.embedding import embed_pictures, with_regions_added
from hybridcbm.data.growing import settings_to_grow
from hybridcbm.data.pipeline import Pipeline, translator_of
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.encoders.space import Phrases, as_embeddings
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import first_few, match, prompt
from hybridcbm.language.translator.model import find_translator
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.boxes import over_the_whole
from hybridcbm.method.data import TrainingData
from hybridcbm.method.decisions import as_box
from hybridcbm.method.explanation import (
    CROPS,
    Explanation,
    Opinion,
    Sight,
    crops,
    decision_heat,
    encoded_batches,
    explain,
    sights,
    sights_of,
    with_opinion,
)
from hybridcbm.method.pictures import ROWS_AT_ONCE, original_file
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import own_verdicts
from hybridcbm.runtime.cache import Memo
from hybridcbm.runtime.processes import Device, Runtime, as_device
from hybridcbm.runtime.sources import Source, with_revision
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model
from hybridcbm.store.export import export
from hybridcbm.store.torch_module import TorchModule
from hybridcbm.workbench import editing, reporting, sorting, teaching
from hybridcbm.workbench.audit import audit, dismiss_findings
from hybridcbm.workbench.audit.repair import repair, repair_lines
from hybridcbm.workbench.evaluation import judges
from hybridcbm.workbench.measuring import Report, evaluate_held_out, evaluate_listing
from hybridcbm.workbench.sharing import push_model
from hybridcbm.workbench.teaching import Shown

log = logging.getLogger(__name__)
Inputs = Picture | Iterable[Picture] | np.ndarray
Which = int | str
Finding = str | Mapping[str, Any]


class _NotFitted(HybridCBMError, NotFittedError):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class HybridCBM(ClassifierMixin, TransformerMixin, BaseEstimator):
    """An image classifier that shows its reasons, as a scikit-learn classifier and transformer.

    It scores a picture against *concepts*, and a sparse linear layer turns those scores into a
    class. Static concepts are phrases. Dynamic ones are learnt from the pictures, and then named.

        model = HybridCBM().fit(paths, labels)  # or HybridCBM.from_pretrained("animals")
        (why,) = model.explain("photo.jpg")

    `X` is always a PIL image, a path, or a list of them. A model without regions also takes an
    N by d array of the encoder's embeddings, not normalised. A class or a concept is given by its
    text or its index. A number is always an index, so give a numeric label as text. The methods
    that edit return a new model, and leave this one as it is. Bad input raises `HybridCBMError`.

    Parameters
    ----------
    backbone : The frozen encoder: a Hub id, a folder, or a name such as "RN50".
    candidates : Phrases to choose the static concepts from: a file, a list, or lists by label.
        By default they come from the bundled vocabulary.
    classes : Readable names for the labels: a dict by label, or a list in their sorted order.
    about : What the pictures are of, such as "coffee leaves". By default it is worked out.
    translator : The folder or Hub id of what names dynamic concepts, if not the bundled one.
    check_names : Whether the translator writes new names. By default it does, given pictures.
    encoder_mode : "exact", "fast" (8 bits, on a CPU) or "half" (on CUDA). By default it is chosen.
    device : Such as "cpu" or "cuda:1". By default it is the best there is.
    ratio : The share of a class's concepts that are dynamic.
    per_class : How many concepts a class gets.
    nec : How many non-zero weights a class may have.
    needed_accuracy : Such as 0.95. `needs_review` then marks the answers that are too unsure.

    The other keywords are fields of `Config` too. `hybridcbm train --help` describes each.
    """

    backbone: Source = DEFAULT_BACKBONE
    candidates: Source | Sequence[str] | Mapping[Any, Sequence[str]] | None = None
    classes: Sequence[str] | Mapping[Any, str] | None = None
    about: str | None = None
    translator: Source | None = None
    check_names: bool | None = None
    encoder_mode: str | None = None
    device: Device = None
    ratio: float = Config.ratio
    per_class: int = Config.per_class
    shots: int | None = None
    selection: Selection = Config.selection
    solver: Solver = Config.solver
    seed: int = Config.seed
    grounded: bool = False
    needed_accuracy: float | None = None
    min_fidelity: float | None = None
    multi_label: bool | None = None
    discriminability: float = Config.discriminability
    orthogonality: float = Config.orthogonality
    alignment: float = Config.alignment
    regions: bool = True
    tiles: int | None = None
    nec: int = Config.nec
    balanced: bool = False
    alpha: float = Config.alpha
    beta: float = Config.beta
    margin: float | None = None
    epochs: int = Config.epochs
    batch_size: int = Config.batch_size
    concept_lr: float = Config.concept_lr
    head_lr: float = Config.head_lr
    score_scale: float | None = None
    as_published: bool = False

    def __post_init__(self) -> None:
        self._encoders, self._memo = EncoderCache(), Memo(1)
        self._fitted: Model | None = None
        self._loaded: TrainingData | None = None
        # Cross-validation meets each picture again. A deployed model should not fill a disk.
        self._uses_cache = False
        self._launch: Runtime | None = None

    # Training, loading and saving

    def fit(
        self, X: Inputs, y: Any, groups: Any = None, concept_labels: Source | None = None
    ) -> Self:
        """This model, trained from scratch. `y` is labels, lists of labels, or a 0/1 matrix.

        Inputs with equal `groups`, such as one patient's, are never on two sides of a fold.
        `concept_labels` is the path of a table that says which concepts each picture shows.
        """
        config = Config(**{field.name: getattr(self, field.name) for field in fields(Config)})
        dataset, labels = dataset_of(
            materialise(X), y, groups, self.classes, self.candidates, config, self._loaded
        )
        if self._fitted and (edits := self._fitted.decisions.count):
            log.warning(
                "fit starts afresh, without your %d edits and repairs. extend keeps them.", edits
            )
        log.info("%s", "\n".join(dataset.summary))
        dataset = annotate(dataset, self.about, concept_labels)
        examples = dataset.listing.examples if dataset.embedded is None else []
        pipeline = self._new_pipeline([example.picture for example in examples])
        self._fitted = model = pipeline.train(dataset, config, check_names=self.check_names)
        self.classes_ = labels[[str(label) in model.data.class_codes for label in labels.tolist()]]
        self._uses_cache = True
        return self

    @classmethod
    def from_pretrained(
        cls, source: Source, *, revision: str | None = None, device: Device = None
    ) -> Self:
        """The model in a folder, in a zip, on the Hub, or with a bundled name such as "animals".

        `revision` is a branch, a tag or a commit on the Hub. The encoder loads when first needed.
        """
        as_device(device)
        return cls._of(load_model(with_revision(source, revision)), device)

    def save_pretrained(self, folder: Source) -> None:
        """Write the model into a folder, which `from_pretrained` and every command can open."""
        checkpoint.save(self._model, Path(folder))

    def push_to_hub(
        self, repo: str, *, private: bool = False, embeddings: bool | None = None
    ) -> str:
        """The address of the repository `owner/name`, once the model and a card are uploaded.

        The pictures' `embeddings`, which retraining needs, can give away what they show. By default
        they go only to a private repository, or if the pictures are of a public data set.
        """
        return push_model(self._model, repo, private, embeddings)

    def export(self, folder: Source, crops: bool = False) -> None:
        """Write a folder whose `predict.py` runs with only onnxruntime, NumPy and Pillow.

        With `crops`, it also holds crops of the training pictures, which show each concept.
        """
        export(self._model, self._encoder, Path(folder), crops, self._runtime.progress)

    def to_torch(self) -> TorchModule:
        """A frozen module with its own weights, from a batch of pixels to `(scores, logits)`."""
        return TorchModule(self._model, self._encoder)

    # What it holds

    @property
    def class_names(self) -> list[str]:
        """The readable names of the classes, in the order of their labels in `classes_`."""
        return list(self._model.data.class_names)

    @property
    def concepts(self) -> ConceptBank:
        """The concepts, static ones first, with their `.texts`, `.is_dynamic` and `.vectors`."""
        return self._model.bank

    @property
    def weights(self) -> np.ndarray:
        """An array of classes by concepts. The logits are `transform(X) @ weights.T + bias`."""
        return self._model.head.weights

    @property
    def bias(self) -> np.ndarray:
        """Each class's logit for a picture whose scores are all average."""
        return self._model.head.bias

    @property
    def config(self) -> Config:
        """The settings that the model was trained with."""
        return self._model.config

    @property
    def has_regions(self) -> bool:
        """Whether it scores a picture's parts. Then it gives boxes, and takes no embeddings."""
        return self._model.has_regions

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The concepts' texts, which name the columns of `transform`."""
        return np.array(self.concepts.texts, object)

    # Answers

    def predict(self, X: Inputs) -> np.ndarray:
        """One of `classes_` for each input or, if it may have several, a 0 or 1 for each class."""
        logits = self._logits(X)
        if self._model.data.is_multi_label:
            return self._model.found(logits).astype(int)
        return self.classes_[logits.argmax(1)]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """An array of inputs by classes, of each class's probability."""
        return self._model.chances(self._logits(X))

    def transform(self, X: Inputs) -> np.ndarray:
        """An array of inputs by concepts, of the scores less their means in training."""
        model = self._model
        scores = self._in_batches(model.scores, X, np.zeros((0, len(model.bank)), np.float32))
        return scores - model.head.score_means

    def out_of_scope(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is none of the classes. `predict` picks one regardless."""
        return self._in_batches(self._model.out_of_scope, X, np.zeros(0, bool))

    def needs_review(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is out of scope, has little evidence, or is too unsure."""
        return self._in_batches(self._model.needs_review, X, np.zeros(0, bool))

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, from 0 to 1. `y` may hold labels, class names or folder names."""
        data, labels = self._model.data, self.classes_.tolist()
        spellings = data.class_names, data.class_codes, labels
        index_of = {name: index for names in spellings for index, name in enumerate(names)}
        truth = [
            {index_of.get(label, index_of.get(str(label))) for label in given}
            for given in label_sets(y, labels) or [[label] for label in y]
        ]
        if all(indices == {None} for indices in truth):
            raise HybridCBMError(
                f"y has none of the model's classes, which are {first_few(labels)}."
            )
        pairs = zip(truth, self._model.found(self._logits(X)), strict=True)
        is_right = [indices == set(np.flatnonzero(found)) for indices, found in pairs]
        return float(np.average(is_right, weights=sample_weight))

    def evaluate(self, X: Inputs | None = None, y: Any = None, *, details: bool = True) -> Report:
        """A dict of the accuracy, the mistakes and more: on the held-out pictures, or on these.

        Inputs that the model learnt from are left out. Without `details`, so are the slower
        figures on its calibration, reasons, names and sparsity.
        """
        if X is None:
            return evaluate_held_out(self._model, details)
        listing, classes, rows = listing_of(self._inputs(X), y, None, self._model.data)
        return evaluate_listing(self._model, listing, classes, self._embedder(), details, rows)

    # Reasons

    def explain(
        self,
        X: Inputs,
        *,
        top_k: int = 5,
        of: Which | None = None,
        versus: Which | None = None,
        what_if: Mapping[Which, float | bool] | None = None,
        checker: str | None = None,
        server: str | None = None,
    ) -> list[Explanation]:
        """An explanation for each input, with its `class_name`, `probability` and `reasons`.

        Each reason has a `concept`, a `contribution` to the logit, and a `box`. There are up to
        `top_k` of each kind. They are `of` the predicted class unless you name another, and
        `versus` asks why it is not that other class. `what_if` sets concepts to True, to False or
        to a centred score, where 0 switches one off. `checker` is as for `presence`.
        """
        label, other = (name if name is None else self._class(name) for name in (of, versus))
        changes = {
            index: value
            for concept, value in (what_if or {}).items()
            for index in _find_all(concept, self.concepts.texts, "concept")
        }
        return [
            explain(sight, top_k, label, other, changes, opinion)
            for sight, opinion in self._sights(X, checker, server)
        ]

    def presence(
        self,
        X: Inputs,
        phrases: str | Iterable[str],
        *,
        checker: str | None = None,
        server: str | None = None,
    ) -> np.ndarray:
        """An array of inputs by phrases, of the chance that what the phrase says can be seen.

        A taught concept answers for its name. `checker` names a vision-language model, here or on
        an OpenAI-compatible `server`, which is asked as well.
        """
        texts = list(map(editing.tidy_phrase, _as_list(phrases)))
        bank, vectors, rows = self.concepts, self._phrase_vectors(texts), []
        taught = {c.text.casefold(): at for at, c in enumerate(bank.entries) if c.calibration}
        for sight, opinion in self._sights(X, checker, server):
            if (chances := sight.presence(vectors)) is None:
                raise HybridCBMError("This model cannot check phrases. Train it from its pictures.")
            for column, text in enumerate(texts):
                if (index := taught.get(text.casefold())) is not None:
                    chances[column] = sight.concept_presence([index])[index]
            rows.append(with_opinion(chances, texts, opinion) if opinion else chances)
        return np.reshape(rows, (len(rows), len(texts)))

    def heat_map(self, picture: Picture, concept: Which | None = None) -> np.ndarray:
        """A small grid over the picture, of one concept's scores or of the whole decision."""
        model, pictures = self._model, self._pictures([picture])
        (sight,) = sights(model, self._encoder.encode_regions(pictures, model.tiles))
        if concept is not None:
            return over_the_whole(sight.heat(self._concept(concept)), sight.frame)
        label = int(model.head.logits(sight.scores[None]).argmax())
        return over_the_whole(decision_heat(sight, label), sight.frame)

    def crops(self, concept: Which, count: int = CROPS) -> list[Image.Image]:
        """The parts of training pictures that show the concept most, if their files still exist."""
        return crops(self._model, self._concept(concept), self._encoder, count)

    def phrase_verdicts(self) -> list[dict[str, str]]:
        """For each of your candidates, its `phrase`, its `class`, and the `verdict` on it."""
        return own_verdicts(self._pipeline().problem(self._model), self._model)

    # Edits

    def rename_concept(self, concept: Which, name: str) -> Self:
        """A model that predicts the same, and keeps the concept under this name in later fits."""
        index = self._concept(concept)
        return self._with(editing.rename_concept(self._pipeline(), self._model, index, name))

    def remove_concepts(self, *concepts: Which, of: Which | None = None) -> Self:
        """A model without these concepts, now or in later fits. Call `refit_head` next.

        A text stands for every concept that has it. With `of`, only that class loses them.
        """
        bank, label = self.concepts, None if of is None else self._class(of)
        indices = [at for name in concepts for at in _find_all(name, bank.texts, "concept")]
        if label is not None and not (indices := [i for i in indices if label in bank[i].classes]):
            raise HybridCBMError(f"{of!r} has none of these concepts.")
        return self._with(editing.remove_concepts(self._model, indices, label))

    def add_concept(self, phrase: str, *classes: Which) -> Self:
        """A model with this static concept, which has no weight until you call `refit_head`.

        It belongs to these classes, or else to those whose pictures show it most.
        """
        labels = list(map(self._class, classes))
        return self._with(editing.add_phrase(self._pipeline(), self._model, phrase, labels))

    def teach_concept(self, name: Which, present: Iterable[Shown], absent: Iterable[Shown]) -> Self:
        """A model with a concept that is learnt from pictures with it and pictures without it.

        Each may be a pair of a picture and a box. The name or index of a concept that the model has
        corrects that one. Its `fidelity` then says how well it did on examples that were left out.
        """
        is_new = isinstance(name, str) and name not in self.concepts.texts
        concept = name if is_new else self._concept(name)
        sides = _as_list(present), _as_list(absent)
        for side in sides:
            self._pictures([shown[0] if isinstance(shown, tuple) else shown for shown in side])
        return self._with(teaching.teach_concept(self._pipeline(), self._model, concept, *sides))

    def to_ask_about(
        self, concept: Which, X: Inputs | None = None, count: int = 8
    ) -> list[Picture]:
        """The pictures, of `X` or of training, that would best serve `teach_concept` next."""
        data, index = self._model.data, self._concept(concept)
        pictures = data.splits["train"]
        if X is not None:
            pictures = embed_pictures(self._pictures(X), self._embedder(), data.projection)
        rows = teaching.most_uncertain(self._model, index, pictures, count)
        return [file for row in rows if (file := original_file(pictures, row)) is not None]

    def refit_head(self) -> Self:
        """A model with the same concepts, whose weights are fitted again."""
        return self._with(editing.refit_head(self._pipeline(), self._model))

    def refit(self, **settings: Any) -> Self:
        """A model trained afresh on the stored pictures, with your edits and these `Config` fields.

        `regions=True` reads the pictures again, if the model was trained without regions.
        """
        pipeline = self._pipeline()
        model, config = apply_settings(self._model, self.config, settings, pipeline)
        return self._with(pipeline.retrain(model, config))

    def extend(self, X: Inputs, y: Any, groups: Any = None) -> Self:
        """A model trained afresh, with your edits, on these inputs too, even of new classes."""
        model = self._model
        listing, classes, rows = listing_of(self._inputs(X), y, groups, model.data)
        dataset = replace(Dataset.adding_to(model.data, listing, classes), embedded=rows)
        config = settings_to_grow(model)
        return self._with(self._pipeline().train(dataset, config, model, self.check_names))

    def ground(self) -> Self:
        """A model in which each dynamic concept is replaced by its name, with new weights."""
        return self._with(self._pipeline().ground(self._model))

    # Sorting unlabelled pictures

    def sort(self, X: Inputs, out: Source | None = None) -> list[sorting.Suggestion]:
        """A `status`, `class_name` and `probability` for each picture, also in folders and zips.

        With `out`, the pictures are copied into that new folder, which gets one for each class.
        """
        if out is not None:
            sorting.require_free(Path(out))
        pictures, others = sorting.pictures_under(self._pictures(X))
        pile = sorting.score_pile(self._model, pictures, self._embedder())
        if out is None:
            return sorting.suggestions(pile)
        return sorting.write_folders(pile, Path(out), others, self._runtime.progress)

    def to_label_next(self, X: Inputs, count: int = 10) -> list[Picture]:
        """A varied list of the pictures whose labels would teach the model most, the best first."""
        pictures, _ = sorting.pictures_under(self._pictures(X))
        pile = sorting.score_pile(self._model, pictures, self._embedder())
        return [pictures[at] for at in sorting.to_label_next(pile, count)]

    # The audit

    def audit(
        self,
        suspicions: str | Iterable[str] = (),
        *,
        report: Source | None = None,
        name: str | None = None,
        step: str | None = None,
    ) -> Report:
        """A dict with a `verdict`, and lists of shortcuts, probable wrong labels and duplicates.

        `suspicions` are things that may go with the classes, such as "a ruler". `report` is an
        .html file to write as well, which calls the model by this `name` and `step`.
        """
        if report:
            reporting.require_writable(Path(report), reporting.AUDIT)
        found = audit(self._model, self._pipeline(), _as_list(suspicions))
        if report:
            reporting.write_model_report(Path(report), name, self._model, found, step=step)
        return found.findings

    def repair(
        self,
        *,
        shortcuts: bool | Finding | Iterable[Finding] = True,
        regions: Iterable[Sequence[float]] = (),
        relabel: Mapping[Source, str] | None = None,
    ) -> Self:
        """A model that ignores its shortcuts and these regions, and has these classes by picture.

        `shortcuts` may be findings of `audit`, or their ids, and then only those are repaired. A
        region is its left, top, right and bottom edges, as shares of the picture.
        """
        model, pipeline, boxes = self._model, self._pipeline(), list(map(as_box, regions))
        labels = {os.fspath(picture): str(name) for picture, name in (relabel or {}).items()}
        editing.labels_by_id(model, labels)  # A mistake shows before the audit, which is slow.
        found, ids = None, []
        if shortcuts:
            found = audit(model, pipeline)
            ids = found.to_fix() if shortcuts is True else list(map(_id_of, _as_list(shortcuts)))
        fixed, figures = repair(model, pipeline, found, ids, boxes, labels)
        log.info("%s", "\n".join(repair_lines(figures)))
        return self._with(fixed)

    def dismiss(self, *findings: Finding) -> Self:
        """The same model, whose later audits neither report nor repair these findings or ids."""
        return self._with(dismiss_findings(self._model, map(_id_of, findings)))

    # What follows is private to the package. The command line uses some of it.

    def __sklearn_clone__(self) -> Self:
        """An untrained copy that shares the encoder, which takes seconds to load."""
        clone = super().__sklearn_clone__()
        clone._encoders, clone._memo, clone._loaded = self._encoders, self._memo, self._loaded
        return clone

    def _for_command(self, runtime: Runtime) -> Self:
        """This model, which now shows its progress and caches all that it encodes."""
        self._launch, self._uses_cache = runtime, True
        self.device = runtime.processes.encoder_device
        return self

    @classmethod
    def _of(cls, model: Model, device: Device = None) -> Self:
        space = model.data.space
        blank = cls(backbone=space.encoder, encoder_mode=space.mode, device=device)
        blank._loaded = model.data
        return blank._with(model)

    def _with(self, model: Model) -> Self:
        """A copy that holds this model, with the labels as `fit` got them if it can."""
        changed = copy(self).set_params(**asdict(model.config))
        changed._fitted = model
        if not self._fitted or model.data.classes != self._fitted.data.classes:
            changed.classes_ = np.array(model.data.labels or model.data.class_names)
        return changed

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise _NotFitted("This model is not trained yet. Call fit, or use from_pretrained.")
        return self._fitted

    @property
    def _runtime(self) -> Runtime:
        """Where work runs: in this process and silently, unless a command has launched it."""
        return self._launch or Runtime(device=as_device(self.device))

    @property
    def _encoder(self) -> Encoder:
        return self._encoders.of(self._model.data.space, self.device)

    def _embedder(self) -> Embedder:
        return Embedder(self._encoder, self._runtime.processes, self._runtime.progress)

    def _pipeline(self) -> Pipeline:
        """What edits and refits the trained model. It loads the encoder only if it must."""
        return Pipeline(translator_of(self._model), self._runtime, self._embedder, self._memo)

    def _new_pipeline(self, pictures: Sequence[Picture]) -> Pipeline:
        """What trains a new model on these pictures, with the encoder and translator asked for."""
        runtime, loaded, known = self._runtime, self._loaded, None
        encoder = runtime.processes.each_locally(
            lambda: self._encoders.for_new_model(
                os.fspath(self.backbone), self.device, self.encoder_mode, pictures
            )
        )
        if loaded and loaded.space.matches(encoder.space):
            prompts = list(map(prompt, loaded.class_names))
            known = loaded.candidates.plus(Phrases.open_to_all(prompts, loaded.class_vectors))
        translator = find_translator(encoder.space, os.fspath(self.translator or "") or None)
        embedder = Embedder(encoder, runtime.processes, runtime.progress, known)
        return Pipeline(translator, runtime, lambda: embedder, self._memo)

    def _inputs(self, X: Any) -> list[Picture] | np.ndarray:
        """A list of pictures, or else an array of embeddings that suit the model."""
        X = materialise(X)
        if (pictures := as_pictures(X)) or (isinstance(X, Sized) and len(X) == 0):
            return pictures or []
        if self.has_regions:
            raise HybridCBMError(
                "This model looks at regions, so it needs pictures and not their embeddings. "
                "`refit(regions=False)` gives one that takes both."
            )
        rows = as_embeddings(X, self._model.data.space)
        self._model.require_usual_length(rows)
        return rows

    def _pictures(self, X: Any) -> list[Picture]:
        if not isinstance(inputs := self._inputs(X), list):
            raise HybridCBMError("This takes pictures or their paths, and no embeddings.")
        return inputs

    def _in_batches(self, answer: Callable, X: Inputs, empty: np.ndarray) -> np.ndarray:
        """The answers for all the inputs, which are `empty` if there are none."""
        batches: Iterable
        if isinstance(inputs := self._inputs(X), list):
            batches = encoded_batches(
                inputs, self._embedder(), self.has_regions, self._uses_cache, self._model.tiles
            )
        else:
            batches = np.array_split(inputs, len(inputs) // ROWS_AT_ONCE + 1)
        return np.concatenate([empty, *map(answer, filter(len, batches))])

    def _logits(self, X: Inputs) -> np.ndarray:
        # Rounding depends on the order in memory, and a stored model's weights are in this one.
        return self.transform(X) @ np.ascontiguousarray(self.weights).T + self.bias

    def _sights(
        self, X: Inputs, checker: str | None, server: str | None
    ) -> Iterator[tuple[Sight, Opinion | None]]:
        """What the model sees in each input, with a way to ask the checker about it."""
        judge = judges.checker(checker, server)
        inputs = self._pictures(X) if judge else self._inputs(X)
        if isinstance(inputs, list):
            seen = sights_of(self._model, inputs, Embedder(self._encoder), self._uses_cache)
        else:
            seen = sights(self._model, inputs)
        for sight, picture in zip(seen, inputs, strict=True):
            yield sight, partial(judge.confirms, picture) if judge else None

    def _phrase_vectors(self, texts: list[str]) -> np.ndarray:
        """The phrases' embeddings. Those that the model holds need no encoder."""
        rows = np.flatnonzero(self.concepts.name_vectors.any(1)).tolist()
        known = self.concepts.names.take(rows).plus(self._model.data.candidates)
        if set(texts) <= set(known.texts):
            return known.vectors[list(map(known.texts.index, texts))]
        return Embedder(self._encoder, known=known).phrases(texts)

    def _concept(self, which: Which) -> int:
        return _find_one(which, self.concepts.texts, "concept")

    def _class(self, which: Which) -> int:
        """The index of a class that is given by index, name, label or folder name."""
        labels = self.classes_.tolist()
        if isinstance(which, str):
            for names in (self.class_names, list(map(str, labels)), self._model.data.class_codes):
                if (index := match(which, names, "The model")) is not None:
                    return index
        elif which in labels and labels.index(which) != which:
            warnings.warn(
                f"A number is an index. For the class with the label {which}, give '{which}'.",
                stacklevel=3,
            )
        return _find_one(which, self.class_names, "class")


def annotate(dataset: Dataset, about: str | None, table: Source | None) -> Dataset:
    """The data set, with what its pictures are of, and with the table of their concepts."""
    answers = read_concept_labels(Path(table), dataset.listing) if table else None
    return replace(dataset, candidates=replace(dataset.candidates, about=about), answers=answers)


def apply_settings(
    model: Model, config: Config, settings: Mapping[str, Any], pipeline: Pipeline
) -> tuple[Model, Config]:
    """The config with these settings, and the model with regions if they ask for those."""
    config = replace(config, **settings)
    if settings.get("regions") and config.solver == "fast":
        data = with_regions_added(model.data, model.decisions, lambda: pipeline.embedder)
        model = replace(model, data=data)
    return model, config


def _as_list(values: Any) -> list[Any]:
    """A list of the values, or of the one text, picture or finding that stands for them."""
    return [values] if isinstance(values, (str, Mapping, PICTURE_TYPES)) else list(values)


def _find_all(which: Which, names: Sequence[str], what: str) -> list[int]:
    """The indices with this text, or this one index."""
    if not (found := [index for index, name in enumerate(names) if which in (index, name)]):
        raise HybridCBMError(f"The model has no {what} {which!r}. It has {first_few(names)}.")
    return found


def _find_one(which: Which, names: Sequence[str], what: str) -> int:
    if len(found := _find_all(which, names, what)) > 1:
        raise HybridCBMError(f"{which!r} is the {what} at each of {found}. Give one of those.")
    return found[0]


def _id_of(finding: Finding) -> str:
    if not isinstance(id := finding.get("id") if isinstance(finding, Mapping) else finding, str):
        raise HybridCBMError(f"Give a finding of the audit, or its id, and not {finding!r}.")
    return id
