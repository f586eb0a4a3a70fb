"""What lies on disk or on the Hub."""

from hybridcbm.runtime.formats import Format

# It stands apart from `checkpoint.py`, so that a model can be recognised and listed without torch.
CHECKPOINT = Format(
    "HybridCBM model", "hybridcbm.json", 4, ("model", "pictures", "phrases", "record")
)
