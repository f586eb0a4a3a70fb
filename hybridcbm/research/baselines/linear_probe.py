"""L2 logistic regression on the picture's features, with the supplement's search for C."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.published_settings import LinearProbe
from hybridcbm.research.baselines.interface import Fitted, Merit, Task


class Probe:
    """scikit-learn's objective, solved on the principal axes of the training pictures.

    The penalty does not notice the rotation, the axes are no more than the pictures, and scaling
    each by its curvature saves most of L-BFGS's steps.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._mean = task, task.pictures.mean(0)
        centred = task.pictures - self._mean
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
        self._axes = axes[:, -len(centred) :].float()
        self._variances = F.pad(variances[-len(centred) :].float().clamp(min=0), (0, 1), value=1)
        self._features = F.pad(centred @ self._axes, (0, 1), value=1)
        self._solved: dict[float, Tensor] = {}

    def at(self, exponent: float) -> Fitted:
        """The probe with C = 10 ** exponent, started from the nearest one solved."""
        if exponent not in self._solved:
            start = self._features.new_zeros(self._task.class_count, self._features.shape[1])
            if self._solved:
                start = self._solved[min(self._solved, key=lambda other: abs(other - exponent))]
            self._solved[exponent] = self._solve(10.0**exponent, start)
        solved, mean = self._solved[exponent], self._mean
        weights, bias = solved[:, :-1] @ self._axes.T, solved[:, -1]
        return Fitted(lambda rows: F.linear(rows - mean, weights, bias), {"C": 10.0**exponent})

    def _solve(self, inverse_strength: float, start: Tensor) -> Tensor:
        features, labels = self._features, self._task.labels
        penalty = F.pad(torch.ones_like(start[0, 1:]), (0, 1)) / (inverse_strength * len(labels))

        def objective(weights: Tensor) -> Tensor:
            # A weak penalty leaves losses that float32 would round to zero.
            loss = F.cross_entropy((features @ weights.T).double(), labels)
            return loss + (penalty * weights.square()).sum(dtype=torch.float64) / 2

        weights = start
        # The curvature and the loss fall by orders of magnitude, so the scaling is taken twice.
        for iterations in (10, self._task.steps(LinearProbe.ITERATIONS) - 10):
            chances = (features @ weights.T).double().softmax(1)
            curvature = max(float((chances * (1 - chances)).mean()), 1e-12)
            size = float(objective(weights))
            scale = (size / (curvature * self._variances + penalty)).sqrt()
            moved = (weights / scale).requires_grad_()
            optimizer = torch.optim.LBFGS(
                [moved],
                max_iter=iterations,
                history_size=10,
                tolerance_change=1e-7,
                line_search_fn="strong_wolfe",
            )

            def loss(moved: Tensor = moved, scale: Tensor = scale, size: float = size) -> Tensor:
                moved.grad = None
                value = objective(moved * scale) / size
                value.backward()
                return value

            optimizer.step(loss)
            weights = moved.detach() * scale
        return weights


def fit(task: Task) -> Fitted:
    """Try a coarse range of C, and then halve the interval around the best one."""
    probe, merits = Probe(task), dict[float, Merit]()

    def merit(exponent: float) -> Merit:
        if exponent not in merits:
            merits[exponent] = task.merit(probe.at(exponent).logits)
        return merits[exponent]

    peak = max(LinearProbe.EXPONENTS_OF_C, key=merit)
    ends = [peak - 1.0, peak + 1.0]
    for _ in range(task.steps(LinearProbe.HALVINGS)):
        ends = [max(ends, key=merit), math.fsum(ends) / 2]
    return probe.at(max(merits, key=merit))
