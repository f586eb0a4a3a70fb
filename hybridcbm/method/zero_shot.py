from hybridcbm.method.fitting import zero_shot_model  # noqa: F401  FORWARD
