"""A model as torch modules: the one that users get, and the one that an export traces."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder, exclusive_use
from hybridcbm.encoders.graphs import cpu_copy
from hybridcbm.encoders.pictures import Picture, load_picture, side_for, tile_boxes, tile_edges
from hybridcbm.encoders.region_tower import joined_tiles
from hybridcbm.encoders.space import centred, tensor
from hybridcbm.method.model import ConceptLayer
from hybridcbm.method.presence import PresenceCheck
from hybridcbm.method.trained import Model


class _Bottleneck(nn.Module):
    """The layers that follow the encoder. `means` are the concepts' scores in training."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._layout, self._normalises = model.layout, model.normalises
        self.concepts = ConceptLayer(model.bank)
        self.means = nn.Buffer(tensor(model.head.score_means))
        self.head = nn.Linear(len(model.bank), len(model.head.bias), device="meta")
        self.head.weight = nn.Parameter(tensor(model.head.weights))
        self.head.bias = nn.Parameter(tensor(model.head.bias))

    def regions(self, whole: Tensor, *grids: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings as the package keeps them, and the regions that concepts are scored on."""
        # They are rounded to 16 bits, and gradients pass as if they were not.
        whole = whole + (whole.half().to(whole.dtype) - whole).detach()
        whole = F.normalize(whole) if self._normalises else whole
        # Regions are made in 32 bits, whatever type a caller has cast this module to.
        regions = self._layout.of_encoded(*(part.float() for part in (whole, *grids)))
        return whole, regions.to(whole.dtype)


class TorchModule(_Bottleneck):
    """A whole model, from pixels to logits. It starts frozen, and shares no weights."""

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__(model)
        tower = encoder.region_tower() if model.has_regions else encoder.picture_tower()
        self.encoder = cpu_copy(tower)
        self._pixels, self._tiles = encoder.preprocess, model.tiles
        self._sizing = encoder.preprocessing() if model.tiles > 1 else None
        with exclusive_use(encoder.device):
            self.to(encoder.device).eval().requires_grad_(False)

    def preprocess(self, picture: Picture) -> Tensor:
        """One picture or path as 3 by H by W pixels, on this module's device.

        For a model of tiles it keeps its own size, so a batch takes pictures of one size.
        """
        if self._sizing is None:
            return self._pixels(load_picture(picture)).to(self.means.device)
        levels = np.asarray(load_picture(picture, side_for(self._tiles)))
        return tensor(self._sizing.normalised(levels), self.means)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch, the centred concept scores and the logits."""
        pixels = pixels.to(self.means.device)
        encoded = self._in_tiles(pixels) if self._sizing else self.encoder(pixels)
        _, regions = self.regions(*encoded) if self._layout.has_places else self.regions(encoded)  # type: ignore[arg-type]
        scores = self.concepts(regions) - self.means
        return scores, self.head(scores)

    def _in_tiles(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """What the encoder gives, from tiles that are cut so that gradients reach the pixels."""
        assert self._sizing
        size, side = (pixels.shape[3], pixels.shape[2]), (self._sizing.height, self._sizing.width)
        boxes, joined = tensor(tile_boxes(size, self._tiles), pixels), []
        for picture in pixels.split(1):
            edges = tile_edges(size, self._tiles)
            cuts = (picture[..., top:bottom, left:right] for left, top, right, bottom in edges)
            tiles = [F.interpolate(cut, side, mode="bicubic", antialias=True) for cut in cuts]
            whole, *grids = self.encoder(torch.cat(tiles))
            joined.append((whole[0], *joined_tiles(grids, boxes, self._tiles)))
        return tuple(map(torch.stack, zip(*joined, strict=True)))


class Answering(_Bottleneck):
    """From what the encoder gives, to the outputs of an export, which docs/sharing.md describes."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.model, bank, reference = model, model.bank, model.data.reference
        self.check: PresenceCheck | None = None
        if reference:
            self.check = PresenceCheck(reference, bank.name_vectors, model.ordinary_region)
        self.block_centre = reference.block_centre if reference else None
        calibrations = [concept.calibration for concept in bank.entries]
        self.is_taught = nn.Buffer(torch.tensor(list(map(bool, calibrations))))
        self.calibrations = nn.Buffer(tensor(np.array([pair or (0, 0) for pair in calibrations])))
        self.probes = nn.Buffer(tensor(bank.probes))
        self.requires_grad_(False)

    def forward(self, whole: Tensor, *grids: Tensor) -> dict[str, Tensor]:
        """With tiles, the rows are one picture and its tiles, and the last input is their boxes."""
        if self.model.tiles > 1:
            joined = joined_tiles(grids[:-1], grids[-1], self.model.tiles)
            whole, grids = whole[:1], tuple(grid[None] for grid in joined)
        whole, regions = self.regions(whole, *grids)
        uncentred = self.concepts(regions)
        logits = self.head(uncentred - self.means)
        blocks = (
            centred(grids[1], self.block_centre)
            if grids and self.block_centre is not None
            else None
        )
        is_multi_label = self.model.data.is_multi_label
        outputs = {
            "probabilities": logits.sigmoid() if is_multi_label else logits.softmax(1),
            "scores": uncentred - self.means,
            "presence": self._presence(uncentred, whole, blocks),
            "out_of_scope": self.model.is_out_of_scope(whole, logits),
            "maps": self.probes @ regions.mT,
        }
        if not self.model.has_regions and blocks is not None:
            outputs["thumbnail_presence"] = self._presence(uncentred, whole, None)
        return outputs

    def _presence(self, scores: Tensor, whole: Tensor, blocks: Tensor | None) -> Tensor:
        """The chance that each concept is seen: by its score if it was taught, or by its name."""
        slopes, offsets = self.calibrations.unbind(1)
        as_taught = torch.sigmoid(slopes * scores + offsets)
        if self.check is None:
            return as_taught
        return torch.where(self.is_taught, as_taught, self.check(whole, blocks))
