from hybridcbm.cli import parser  # noqa: F401  FORWARD
