from hybridcbm.ui.library import (
    encoded_ahead,  # noqa: F401  FORWARD
    shown_examples,  # noqa: F401  FORWARD
)
