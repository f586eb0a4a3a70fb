"""Sorting a pile of pictures with a `HybridCBM`."""

from hybridcbm.estimator.state import State


class Sorting(State):
    pass
