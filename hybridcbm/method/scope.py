from hybridcbm.method.calibration import fit_scope  # noqa: F401  FORWARD
from hybridcbm.method.trained import Scope  # noqa: F401  FORWARD
