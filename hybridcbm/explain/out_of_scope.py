"""What a model's training pictures were like, so that it can say when a picture is not."""

import numpy as np

from hybridcbm.model.fidelity import sample
from hybridcbm.model.problem import Problem
from hybridcbm.model.space import unit
from hybridcbm.model.trained import OutOfScopeCheck

_RARE, _SMALL_SAMPLE = 0.02, 3.0
_LEAST_SKILL = 0.25


def fit_scope_check(problem: Problem) -> OutOfScopeCheck:
    moments, train = problem.moments, sample(problem.data.splits["train"])
    sums = (moments.unit_means * moments.counts[:, None]).cpu().numpy()
    rows, own = unit(train.vectors), (np.arange(len(train)), train.labels)
    # einsum, because NumPy's BLAS threads would go on spinning, and slow the next fit down.
    to_means = np.einsum("nd,kd->nk", rows, unit(sums))
    # A new picture has no part in its class's mean.
    is_alone = moments.counts.cpu().numpy()[train.labels] < 2
    to_means[own] = np.where(is_alone, -1, (rows * unit(sums[train.labels] - rows)).sum(1))
    to_names = np.einsum("nd,kd->nk", rows, unit(problem.data.class_vectors))
    chance = 1 / problem.class_count
    skill = ((to_names.argmax(1) == train.labels).mean() - chance) / (1 - chance)
    # Names such as SKUs mean nothing to the encoder, and must vouch for nothing.
    least_name = _floor(to_names.max(1)) if skill >= _LEAST_SKILL else None
    return OutOfScopeCheck(unit(sums).astype(np.float16), _floor(to_means.max(1)), least_name)


def _floor(values: np.ndarray) -> float:
    """A low quantile, and lower still when there are few values to take it from."""
    low, middle = np.quantile(values, [_RARE, 0.5])
    return float(low - (middle - low) * _SMALL_SAMPLE / len(values) ** 0.5)
