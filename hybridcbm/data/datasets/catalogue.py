# ruff: noqa: I001
from hybridcbm.data.catalogue import NAMED_SETS  # noqa: F401  FORWARD
from hybridcbm.data.catalogue import named_set  # noqa: F401  FORWARD
from hybridcbm.data.catalogue import paper_settings  # noqa: F401  FORWARD
