from hybridcbm.method.wording import own_verdicts  # noqa: F401  FORWARD
from hybridcbm.method.wording import report_on_phrases  # noqa: F401  FORWARD
from hybridcbm.method.wording import verdict_line  # noqa: F401  FORWARD
from hybridcbm.method.wording import warn_of_idle_phrases  # noqa: F401  FORWARD
