from hybridcbm.data.readers.trees import sidecars  # noqa: F401  FORWARD
