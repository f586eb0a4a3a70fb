"""A picture as one array of regions, on which every concept is scored in the same way.

The paper's picture is an array of one region, which is its embedding (`Layout`). A photo is a grid
of them (`Grid`), and each region of a grid has two halves. The first is its *patches*: the
encoder's inner features, which know texture and shape but no words. Dynamic concepts are learnt
there. The second is its *blocks*, from the space that text shares, where phrases are scored.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.graphs import TOP_LEVEL
from hybridcbm.encoders.space import Encoded, Reference, centred, directions, tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import REACH
from hybridcbm.method.boxes import GRID
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.runtime.processes import CPU
from hybridcbm.runtime.rows import Rows

# With 196 patches and 49 blocks of one byte a value, a picture then takes under 30 KB.
WIDTH = 112


@dataclass(frozen=True, eq=False)
class Layout:
    """One region a picture. `width` is that of a region, and of a concept's probe.

    `reference` is what is ordinary for the encoder. Without it, a phrase is scored as it is. Stored
    pictures are scored on `device`, which a copy forgets, since it may go to another machine.
    """

    width: int
    reference: Reference | None

    device: torch.device = field(default=CPU, kw_only=True)

    has_places: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"device": CPU}

    @property
    def name(self) -> str:
        """What a stored model calls it."""
        return "one region"

    @property
    def learnt(self) -> slice:
        """The features in which concepts are learnt."""
        return slice(0, self.width)

    @property
    def is_tiled(self) -> bool:
        return False

    @property
    def reach(self) -> int:
        """The regions that a learned concept is scored on. Tiles are there for small things."""
        return REACH // 2 if self.is_tiled else REACH

    def to_learn_from(self, regions: Tensor) -> Tensor:
        """The features in which concepts are learnt.

        Of a tiled picture, only the eighth of its regions that stand out most from those around
        them. The rest are road or sky, which would crowd a small thing out of every sample.
        """
        regions = regions[..., self.learnt]
        if not self.is_tiled:
            return regions
        looks = as_grid(F.normalize(regions, dim=2))
        around = F.normalize(F.avg_pool2d(looks, 7, 1, 3))
        standing_out = regions.norm(dim=2) * (1 - (looks * around).sum(1).flatten(1))
        kept = standing_out.topk(math.ceil(regions.shape[1] / 8)).indices
        return regions.take_along_dim(kept[..., None], 1)

    def regions(self, pictures: FeatureSet | Encoded, device: torch.device | None = None) -> Tensor:
        """Pictures by regions by features. A grid takes 180 KB a picture, so ask for a batch."""
        if isinstance(pictures, FeatureSet):
            return self._of_stored(pictures, device)
        parts = pictures.whole, pictures.patches, pictures.blocks, pictures.detail
        return self.of_encoded(*(tensor(part).to(device) for part in parts if part is not None))

    def of_encoded(self, whole: Tensor, *grids: Tensor) -> Tensor:
        """The regions of what the encoder gave. An export traces this."""
        return whole[:, None]

    def probes_of(self, phrases: np.ndarray) -> Tensor:
        """For each phrase's embedding, the vector by which regions are multiplied."""
        probes = F.normalize(tensor(phrases))
        if self.reference is None:
            return probes
        # Blurred pictures are nearer to every phrase, which says nothing about any one of them.
        return without_directions(probes, [self.reference.average_phrase])

    def meanings(self, pictures: FeatureSet, places: Tensor | None = None) -> Tensor:
        """Pictures by places by features: these regions in the space of text, or their mean."""
        centre = self.reference.whole_centre if self.reference else np.zeros(self.width)
        rows = centred(tensor(pictures.vectors).to(self.device), centre)[:, None]
        return rows if places is None else rows.expand(-1, places.shape[1], -1)

    def ignored(self, decisions: Decisions) -> list[np.ndarray]:
        """The directions that repairs have ruled out."""
        return decisions.ignored("whole")

    def _of_stored(self, pictures: FeatureSet, device: torch.device | None) -> Tensor:
        return tensor(pictures.vectors).to(device)[:, None]


@dataclass(frozen=True, eq=False)
class Grid(Layout):
    """A square grid of regions, row by row.

    The encoder keeps notes on the subject in plain background. A concept that matched those would
    have an empty box, so each region is scaled `by_detail`, unless the pictures' detail is unknown.
    """

    projection: "Projection"
    by_detail: bool = True

    has_places: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "grid" if self.by_detail else "grid without detail"

    @property
    def learnt(self) -> slice:
        return slice(0, WIDTH)

    @property
    def is_tiled(self) -> bool:
        return self.projection.tiles > 1

    def of_encoded(self, whole: Tensor, *grids: Tensor) -> Tensor:
        if not grids:
            raise HybridCBMError(
                "This model looks at the regions of a picture, which an embedding does not have. "
                "Give it pictures, or train a model with regions=False (--no-regions)."
            )
        patches, blocks = self.projection.patches(grids[0]), self.projection.blocks(grids[1])
        return self.joined(whole, patches, blocks, grids[-1])

    def joined(self, whole: Tensor, patches: Tensor, blocks: Tensor, detail: Tensor) -> Tensor:
        """The regions, from the projected patches and blocks."""
        count = patches.shape[1]
        # A real thing warms its neighbours too, so a patch is mixed with its 3 by 3 window. A
        # coarser grid's patches are windows already, and tiles are there for small things.
        share = 0.7 * count / GRID**2 * (not self.is_tiled)
        windows = F.avg_pool2d(as_grid(patches), 3, 1, 1, count_include_pad=False)
        looks = torch.lerp(patches, windows.flatten(2).mT, share)
        regions = torch.cat([looks, _enlarged(blocks, count)], 2)
        if not self.by_detail:
            return regions
        # The tenth of the patches that have most detail count in full.
        full = detail.topk(math.ceil(0.1 * count)).values[:, -1:]
        return regions * (detail / full.clamp(min=1e-3)).clamp(max=1).sqrt()[..., None]

    def probes_of(self, phrases: np.ndarray) -> Tensor:
        axes = tensor(self.projection.block_axes)
        return F.pad(directions(phrases, self.reference) @ axes, (WIDTH, 0))

    def meanings(self, pictures: FeatureSet, places: Tensor | None = None) -> Tensor:
        assert pictures.patches is not None and pictures.blocks is not None
        blocks = from_bytes(pictures.blocks, self.device)
        if places is None:
            return self.projection.restored_blocks(blocks.mean(1, keepdim=True))
        chosen = _enlarged(blocks, pictures.patches.shape[1]).take_along_dim(places[..., None], 1)
        return F.normalize(self.projection.restored_blocks(chosen), dim=2)

    def ignored(self, decisions: Decisions) -> list[np.ndarray]:
        patches = [np.pad(row, (0, WIDTH)) for row in decisions.ignored("patches")]
        return patches + [np.pad(row, (WIDTH, 0)) for row in decisions.ignored("blocks")]

    def _of_stored(self, pictures: FeatureSet, device: torch.device | None) -> Tensor:
        assert pictures.patches is not None and pictures.blocks is not None
        whole = tensor(pictures.vectors).to(device)
        patches, blocks = from_bytes(pictures.patches, device), from_bytes(pictures.blocks, device)
        detail = patches[..., 0] if pictures.detail is None else tensor(pictures.detail, whole)
        return self.joined(whole, patches, blocks, detail)


@dataclass(frozen=True, eq=False)
class Projection:
    """The directions in which one subject's regions vary most.

    `block_centre` is what blocks of any subject share, and `block_mean` what this subject's do.
    The regions are those of so many `tiles` along a picture's longer side.
    """

    patch_mean: np.ndarray
    patch_axes: np.ndarray
    block_centre: np.ndarray
    block_mean: np.ndarray
    block_axes: np.ndarray
    tiles: int = 1

    @classmethod
    def fit(cls, patches: np.ndarray, blocks: np.ndarray, block_centre: np.ndarray) -> "Projection":
        """The projection for this sample of `patches` and `blocks`, one a row."""
        features = tensor(patches)
        # A few channels are many times larger than the rest, and would take all the axes.
        patch_mean, spread = features.mean(0), features.std(0).clamp(min=1e-6)
        variances, axes = _principal_axes(F.normalize((features - patch_mean) / spread))
        # Half of a full whitening, so that rare marks count without the noise doing so.
        patch_axes = axes / spread[:, None] / variances**0.25
        directions = centred(tensor(blocks), block_centre)
        block_mean = directions.mean(0)
        block_axes = _principal_axes(directions - block_mean)[1]
        parts = patch_mean, patch_axes, tensor(block_centre), block_mean, block_axes
        return cls(*(part.contiguous().numpy() for part in parts))  # type: ignore[arg-type]

    def patches(self, patches: Tensor) -> Tensor:
        """The projected patches, of unit length."""
        axes, mean = tensor(self.patch_axes, patches), tensor(self.patch_mean, patches)
        return F.normalize(patches @ axes - mean @ axes, dim=-1)

    def blocks(self, blocks: Tensor) -> Tensor:
        axes, mean = tensor(self.block_axes, blocks), tensor(self.block_mean, blocks)
        return (centred(blocks, self.block_centre) - mean) @ axes

    @property
    def digest(self) -> str:
        parts = [np.asarray(part).tobytes() for part in vars(self).values()]
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def record(self, patches: int, blocks: int) -> np.dtype:
        """What a model keeps of a picture that has so many patches and blocks."""
        grids = ("patches", "i1", (patches, WIDTH)), ("blocks", "i1", (blocks, WIDTH))
        return np.dtype([*grids, ("detail", "<f2", (patches,))])

    def reduce(self, patches: Tensor, blocks: Tensor, detail: Tensor) -> dict[str, np.ndarray]:
        """A batch's `record` fields. They are worked out on the regions' own device."""
        return {
            "patches": to_bytes(self.patches(patches)),
            "blocks": to_bytes(self.blocks(blocks)),
            "detail": detail.clamp(min=1e-6).half().cpu().numpy(),  # Zero stands for unknown.
        }

    def restored_blocks(self, projected: Tensor) -> Tensor:
        """The blocks, back in the space that text shares, less `block_centre`."""
        axes, mean = tensor(self.block_axes, projected), tensor(self.block_mean, projected)
        return projected @ axes.T + mean


def to_bytes(projected: Tensor) -> np.ndarray:
    return (projected * TOP_LEVEL).round().clamp(-TOP_LEVEL, TOP_LEVEL).to(torch.int8).cpu().numpy()


def from_bytes(stored: np.ndarray | Rows, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(np.array(stored)).to(device).float().div_(TOP_LEVEL)


def as_grid(regions: Tensor) -> Tensor:
    """From pictures by regions by features, to pictures by features by rows by columns."""
    side = math.isqrt(regions.shape[1])
    return regions.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def without_directions(rows: Tensor, directions: Sequence[np.ndarray]) -> Tensor:
    """The rows, at right angles to these directions."""
    if not len(directions):
        return rows
    basis = tensor(orthonormal(directions), rows)
    return rows - rows @ basis.T @ basis


def orthonormal(directions: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Rows that span the same directions."""
    _, sizes, rows = np.linalg.svd(np.array(directions, np.float32), full_matrices=False)
    return rows[sizes > 1e-3 * sizes.max(initial=0)]


def _enlarged(blocks: Tensor, count: int) -> Tensor:
    return F.interpolate(as_grid(blocks), math.isqrt(count), mode="bilinear").flatten(2).mT


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The largest variances, and their axes as columns. Too few are padded with zeros."""
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    variances, axes = variances.flip(0)[:WIDTH], axes.flip(1)[:, :WIDTH]
    spare = WIDTH - len(variances)
    floor = 1e-4 * float(variances[0]) + 1e-12
    return F.pad(variances, (0, spare)).clamp(min=floor), F.pad(axes, (0, spare))
