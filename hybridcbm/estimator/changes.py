"""How a `HybridCBM` is changed. Each method returns a new model, and leaves the old one alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from hybridcbm.data.adding_regions import with_regions_added
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.embedding import embedded
from hybridcbm.data.growing import settings_to_grow
from hybridcbm.encoders.pictures import PICTURE_TYPES, Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.state import Inputs, State, Which, all_of, require_known
from hybridcbm.method.notices import own_verdicts
from hybridcbm.method.pictures import original
from hybridcbm.workbench import editing, teaching
from hybridcbm.workbench.teaching import Shown


class Changes(State):
    def rename_concept(self, concept: Which, name: str) -> Self:
        """It predicts the same, and later fits keep the concept under this name."""
        index = self._concept(concept)
        return self._with(editing.renamed(self._pipeline(), self._model, index, name))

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
        is_new = isinstance(name, str) and name not in self.concepts.texts
        concept = name if is_new else self._concept(name)
        shown = self._shown(present), self._shown(absent)
        return self._with(teaching.taught(self._pipeline(), self._model, concept, *shown))

    def to_ask_about(
        self, concept: Which, X: Inputs | None = None, count: int = 8
    ) -> list[Picture]:
        """The pictures whose answer would teach it most: of `X`, or else of the training ones."""
        model, index = self._model, self._concept(concept)
        pictures = model.data.splits["train"]
        if X is not None:
            files, embedder = self._pictures(X, "to_ask_about"), self._pipeline().embedder
            pictures = embedded(files, embedder, model.data.projection)
        rows = teaching.worth_asking(model, index, pictures, count)
        return [file for row in rows if (file := original(pictures, row)) is not None]

    def phrase_verdicts(self) -> list[dict[str, str]]:
        """For each of your phrases: its `phrase`, its `class`, and the `verdict` on it."""
        return own_verdicts(self._pipeline().problem(self._model), self._model)

    def refit_head(self) -> Self:
        """With the same concepts, and weights refitted after edits."""
        return self._with(editing.with_new_weights(self._pipeline(), self._model))

    def refit(self, **settings: Any) -> Self:
        """Trained afresh on the stored pictures, with these `Config` fields changed.

        `regions=True` reads the pictures again, if the model was trained without regions.
        """
        require_known(settings)
        model, pipeline, config = self._model, self._pipeline(), replace(self.config, **settings)
        if settings.get("regions") and config.solver == "fast":
            data = with_regions_added(model.data, model.decisions, lambda: pipeline.embedder)
            model = replace(model, data=data)
        return self._with(pipeline.retrain(model, config))

    def extend(self, X: Inputs, y: Any, groups: Any = None) -> Self:
        """Trained afresh with these inputs as well, which may be of new classes."""
        model, config = self._model, settings_to_grow(self._model)
        listing, classes, rows = self._labelled(X, y, groups)
        dataset = replace(Dataset.adding_to(model.data, listing, classes), embedded=rows)
        return self._with(self._pipeline().train(dataset, config, model, self.check_names))

    def ground(self) -> Self:
        """Every concept is its phrase, and the head is refitted."""
        return self._with(self._pipeline().ground(self._model))

    def _shown(self, examples: Iterable[Shown] | Picture) -> list[Shown]:
        shown: list[Shown] = [examples] if isinstance(examples, PICTURE_TYPES) else list(examples)
        self._pictures([each[0] if isinstance(each, tuple) else each for each in shown], "Teaching")
        return shown
