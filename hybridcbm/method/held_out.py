from hybridcbm.method.accuracy import HeldOut  # noqa: F401  FORWARD
from hybridcbm.method.accuracy import Trial  # noqa: F401  FORWARD
from hybridcbm.method.accuracy import for_choosing  # noqa: F401  FORWARD
from hybridcbm.method.accuracy import for_the_figure  # noqa: F401  FORWARD
from hybridcbm.method.calibration import review_table  # noqa: F401  FORWARD
from hybridcbm.method.calibration import reviewed  # noqa: F401  FORWARD
from hybridcbm.method.calibration import threshold  # noqa: F401  FORWARD
