# ruff: noqa: I001
from hybridcbm.data.dataset import warn_of_unequal_classes  # noqa: F401  FORWARD
from hybridcbm.data.dataset import without_unreadable  # noqa: F401  FORWARD
