import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import synthetic_data
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridcbm import Config
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import discriminability_scores, greedy_cover, pick_by_class

CPU = torch.device("cpu")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), size=st.integers(1, 9), count=st.integers(1, 5))
def test_greedy_cover_equals_brute_force_greedy(seed, size, count):
    rng = np.random.default_rng(seed)
    vectors, merit = unit(rng.standard_normal((size, 4))), rng.uniform(0, 2, size)
    similarity = vectors @ vectors.T

    def objective(chosen):
        return merit[chosen].sum() + sum(row[chosen].max() for row in similarity)

    chosen = []
    for _ in range(min(size, count)):
        chosen.append(max(set(range(size)) - set(chosen), key=lambda c: objective([*chosen, c])))
    assert greedy_cover(merit, similarity, count) == chosen


def test_discriminability_by_hand():
    scores = discriminability_scores(np.array([[3.0, 1.0], [1.0, 1.0]]))
    assert scores[0] == pytest.approx(3 / 8 * math.log(1.2) + 2 / 8 * math.log(0.8))


def test_negative_similarities_give_no_nan_and_favour_the_peaked_phrase():
    scores = discriminability_scores(np.array([[0.1, -0.05], [-0.1, -0.05], [-0.1, -0.05]]))
    assert np.isfinite(scores).all()
    assert scores[0] > scores[1]


def test_a_phrase_under_two_classes_is_one_concept_of_both():
    candidates = Phrases(("long thin stem", "red", "blue"), np.eye(3), ((0, 1), (0,), (1,)))
    two = replace(synthetic_data(classes=2, width=3), candidates=candidates)
    static = pick_by_class(Problem(two, Config(), CPU), candidates.membership(2), 10)
    assert dict(zip(static.texts, static.classes, strict=True)) == {
        "long thin stem": (0, 1),
        "red": (0,),
        "blue": (1,),
    }


def test_random_selection_follows_the_seed(data):
    def pick(seed):
        config = Config(selection="random", seed=seed)
        return pick_by_class(Problem(data, config, CPU), data.candidates.membership(6), 5)

    assert pick(0).texts == pick(0).texts != pick(1).texts
    assert pick(0).membership(6).sum(1).tolist() == [5] * 6
