from hybridcbm.encoders.pictures import (
    side_for,  # noqa: F401  FORWARD
    tile_boxes,  # noqa: F401  FORWARD
)
