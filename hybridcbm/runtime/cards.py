from hybridcbm.runtime.hub import card  # noqa: F401  FORWARD
from hybridcbm.runtime.hub import plain  # noqa: F401  FORWARD
from hybridcbm.runtime.hub import table  # noqa: F401  FORWARD
