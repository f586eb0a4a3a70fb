"""A picture as one model sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hybridcbm.budgets import PICTURES_AT_ONCE
from hybridcbm.concepts.lessons import chance_of
from hybridcbm.concepts.presence import PresenceCheck, directions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.thumbnails import is_thumbnail
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.places import GRID, heat, peak_box
from hybridcbm.model.regions import Encoded, Regions, centred, tensor
from hybridcbm.model.trained import Inputs, Model, embeddings_of


@dataclass(frozen=True, eq=False)
class Sight:
    """One picture's `regions`, with a first axis of one, and its concept `scores`, not centred.

    `blocks` are its centred blocks in the space that text shares, if they are known. `frame` is
    the share of its width and height that the encoder saw.
    """

    model: Model
    regions: Regions
    scores: np.ndarray
    blocks: Tensor | None
    frame: tuple[float, float]

    @property
    def embedding(self) -> np.ndarray:
        return self.regions.whole.numpy()

    def presence(self, vectors: np.ndarray) -> np.ndarray | None:
        """The chance that each of these phrases is seen. None if the model cannot check any."""
        if (reference := self.model.data.reference) is None:
            return None
        check = PresenceCheck(reference, vectors, self.model.ordinary_region)
        return check(self.regions.whole, self.blocks)[0].numpy()

    def concept_presence(self, indices: Sequence[int]) -> dict[int, float]:
        """For those of the concepts that were taught, or have a name to look for."""
        bank = self.model.bank
        taught = {
            i: float(chance_of(bank[i], self.scores[i])) for i in indices if bank[i].calibration
        }
        rows = [i for i in indices if not bank[i].is_unnamed and bank.name_vectors[i].any()]
        chances = self.presence(bank.name_vectors[rows])
        return ({} if chances is None else dict(zip(rows, chances.tolist(), strict=True))) | taught

    def heat(self, index: int) -> np.ndarray:
        """The concept's score over the regions. A whole-picture concept is tried on each block."""
        bank = self.model.bank
        if bank[index].view != "whole":
            return heat((self.regions.of(bank[index].view)[0] @ tensor(bank.probes[index])).numpy())
        if self.blocks is None:
            return np.zeros((GRID, GRID), np.float32)
        return heat((self.blocks[0] @ tensor(bank.probes[index])).numpy())

    def box(self, index: int, is_seen: bool | None) -> tuple[float, ...] | None:
        """Where the concept's score comes from. None stands for the whole picture.

        A model of thumbnails has no regions. In a larger photo, it boxes the place where the
        concept's name is seen, so this is the one box that a rename moves.
        """
        model = self.model
        if model.bank[index].view != "whole":
            return peak_box(self.heat(index), self.frame)
        if not (is_seen and model.data.is_of_thumbnails and self.blocks is not None):
            return None
        name = directions(model.bank.name_vectors[index], model.data.reference)
        return peak_box(heat((self.blocks[0] @ name).numpy()), self.frame)


def sights(model: Model, pictures: Inputs) -> Iterator[Sight]:
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        rows = slice(start, start + PICTURES_AT_ONCE)
        some = pictures[rows] if isinstance(pictures, np.ndarray) else pictures.take(rows)
        regions = model.regions(some)
        scores, blocks = model.layer(regions).numpy(), _centred_blocks(model, some, regions)
        frames = some.frames if isinstance(some, Encoded) else None
        for at in range(len(some)):
            one, parts = slice(at, at + 1), (regions.patches, regions.blocks)
            own = Regions(regions.whole[one], *(p if p is None else p[one] for p in parts))
            across, down = (1, 1) if frames is None else frames[at].tolist()
            yield Sight(
                model,
                own,
                scores[at],
                None if blocks is None else blocks[at : at + 1],
                (across, down),
            )


def sights_of(
    model: Model, pictures: Sequence[Picture], embedder: Embedder, cached: bool = True
) -> Iterator[Sight]:
    """Raises `UnreadablePicture`. Without `cached`, nothing is written to disk."""
    waiting = iter(pictures)
    for encoded in encoded_batches(pictures, embedder, embedder.encoder.has_regions, cached):
        for at in range(len(encoded)):
            own, picture = encoded.take(slice(at, at + 1)), next(waiting)
            has_no_places = not model.has_regions and is_thumbnail(picture)
            yield from sights(model, embeddings_of(own) if has_no_places else own)


def encoded_batches(
    pictures: Sequence[Picture], embedder: Embedder, regions: bool, cached: bool
) -> Iterator[Encoded]:
    if cached:
        yield from embedder.regions(pictures) if regions else [Encoded(embedder.pictures(pictures))]
        return
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        some, encoder = pictures[start : start + PICTURES_AT_ONCE], embedder.encoder
        # Rounded as the cache rounds them, so that a picture gets one answer either way.
        yield (
            encoder.encode_regions(some)
            if regions
            else Encoded(encoder.encode_images(some).astype(np.float16))
        )


def _centred_blocks(model: Model, pictures: Inputs, regions: Regions) -> Tensor | None:
    reference, projection = model.data.reference, model.data.projection
    if isinstance(pictures, FeatureSet) and projection and regions.blocks is not None:
        return projection.restored_blocks(regions.blocks)
    if (
        isinstance(pictures, Encoded)
        and pictures.blocks is not None
        and reference
        and reference.block_centre is not None
    ):
        return centred(tensor(pictures.blocks), reference.block_centre)
    return None
