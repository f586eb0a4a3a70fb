from hybridcbm.runtime.sources import unzipped  # noqa: F401  FORWARD
from hybridcbm.runtime.sources import zip_folder  # noqa: F401  FORWARD
