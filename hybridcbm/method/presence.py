"""Whether what a phrase says can be seen in a picture. docs/reasons.md has the method."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import (
    EmbeddingSpace,
    Encoded,
    Reference,
    centred,
    directions,
    tensor,
    unit,
)
from hybridcbm.language import vocabulary
from hybridcbm.method.data import TrainingData
from hybridcbm.method.model import best_mean
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import from_bytes
from hybridcbm.runtime.files import assets_dir, example_photos
from hybridcbm.runtime.formats import Format
from hybridcbm.runtime.processes import CPU

# A phrase is seen from the first chance up, and not seen below the second. Between, it is unknown.
# The check misses much: a tenth of the things that are there score under even the second.
SEEN_FROM, UNSEEN_BELOW = 0.6, 0.03
# A name is plausible from this chance up.
PLAUSIBLE = 0.25
# A phrase is scored on its two best blocks, since one block alone matches things by accident.
BLOCK_REACH = 2
# The other phrases against which a phrase must stand out.
_RIVALS = 300
CALIBRATIONS = Format("set of HybridCBM calibrations", "presence.json", 1, ("presence",))


class PresenceCheck(nn.Module):
    """From regions in the space that text shares, to the chance that each phrase is seen.

    Under a microscope, "cytoplasm" stands out from everyday phrases in every region of every
    picture. So the margin that a phrase has in a subject's `ordinary` region is no evidence for it.
    """

    def __init__(
        self, reference: Reference, phrase_vectors: np.ndarray, ordinary: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.reference = reference
        self.phrases = nn.Buffer(directions(phrase_vectors, reference))
        self.rivals = nn.Buffer(directions(reference.rivals, reference))
        head_start = torch.zeros(1) if ordinary is None else self.margins(tensor(ordinary))
        self.head_start = nn.Buffer(head_start.clamp(min=0))

    def forward(self, whole: Tensor, blocks: Tensor | None = None) -> Tensor:
        """Pictures by phrases. `blocks` are centred. With none, the whole picture is one region."""
        if blocks is None:
            return self.chances(self.margins(centred(whole, self.reference.whole_centre)), False)
        return self.chances(best_mean(self.margins(blocks), BLOCK_REACH), True)

    def margins(self, regions: Tensor) -> Tensor:
        """How far each phrase stands out in each centred region."""
        # A region that other phrases describe well says less for this one.
        rivals = (regions @ self.rivals.T).topk(min(5, len(self.rivals))).values
        return regions @ self.phrases.T - rivals.mean(-1, keepdim=True) / 2

    def chances(self, margins: Tensor, in_blocks: bool) -> Tensor:
        """The margins as chances. The head start may leave a phrase in doubt, but never unseen."""
        reference = self.reference
        calibration = reference.block_calibration if in_blocks else reference.whole_calibration
        assert calibration is not None
        slope, offset = calibration.tolist()
        in_doubt = torch.sigmoid(slope * margins + offset).clamp(max=PLAUSIBLE)
        return torch.maximum(torch.sigmoid(slope * (margins - self.head_start) + offset), in_doubt)


def length_discount(texts: Sequence[str]) -> Tensor:
    """The factor on the chance of each phrase that the product itself proposed.

    The encoder rewards a phrase that is nearly right, so each word beyond two is one more claim
    that may be false.
    """
    lengths = torch.tensor([len(re.split(r"[\s-]+", text)) for text in texts])
    return 0.8 ** (lengths - 2).clamp(min=0)


def is_seen(chance: float | None) -> bool | None:
    """The verdict on a chance, or None where the check cannot tell."""
    if chance is None or UNSEEN_BELOW <= chance < SEEN_FROM:
        return None
    return chance >= SEEN_FROM


def stored_chances(
    data: TrainingData, pictures: FeatureSet, phrases: np.ndarray, device: torch.device = CPU
) -> Tensor:
    """Stored pictures by phrases: the chance that each is seen, before any head start."""
    assert data.reference
    check = PresenceCheck(data.reference, phrases).to(device)
    return check(tensor(pictures.vectors).to(device), stored_blocks(data, pictures, device)).cpu()


def stored_blocks(
    data: TrainingData, pictures: FeatureSet, device: torch.device = CPU
) -> Tensor | None:
    """Their centred blocks in the space that text shares, if they have any."""
    if data.projection is None or pictures.blocks is None:
        return None
    return data.projection.restored_blocks(from_bytes(pictures.blocks, device))


# An encoder's reference says what is ordinary for it. `recipes/calibrate_presence.py` measures it.


def reference_for(embedder: Embedder) -> Reference:
    """The encoder's measured reference, or else a borrowed one, scaled to its own scores."""
    rivals, encoder = rival_phrases(embedder), embedder.encoder
    if measured := _measured(encoder.space):
        return Reference(rivals, **measured)
    if encoder.has_regions:
        return _borrowed(rivals, encoder.encode_regions(example_photos()))
    return _borrowed(rivals, Encoded(encoder.encode_images(example_photos())))


def stored_reference(data: TrainingData) -> Reference | None:
    """A reference for a model that was saved without one, from what needs no encoder."""
    ahead, measured = vocabulary.embedded_ahead(data.space), _measured(data.space)
    if ahead and measured:
        rivals = ahead.vectors[list(map(ahead.texts.index, _rival_texts()))]
        return Reference(unit(rivals).astype(np.float16), **measured)
    if not data.has_pictures or len(data.candidates) < 2:
        return None
    rivals = unit(data.candidates.vectors[:: len(data.candidates) // _RIVALS + 1]).astype(
        np.float16
    )
    reference = _borrowed(rivals, Encoded(data.splits["train"].sample(_RIVALS).vectors))
    return replace(reference, photos=reference.whole_centre[None])  # They are the user's own.


def rival_phrases(embedder: Embedder) -> np.ndarray:
    """Unit embeddings of phrases from all over the vocabulary."""
    embedder = vocabulary.with_vocabulary(embedder)
    return unit(embedder.phrases(_rival_texts(), "Embedding the vocabulary")).astype(np.float16)


def uncalibrated(rivals: np.ndarray, photos: Encoded) -> tuple[Reference, dict[str, float]]:
    """A reference whose chances are the margins' own sigmoid, and the spread of those margins.

    A spread is that of the rivals over these photos. It is the unit of a borrowed calibration.
    """
    as_it_is = np.array([1, 0], np.float32)
    reference = Reference(rivals, unit(photos.whole).astype(np.float16), as_it_is)
    regions = {"whole": centred(tensor(photos.whole), reference.whole_centre)}
    if photos.blocks is not None:
        centre = F.normalize(tensor(photos.blocks), dim=2).mean((0, 1)).numpy()
        reference = replace(reference, block_centre=centre, block_calibration=as_it_is)
        regions["block"] = centred(tensor(photos.blocks), centre)
    margins = PresenceCheck(reference, rivals).margins
    return reference, {name: max(float(margins(own).std()), 1e-6) for name, own in regions.items()}


def _borrowed(rivals: np.ndarray, photos: Encoded) -> Reference:
    (reference, spreads), usual = uncalibrated(rivals, photos), _stored()[0]["borrowed"]
    calibrations = {
        f"{name}_calibration": np.divide(usual[name], (spread, 1), dtype=np.float32)
        for name, spread in spreads.items()
    }
    return replace(reference, **calibrations)


def _rival_texts() -> list[str]:
    texts = vocabulary.texts()
    return texts[:: len(texts) // _RIVALS]


def _measured(space: EmbeddingSpace) -> dict[str, np.ndarray]:
    fields, arrays = _stored()
    for at, identity in enumerate(fields["spaces"]):
        if space.matches(EmbeddingSpace(**identity)):
            return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{at}.")}
    return {}


@cache
def _stored() -> tuple[dict, dict]:
    with CALIBRATIONS.read(assets_dir() / "presence") as (fields, groups):
        return fields, dict(groups["presence"])
