"""One HTML file that holds its own pictures, and in which a user's text stays text."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from hybridcbm.budgets import PICTURE_SIDE
from hybridcbm.method import wording
from hybridcbm.runtime import guard


def write_page(path: Path, kind: str, template: str, **values: Any) -> None:
    with guard.writing(path, kind) as partial:
        partial.write_text(render(template, **values), encoding="utf-8", errors="replace")


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def data_url(picture: Image.Image, side: int = PICTURE_SIDE) -> str:
    """Shrunk and written afresh, which leaves a camera's notes of time and place behind."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.info.clear()
    small.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


@cache
def _templates() -> Environment:
    loader = PackageLoader("hybridcbm.workbench.reports")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.globals["wording"], templates.filters["data_url"] = wording, data_url
    return templates
