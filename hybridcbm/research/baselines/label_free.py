"""Label-free CBM (Oikarinen and others): filtered phrases, learned neurons and a sparse head."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.elastic_net import standardised
from hybridcbm.model.classes import spelling
from hybridcbm.model.data import Phrases
from hybridcbm.model.space import unit
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task

_LONGEST, _LIKE_A_CLASS, _LIKE_ANOTHER, _LEAST_FIT = 30, 0.85, 0.9, 0.45
_TOP_PICTURES, _LEAST_COSINE, _UNSEEN_SHARE = 5, 0.25, 0.1
_STEPS, _STEPS_A_CHECK, _LEAST_GAIN, _RATE, _MOST_SCORES = 1000, 10, 1e-3, 1e-3, 2**23


def fit(task: Task) -> Fitted:
    phrases = shown(task, distinct(task, task.candidates))
    neurons, fits = _project(task, task.tensor(unit(phrases.vectors)))
    kept = (fits > _LEAST_FIT).nonzero()[:, 0].tolist()
    return elastic_head(
        task, _some(phrases, kept).texts, standardised(task.pictures, neurons[kept])
    )


def distinct(task: Task, phrases: Phrases) -> Phrases:
    """Filters 1 to 3: short, unlike any class name, and unlike each other."""
    articles = ("", "a ", "an ", "the ")
    names = {spelling(article + name) for name in task.data.class_names for article in articles}
    likeness = (unit(phrases.vectors) @ unit(task.data.class_vectors).T).max(1)
    rows = [
        row
        for row, text in enumerate(phrases.texts)
        if len(text) <= _LONGEST and spelling(text) not in names and likeness[row] < _LIKE_A_CLASS
    ]
    phrases = _some(phrases, rows)
    vectors, kept = unit(phrases.vectors), np.zeros(len(phrases), bool)
    for row in np.argsort(-vectors @ vectors.mean(0), kind="stable"):
        kept[row] = not (kept & (vectors @ vectors[row] >= _LIKE_ANOTHER)).any()
    return _some(phrases, np.flatnonzero(kept).tolist())


def shown(task: Task, phrases: Phrases) -> Phrases:
    """Filter 4: some training pictures must be near the phrase."""
    pictures = F.normalize(task.pictures, dim=1)
    blocks = task.tensor(unit(phrases.vectors)).split(max(1, _MOST_SCORES // len(pictures)))
    count = min(_TOP_PICTURES, len(pictures))
    top = torch.cat([(block @ pictures.T).topk(count).values.mean(1) for block in blocks])
    # The published threshold is for ViT-B/16. RN50's and SigLIP's cosines rarely reach it.
    kept = top >= top.quantile(_UNSEEN_SHARE).clamp(max=_LEAST_COSINE)
    return _some(phrases, kept.nonzero()[:, 0].tolist())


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
    optimizer = torch.optim.Adam([neurons], _RATE, fused=True)
    best, best_fits = texts, fits(task.held_out).detach()
    # Interleaved, so that every batch holds every class.
    batches = -(-len(task.pictures) * len(texts) // _MOST_SCORES)
    for step in range(1, task.steps(_STEPS) + 1):
        optimizer.zero_grad()
        (-fits(task.pictures[step % batches :: batches]).mean()).backward()
        optimizer.step()
        if step % _STEPS_A_CHECK == 0:
            found = fits(task.held_out).detach()
            if not found.mean() > best_fits.mean() + _LEAST_GAIN:
                break
            best, best_fits = neurons.detach().clone(), found
    return best, best_fits


def _some(phrases: Phrases, rows: list[int]) -> Phrases:
    if not rows:
        raise HybridCBMError("Label-free CBM's filters left none of the candidates.")
    return phrases.take(rows)
