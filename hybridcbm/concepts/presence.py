"""Whether what a phrase says can be seen in a picture. docs/reasons.md has the method."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.model.data import Reference
from hybridcbm.model.regions import centred, tensor
from hybridcbm.model.scoring import best_mean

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
            margins = self.margins(centred(whole, self.reference.whole_centre))
            return self._chances(margins, self.reference.whole_calibration)
        return self.in_blocks(best_mean(self.margins(blocks), BLOCK_REACH))

    def margins(self, regions: Tensor) -> Tensor:
        """How far each phrase stands out in each centred region."""
        rivals = (regions @ self.rivals.T).topk(min(_BEST_RIVALS, len(self.rivals))).values
        return regions @ self.phrases.T - _RIVALS_SAY * rivals.mean(-1, keepdim=True)

    def in_blocks(self, margins: Tensor) -> Tensor:
        assert self.reference.block_calibration is not None
        return self._chances(margins, self.reference.block_calibration)

    def _chances(self, margins: Tensor, calibration: np.ndarray) -> Tensor:
        """Taking off the head start may leave a phrase in doubt, but never rules it out."""
        slope, offset = calibration.tolist()
        in_doubt = torch.sigmoid(slope * margins + offset).clamp(max=PLAUSIBLE)
        return torch.maximum(torch.sigmoid(slope * (margins - self.head_start) + offset), in_doubt)


def directions(phrase_vectors: np.ndarray, reference: Reference | None) -> Tensor:
    """What sets each phrase apart from phrases in general, at unit length."""
    if reference is None:
        return F.normalize(tensor(phrase_vectors))
    return centred(tensor(phrase_vectors), _average_phrase(reference))


def credit(texts: Sequence[str]) -> Tensor:
    """The factor on the chance of each phrase that the product itself proposed."""
    lengths = torch.tensor([len(re.split(r"[\s-]+", text)) for text in texts])
    return _A_FURTHER_WORD ** (lengths - _PLAIN_LENGTH).clamp(min=0)


def is_seen(chance: float | None) -> bool | None:
    """None where the check cannot tell."""
    if chance is None or UNSEEN_BELOW <= chance < SEEN_FROM:
        return None
    return chance >= SEEN_FROM


@lru_cache(maxsize=4)
def _average_phrase(reference: Reference) -> np.ndarray:
    return reference.average_phrase
