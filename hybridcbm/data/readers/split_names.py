# ruff: noqa: I001
from hybridcbm.data.readers.folders import plain_split  # noqa: F401  FORWARD
from hybridcbm.data.readers.folders import split_in  # noqa: F401  FORWARD
