"""The photos on which shortcuts are sought and tried, and the ways to alter them.

Places in a photo are `cells`: a mask over the square grid of its patches.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from scipy import ndimage

from hybridcbm.data.embedding import embed_pictures, fit_projection, with_regions
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.base import PICTURES_AT_ONCE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import PICTURE_SIDE, load_picture
from hybridcbm.method.accuracy import held_out_for_tuning
from hybridcbm.method.decisions import Box
from hybridcbm.method.lessons import middle_and_rim
from hybridcbm.method.pictures import FeatureSet, concatenate, original_file
from hybridcbm.method.regions import WIDTH, Grid, Projection, from_bytes
from hybridcbm.method.trained import Model
from hybridcbm.runtime.progress import silent

# Something recurs in a class only if this many distinct pictures show it.
FEWEST_PICTURES = 3
# A cell belongs to a thing if it has this share of what the thing's best cell has.
WARM = 0.4
TOUCHING = np.ones((3, 3), bool)
Item = TypeVar("Item")
Alter = Callable[["Photo"], Image.Image]


@dataclass(frozen=True, eq=False)
class Photo:
    """A picture whose file is at hand. `row` is all that the model keeps of it."""

    study: "Study"
    row: FeatureSet
    id: int
    label: int

    @property
    def patches(self) -> np.ndarray:
        """Cells by features."""
        assert self.row.patches is not None
        return from_bytes(self.row.patches[0]).numpy()

    @property
    def rng(self) -> np.random.Generator:
        """It draws the same at each run, so the cache resumes an audit that was stopped."""
        return np.random.default_rng(abs(self.id))

    def image(self, whole: bool = False) -> Image.Image:
        """Its pixels. Unless it is wanted `whole`, without what the encoder cuts off."""
        side = PICTURE_SIDE * self.study.model.tiles
        image = load_picture(self.row.file(0), side)
        box = (0, 0, 1, 1) if whole else self.study.on_the_picture((0, 0, 1, 1), image)
        image = image.crop(tuple(np.multiply(box, image.size * 2).tolist()))
        image.thumbnail((side, side))
        return image

    @cached_property
    def subject(self) -> np.ndarray:
        """The cells that lie on its subject. In a picture with no patches, none is known to.

        That is where its class's name is matched, if the encoder knows the classes by their names.
        Otherwise it is what resembles the middles of the pictures more than their rims.
        """
        if self.row.patches is None:
            return np.zeros((1, 1), bool)
        if (usual := self.study.usual_name_match) is not None:
            above = square((self.study.name_matches(self.row)[0] - usual)[:, self.label])
            return widen(above > WARM * above.max())
        middle, rim = self.study.middle_and_rim
        return (
            ndimage.gaussian_filter(
                square((self.patches - (middle + rim) / 2) @ (middle - rim)), 0.8
            )
            > 0
        )


@dataclass(frozen=True, eq=False)
class Study:
    """Up to 24 pictures of each class, none of them a test picture or a copy of another.

    They have patches if there is a `projection`, even where the model scores none.
    """

    model: Model
    embedder: Embedder
    pictures: FeatureSet
    held_out_ids: set[int]
    projection: Projection | None

    @classmethod
    def of(cls, model: Model, pipeline: Pipeline) -> "Study | None":
        """The study, which prefers held-out pictures. None unless two classes' files are here."""
        data, held_out = model.data, held_out_for_tuning(model)
        known = concatenate([model.training_pictures, data.unseen("val")])
        ids = held_out.pictures.ids.tolist() if held_out else []
        counts, rows = Counter[int](), dict[tuple, int]()
        for row in np.lexsort((known.ids, ~np.isin(known.ids, ids))).tolist():
            label, group = known.labels[row], known.groups[row]
            if counts[label] < 24 and (label, group) not in rows and original_file(known, row):
                rows[label, group] = row
                counts[label] += 1
        if len(counts) < 2:
            return None
        pictures, projection = known.take(np.array([*rows.values()])), data.projection
        embedder, centre = pipeline.embedder, data.reference and data.reference.block_centre
        if not projection and centre is not None and embedder.encoder.has_regions:
            projection = fit_projection(pictures, embedder, data.reference)
            pictures = with_regions(pictures, embedder, projection)
        return cls(model, embedder, pictures, set(ids), projection)

    @cached_property
    def photos(self) -> list[Photo]:
        return self.photos_of(self.pictures)

    def photos_of(self, pictures: FeatureSet) -> list[Photo]:
        columns = pictures.batches(1), pictures.ids.tolist(), pictures.labels.tolist()
        return list(map(partial(Photo, self), *columns))

    @cached_property
    def by_class(self) -> dict[int, list[Photo]]:
        """The photos of each class that has enough to be searched."""
        labels = np.flatnonzero(np.bincount(self.pictures.labels) >= FEWEST_PICTURES).tolist()
        return {k: [photo for photo in self.photos if photo.label == k] for k in labels}

    @cached_property
    def in_turn(self) -> list[Photo]:
        """The photos, taking the classes in turn. The held-out ones come first."""
        photos = [
            self.photos[row] for row in np.lexsort((self.pictures.ids, self.pictures.ranks(0)))
        ]
        return sorted(photos, key=lambda photo: photo.id not in self.held_out_ids)

    def others(self, labels: Collection[int], most: int | None = None) -> list[Photo]:
        """The photos of all other classes, in turn."""
        return list(islice((photo for photo in self.in_turn if photo.label not in labels), most))

    @cached_property
    def logits(self) -> dict[Photo, np.ndarray]:
        return dict(zip(self.photos, held_out_logits(self.model, self.pictures), strict=True))

    @cached_property
    def answers(self) -> dict[Photo, int]:
        return {photo: logits.argmax().item() for photo, logits in self.logits.items()}

    def class_names(self, labels: Collection[int]) -> list[str]:
        return [self.model.data.class_names[label] for label in labels]

    def on_the_picture(self, box: Box, image: Image.Image) -> Box:
        """The box as shares of the whole image, from shares of what the encoder sees of it."""
        frame = self.model.frame(self.embedder.encoder, image.size)
        return tuple(((np.array(box) - 0.5) * np.tile(frame, 2) + 0.5).round(4).tolist())

    def track(self, stage: str, items: Collection[Item]) -> Iterator[Item]:
        """The items, with a report of progress before each."""
        for done, item in enumerate(items):
            self.embedder.progress(stage, done, len(items))
            yield item
        self.embedder.progress(stage, len(items), len(items))

    def encode(self, photos: Sequence[Photo], alter: Alter, stage: str = "") -> FeatureSet:
        """The photos once altered, under their own ids and labels. A `stage` shows its progress."""
        quiet, parts = replace(self.embedder, progress=silent), []
        starts = range(0, len(photos), PICTURES_AT_ONCE)
        for start in self.track(stage, starts) if stage else starts:
            images = list(map(alter, photos[start : start + PICTURES_AT_ONCE]))
            parts.append(embed_pictures(images, quiet, self.model.data.projection))
        old = rows_of(photos)
        return replace(
            concatenate(parts),
            labels=old.labels,
            ids=old.ids,
            groups=old.ids,
            files=None,
            sketches=None,
        )

    def name_matches(self, pictures: FeatureSet) -> np.ndarray:
        """How well each class's name matches each cell: pictures by cells by classes."""
        assert self.projection
        grid = Grid(2 * WIDTH, self.model.data.reference, self.projection, by_detail=False)
        return (grid.regions(pictures) @ grid.probes_of(self.model.data.class_vectors).T).numpy()

    @cached_property
    def usual_name_match(self) -> np.ndarray | None:
        """Each name's median match. None if the names would give most pictures the wrong class."""
        sample = rows_of(self.in_turn[:120])
        matches = self.name_matches(sample)
        peaks = matches.max(1)
        accuracy = ((peaks - peaks.mean(0)).argmax(1) == sample.labels).mean()
        return (
            np.median(matches, (0, 1)) if 2 * accuracy > 1 + 1 / len(set(sample.labels)) else None
        )

    @cached_property
    def middle_and_rim(self) -> np.ndarray:
        return middle_and_rim(self.pictures)


@dataclass(eq=False)
class Suspect:
    """Something that goes with the classes `labels`, and how it fared in its trials.

    `cells` marks it in each photo that shows it, the clearest first. `put` lays it on any photo,
    and `hide` takes it off those, if anything can. `place` tells two suspects of one kind apart,
    and `concepts` are the indices of the model's concepts that lie on it. `boxes` say where to
    look, if the cells do not. `is_sure_alone` is for each photo in which nothing else was left.

    Put on the `tried` photos of other classes, it got the `fooled` ones taken for its own class.
    Taken off the `hidden` photos, it lowered their class's lead in the `weakened` ones, and cost
    the `lost` ones their right answer.
    """

    kind: str
    description: str
    labels: list[int]
    cells: dict[Photo, np.ndarray]
    put: Alter
    hide: Alter | None
    place: str = ""
    concepts: tuple[int, ...] = ()
    boxes: dict[Photo, Any] = field(default_factory=dict)
    is_sure_alone: Sequence[bool] = ()
    tried: tuple[Photo, ...] = ()
    fooled: tuple[Photo, ...] = ()
    hidden: tuple[Photo, ...] = ()
    weakened: tuple[Photo, ...] = ()
    lost: tuple[Photo, ...] = ()
    was_cut_short: bool = False

    @property
    def is_mark(self) -> bool:
        return self.kind in ("mark", "border")

    @property
    def is_part(self) -> bool:
        """Whether it is a part of a picture, and not a trait of the whole."""
        return self.is_mark or self.kind == "background"


def held_out_logits(model: Model, pictures: FeatureSet) -> np.ndarray:
    """Each picture's logits by the fold that did not learn from its id, or else by the model.

    A model is far harder to fool on the pictures that it learnt from than on new ones.
    """
    logits = model.logits(pictures)
    for ids, fit in model.folds:
        is_held_out = np.isin(pictures.ids, ids)
        logits[is_held_out] = fit.logits(pictures.take(is_held_out))
    return logits


def rows_of(photos: Sequence[Photo]) -> FeatureSet:
    return concatenate([photo.row for photo in photos])


def square(values: np.ndarray) -> np.ndarray:
    return values.reshape(math.isqrt(len(values)), -1)


def widen(cells: np.ndarray) -> np.ndarray:
    return ndimage.binary_dilation(cells, TOUCHING)


def box_of(cells: np.ndarray) -> Box:
    """The box around the largest piece of these cells."""
    pieces, _ = ndimage.label(cells, TOUCHING)
    rows, columns = ndimage.find_objects(pieces)[np.bincount(pieces[cells]).argmax() - 1]
    return tuple(edge / len(cells) for edge in (columns.start, rows.start, columns.stop, rows.stop))


def erase(photo: Photo, cells: np.ndarray) -> Image.Image:
    """The photo, with these cells filled smoothly from the colours around them."""
    image = photo.image()
    if cells.all():
        return Image.new("RGB", image.size, "grey")
    colours = np.asarray(image.resize(cells.shape, Image.Resampling.BOX))
    nearest = ndimage.distance_transform_edt(cells, return_distances=False, return_indices=True)
    filling = Image.fromarray(ndimage.gaussian_filter(colours[tuple(nearest)], (1, 1, 0)))
    return _paste(image, filling, cells)


def transplant(cells: dict[Photo, np.ndarray], host: Photo, is_mark: bool) -> Image.Image:
    """The host, with these cells of one of the photos. Only a mark may cover its subject."""
    donors = [photo for photo in next(iter(cells)).study.photos if photo in cells]
    donor = donors[host.rng.choice(len(donors))]
    mask = cells[donor] if is_mark else cells[donor] & ~host.subject
    return _paste(host.image(), donor.image(), mask)


def _paste(image: Image.Image, layer: Image.Image, cells: np.ndarray) -> Image.Image:
    # A soft edge, since a hard one would be a mark of its own. The cells themselves are solid.
    mask = Image.fromarray(cells.astype(np.uint8) * 255)
    mask = mask.resize(image.size, Image.Resampling.BILINEAR).point(lambda level: 2 * level)
    return Image.composite(layer.resize(image.size), image, mask)
