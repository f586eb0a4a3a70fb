"""The HTML templates. Whatever they are given is escaped, unless it is `Markup`."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hybridcbm.explain import contributions
from hybridcbm.model.data import SPLIT_NAMES

STATIC = Path(__file__).parents[1] / "static"
UNSURE_BELOW = 0.6

_templates = Environment(
    loader=FileSystemLoader(STATIC.with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"words": contributions, "UNSURE_BELOW": UNSURE_BELOW, "SPLITS": SPLIT_NAMES}
_templates.filters |= {
    "percent": "{:.0%}".format,
    "signed": "{:+.2f}".format,
    "count": lambda n, one, many="": f"{n:,} {one if n == 1 else many or one + 's'}",
    "kind": lambda concept: "dynamic" if concept.is_dynamic else "static",
}


def render(template: str, **context: Any) -> str:
    return _templates.get_template(template).render(context)
