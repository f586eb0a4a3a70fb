from hybridcbm.data.named_sets import read_named_set  # noqa: F401  FORWARD
