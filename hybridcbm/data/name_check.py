from hybridcbm.data.dataset import warn_of_contradicted_names  # noqa: F401  FORWARD
