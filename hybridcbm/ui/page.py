"""The page: a header, and the tabs below it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from hybridcbm.ui.routes import add_routes
from hybridcbm.ui.server import Server
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.tabs.classifier import ClassifierTab
from hybridcbm.ui.tabs.concepts import ConceptsTab
from hybridcbm.ui.tabs.explain import ExplainTab
from hybridcbm.ui.tabs.models import ModelsTab
from hybridcbm.ui.tabs.own import OwnTab
from hybridcbm.ui.tabs.retrain import RetrainTab
from hybridcbm.ui.views import parts
from hybridcbm.ui.visits import Visit

# Waiting retrains each hold a thread, and explaining must still find one.
_THREADS, _MOST_EVENTS = 128, 500
# Grey controls leave blue and orange to the two kinds of concept. System fonts need no network.
_THEME = gr.themes.Default(
    primary_hue="slate", font=["system-ui", "sans-serif"], font_mono=["monospace"]
).set(
    block_info_text_color="var(--quiet)",
    block_info_text_color_dark="var(--quiet)",
    button_primary_background_fill="*primary_700",
    slider_color_dark="*primary_400",
)


class Page:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.explain, self.retrain = (
            ExplainTab(server, self.refresh),
            RetrainTab(server, self.refresh),
        )
        concepts, classifier, own, models = (
            kind(server, self.refresh) for kind in (ConceptsTab, ClassifierTab, OwnTab, ModelsTab)
        )
        self.tabs: list[Tab] = [self.explain, concepts, classifier, self.retrain, own, models]
        expiry = (600, int(server.quota.idle_seconds))
        self.blocks = gr.Blocks(title="HybridCBM", analytics_enabled=False, delete_cache=expiry)
        with self.blocks:
            self._lay_out()
            self._connect()
            add_routes(server)

    def refresh(self, visit: Visit) -> Updates:
        """Only the open tab is drawn. The others are when they are opened."""
        encoder = visit.base.encoder
        return self.tabs[visit.tab].render(visit) | {
            self.header: parts.model_line(visit.base.name, visit.model),
            self.notice: parts.notice(encoder.notice),
            self.timer: gr.Timer(active=encoder.is_loading),
        }

    def serve(self, port: int | None) -> None:
        """Start the server, and return once it answers."""
        quota = self.server.quota
        self.blocks.queue(max_size=_MOST_EVENTS, api_open=False).launch(
            server_port=port,
            share=False,
            theme=_THEME,
            css_paths=Path(__file__).with_name("style.css"),
            allowed_paths=list(map(str, self.server.examples.values())),
            max_file_size=quota.zip_bytes,
            max_threads=_THREADS,
            state_session_capacity=3 * quota.visitors,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            ssr_mode=False,
            prevent_thread_lock=True,
            quiet=True,
        )

    def _lay_out(self) -> None:
        gr.HTML(
            "<h1>HybridCBM <small>an image classifier that shows its reasons</small></h1>",
            padding=False,
        )
        self.header = gr.HTML(elem_id="model", padding=False)
        self.notice, self.timer = (
            gr.HTML(elem_id="notice", padding=False),
            gr.Timer(1, active=False),
        )
        self.handles = []
        with gr.Tabs():
            for tab in self.tabs:
                with gr.Tab(tab.title) as handle:
                    tab.lay_out()
                self.handles.append(handle)

    def _connect(self) -> None:
        # A long job can end after the visitor has moved to another tab.
        outputs = [self.header, self.notice, self.timer]
        outputs += [each for tab in self.tabs for each in tab.outputs]

        def on(trigger: Any, act: Callable[..., Any], to: list[Any] = outputs) -> None:
            base.connect(self.server, to, self.refresh, trigger, act, may_start=True)

        on(self.blocks.load, self._open)
        on(self.timer.tick, self._tick, [self.notice, self.timer])
        for place, (tab, handle) in enumerate(zip(self.tabs, self.handles, strict=True)):
            tab.outputs = outputs
            tab.connect()
            on(handle.select, self._opener(place))

    def _open(self, visit: Visit) -> Updates:
        picture = self.explain.open_on_an_example(visit)
        return self.refresh(visit) | picture

    def _tick(self, visit: Visit) -> Updates:
        encoder = visit.base.encoder
        return {
            self.notice: parts.notice(encoder.notice),
            self.timer: gr.Timer(active=encoder.is_loading),
        }

    def _opener(self, place: int) -> Callable[[Visit], Iterator[Updates]]:
        def open_tab(visit: Visit) -> Iterator[Updates]:
            visit.tab = place
            yield self.refresh(visit)
            if self.tabs[place] is self.retrain and visit.base.probe_accuracy is None:
                yield self.retrain.add_the_probe(visit)

        return open_tab
