from hybridcbm.encoders.region_tower import unpack  # noqa: F401  FORWARD
