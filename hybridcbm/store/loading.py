from hybridcbm.store.checkpoint import load_model  # noqa: F401  FORWARD
