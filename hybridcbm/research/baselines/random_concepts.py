"""VLG-CBM's control: random directions for concepts, under Label-free CBM's head."""

import numpy as np

from hybridcbm.research.baselines.elastic import elastic_head, standardised
from hybridcbm.research.baselines.interface import Fitted, Task

_COUNT = 512


def fit(task: Task) -> Fitted:
    noise = np.random.default_rng(task.seed).standard_normal((_COUNT, task.data.space.width))
    return elastic_head(task, ("",) * _COUNT, standardised(task, task.tensor(noise)))
