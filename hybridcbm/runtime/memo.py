from hybridcbm.runtime.cache import (
    Memo,  # noqa: F401  FORWARD
    release_freed_memory,  # noqa: F401  FORWARD
)
