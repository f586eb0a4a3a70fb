"""Pictures inside the HTML itself, so that no file has to be served. They carry no EXIF."""

import base64
import io

from PIL import Image

from hybridcbm.images import Picture, load_picture


def thumbnail(picture: Picture, side: int) -> str:
    image = load_picture(picture).copy()
    image.thumbnail((side, side))
    return data_url(image, "JPEG")


def data_url(image: Image.Image, kind: str) -> str:
    image.info.clear()
    image.save(buffer := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"
