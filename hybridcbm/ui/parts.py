"""What every place is made of: actions, and panels that are drawn from templates.

A control in a panel names an action, and carries the ids of what it stood for when it was drawn.
A user's text reaches HTML only through a template.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import gradio as gr
from gradio.utils import get_upload_folder
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic import AfterValidator, ConfigDict, validate_call

from hybridcbm.encoders.pictures import AMPLE_SIDE, PICTURE_SIDE
from hybridcbm.errors import HybridCBMError
from hybridcbm.method import wording
from hybridcbm.method.decisions import Box, as_box
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.storage import safe_name
from hybridcbm.workbench.audit.wording import counted

PAGE_SIZE = 12

Function = TypeVar("Function", bound=Callable[..., None])
Drawing = dict[str, Any]
"""By a component's `elem_id`: a panel's HTML, or what `gr.update` gives."""
ACTIONS: dict[str, Callable[..., None]] = {}
"""By name. Each checks the types of what a browser has sent it."""
READ_ONLY_ACTIONS: set[str] = set()


def action(function: Function) -> Function:
    """Let the page call this, with a `Visit` and what its control carries."""
    check = validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    ACTIONS[function.__name__] = check(function)
    return function


def read_only_action(function: Function) -> Function:
    """An `action` that changes no model or card, and that a read-only server allows too."""
    READ_ONLY_ACTIONS.add(function.__name__)
    return action(function)


def uploaded(path: Path) -> Path:
    """The path, if it is that of a file which was uploaded."""
    if not (path.resolve().is_relative_to(Path(get_upload_folder()).resolve()) and path.is_file()):
        raise HybridCBMError("The upload is gone. Upload the file again.")
    return path


Files = list[tuple[Annotated[Path, AfterValidator(uploaded)], str]]
"""The files of an upload, each with the name or the relative path that it had."""


class Paged(NamedTuple):
    """One page of a list: its `items`, from `start`, of `total`. The tab keeps it under `name`."""

    name: str
    items: Sequence[Any]
    start: int
    size: int
    total: int


def paged(visit: Visit, name: str, items: Sequence[Any], size: int) -> Paged:
    start = max(0, min(visit.view.choices.get(name, 0), len(items) - 1)) // size * size
    return Paged(name, items[start : start + size], start, size, len(items))


def label_of(model: Model, class_id: object) -> int | None:
    return model.data.class_ids.index(class_id) if class_id in model.data.class_ids else None


def class_names(model: Model) -> dict[str, str]:
    return dict(zip(model.data.class_ids, model.data.class_names, strict=True))


def typed_box(text: str) -> Box | None:
    """From "left top right bottom", in percent."""
    try:
        edges = [float(edge) / 100 for edge in text.replace(",", " ").split()]
        return as_box(edges) if edges else None
    except ValueError:
        raise HybridCBMError(
            "A box is its left, top, right and bottom edges, from 0 to 100."
        ) from None


def _does(name: str, *arguments: object, fields: Sequence[str] = ()) -> Markup:
    """The attributes of a control. The action also gets the values that these `fields` show."""
    attributes = Markup('data-do="{}" data-arguments="{}" data-fields="{}"')
    return attributes.format(ACTIONS[name].__name__, json.dumps(arguments), json.dumps(fields))


_templates = Environment(
    loader=PackageLoader("hybridcbm.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    does=_does,
    wording=wording,
    figures=figures,
    class_names=class_names,
    name_of=lambda picture: safe_name(str(picture)),
    AMPLE_SIDE=AMPLE_SIDE,
    PICTURE_SIDE=PICTURE_SIDE,
)
_templates.filters.update(counted=counted, signed="{:+.2f}".format, percent="{:.0%}".format)


def render(template: str, visit: Visit, **values: Any) -> Drawing:
    """The panels of a template. Each is a block of it that is `set` under the panel's name."""
    values.update(visit=visit, choices=visit.view.choices, drafts=visit.kept("drafts", {}))
    blocks = vars(_templates.get_template(f"{template}.html").make_module(values))
    return {
        name: html.strip().encode(errors="replace").decode()
        for name, html in blocks.items()
        if isinstance(html, Markup)
    }


def panels(*names: str) -> None:
    """Lay out the components that show these blocks of a template."""
    for name in names:
        gr.HTML(elem_id=name, js_on_load="hybridcbm.panel(watch)", apply_default_css=False)


def slider(name: str, low: float, high: float, label: str, info: str | None = None) -> None:
    """Lay out a slider in tenths, whose value goes to the action `set_NAME`."""
    control = gr.Slider(
        low, high, step=0.1, label=label, info=info, buttons=[], visible=False, elem_id=name
    )
    control.release(None, control, js=f"value => hybridcbm.send('set_{name}', value)")


def camera(name: str) -> None:
    """Lay out Gradio's upload, webcam and clipboard. A picture goes where a drop on it would."""
    control = gr.Image(
        label="Add a picture",
        show_label=False,
        sources=["upload", "webcam", "clipboard"],
        placeholder="Drop pictures here, or click to choose one",
        webcam_options=gr.WebcamOptions(mirror=False),
        buttons=[],
        elem_id=name,
        elem_classes="camera",
    )
    control.input(None, control, control, js=f"file => hybridcbm.photographed('{name}', file)")
