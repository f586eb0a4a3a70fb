"""Pieces that several places use. A user's text reaches HTML only through a template."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import gradio as gr
import pandas as pd
from gradio.utils import get_upload_folder
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from hybridcbm.budgets import THUMBNAIL_SIDE
from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.method import wording
from hybridcbm.method.decisions import Box, as_box
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit, as_text
from hybridcbm.workbench.reports.pages import data_url

STATIC = Path(__file__).parent / "static"
KIND_COLOURS = {"static": "#3b82f6", "dynamic": "#f97316", "taught": "#10b981"}

_shrunken, _addresses = Memo(1024), Memo(1024)
_templates = Environment(
    loader=PackageLoader("hybridcbm.ui.page"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["wording"] = wording
_templates.filters |= {"counted": counted, "signed": "{:+.2f}".format, "percent": "{:.0%}".format}


def html(name: str | None = None, script: str = "buttons", **options: Any) -> gr.HTML:
    """`script` names the function of page.js that brings it to life."""
    start = f"hybridcbm.{script}(element, data => trigger('submit', data), upload, watch)"
    return gr.HTML(elem_id=name, js_on_load=start, apply_default_css=False, **options)


def drawn(macro: str, *values: Any, **named: Any) -> dict[str, Any]:
    """An update for `html`, from "TEMPLATE.MACRO"."""
    template, _, name = macro.partition(".")
    text = getattr(_templates.get_template(f"{template}.html").module, name)(*values, **named)
    return gr.update(value=str(text).encode(errors="replace").decode())


def shown(is_visible: object, **properties: Any) -> dict[str, Any]:
    return gr.update(visible=bool(is_visible), **properties)


def button(label: str, variant: Any = "secondary", **options: Any) -> gr.Button:
    """As wide as its label."""
    return gr.Button(label, variant=variant, size="md", scale=0, min_width=0, **options)


def picked(dropdown: gr.Dropdown) -> Any:
    """The trigger for a choice by mouse or keyboard. It also fires when nothing was changed.

    Gradio's `select` misses the keyboard, and its `input` fires twice for the mouse.
    """
    return dropdown.blur


def gallery(name: str, label: str, columns: int, **options: Any) -> gr.Gallery:
    usual: dict[str, Any] = {
        "show_label": False,
        "container": False,
        "allow_preview": False,
        "object_fit": "cover",
    }
    fixed: dict[str, Any] = {"interactive": False, "buttons": [], "fit_columns": False}
    return gr.Gallery(
        label=label, elem_id=name, columns=columns, format="jpeg", **fixed, **usual | options
    )


def table(name: str, **options: Any) -> gr.Dataframe:
    return gr.Dataframe(elem_id=name, interactive=False, wrap=True, buttons=[], **options)


def rows(headings: Sequence[str], cells: Iterable[Sequence[object]]) -> pd.DataFrame:
    return pd.DataFrame(list(cells), columns=list(headings))


def class_choices(model: Model, first: str | None = None) -> list[tuple[str, str]]:
    """For a dropdown, with ids as values. `first` is the name of a choice of no class."""
    own = list(zip(model.data.class_names, model.data.class_ids, strict=True))
    return [(first, ""), *own] if first else own


def label_of(model: Model, class_id: object) -> int | None:
    return model.data.class_ids.index(class_id) if class_id in model.data.class_ids else None


def thumbnail(picture: Picture, side: int = THUMBNAIL_SIDE) -> Image.Image:
    """A grey square, if the picture has been moved since training."""
    return _shrunken.get((cast(Hashable, picture), side), lambda: _shrunk(picture, side))


def address(picture: Picture, side: int = THUMBNAIL_SIDE) -> str:
    return _addresses.get(
        (cast(Hashable, picture), side), lambda: data_url(_shrunk(picture, side), side)
    )


def _shrunk(picture: Picture, side: int) -> Image.Image:
    try:
        image = load_picture(picture, side).copy()
    except UnreadablePicture:
        return Image.new("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), "grey")
    image.thumbnail((side, side))
    image.info.clear()
    return image


def uploaded(value: Any) -> list[tuple[Path, str]]:
    """The files of an upload, each with the name or the relative path that it had."""
    found = []
    for file in value if isinstance(value, list) else [value] if value else []:
        path = Path(as_text(file.get("path"))).resolve()
        if not (path.is_relative_to(Path(get_upload_folder()).resolve()) and path.is_file()):
            raise HybridCBMError("The upload is gone. Upload the file again.")
        found.append((path, as_text(file.get("orig_name")) or path.name))
    return found


def typed_box(text: str) -> Box | None:
    """From "left top right bottom", in percent."""
    if not (edges := as_text(text).replace(",", " ").split()):
        return None
    try:
        return as_box([float(edge) / 100 for edge in edges])
    except ValueError:
        raise HybridCBMError(
            "A box is its left, top, right and bottom edges, from 0 to 100."
        ) from None


def box_text(box: Box | None) -> str:
    return ", ".join(f"{100 * edge:.0f}" for edge in box or ())


class Ticks:
    """Pictures to tick. It is a group of checkboxes, each with a picture as its background."""

    def __init__(self, name: str, label: str) -> None:
        self._name, self.style = name, html(elem_classes="unseen")
        self.boxes = gr.CheckboxGroup(
            label=label, elem_id=name, elem_classes="ticks", container=False, show_select_all=True
        )

    def draw(self, pictures: Mapping[int, tuple[Picture, str]], are_ticked: bool) -> Updates:
        """`pictures` have captions, and go by the values that a tick stands for."""
        choices = [(caption, str(value)) for value, (_, caption) in pictures.items()]
        addresses = [address(picture) for picture, _ in pictures.values()]
        ticked = [value for _, value in choices] if are_ticked else []
        return {
            self.style: drawn("parts.backgrounds", self._name, addresses),
            self.boxes: gr.update(choices=choices, value=ticked),
        }


class Pager:
    def __init__(self, page: Page, name: str, size: int) -> None:
        self._name, self._size = f"{name} page", size
        with gr.Row(elem_classes="bar pager", visible=False) as self.row:
            self.back = button("Previous")
            self.place = html()
            self.on = button("Next")
        page.looks(self.back.click, lambda visit: self._turn(visit, -1))
        page.looks(self.on.click, lambda visit: self._turn(visit, 1))

    def rows(self, visit: Visit, count: int) -> slice:
        last = max(0, count - 1) // self._size
        number = visit.choices[self._name] = max(0, min(last, visit.choices.get(self._name, 0)))
        return slice(number * self._size, min(count, (number + 1) * self._size))

    def draw(self, visit: Visit, count: int) -> Updates:
        rows = self.rows(visit, count)
        return {
            self.row: shown(count > self._size),
            self.back: gr.update(interactive=rows.start > 0),
            self.on: gr.update(interactive=rows.stop < count),
            self.place: drawn("parts.quiet", f"{rows.start + 1:,} to {rows.stop:,} of {count:,}"),
        }

    def _turn(self, visit: Visit, by: int) -> None:
        visit.choices[self._name] = visit.choices.get(self._name, 0) + by
