from hybridcbm.encoders.pictures import is_thumbnail  # noqa: F401  FORWARD
