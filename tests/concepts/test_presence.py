import numpy as np
import torch

from hybridcbm.encoders.space import Reference
from hybridcbm.method.presence import PresenceCheck, is_seen


def test_a_phrase_that_fits_all_of_a_subject_is_seen_only_where_it_stands_out():
    phrase, ground, rival = np.eye(3, dtype=np.float32)
    calibration = np.array([30, -5], np.float32)
    reference = Reference(np.stack([rival, -rival]), rival[None], calibration, rival, calibration)
    blocks = torch.tensor(np.stack([[ground + share * phrase] * 4 for share in (0, 0.3, 0.6)]))

    def verdicts(ordinary):
        chances = PresenceCheck(reference, phrase[None], ordinary)(blocks.mean(1), blocks)
        return list(map(is_seen, chances[:, 0].tolist()))

    assert verdicts(ground) == [False, True, True]
    assert verdicts(ground + 0.3 * phrase) == [False, None, True]
