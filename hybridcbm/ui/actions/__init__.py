from hybridcbm.ui.places import (
    downloads,  # noqa: F401  FORWARD
    training,  # noqa: F401  FORWARD
)
