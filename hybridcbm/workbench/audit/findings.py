# isort: skip_file
from hybridcbm.workbench.audit import Audit  # noqa: F401  FORWARD
from hybridcbm.workbench.audit import audit  # noqa: F401  FORWARD
from hybridcbm.workbench.audit import dismissed  # noqa: F401  FORWARD
from hybridcbm.workbench.audit import with_files  # noqa: F401  FORWARD
from hybridcbm.workbench.audit.checks import Illustration  # noqa: F401  FORWARD
