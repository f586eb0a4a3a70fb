from hybridcbm.data.readers.trees import Finder  # noqa: F401  FORWARD
