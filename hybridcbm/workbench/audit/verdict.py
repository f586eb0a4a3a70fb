# isort: skip_file
from hybridcbm.workbench.audit.wording import SECTIONS  # noqa: F401  FORWARD
from hybridcbm.workbench.audit.wording import TITLES  # noqa: F401  FORWARD
