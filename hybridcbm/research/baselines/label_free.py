"""Label-free CBM (Oikarinen and others): filtered phrases, learned neurons and a sparse head."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import VALUES_AT_ONCE
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import spelling
from hybridcbm.published_settings import LabelFree
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task
from hybridcbm.workbench.evaluation.elastic_net import STEPS_A_CHECK, standardised

# The published cosine is for ViT-B/16, and RN50's and SigLIP's rarely reach it. So the fourth
# filter drops at most this share of the phrases.
_MOST_DROPPED = 0.1
# A neuron starts near its optimum, so it is checked often, and stops once it gains so little.
_LEAST_GAIN = 1e-3


def fit(task: Task) -> Fitted:
    phrases = shown(task, distinct(task, task.candidates))
    neurons, fits = _project(task, task.tensor(unit(phrases.vectors)))
    # Filter 5: a phrase's neuron must fit it on the validation pictures.
    kept = (fits > LabelFree.LEAST_FIT).nonzero()[:, 0].tolist()
    texts, bank = _remaining(phrases, kept).texts, standardised(task.pictures, neurons[kept])
    return elastic_head(task, texts, bank, LabelFree.L1_SHARE)


def distinct(task: Task, phrases: Phrases) -> Phrases:
    """Filters 1 to 3: short, unlike any class name, and unlike each other."""
    articles = ("", "a ", "an ", "the ")
    names = {spelling(article + name) for name in task.data.class_names for article in articles}
    likeness = (unit(phrases.vectors) @ unit(task.data.class_vectors).T).max(1)
    rows = [
        row
        for row, text in enumerate(phrases.texts)
        if len(text) <= LabelFree.MOST_CHARACTERS
        and spelling(text) not in names
        and likeness[row] < LabelFree.LIKE_A_CLASS
    ]
    phrases = _remaining(phrases, rows)
    # Of two that are alike, the one more like the rest stays.
    vectors, kept = unit(phrases.vectors), np.zeros(len(phrases), bool)
    for row in np.argsort(-vectors @ vectors.mean(0), kind="stable"):
        kept[row] = not (kept & (vectors @ vectors[row] >= LabelFree.LIKE_ANOTHER_PHRASE)).any()
    return _remaining(phrases, np.flatnonzero(kept).tolist())


def shown(task: Task, phrases: Phrases) -> Phrases:
    """Filter 4: some training pictures must be near the phrase."""
    pictures = F.normalize(task.pictures, dim=1)
    blocks = task.tensor(unit(phrases.vectors)).split(max(1, VALUES_AT_ONCE // len(pictures)))
    count = min(LabelFree.TOP_PICTURES, len(pictures))
    top = torch.cat([(block @ pictures.T).topk(count).values.mean(1) for block in blocks])
    kept = top >= top.quantile(_MOST_DROPPED).clamp(max=LabelFree.LEAST_COSINE)
    return _remaining(phrases, kept.nonzero()[:, 0].tolist())


def cos_cubed(outputs: Tensor, targets: Tensor) -> Tensor:
    """For each column: the cosine of the two, centred and cubed."""
    first, second = (F.normalize((part - part.mean(0)) ** 3, dim=0) for part in (outputs, targets))
    return (first * second).sum(0)


def _project(task: Task, texts: Tensor) -> tuple[Tensor, Tensor]:
    """Each phrase's neuron, and how well it fits on the validation pictures."""

    def fits(pictures: Tensor) -> Tensor:
        return cos_cubed(pictures @ neurons.T, F.normalize(pictures, dim=1) @ texts.T)

    # One encoder gives both features and targets, so the phrase itself is nearly the optimum.
    neurons = texts.clone().requires_grad_()
    optimizer = torch.optim.Adam([neurons], LabelFree.RATE, fused=True)
    best, best_fits = texts, fits(task.held_out).detach()
    # Interleaved, so that every batch holds every class.
    batches = -(-len(task.pictures) * len(texts) // VALUES_AT_ONCE)
    for step in range(1, task.steps(LabelFree.STEPS) + 1):
        optimizer.zero_grad()
        (-fits(task.pictures[step % batches :: batches]).mean()).backward()
        optimizer.step()
        if step % STEPS_A_CHECK == 0:
            found = fits(task.held_out).detach()
            if not found.mean() > best_fits.mean() + _LEAST_GAIN:
                break
            best, best_fits = neurons.detach().clone(), found
    return best, best_fits


def _remaining(phrases: Phrases, rows: list[int]) -> Phrases:
    """These rows, of which there must be at least one."""
    if not rows:
        raise HybridCBMError("Label-free CBM's filters left none of the candidates.")
    return phrases.take(rows)
