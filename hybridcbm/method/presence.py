"""Whether what a phrase says can be seen in a picture. docs/reasons.md has the method."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hybridcbm.encoders.space import Reference, centred, directions, tensor
from hybridcbm.method.data import TrainingData
from hybridcbm.method.model import best_mean
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import from_bytes
from hybridcbm.runtime.processes import CPU

# A phrase is seen from the first chance up, and not seen below the second. Between, it is unknown.
# The check misses much: a tenth of the things that are there score under even the second.
SEEN_FROM, UNSEEN_BELOW = 0.6, 0.03
# A user's own phrase is taken to be in a picture from this chance up.
PLAUSIBLE = 0.25
# Words are put to a class or a concept only if they are more likely true of it than not.
LIKELY = 0.5
# A phrase is scored on its two best blocks, since one block alone matches things by accident.
BLOCK_REACH = 2
# A region that other phrases describe well says less for this one.
_BEST_RIVALS, _RIVALS_SAY = 5, 0.5
# The encoder rewards a phrase that is nearly right. So of phrases that nobody chose for these
# pictures, each word beyond two is one more claim that may be false.
_PLAIN_LENGTH, _A_FURTHER_WORD = 2, 0.8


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
        rivals = (regions @ self.rivals.T).topk(min(_BEST_RIVALS, len(self.rivals))).values
        return regions @ self.phrases.T - _RIVALS_SAY * rivals.mean(-1, keepdim=True)

    def chances(self, margins: Tensor, in_blocks: bool) -> Tensor:
        """Taking off the head start may leave a phrase in doubt, but never rules it out."""
        reference = self.reference
        calibration = reference.block_calibration if in_blocks else reference.whole_calibration
        assert calibration is not None
        slope, offset = calibration.tolist()
        in_doubt = torch.sigmoid(slope * margins + offset).clamp(max=PLAUSIBLE)
        return torch.maximum(torch.sigmoid(slope * (margins - self.head_start) + offset), in_doubt)


def credit(texts: Sequence[str]) -> Tensor:
    """The factor on the chance of each phrase that the product itself proposed."""
    lengths = torch.tensor([len(re.split(r"[\s-]+", text)) for text in texts])
    return _A_FURTHER_WORD ** (lengths - _PLAIN_LENGTH).clamp(min=0)


def is_seen(chance: float | None) -> bool | None:
    """None where the check cannot tell."""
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
