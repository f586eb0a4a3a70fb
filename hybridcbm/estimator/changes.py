"""How a `HybridCBM` is changed. Each method returns a new model, and leaves the old one as it was."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from hybridcbm import editing, teaching
from hybridcbm.concepts.notices import own_verdicts
from hybridcbm.data.arrays import listing_of
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.embedding import embedded
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.state import Inputs, State, Which, all_of, pictures_in, require_known
from hybridcbm.teaching import Shown


class Changes(State):
    def rename_concept(self, concept: Which, name: str) -> Self:
        """It predicts the same, and later fits keep the concept under this name."""
        return self._with(
            editing.renamed(self._pipeline(), self._model, self._concept(concept), name)
        )

    def remove_concepts(self, *concepts: Which, of: Which | None = None) -> Self:
        """A phrase stands for every concept that has it. With `of`, only that class loses them."""
        indices = [i for each in concepts for i in all_of(each, self.concepts.texts, "concept")]
        if of is None:
            return self._with(editing.without(self._model, indices))
        label = self._class(of)
        own = [index for index in indices if label in self.concepts[index].classes]
        if not own:
            raise HybridCBMError(f"{self.class_names[label]!r} has none of these concepts.")
        return self._with(editing.without(self._model, own, label))

    def add_concept(self, phrase: str, *classes: Which) -> Self:
        """With this static concept, which `refit_head` then gives a weight."""
        labels = [self._class(each) for each in classes]
        return self._with(editing.with_phrase(self._pipeline(), self._model, phrase, labels))

    def teach_concept(self, name: Which, present: Iterable[Shown], absent: Iterable[Shown]) -> Self:
        """With a concept learnt from pictures that show it and pictures that do not.

        Each may be a pair of a picture and a box. The name or index of a concept that the model has
        corrects that one. Its `fidelity` then says how well it did on examples that were left out.
        """
        is_known = not isinstance(name, str) or name in self.concepts.texts
        shown = [
            [each] if isinstance(each, PICTURE_TYPES) else list(each) for each in (present, absent)
        ]
        concept = self._concept(name) if is_known else name
        return self._with(teaching.taught(self._pipeline(), self._model, concept, *shown))  # type: ignore[arg-type]

    def to_ask_about(
        self, concept: Which, X: Inputs | None = None, count: int = 8
    ) -> list[Picture]:
        """The pictures whose answer would teach the concept most: of `X`, or of the training ones."""
        model, index = self._model, self._concept(concept)
        pictures = model.data.splits["train"]
        if X is not None:
            pictures = embedded(
                pictures_in(X, "to_ask_about"), self._pipeline().embedder, model.data.projection
            )
        files = (pictures.file(row) for row in teaching.worth_asking(model, index, pictures, count))
        return [file for file in files if file is not None]

    def phrase_verdicts(self) -> list[dict[str, str]]:
        """For each of your phrases: its `phrase`, its `class`, and the `verdict` on it."""
        return own_verdicts(self._pipeline().problem(self._model), self._model)

    def refit_head(self) -> Self:
        """With the same concepts, and weights refitted after edits."""
        return self._with(editing.with_new_weights(self._pipeline(), self._model))

    def refit(self, **settings: Any) -> Self:
        """Trained afresh on the stored pictures, with these `Config` fields changed."""
        require_known(settings)
        return self._with(self._pipeline().retrain(self._model, replace(self.config, **settings)))

    def extend(self, X: Inputs, y: Any, groups: Any = None) -> Self:
        """Trained afresh with these pictures as well, which may be of new classes."""
        model = self._model
        model.data.require_pictures("adding to them needs them")
        dataset = Dataset.adding_to(model.data, *listing_of(X, y, groups))
        return self._with(self._pipeline().train(dataset, model.config, model, self.check_names))

    def ground(self) -> Self:
        """Every concept is its phrase, and the head is refitted."""
        return self._with(self._pipeline().ground(self._model))
