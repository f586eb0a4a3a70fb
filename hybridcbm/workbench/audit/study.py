"""The pictures on which shortcuts are sought and tried. No test picture is among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from hybridcbm.budgets import PICTURE_SIDE
from hybridcbm.data.embedding import embedded, fit_projection, with_regions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.method.decisions import Box
from hybridcbm.method.held_out import for_choosing
from hybridcbm.method.lesson_probes import subject_direction
from hybridcbm.method.pictures import FeatureSet, joined, original
from hybridcbm.method.regions import WIDTH, Grid, Projection, from_bytes
from hybridcbm.method.trained import Model
from hybridcbm.runtime.progress import silent
from hybridcbm.workbench.audit.extents import WARM, widened

# This many pictures of a class show what recurs in it.
_A_CLASS = 24


class Photo(NamedTuple):
    """What the encoder sees of a picture. `subject` marks the cells of a grid that lie on it."""

    image: Image.Image
    subject: np.ndarray


Alter = Callable[[Photo, np.random.Generator], Image.Image]


@dataclass(frozen=True, eq=False)
class Study:
    """`pictures` have patches if there is a `projection`, even where the model scores none."""

    model: Model
    embedder: Embedder
    pictures: FeatureSet
    projection: Projection | None

    @classmethod
    def of(cls, model: Model, embedder: Embedder) -> "Study":
        """With one picture from each group of copies, and held-out pictures before the others."""
        known = joined([model.training_pictures, model.data.unseen("val")])
        is_seen = ~np.isin(known.ids, _held_out_ids(model))
        rows: list[int] = []
        counts, groups = np.zeros(len(model.data.class_names)), set()
        for row in np.lexsort((known.ids, is_seen)).tolist():
            label, group = known.labels[row], (known.groups[row], known.labels[row])
            if counts[label] < _A_CLASS and group not in groups and original(known, row):
                rows.append(row)
                groups.add(group)
                counts[label] += 1
        pictures, projection = known.take(np.array(rows, int)), model.data.projection
        reference = model.data.reference
        can_have_regions = rows and reference and reference.block_centre is not None
        if projection is None and reference and can_have_regions and embedder.encoder.has_regions:
            projection = fit_projection(pictures, embedder, reference)
            pictures = with_regions(pictures, embedder, projection)
        return cls(model, embedder, pictures, projection)

    @cached_property
    def is_held_out(self) -> np.ndarray:
        return np.isin(self.pictures.ids, _held_out_ids(self.model))

    @cached_property
    def logits(self) -> np.ndarray:
        return held_out_logits(self.model, self.pictures)

    @cached_property
    def in_turn(self) -> np.ndarray:
        """The rows, taking the classes in turn. Those of held-out pictures come first."""
        return np.lexsort((self.pictures.ids, self.pictures.ranks(0), ~self.is_held_out))

    def patches(self, rows: np.ndarray) -> np.ndarray:
        """Pictures by cells by features."""
        assert self.pictures.patches is not None
        return from_bytes(self.pictures.patches[rows]).numpy()

    @property
    def knows_the_names(self) -> bool:
        """Whether the encoder tells these classes by their names."""
        return self._usual_name_match is not None

    def subject(self, pictures: FeatureSet, row: int) -> np.ndarray:
        """Which cells of one picture's grid lie on its subject.

        That is where its class's name is matched, if the encoder knows the classes by their names.
        Otherwise it is what resembles the middles of the pictures more than their rims.
        """
        assert pictures.patches is not None
        side, one = math.isqrt(pictures.patches.shape[1]), pictures.take(slice(row, row + 1))
        if self._usual_name_match is not None:
            matches = self.name_matches(one)[0, :, one.labels[0]].reshape(side, side)
            above = matches - self._usual_name_match[one.labels[0]]
            return widened(above > WARM * above.max())
        direction, rim, middle = self._middle
        matches = from_bytes(pictures.patches[row]).numpy() @ direction
        return ndimage.gaussian_filter(matches.reshape(side, side), 0.8) > (rim + middle) / 2

    def photo(self, pictures: FeatureSet, row: int, whole: bool = False) -> Photo:
        """Unless it is wanted `whole`, less what the encoder cuts off.

        In a picture with no patches, no subject is known.
        """
        side = PICTURE_SIDE * self.model.tiles
        image = load_picture(pictures.file(row), side)
        seen = np.multiply(self.on_the_picture((0, 0, 1, 1), image.size), image.size * 2)
        image = image.copy() if whole else image.crop(tuple(seen.round().astype(int)))
        image.thumbnail((side, side))
        if pictures.patches is None:
            return Photo(image, np.zeros((1, 1), bool))
        return Photo(image, self.subject(pictures, row))

    def on_the_picture(self, box: Box, size: tuple[int, int]) -> Box:
        """From shares of what the encoder sees, to shares of a picture of this size."""
        frame = np.tile(self.model.frame(self.embedder.encoder, size), 2)
        left, top, right, bottom = ((np.array(box) - 0.5) * frame + 0.5).round(4).tolist()
        return left, top, right, bottom

    def altered(
        self, pictures: FeatureSet, row: int, alter: Alter, whole: bool = False
    ) -> Image.Image:
        """It is the same at each run, so the cache resumes an audit that was stopped."""
        return alter(
            self.photo(pictures, row, whole), np.random.default_rng(abs(int(pictures.ids[row])))
        )

    def encoded(self, originals: FeatureSet, images: Sequence[Image.Image]) -> FeatureSet:
        """Altered pictures as the model keeps pictures, under their originals' ids and labels."""
        quiet = replace(self.embedder, progress=silent)
        new = embedded(images, quiet, self.model.data.projection)
        ids = originals.ids
        return replace(new, labels=originals.labels, ids=ids, groups=ids, files=None, sketches=None)

    def name_matches(self, pictures: FeatureSet) -> np.ndarray:
        """Pictures by cells by classes."""
        assert self.projection
        grid = Grid(2 * WIDTH, self.model.data.reference, self.projection, by_detail=False)
        return (grid.regions(pictures) @ grid.probes_of(self.model.data.class_vectors).T).numpy()

    @cached_property
    def _usual_name_match(self) -> np.ndarray | None:
        """For each class. None if the names would give most pictures the wrong one."""
        some = self.pictures.take(self.in_turn[: 5 * _A_CLASS])
        matches = self.name_matches(some)
        peaks = matches.max(1) - matches.max(1).mean(0)
        chance = 1 / len(np.unique(some.labels))
        is_skilled = (peaks.argmax(1) == some.labels).mean() > (1 + chance) / 2
        return np.median(matches, (0, 1)) if is_skilled else None

    @cached_property
    def _middle(self) -> tuple[np.ndarray, float, float]:
        """The subject's direction, and its usual score at the rim and in the middle."""
        direction = subject_direction(self.pictures).numpy()
        usual = self.patches(self.in_turn[: 5 * _A_CLASS]).mean(0) @ direction
        side = math.isqrt(len(usual))
        grid, inner = usual.reshape(side, side), slice(side * 3 // 10, side - side * 3 // 10)
        rim = np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
        return direction, float(rim.mean()), float(grid[inner, inner].mean())


def held_out_logits(model: Model, pictures: FeatureSet) -> np.ndarray:
    """Each by the fold that did not learn from the picture with its id, or else by the model.

    A model is far harder to fool on the pictures that it learnt from than on new ones.
    """
    logits = model.logits(pictures)
    for ids, fit in model.folds:
        if (is_held := np.isin(pictures.ids, ids)).any():
            logits[is_held] = fit.logits(pictures.take(is_held))
    return logits


def _held_out_ids(model: Model) -> np.ndarray:
    held_out = for_choosing(model)
    return held_out.pictures.ids if held_out else np.zeros(0, np.int64)
