"""The whole page: the header, the four places, and the look of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.check import Check
from hybridcbm.ui.page.concepts import Concepts
from hybridcbm.ui.page.explain import Explain
from hybridcbm.ui.page.header import Header, Status
from hybridcbm.ui.page.pictures import Pictures
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import Visit


class Place(Protocol):
    def draw(self, visit: Visit) -> Updates: ...


def look() -> dict[str, Any]:
    """The arguments of `launch` that style the page. Nothing comes from another host."""
    font: list[Any] = [
        gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)),
        "system-ui",
        "sans-serif",
    ]
    theme = gr.themes.Default(
        primary_hue="indigo", neutral_hue="slate", radius_size="lg", font=font, font_mono=font
    ).set(
        body_background_fill="*neutral_50",
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        button_secondary_background_fill="white",
        button_secondary_background_fill_hover="*neutral_100",
        button_secondary_background_fill_dark="*neutral_800",
        button_secondary_border_color="*neutral_300",
        button_border_width="1px",
        button_medium_text_size="*text_md",
        button_medium_text_weight="500",
        body_text_color_subdued="*neutral_500",
        block_shadow="none",
    )
    script = (parts.STATIC / "page.js").read_text(encoding="utf-8")
    return {
        "theme": theme,
        "css_paths": parts.STATIC / "page.css",
        "head": f"<script>{script}</script>",
    }


def add_page(blocks: gr.Blocks, server: Server) -> None:
    kinds: dict[str, Callable[[Page], Place]] = {
        "explain": Explain,
        "pictures": Pictures,
        "concepts": Concepts,
        "check": Check,
    }
    if server.read_only:
        del kinds["pictures"], kinds["check"]
    page = Page(blocks, server, list(kinds))
    header, status = Header(page), Status(page)
    with gr.Tabs(elem_id="places") as tabs:
        frames = {name: _Frame(page, name, kind) for name, kind in kinds.items()}
    foot = parts.html("foot")

    def draw(frame: _Frame, visit: Visit) -> Updates:
        updates, view = frame.draw(visit), visit.view
        if view.is_sent_there:
            updates[tabs] = gr.update(selected=frame.name)
            view.is_sent_there = view.place != frame.name
        updates[foot] = parts.drawn(
            "header.foot", server.quota, server.read_only, visit.workspace.folder
        )
        return updates | header.draw(visit) | status.draw(visit)

    for name, frame in frames.items():
        page.draws(name, partial(draw, frame), [frame, header, status, tabs, foot])
    page.start(status.line)


class _Frame:
    """The tab around a place. Until there is a model, it points to Pictures."""

    def __init__(self, page: Page, name: str, kind: Callable[[Page], Place]) -> None:
        self.name = name
        with gr.Tab(name.title(), id=name) as tab:
            self._start = parts.html(visible=False)
            with gr.Column(elem_id=name, elem_classes="place", visible=False) as self._body:
                self._place = kind(page)
        page.moves(tab.select, name)
        page.buttons(self._start, go=lambda visit, _: visit.view.go_to("pictures"))

    def draw(self, visit: Visit) -> Updates:
        updates, is_usable = Updates(), visit.has_model or self.name == "pictures"
        try:
            updates = self._place.draw(visit) if is_usable else {}
        except HybridCBMError as error:  # The model's files are damaged.
            visit.view.complaint, is_usable = str(error), False
        start = parts.drawn("parts.no_model") | parts.shown(not is_usable)
        return updates | {self._body: parts.shown(is_usable), self._start: start}
