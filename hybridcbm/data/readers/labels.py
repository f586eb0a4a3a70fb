# ruff: noqa: I001
from hybridcbm.data.readers.listing import is_placeholder as says_unlabelled  # noqa: F401  FORWARD
from hybridcbm.data.readers.listing import is_none_of_these as says_no_class  # noqa: F401  FORWARD
