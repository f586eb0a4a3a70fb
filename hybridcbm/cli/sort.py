from hybridcbm.classifier import HybridCBM  # noqa: F401  FORWARD
