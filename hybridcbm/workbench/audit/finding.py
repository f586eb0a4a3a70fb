# isort: skip_file
from hybridcbm.workbench.audit.wording import counted  # noqa: F401  FORWARD
from hybridcbm.workbench.audit.wording import listed  # noqa: F401  FORWARD
from hybridcbm.workbench.audit.wording import short_name  # noqa: F401  FORWARD
