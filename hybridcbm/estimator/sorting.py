"""Sorting a pile of pictures with a `HybridCBM`."""

from collections.abc import Sequence
from pathlib import Path

from hybridcbm.budgets import LISTED
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.estimator.state import Inputs, Source, State
from hybridcbm.workbench import sorting


class Sorting(State):
    def sort(self, X: Inputs, out: Source | None = None) -> list[sorting.Suggestion]:
        """A suggestion for each picture of `X`, which may hold folders and zips too.

        With `out`, the pictures are copied into that new folder, as `hybridcbm sort` copies them.
        """
        pictures, others = sorting.pictures_under(self._pictures(X, "sort"))
        if out is None:
            return sorting.suggestions(self._pile(pictures))
        sorting.require_free(Path(out))
        return sorting.write_folders(self._pile(pictures), Path(out), others)

    def to_label_next(self, X: Inputs, count: int = LISTED) -> list[Picture]:
        """A varied list of the pictures whose labels would teach the model most, the best first."""
        pictures, _ = sorting.pictures_under(self._pictures(X, "to_label_next"))
        return [pictures[at] for at in sorting.to_label_next(self._pile(pictures), count)]

    def _pile(self, pictures: Sequence[Picture]) -> sorting.Pile:
        return sorting.look_at(self._model, pictures, Embedder(self._encoder))
