from hybridcbm.cli.reproduce_flags import DEFAULT_DATA  # noqa: F401  FORWARD
from hybridcbm.cli.reproduce_flags import EXPERIMENTS  # noqa: F401  FORWARD
from hybridcbm.cli.reproduce_flags import PICTURE_JUDGE  # noqa: F401  FORWARD
from hybridcbm.cli.reproduce_flags import TEXT_JUDGE  # noqa: F401  FORWARD
