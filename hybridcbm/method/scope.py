"""What a model's training pictures were like, so that it can say "none of these"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import LARGE_SAMPLE
from hybridcbm.encoders.space import centred, tensor, unit
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import without_directions

# The line is drawn from the least typical training pictures, part of the way to everyday photos.
_UNTYPICAL, _TOWARDS_STRANGERS = 0.05, 0.3
# Names vouch for a picture only if they get this share of the training pictures right.
_LEAST_SKILL = 0.25
# A picture must then fit a name better than this share of the training pictures do. No sharp photo
# is near the mean of thumbnails, so there the names alone must let nearly all of them in.
_NAMED, _NAMED_IN_THUMBNAILS = 0.25, 0.02
_BLANK = 0.86


@dataclass(frozen=True, eq=False)
class Scope:
    """A picture is in scope if, seen from `centre`, it is near enough to a class's mean.

    So is one that fits a class's name well, which lets a sharp photo past a model of blurred ones.
    Either way, its concepts must add more than `least_evidence` to its class's logit.
    """

    class_means: np.ndarray
    least_to_mean: float
    least_to_name: float | None
    centre: np.ndarray
    least_evidence: float | None = None


def fit_scope(pictures: FeatureSet, data: TrainingData, ignored: Sequence[np.ndarray]) -> Scope:
    pictures = pictures.sample(max(LARGE_SAMPLE, 10 * len(data.class_names)))
    width, reference = data.space.width, data.reference
    centre = reference.whole_centre if reference else np.zeros(width, np.float32)
    embeddings = without_directions(F.normalize(tensor(pictures.vectors)), ignored)
    rows, labels = centred(embeddings, centre), np.unique(pictures.labels, return_inverse=True)[1]
    sums = torch.zeros(labels.max() + 1, width).index_add_(0, torch.tensor(labels), rows)
    means = F.normalize(sums)

    # A new picture has no part in its class's mean, and neither have its copies.
    _, groups = np.unique(np.stack([pictures.groups, labels]), axis=1, return_inverse=True)
    own = torch.zeros(groups.max() + 1, width).index_add_(0, torch.tensor(groups), rows)[groups]
    to_means = rows @ means.T
    to_means[range(len(rows)), labels] = (rows * F.normalize(sums[labels] - own, eps=1e-3)).sum(1)
    untypical = float(to_means.amax(1).quantile(_UNTYPICAL))
    strangers = centred(tensor(reference.photos), centre) if reference else rows * 0
    gap = max(0, untypical - float((strangers @ means.T).amax(1).median()))

    to_names = F.normalize(embeddings) @ F.normalize(tensor(data.class_vectors)).T
    chance = 1 / len(data.class_names)
    skill = ((to_names.argmax(1).numpy() == pictures.labels).mean() - chance) / (1 - chance)
    share = _NAMED_IN_THUMBNAILS if data.is_of_thumbnails else _NAMED
    least_to_name = float(to_names.amax(1).quantile(share)) if skill >= _LEAST_SKILL else None
    return Scope(means.half().numpy(), untypical - _TOWARDS_STRANGERS * gap, least_to_name, centre)


def unlike_every_class(
    embeddings: Tensor, scope: Scope | None, data: TrainingData, ignored: Sequence[np.ndarray]
) -> Tensor:
    """Whether each picture is blank, or unlike every class."""

    def nearest(rows: Tensor, vectors: np.ndarray) -> Tensor:
        return (F.normalize(rows) @ F.normalize(tensor(vectors, rows)).T).amax(1)

    def to_blanks(centre: np.ndarray) -> Tensor:
        assert data.blanks is not None
        return (centred(embeddings, centre) @ centred(tensor(data.blanks), centre).T).amax(1)

    is_out = embeddings[:, 0].isnan()
    # Tiles are for small things, whose picture may well look blank as a whole.
    if may_be_blank := data.blanks is not None and data.tiles == 1:
        assert data.blanks is not None
        # Some encoders find every picture much like a blank one. In NumPy, an export can trace it.
        photos = data.reference.photos if data.reference else None
        usual = 0 if photos is None else float((unit(photos) @ unit(data.blanks).T).max())
        is_out = nearest(embeddings, data.blanks) > max(_BLANK, (1 + usual) / 2)
    if scope is None:
        return is_out
    seen = without_directions(F.normalize(embeddings), ignored)
    to_a_class = nearest(centred(seen, scope.centre), scope.class_means)
    if may_be_blank:  # A class may be nearly blank itself, as a clear sky is.
        is_out = is_out & (to_blanks(scope.centre) > to_a_class)
    is_far = to_a_class < scope.least_to_mean
    if scope.least_to_name is not None:
        is_far = is_far & (nearest(seen, data.class_vectors) < scope.least_to_name)
    return is_out | is_far
