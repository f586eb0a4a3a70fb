"""Auditing and repairing a `HybridCBM`."""

from hybridcbm.estimator.state import State


class Auditing(State):
    pass
