from hybridcbm.encoders.graphs import TOP_LEVEL  # noqa: F401  FORWARD
