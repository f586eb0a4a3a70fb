"""Controls: what is reached with no training, and with concepts that mean nothing."""

import numpy as np
import torch.nn.functional as F

from hybridcbm.encoders.space import unit
from hybridcbm.published_settings import LabelFree, RandomConcepts, ZeroShot
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.workbench.evaluation.elastic_net import standardised


def zero_shot(task: Task) -> Fitted:
    """The encoder alone: the class whose prompt is nearest to the picture."""
    prompts = task.tensor(unit(task.data.class_vectors))
    return Fitted(lambda pictures: ZeroShot.LOGIT_SCALE * F.normalize(pictures, dim=1) @ prompts.T)


def random_concepts(task: Task) -> Fitted:
    """VLG-CBM's control: random directions, under Label-free CBM's head."""
    shape = (RandomConcepts.COUNT, task.data.space.width)
    bank = task.tensor(np.random.default_rng(task.seed).standard_normal(shape))
    return elastic_head(
        task, ("",) * len(bank), standardised(task.pictures, bank), LabelFree.L1_SHARE
    )
