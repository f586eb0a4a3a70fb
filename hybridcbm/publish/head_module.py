"""All that a model does with an embedding, in torch, so that it can be traced into a graph."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcbm.explain.presence import CONSTANT, MOST_APART, SETS_APART, PresenceCheck
from hybridcbm.model.space import unit
from hybridcbm.model.trained import BLANK, Model

OUTPUTS = ("probabilities", "scores", "presence", "out_of_scope")


class HeadModule(nn.Module):
    """Its outputs equal those of `Model` and `presence`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.check = PresenceCheck.of(model, model.bank.texts, model.bank.name_vectors)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        head, pictures = self.model.head, F.normalize(embeddings)
        scores = _times(pictures if self.model.normalises else embeddings, self.model.bank.vectors)
        scores = scores - _tensor(head.score_means)
        chances = (_times(scores, head.weights) + _tensor(head.bias)).softmax(1)
        return chances, scores, self._presence(pictures), self._out_of_scope(pictures)

    def _presence(self, pictures: Tensor) -> Tensor:
        check = self.check
        odds = CONSTANT + check.weight * _times(pictures, check.phrases)
        if check.centre is not None:
            apart = _times(F.normalize(pictures - _tensor(check.centre)), check.phrases)
            odds = odds + SETS_APART * apart.clamp(max=MOST_APART)
        return odds.sigmoid() * _tensor(check.is_legible)

    def _out_of_scope(self, pictures: Tensor) -> Tensor:
        data, scope = self.model.data, self.model.scope_check
        is_out = pictures[:, 0].isnan()
        if data.blanks is not None:
            to_blank = _nearest(pictures, data.blanks)
            is_out = to_blank > BLANK
            if scope:
                is_out = is_out & (to_blank > _nearest(pictures, scope.class_means))
        if scope is None:
            return is_out
        if data.repairs and len(ignored := data.repairs.ignored):
            pictures = F.normalize(pictures - _times(pictures, ignored) @ _tensor(ignored))
        is_far = _nearest(pictures, scope.class_means) < scope.least_to_mean
        if scope.least_to_name is not None:
            is_far = is_far & (_nearest(pictures, data.class_vectors) < scope.least_to_name)
        return is_out | is_far


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array, np.float32))


def _times(rows: Tensor, vectors: np.ndarray) -> Tensor:
    return rows @ _tensor(vectors.T)


def _nearest(pictures: Tensor, vectors: np.ndarray) -> Tensor:
    return _times(pictures, unit(vectors)).amax(1)
