"""The encoder alone: the class whose prompt is nearest to the picture."""

import torch.nn.functional as F

from hybridcbm.records import unit
from hybridcbm.research.baselines.interface import Fitted, Task


def fit(task: Task) -> Fitted:
    prompts = task.tensor(unit(task.data.class_vectors))
    return Fitted(lambda pictures: 100 * F.normalize(pictures, dim=1) @ prompts.T)
