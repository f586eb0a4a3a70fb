"""A `HybridCBM` as a torch module, or as ONNX."""

from hybridcbm.estimator.state import State


class Exporting(State):
    pass
