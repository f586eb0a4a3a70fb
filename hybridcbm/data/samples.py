from hybridcbm.data.gathering import samples_of  # noqa: F401  FORWARD
