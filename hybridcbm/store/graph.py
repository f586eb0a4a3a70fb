"""A model and its encoder as one ONNX graph, traced from the package's own layers."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.fast import graph_for_export, outputs_of
from hybridcbm.encoders.graphs import traced
from hybridcbm.encoders.region_tower import joined_tiles
from hybridcbm.encoders.space import centred, tensor
from hybridcbm.method.presence import PresenceCheck
from hybridcbm.method.trained import Model
from hybridcbm.runtime.progress import Progress
from hybridcbm.store.torch_module import ConceptScores, linear

if TYPE_CHECKING:
    import onnx

# The steps are of about equal length, the first time that an encoder is exported.
STAGE, STEPS = "Exporting", 10


def onnx_graph(model: Model, encoder: Encoder, progress: Progress) -> "onnx.ModelProto":
    """The graph from `pixels` to the outputs of `Answering`."""
    import onnx

    progress(STAGE, 1, STEPS)
    first = onnx.load(graph_for_export(encoder))
    progress(STAGE, STEPS - 4, STEPS)
    pixels = next(encoder.decode([Image.new("RGB", (8, 8))])).pixels
    encoded = encoder.embed(pixels, encoder.has_regions)
    examples = {name: own[0].cpu() for name, own in zip(outputs_of(encoder), encoded, strict=True)}
    answering, links = Answering(model), [(name, f"head/{name}") for name in examples]
    if model.tiles > 1:
        examples["tiles"] = torch.tensor([0.0, 0, 1, 1])
    outputs = list(answering(*(each[None] for each in examples.values())))
    second = onnx.load_from_string(traced(answering, examples, outputs))
    second = onnx.compose.add_prefix(second, "head/", rename_outputs=False)
    progress(STAGE, STEPS - 2, STEPS)
    return onnx.compose.merge_models(first, second, links)


class Answering(nn.Module):
    """From what the encoder gives, to all that an explanation is made of.

    docs/sharing.md describes the outputs.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        bank, reference = model.bank, model.data.reference
        self.model = model
        self.concepts = ConceptScores(model)
        self.head = linear(model.head.weights, model.head.bias)
        self.check: PresenceCheck | None = None
        if reference is not None:
            self.check = PresenceCheck(reference, bank.name_vectors, model.ordinary_region)
        self.is_taught = nn.Buffer(torch.tensor([bool(each.calibration) for each in bank.entries]))
        self.calibrations = nn.Buffer(
            tensor(np.array([each.calibration or (0, 0) for each in bank.entries]))
        )
        self.probes = nn.Buffer(tensor(bank.probes))
        self.requires_grad_(False)

    def forward(
        self,
        whole: Tensor,
        patches: Tensor | None = None,
        blocks: Tensor | None = None,
        detail: Tensor | None = None,
        tiles: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """With `tiles`, the rows are one picture and then its tiles, which lie in those boxes."""
        if tiles is not None:
            joined = joined_tiles([patches, blocks, detail], tiles, self.model.tiles)  # type: ignore[list-item]
            whole, patches, blocks, detail = whole[:1], *(each[None] for each in joined)
        model, whole = self.model, self.concepts.as_stored(whole)
        regions = model.layout.of_encoded(
            whole, *(e for e in (patches, blocks, detail) if e is not None)
        )
        uncentred = self.concepts.layer(regions)
        scores = uncentred - self.concepts.means
        logits, blocks = self.head(scores), self._centred(blocks)
        outputs = {
            "probabilities": logits.sigmoid() if model.data.is_multi_label else logits.softmax(1),
            "scores": scores,
            "presence": self._presence(uncentred, whole, blocks),
            "out_of_scope": model.is_out_of_scope(whole, logits),
            "maps": self.probes @ regions.mT,
        }
        if not model.has_regions and blocks is not None:
            outputs["thumbnail_presence"] = self._presence(uncentred, whole, None)
        return outputs

    def _centred(self, blocks: Tensor | None) -> Tensor | None:
        reference = self.model.data.reference
        if blocks is None or reference is None or reference.block_centre is None:
            return None
        return centred(blocks, reference.block_centre)

    def _presence(self, scores: Tensor, whole: Tensor, blocks: Tensor | None) -> Tensor:
        """A taught concept answers by its own score, and any other by its name."""
        slopes, offsets = self.calibrations.unbind(1)
        as_taught = torch.sigmoid(slopes * scores + offsets)
        if self.check is None:
            return as_taught
        return torch.where(self.is_taught, as_taught, self.check(whole, blocks))
