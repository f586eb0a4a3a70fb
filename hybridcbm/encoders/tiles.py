from hybridcbm.encoders.pictures import side_for  # noqa: F401  FORWARD
from hybridcbm.encoders.pictures import tile_boxes  # noqa: F401  FORWARD
