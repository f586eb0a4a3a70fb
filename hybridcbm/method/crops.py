from hybridcbm.method.explanation import CROPS  # noqa: F401  FORWARD
from hybridcbm.method.explanation import crops  # noqa: F401  FORWARD
from hybridcbm.method.explanation import cut  # noqa: F401  FORWARD
