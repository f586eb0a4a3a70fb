from hybridcbm.method.boxes import box_of_best  # noqa: F401  FORWARD
from hybridcbm.method.boxes import over_the_whole  # noqa: F401  FORWARD

# The most patches along a side, which is what the default encoder has.
GRID = 14
