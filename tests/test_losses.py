"""Each loss against values worked out by hand, or by plain loops."""

import math

import numpy as np
import pytest
import torch

from hybridcbm.method import losses


def cosine(a, b):
    return float(a @ b / (a.norm() * b.norm()))


def test_discriminability_by_hand():
    concepts = torch.tensor([[2.0, 0.0], [3.0, 4.0]])
    names = torch.tensor([[0.8, 0.6], [0.0, 5.0]])
    value = losses.discriminability(
        torch.tensor([[0.6, 0.8]]),
        torch.tensor([0]),
        concepts,
        names,
        alpha=2,
        beta=0.1,
        margin=0.85,
    )
    # Own class: -0.6 + 2 |0.85 - 0.8|. The other: 1.0 + 2 * 0.96.
    assert value.item() == pytest.approx(-0.5 + 0.1 * 2.92)


def test_discriminability_matches_a_loop_and_needs_only_class_means():
    torch.manual_seed(0)
    pictures = torch.nn.functional.normalize(torch.randn(12, 5))
    concepts, names, labels = torch.randn(4, 5), torch.randn(4, 5), torch.arange(12) % 4
    expected = []
    for picture, y in zip(pictures, labels, strict=True):
        intra = -cosine(picture, concepts[y]) + 0.5 * abs(0.3 - cosine(names[y], concepts[y]))
        others = [concepts[k] for k in range(4) if k != y]
        inter = np.mean([cosine(picture, c) + 0.5 * cosine(names[y], c) for c in others])
        expected.append(intra + 0.7 * inter)
    settings = {"alpha": 0.5, "beta": 0.7, "margin": 0.3}
    values = losses.discriminability(pictures, labels, concepts, names, **settings)
    assert values.tolist() == pytest.approx(expected, abs=1e-6)
    means = pictures.view(3, 4, 5).mean(0)
    by_means = losses.discriminability(means, torch.arange(4), concepts, names, **settings)
    assert by_means.mean().item() == pytest.approx(np.mean(expected), abs=1e-6)


def test_class_concepts_are_drawn_from_mean_and_spread():
    dynamic, noise = torch.tensor([[[1.0, 5.0], [3.0, 5.0]]]), torch.tensor([[2.0, 1.0]])
    drawn = losses.sample_class_concepts(dynamic, noise)
    assert drawn[0].tolist() == pytest.approx([2 + 2 * math.sqrt(2), 5.001])
    assert losses.sample_class_concepts(dynamic[:, :1], noise).tolist() == [[1.0, 5.0]]


def test_orthogonality_by_hand():
    dynamic = torch.tensor([[[1.0, 0.0], [-3.0, 4.0]], [[2.0, 0.0], [0.0, 7.0]]])
    assert losses.orthogonality_within(dynamic).item() == pytest.approx((2 * 0.6 / 4 + 0) / 2)
    rows, static = dynamic.flatten(0, 1), torch.tensor([[0.0, -2.0]])
    assert losses.orthogonality_between(rows, static).item() == pytest.approx((0.8 + 1) / 4)
    assert losses.orthogonality_between(rows, static[:0]).item() == 0


def test_alignment_of_a_shifted_set_is_half_the_squared_shift():
    points = torch.tensor([[0.0, 0.0], [4.0, 0.0], [0.0, 5.0]])
    value = losses.alignment(points + torch.tensor([0.3, 0.4]), points)
    assert value.item() == pytest.approx(0.125, rel=0.01)


def test_alignment_is_near_converged_sinkhorn():
    def transport(x, y, epsilon=0.01):
        cost = ((x[:, None] - y) ** 2).sum(2) / 2
        f, g = np.zeros(len(x)), np.zeros(len(y))
        for _ in range(3000):
            f = -epsilon * np.log(np.exp((g - cost) / epsilon).mean(1))
            g = -epsilon * np.log(np.exp((f[:, None] - cost) / epsilon).mean(0))
        return f.mean() + g.mean()

    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 0.4, (6, 3)), rng.uniform(0.3, 0.7, (9, 3))
    expected = transport(x, y) - transport(x, x) / 2 - transport(y, y) / 2
    assert losses.alignment(torch.tensor(x), torch.tensor(y)).item() == pytest.approx(
        expected, rel=0.03
    )


def test_alignment_survives_degenerate_banks_and_leaves_autograd_alone():
    point = torch.ones(1, 3)
    with torch.no_grad():
        assert losses.alignment(point, point).item() == pytest.approx(0, abs=1e-6)
        assert not torch.is_grad_enabled()
    assert losses.alignment(point, point[:0]).item() == 0
    assert losses.alignment(point * torch.nan, point).isnan()


def test_head_penalty_by_hand():
    assert losses.head_penalty(torch.tensor([[1.0, -2.0], [0.0, 4.0]])).item() == 3.5
