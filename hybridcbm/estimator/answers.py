"""What a `HybridCBM` says of pictures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import accuracy_score

from hybridcbm.data.arrays import as_pictures, label_sets, settled
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.places import over_the_whole
from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.state import Inputs, State, Which, all_of
from hybridcbm.language.classes import some
from hybridcbm.method.crops import CROPS, crops
from hybridcbm.method.explanation import (
    Explanation,
    Opinion,
    Sight,
    decision_heat,
    explain,
    sights,
    sights_of,
    with_opinion,
)
from hybridcbm.workbench.editing import tidy_phrase
from hybridcbm.workbench.evaluation import judges


class Answers(State):
    def predict(self, X: Inputs) -> np.ndarray:
        """One of `classes_` for each input or, if it may have several, a 0 or 1 for each."""
        logits = self._logits(X)
        if self._model.data.is_multi_label:
            return self._model.found(logits).astype(int)
        return self.classes_[logits.argmax(1)]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Inputs by classes."""
        return self._model.chances(self._logits(X))

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. `y` may hold the labels, the classes' names, or their folders' names."""
        data = self._model.data
        names = [data.class_names, data.class_codes, self.classes_.tolist()]
        index_of = {name: index for each in names for index, name in enumerate(each)}
        if data.is_multi_label:
            sets = label_sets(y, names[-1]) or [[label] for label in y]
            indices = ({index_of.get(e, index_of.get(str(e), -1)) for e in own} for own in sets)
            pairs = zip(indices, self.predict(X), strict=True)
            is_right = [own == set(np.flatnonzero(found)) for own, found in pairs]
            return float(np.average(is_right, weights=sample_weight))
        wanted = [
            index_of.get(label, index_of.get(str(label), -1)) for label in np.asarray(y).tolist()
        ]
        if wanted and max(wanted) < 0:
            raise HybridCBMError(f"y has none of the model's classes, which are {some(names[-1])}.")
        return float(accuracy_score(wanted, self._logits(X).argmax(1), sample_weight=sample_weight))

    def transform(self, X: Inputs) -> np.ndarray:
        """Inputs by concepts: the scores, less their training means."""
        model = self._model
        scores = [
            model.scores(batch) if len(batch) else np.zeros((0, len(model.bank)), np.float32)
            for batch in self._batches(X, model.has_regions)
        ]
        return np.concatenate(scores) - model.head.score_means

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array(self.concepts.texts, object)

    def out_of_scope(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is none of the classes."""
        return self._judged(X, self._model.out_of_scope)

    def needs_review(self, X: Inputs) -> np.ndarray:
        """For each input, whether it is out of scope, has no evidence, or is too unsure."""
        return self._judged(X, self._model.needs_review)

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
        """One explanation an input, with its `top_k` static and `top_k` dynamic concepts.

        It is `of` the predicted class unless told, and `versus` asks why not that other one.
        `what_if` gives concepts a centred score (0 switches one off), or says by True or False
        whether they are there. `checker` is as for `presence`.
        """
        label, other = (k if k is None else self._class(k) for k in (of, versus))
        changes = {
            index: value if isinstance(value, bool | np.bool_) else float(value)
            for concept, value in (what_if or {}).items()
            for index in all_of(concept, self.concepts.texts, "concept")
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
        """Inputs by phrases: the chance that what the phrase says can be seen in the picture.

        A taught concept answers for its name. `checker` names a vision-language model, here or on
        `server`, which is asked as well.
        """
        texts = list(map(tidy_phrase, [phrases] if isinstance(phrases, str) else phrases))
        bank, vectors, rows = self.concepts, self._phrase_vectors(texts), []
        taught = {c.text.casefold(): at for at, c in enumerate(bank.entries) if c.calibration}
        columns = [at for at, text in enumerate(texts) if text.casefold() in taught]
        indices = [taught[texts[at].casefold()] for at in columns]
        for sight, opinion in self._sights(X, checker, server):
            if (chances := sight.presence(vectors)) is None:
                raise HybridCBMError(
                    "This model cannot check phrases. Train it again from its pictures."
                )
            known = sight.concept_presence(indices) if indices else {}
            chances[columns] = [known[index] for index in indices]
            rows.append(with_opinion(chances, texts, opinion) if opinion else chances)
        return np.array(rows).reshape(len(rows), len(texts))

    def heat_map(self, picture: Picture, concept: Which | None = None) -> np.ndarray:
        """A small grid over the picture: the concept's scores, or else the whole decision's."""
        index = None if concept is None else self._concept(concept)
        pictures = self._pictures([picture], "heat_map")
        (sight,) = sights(self._model, self._encoder.encode_regions(pictures, self._model.tiles))
        if index is not None:
            return over_the_whole(sight.heat(index), sight.frame)
        label = int(self._model.head.logits(sight.scores[None]).argmax())
        return over_the_whole(decision_heat(sight, label), sight.frame)

    def crops(self, concept: Which, count: int = CROPS) -> list[Image.Image]:
        """What the concept is, in different training pictures. None where their files are gone."""
        return crops(self._model, self._concept(concept), self._encoder, count)

    def _judged(self, x: Any, judge: Callable[[Any], np.ndarray]) -> np.ndarray:
        batches = self._batches(x, self._model.has_regions)
        return np.concatenate([np.zeros(0, bool), *(judge(each) for each in batches if len(each))])

    def _logits(self, x: Any) -> np.ndarray:
        # Rounding depends on the order in memory, and a stored model's weights are in this one.
        return self.transform(x) @ np.ascontiguousarray(self.weights).T + self.bias

    def _sights(
        self, x: Any, checker: str | None, server: str | None
    ) -> Iterator[tuple[Sight, Opinion | None]]:
        x, judge, model = settled(x), judges.checker(checker, server), self._model
        if (pictures := as_pictures(x)) is not None:
            seen = sights_of(model, pictures, Embedder(self._encoder), self._uses_cache)
            for sight, picture in zip(seen, pictures, strict=True):
                yield sight, partial(judge.confirms, picture) if judge else None
            return
        if judge:
            raise HybridCBMError("A checker looks at pictures, and these are embeddings.")
        for batch in self._batches(x, model.has_regions):
            if len(batch):
                yield from ((sight, None) for sight in sights(model, batch))

    def _phrase_vectors(self, texts: list[str]) -> np.ndarray:
        """The model's own phrases need no encoder."""
        bank, data = self.concepts, self._model.data
        embedded = np.flatnonzero(bank.name_vectors.any(1)).tolist()
        known = bank.names.take(embedded).plus(data.candidates)
        if set(texts) <= set(known.texts):
            return known.vectors[[known.texts.index(text) for text in texts]]
        return Embedder(self._encoder, known=known).phrases(texts)
