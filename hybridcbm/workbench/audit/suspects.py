"""A suspect goes with some classes, can be put on any picture, and can often be taken off."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from hybridcbm.method.decisions import Box
from hybridcbm.workbench.audit.study import Alter, Photo

# Something recurs in a class only if this many distinct pictures show it.
FEWEST_PICTURES = 3
# A value stands out if it is above this share of those that it is compared with.
STANDS_OUT = 0.95


@dataclass(frozen=True, eq=False)
class Suspect:
    """`cells` marks where it is in each of the study's pictures that show it, the clearest first.

    `put` lays it on a picture, and `hide` takes it off those pictures, if anything can.
    `concepts` are the indices of the model's concepts that lie on it. `place` tells two suspects
    of one kind apart. `sure_alone` says whether the model was sure of the class, in each picture
    where nothing else was left.
    """

    kind: str
    description: str
    labels: tuple[int, ...]
    cells: Mapping[int, np.ndarray]
    put: Alter
    hide: Mapping[int, Alter]
    concepts: tuple[int, ...] = ()
    place: str = ""
    boxes: Mapping[int, Box] | None = None
    sure_alone: Sequence[bool] = ()

    @property
    def is_mark(self) -> bool:
        return self.kind in ("mark", "border")

    @property
    def is_placed(self) -> bool:
        """Whether it is a part of a picture, and not a trait of the whole."""
        return self.is_mark or self.kind == "background"

    def box(self, row: int) -> Box:
        """Where to look in this picture, which `boxes` may say better than the cells."""
        return self.boxes[row] if self.boxes else box_of(self.cells[row])


def box_of(cells: np.ndarray) -> Box:
    """The box around the largest piece of these cells."""
    pieces, _ = ndimage.label(cells, np.ones((3, 3)))
    (rows, columns), side = (pieces == np.bincount(pieces[cells]).argmax()).nonzero(), len(cells)
    edges = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    left, top, right, bottom = (float(edge / side) for edge in edges)
    return left, top, right, bottom


def pasted(image: Image.Image, layer: Image.Image, cells: np.ndarray) -> Image.Image:
    """The image, with the layer in these cells. The layer and the grid are stretched over it."""
    # A soft edge, since a hard one would be a mark of its own. The cells themselves are solid.
    mask = Image.fromarray(cells.astype(np.uint8) * 255).resize(
        image.size, Image.Resampling.BILINEAR
    )
    return Image.composite(layer.resize(image.size), image, mask.point(lambda v: min(255, 2 * v)))


def hidden(image: Image.Image, cells: np.ndarray) -> Image.Image:
    """The image, with these cells filled smoothly from the colours around them."""
    if cells.all():
        return Image.new("RGB", image.size, "grey")
    colours = np.asarray(image.resize(cells.shape, Image.Resampling.BOX))
    nearest = ndimage.distance_transform_edt(cells, return_distances=False, return_indices=True)
    fill = Image.fromarray(ndimage.gaussian_filter(colours[tuple(nearest)], (1, 1, 0)))
    return pasted(image, fill, cells)


def hiding(cells: Mapping[int, np.ndarray]) -> dict[int, Alter]:
    def of(own: np.ndarray) -> Alter:
        return lambda photo, _: hidden(photo.image, own)

    return {row: of(own) for row, own in cells.items()}


def moving(
    photo_at: Callable[[int], Photo], cells: Mapping[int, np.ndarray], spares_subject: bool
) -> Alter:
    """Lays the cells of one picture that shows the suspect on the host, in the same place."""

    def put(host: Photo, rng: np.random.Generator) -> Image.Image:
        row = int(rng.choice(sorted(cells)))
        own = cells[row] & ~host.subject if spares_subject else cells[row]
        return pasted(host.image, photo_at(row).image, own)

    return put
