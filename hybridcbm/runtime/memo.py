from hybridcbm.runtime.cache import Memo  # noqa: F401  FORWARD
