from hybridcbm.data.readers.classes import read_classes  # noqa: F401  FORWARD
