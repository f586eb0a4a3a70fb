from hybridcbm.method.presence import reference_for  # noqa: F401  FORWARD
from hybridcbm.method.presence import stored_reference  # noqa: F401  FORWARD
