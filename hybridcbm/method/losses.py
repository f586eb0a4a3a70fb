"""The paper's regularisers, as pure functions. `dynamic` is classes by concepts by width."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_class_concepts(dynamic: Tensor, noise: Tensor) -> Tensor:
    """Each class's c_k, drawn from the mean and spread of its vectors (the paper's footnote 3)."""
    if dynamic.shape[1] == 1:
        return dynamic[:, 0]
    mean = dynamic.mean(1)
    variance = (dynamic - mean[:, None]).square().sum(1) / (dynamic.shape[1] - 1)
    return mean + (variance + 1e-6).sqrt() * noise


def discriminability(
    unit_pictures: Tensor,
    labels: Tensor,
    class_concepts: Tensor,
    class_names: Tensor,
    *,
    alpha: float,
    beta: float,
    margin: float,
) -> Tensor:
    """Equations 2 and 3, one value a picture: a class's concepts should match its own pictures.

    As in the authors' code, the second part is a mean over the other classes, and penalises the
    plain similarity of their concepts to this picture's class name.
    """
    concepts = F.normalize(class_concepts)
    names = F.normalize(class_names)[labels]
    own = concepts[labels]
    others = (concepts.sum(0) - own) / (len(concepts) - 1)
    intra = -(unit_pictures * own).sum(1) + alpha * (margin - (names * own).sum(1)).abs()
    inter = ((unit_pictures + alpha * names) * others).sum(1)
    return intra + beta * inter


def orthogonality_within(dynamic: Tensor) -> Tensor:
    """Equation 4: a class's dynamic concepts should differ from each other."""
    unit = F.normalize(dynamic, dim=2)
    return 2 * (unit @ unit.mT).triu(1).abs().mean()


def orthogonality_between(vectors: Tensor, static: Tensor) -> Tensor:
    """Equation 5: dynamic concepts, one a row, should differ from the static ones."""
    cosines = F.normalize(vectors) @ F.normalize(static).T
    return cosines.abs().sum() / max(1, cosines.numel())


def alignment(vectors: Tensor, targets: Tensor) -> Tensor:
    """The debiased Sinkhorn divergence between two sets of rows, taken as they are."""
    from geomloss import SamplesLoss

    if len(vectors) == 0 or len(targets) == 0:
        return vectors.new_zeros(())
    # This is geomloss's default diameter, which it cannot take when it is zero or NaN.
    points = torch.cat([vectors, targets]).detach()
    diameter = (points.amax(0) - points.amin(0)).norm().clamp(min=0.2)
    if not diameter.isfinite():
        return vectors.sum() * torch.nan
    sinkhorn = SamplesLoss(
        "sinkhorn", p=2, blur=0.1, scaling=0.5, diameter=float(diameter), backend="tensorized"
    )
    # geomloss leaves autograd switched on; this puts it back.
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        return sinkhorn(vectors, targets)


def head_penalty(weights: Tensor) -> Tensor:
    """The mean over classes of a row's L1 norm."""
    return weights.abs().sum(1).mean()
