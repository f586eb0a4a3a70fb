"""The public face of a model."""

import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from hybridcbm.audit.findings import audit
from hybridcbm.audit.repair import as_box, repair, repair_lines
from hybridcbm.config import DEFAULT_BACKBONE, Config
from hybridcbm.data.arrays import as_pictures, dataset_of, settled
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation import judges
from hybridcbm.explain.contributions import Explanation, explain
from hybridcbm.explain.heat_maps import heat_map
from hybridcbm.explain.presence import Look, can_be_checked, presence, with_opinions
from hybridcbm.model import editing
from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.classes import prompt, some
from hybridcbm.model.data import Phrases, TrainingData
from hybridcbm.model.memo import Memo
from hybridcbm.model.space import as_embeddings
from hybridcbm.model.trained import Model, softmax
from hybridcbm.pipeline import Pipeline
from hybridcbm.publish.export import export
from hybridcbm.publish.model import push_model
from hybridcbm.publish.torch_module import TorchModule
from hybridcbm.runtime.processes import Runtime, as_device
from hybridcbm.store import checkpoint
from hybridcbm.store.sources import with_revision
from hybridcbm.translator.model import find_translator, translator_of

Inputs = Picture | Iterable[Picture] | np.ndarray
log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
Which = int | str
"""A class or a concept, by its index or its text. A class's label, as text, serves too."""
_SETTINGS = {field.name: field.default for field in fields(Config)}


class _NotFitted(HybridCBMError, NotFittedError):
    pass


class HybridCBM(ClassifierMixin, TransformerMixin, BaseEstimator):
    """An image classifier that shows its reasons. Call `fit`, or get one from `from_pretrained`.

    Methods take pictures, paths, or an N by d array of the encoder's embeddings as it returns
    them (not normalised). The encoder loads when it is first needed. `settings` are the fields of
    `Config`.
    """

    def __init__(
        self,
        *,
        backbone: Source = DEFAULT_BACKBONE,
        candidates: Source | Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
        classes: Sequence[str] | Mapping[Any, str] | None = None,
        about: str | None = None,
        translator: Source | None = None,
        check_names: bool = False,
        encoder_mode: str | None = None,
        device: str | torch.device | None = None,
        **settings: Any,
    ) -> None:
        self.backbone, self.candidates, self.classes = backbone, candidates, classes
        self.translator, self.check_names, self.device = translator, check_names, device
        self.about, self.encoder_mode = about, encoder_mode
        _require_known(settings)
        self.__dict__.update(_SETTINGS | settings)
        self._encoders, self._memo = EncoderCache(), Memo(1)
        self._fitted: Model | None = None
        self._loaded: TrainingData | None = None

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        *,
        revision: str | None = None,
        device: str | torch.device | None = None,
    ) -> Self:
        """Load a bundled model (`cifar10`, `cifar100`, `grocery`), a folder or a Hub id."""
        as_device(device)
        return cls._of(checkpoint.load(with_revision(source, revision)), device)

    def save_pretrained(self, folder: Source) -> None:
        checkpoint.save(self._model, Path(folder))

    def push_to_hub(self, repo: str, *, private: bool = False, embeddings: bool = True) -> str:
        """Upload it with a card, in one commit. Returns the repository's address."""
        return push_model(self._model, repo, private, embeddings)

    def to_torch(self) -> TorchModule:
        """A copy as a plain module, from pixels to `(scores, logits)`."""
        return TorchModule(self._model, self._encoders.of(self._model.data.space, self.device))

    def export(self, folder: Source) -> None:
        """Write it as ONNX, with a `predict.py` that needs only onnxruntime, NumPy and Pillow."""
        export(self._model, self._encoders.of(self._model.data.space, self.device), Path(folder))

    def fit(self, X: Inputs, y: Any) -> Self:
        """Learn from scratch. A seeded 15% of each class is set aside for validation."""
        X, config = settled(X), Config(**{name: getattr(self, name) for name in _SETTINGS})
        dataset, labels = dataset_of(X, y, self.classes, self.candidates, config, self._loaded)
        dataset = replace(dataset, candidates=replace(dataset.candidates, about=self.about))
        log.info("%s", "\n".join(dataset.summary))
        examples = dataset.listing.examples if dataset.embedded is None else []
        embedder = self._embedder([each.picture for each in examples])
        source = self.translator and os.fspath(self.translator)
        translator = find_translator(embedder.encoder.space, source or None)
        pipeline = Pipeline(translator, Runtime(device=as_device(self.device)), lambda: embedder)
        self._fitted = model = pipeline.train(dataset, config, self.check_names)
        self.classes_ = labels[[str(each) in model.data.class_codes for each in labels.tolist()]]
        self._uses_cache = True
        return self

    @property
    def class_names(self) -> list[str]:
        return list(self._model.data.class_names)

    @property
    def weights(self) -> np.ndarray:
        """Classes by concepts. The logits are `transform(X) @ weights.T + bias`."""
        return self._model.head.weights

    @property
    def bias(self) -> np.ndarray:
        return self._model.head.bias

    @property
    def concepts(self) -> ConceptBank:
        return self._model.bank

    @property
    def config(self) -> Config:
        return self._model.config

    def predict(self, X: Inputs) -> np.ndarray:
        """One of `classes_` for each input."""
        best = self._model.logits(self._embed(X)).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Inputs by classes."""
        return softmax(self._model.logits(self._embed(X)))

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. `y` may hold the labels, the classes' names, or their folders' names."""
        data = self._model.data
        names = [data.class_names, data.class_codes, self.classes_.tolist()]
        index_of = {name: index for each in names for index, name in enumerate(each)}
        wanted = [
            index_of.get(label, index_of.get(str(label), -1)) for label in np.asarray(y).tolist()
        ]
        if wanted and max(wanted) < 0:
            raise HybridCBMError(f"y has none of the model's classes, which are {some(names[-1])}.")
        predicted = self._model.logits(self._embed(X)).argmax(1)
        return float(accuracy_score(wanted, predicted, sample_weight=sample_weight))

    def transform(self, X: Inputs) -> np.ndarray:
        """Inputs by concepts: the scores, less their training means."""
        return self._model.scores(self._embed(X)) - self._model.head.score_means

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array(self.concepts.texts, object)

    def out_of_scope(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is unlike the training pictures."""
        return self._model.out_of_scope(self._embed(X))

    def needs_review(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is out of scope, or too unsure for `needed_accuracy`."""
        return self._model.needs_review(self._embed(X))

    def audit(self) -> dict[str, Any]:
        """Shortcuts, probable wrong labels, duplicates and more, as JSON holds them."""
        return audit(self._model, self._pipeline()).findings

    def repair(
        self,
        *,
        shortcuts: bool = True,
        regions: Iterable[Sequence[float]] = (),
        relabel: Mapping[Source, str] | None = None,
    ) -> Self:
        """A new model that ignores its shortcuts and these regions, and has these labels."""
        pipeline, boxes = self._pipeline(), list(map(as_box, regions))
        used = audit(self._model, pipeline).to_fix() if shortcuts else []
        labels = {os.fspath(picture): name for picture, name in (relabel or {}).items()}
        fixed, figures = repair(self._model, pipeline, used, boxes, labels)
        log.info("%s", "\n".join(repair_lines(figures)))
        return self._with(fixed)

    def explain(
        self,
        X: Inputs,
        *,
        top_k: int = 5,
        of: Which | None = None,
        versus: Which | None = None,
        what_if: Mapping[Which, float] | None = None,
        checker: str | None = None,
        server: str | None = None,
    ) -> list[Explanation]:
        """One explanation an input, with its `top_k` static and `top_k` dynamic concepts.

        It is `of` the predicted class unless told, and `versus` asks why not that other one.
        `what_if` sets concepts' centred scores: 0 switches one off. `checker` is as for `presence`.
        """
        label, other = (k if k is None else self._class(k) for k in (of, versus))
        scores = {
            index: float(score)
            for concept, score in (what_if or {}).items()
            for index in _all(concept, self.concepts.texts, "concept")
        }
        return [
            explain(self._model, row, top_k, label, other, scores, look)
            for row, look in self._to_check(X, checker, server)
        ]

    def presence(
        self,
        X: Inputs,
        phrases: str | Iterable[str],
        *,
        checker: str | None = None,
        server: str | None = None,
    ) -> np.ndarray:
        """Inputs by phrases: the chance that what the phrase says can be seen in the picture.

        `checker` names a vision-language model, here or on `server`, which is asked as well.
        """
        texts = list(map(editing.tidy_phrase, [phrases] if isinstance(phrases, str) else phrases))
        inputs, vectors = self._to_check(X, checker, server), self._embed_phrases(texts)
        rows = np.array([row for row, _ in inputs]).reshape(-1, self._model.data.space.width)
        chances = presence(self._model, rows, texts, vectors)
        for own, (_, look) in zip(chances, inputs, strict=True):
            own[:] = with_opinions(own, texts, look) if look else own
        return chances

    def heat_map(self, picture: Picture, concept: Which) -> np.ndarray:
        """A small grid over the picture, high where the thing that the concept names is."""
        index = _one(concept, self.concepts.texts, "concept")
        backbone = self._encoders.of(self._model.data.space, self.device)
        return heat_map(backbone, load_picture(picture), self._model, index)

    def rename_concept(self, concept: Which, name: str) -> Self:
        """A new model that predicts the same, with the name's fidelity measured."""
        index, name = _one(concept, self.concepts.texts, "concept"), editing.tidy_phrase(name)
        return self._with(editing.renamed(self._model, index, name, self._embed_phrase(name)))

    def remove_concepts(self, *concepts: Which) -> Self:
        """A new model without them. A phrase stands for every concept that has it."""
        indices = [i for each in concepts for i in _all(each, self.concepts.texts, "concept")]
        return self._with(editing.without(self._model, indices))

    def add_concept(self, phrase: str, *classes: Which) -> Self:
        """A new model with this static concept, which `refit_head` then gives a weight."""
        phrase = editing.tidy_phrase(phrase)
        labels = [self._class(each) for each in classes]
        return self._with(
            editing.with_phrase(self._model, phrase, self._embed_phrase(phrase), labels)
        )

    def refit_head(self) -> Self:
        """A new model with the same concepts, and weights refitted after edits."""
        return self._with(self._pipeline().refit_head(self._model))

    def refit(self, **settings: Any) -> Self:
        """Train a new model on the stored embeddings, with these `Config` fields changed."""
        _require_known(settings)
        return self._with(self._pipeline().retrain(self._model, replace(self.config, **settings)))

    def ground(self) -> Self:
        """A new model in which every concept is its phrase, with the head refitted."""
        return self._with(self._pipeline().ground(self._model))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {name: getattr(self, name) for name in _SETTINGS}

    def __sklearn_clone__(self) -> Self:
        """Copies share the encoder, which takes seconds to load."""
        copy = super().__sklearn_clone__()
        copy._encoders, copy._memo, copy._loaded = self._encoders, self._memo, self._loaded
        return copy

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        usual = type(self)().get_params()
        changed = {k: repr(v) for k, v in self.get_params().items() if repr(v) != repr(usual[k])}
        return f"HybridCBM({', '.join(f'{k}={v[:60]}' for k, v in changed.items())})"

    @classmethod
    def _of(cls, model: Model, device: str | torch.device | None = None) -> Self:
        space, settings = model.data.space, asdict(model.config)
        made = cls(backbone=space.encoder, encoder_mode=space.mode, device=device, **settings)
        made._fitted, made._loaded, made._uses_cache = model, model.data, False
        made.classes_ = np.array(model.data.labels or model.data.class_names)
        return made

    def _with(self, model: Model) -> Self:
        made = self.__sklearn_clone__().set_params(**asdict(model.config))
        made._fitted, made.classes_, made._uses_cache = model, self.classes_, self._uses_cache
        return made

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise _NotFitted("This model is not trained yet. Call fit, or use from_pretrained.")
        return self._fitted

    def _pipeline(self) -> Pipeline:
        space, runtime = self._model.data.space, Runtime(device=as_device(self.device))
        return Pipeline(
            translator_of(self._model),
            runtime,
            lambda: Embedder(self._encoders.of(space, self.device)),
            memo=self._memo,
        )

    def _class(self, which: Which) -> int:
        labels, codes = self.classes_.tolist(), self._model.data.class_codes
        if isinstance(which, str):
            return _one(
                which,
                codes if which in set(codes) - {*self.class_names} else self.class_names,
                "class",
            )
        if which in labels and labels.index(which) != which:
            advice = f"A number is an index. For the class with the label {which}, give '{which}'."
            if which not in range(len(labels)):
                raise HybridCBMError(f"The model has no class {which}. {advice}")
            warnings.warn(
                f"{which} means the class {labels[int(which)]!r} here. {advice}", stacklevel=3
            )
        return _one(which, self.class_names, "class")

    def _embedder(self, pictures: Sequence[Picture]) -> Embedder:
        name, data, known = os.fspath(self.backbone), self._loaded, None
        backbone = self._encoders.for_new_model(name, self.device, self.encoder_mode, pictures)
        if data and data.space.matches(backbone.space):
            prompts = Phrases.open_to_all(list(map(prompt, data.class_names)), data.class_vectors)
            known = data.candidates.plus(prompts)
        return Embedder(backbone, known=known)

    def _embed_phrase(self, text: str) -> np.ndarray:
        return Embedder(self._encoders.of(self._model.data.space, self.device)).phrases([text])[0]

    def _embed_phrases(self, texts: Sequence[str]) -> np.ndarray:
        """The model's own phrases need no encoder."""
        bank, data = self.concepts, self._model.data
        names = bank.names.take([at for at in range(len(bank)) if can_be_checked(bank[at])])
        known = names.plus(data.candidates)
        if set(texts) <= set(known.texts):
            return known.vectors[[known.texts.index(text) for text in texts]]
        return Embedder(self._encoders.of(data.space, self.device), known=known).phrases(texts)

    def _to_check(
        self, x: Any, checker: str | None, server: str | None
    ) -> list[tuple[np.ndarray, Look | None]]:
        x, judge = settled(x), judges.checker(checker, server)
        if judge is None:
            return [(row, None) for row in self._embed(x)]
        if (pictures := as_pictures(x)) is None:
            raise HybridCBMError("A checker looks at pictures, and these are embeddings.")
        looks = (partial(judge.confirms, picture) for picture in pictures)
        return list(zip(self._embed(x), looks, strict=True))

    def _embed(self, x: Any) -> np.ndarray:
        space, x = self._model.data.space, settled(x)
        if (pictures := as_pictures(x)) is not None:
            backbone = self._encoders.of(space, self.device)
            # Cross-validation meets each picture again. A deployed model should not fill a disk.
            x = (Embedder(backbone).pictures if self._uses_cache else backbone.encode_images)(
                pictures
            )
            return as_embeddings(x, space)
        self._model.require_usual_length(rows := as_embeddings(x, space))
        return rows


def _all(which: Which, names: Sequence[str], what: str) -> list[int]:
    found = [
        at for at, name in enumerate(names) if which == (name if isinstance(which, str) else at)
    ]
    if not found:
        raise HybridCBMError(f"The model has no {what} {which!r}.")
    return found


def _one(which: Which, names: Sequence[str], what: str) -> int:
    if len(found := _all(which, names, what)) > 1:
        raise HybridCBMError(f"{which!r} is the {what} at each of {found}. Give one of those.")
    return found[0]


def _require_known(settings: Mapping[str, Any]) -> None:
    if unknown := sorted(settings.keys() - _SETTINGS.keys()):
        raise HybridCBMError(
            f"There is no setting {unknown[0]!r}. They are {', '.join(_SETTINGS)}."
        )
