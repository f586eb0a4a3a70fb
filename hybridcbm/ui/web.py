"""Serving with Gradio: the page, its downloads, and the two API routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import gradio as gr
from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import FileResponse
from gradio_client.utils import is_file_obj, is_http_url_like, traverse

from hybridcbm.config import CHOICES
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import is_measurable_change
from hybridcbm.method.explanation import explain
from hybridcbm.method.trained import Model
from hybridcbm.runtime.cache import Memo
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Cancelled, Job
from hybridcbm.ui.page import MOST_TABS, Page
from hybridcbm.ui.parts import uploaded
from hybridcbm.ui.places import downloads
from hybridcbm.ui.places.fitting import RANGES, config_for
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import View, Visit
from hybridcbm.ui.workspace.storage import readable_content

_STATIC = Path(__file__).with_name("static")
# Waiting retrains each hold a thread, and explaining must still find one.
_THREADS = 128
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def serve(server: Server, port: int | None) -> gr.Blocks:
    """Start the server, and return once it answers. Nothing on the page comes from another host."""
    with gr.Blocks(
        title="HybridCBM", analytics_enabled=False, fill_width=True, delete_cache=(600, 3600)
    ) as blocks:
        Page(server).lay_out(blocks)
        _add_routes(server)
    checks = [_refuse_addresses] + [_refuse_other_sites] * (not server.quota.is_public)
    font: list[Any] = [gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)), "system-ui"]
    theme = gr.themes.Default(
        primary_hue="indigo", neutral_hue="slate", radius_size="lg", font=font, font_mono=font
    )
    app, *_ = blocks.queue(max_size=MOST_TABS, api_open=False).launch(
        server_port=port,
        share=False,
        app_kwargs={"dependencies": list(map(Depends, checks))},
        max_file_size=server.quota.zip_bytes,
        max_threads=_THREADS,
        state_session_capacity=server.quota.visitors,
        footer_links=["api", "gradio", "settings"],
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,
        prevent_thread_lock=True,
        quiet=True,
        theme=theme.set(
            body_background_fill="*neutral_50",
            body_text_color_subdued="*neutral_500",
            block_shadow="none",
        ),
        css_paths=_STATIC / "page.css",
        head=f"<script>{(_STATIC / 'page.js').read_text(encoding='utf-8')}</script>",
    )

    @app.post("/download")
    def download(key: Annotated[str, Form()], file: Annotated[str, Form()]) -> Response:
        """A download has no address to pass on. It is given for its visitor's key alone."""
        path = downloads.take(server.workspaces.of(key, to_write=False), file)
        return FileResponse(path, filename=path.name) if path else Response(status_code=204)

    return blocks


async def _refuse_addresses(request: Request) -> None:
    """Gradio would download any address that stands in the place of a file."""
    paths = list(request.path_params.values())
    if request.method == "POST" and "json" in request.headers.get("content-type", "json"):
        try:
            sent = await request.json()
        except ValueError:  # Gradio says what is wrong with it.
            sent = None
        # Gradio makes one up for a request that has none, so the routes could not tell later.
        request.state.has_session = isinstance(sent, dict) and bool(sent.get("session_hash"))
        traverse(sent, lambda file: paths.append(file["path"]), is_file_obj)
    if any(map(is_http_url_like, paths)):
        refusal = "Upload the file itself: addresses are not fetched."
        # In this form, Gradio's client shows the message.
        raise HTTPException(422, [{"__type__": "validate", "is_valid": False, "message": refusal}])


async def _refuse_other_sites(request: Request) -> None:
    """On the user's own machine, no key guards the workspace."""
    origin = urlsplit(request.headers.get("origin", "//localhost")).hostname
    if request.url.hostname not in _THIS_MACHINE or origin not in _THIS_MACHINE:
        raise HTTPException(403, "Open the app at 127.0.0.1, or set HYBRIDCBM_PUBLIC.")


@dataclass
class _Client:
    """A user of the API routes, whose model is kept in memory and in no workspace."""

    model: Model
    job: Job = field(default_factory=lambda: Job("Retraining"))


def _add_routes(server: Server) -> None:
    start, first = server.library.offered(server.library.first_key)
    clients, names = Memo(server.quota.visitors), [*RANGES, "selection"]

    @contextmanager
    def serving(request: gr.Request) -> Iterator[_Client]:
        """Gradio's clients keep a session. Plain HTTP has none, and is known by its address."""
        key = request.session_hash
        if not getattr(request.state, "has_session", True) and request.client:
            key = request.headers.get("x-forwarded-for", request.client.host)
        try:
            yield clients.get(key, lambda: _Client(first))
        except Cancelled:
            raise gr.Error(
                "A later retrain took this one's place.", print_exception=False
            ) from None
        except HybridCBMError as error:
            text = Visit(server, "", View(start.key)).without_paths(error.message)
            raise gr.Error(escape(text), print_exception=False) from error

    def explain_picture(picture: Any, request: gr.Request) -> dict[str, Any]:
        """Classify a picture with this client's model, and say why."""
        with serving(request) as client:
            if not picture:
                raise HybridCBMError("Upload a picture.")
            readable_content(path := uploaded(Path(picture["path"])), server.quota.picture_bytes)
            server.library.encoder(first.data.space).finished.wait()
            opinion = partial(server.judge.confirms, path) if server.judge else None
            return explain(server.sight(client.model, path), opinion=opinion).to_dict()

    def retrain(
        ratio: float,
        per_class: int | None = None,
        nec: int | None = None,
        shots: int | None = None,
        discriminability: float | None = None,
        orthogonality: float | None = None,
        alignment: float | None = None,
        selection: str | None = None,
        request: gr.Request = None,  # type: ignore[assignment]
    ) -> dict[str, Any]:
        """Retrain this client's model. A setting that is left out stays as it is."""
        values = ratio, per_class, nec, shots, discriminability, orthogonality, alignment, selection
        with serving(request) as client:
            client.job.cancelled.set()
            client.job = job = Job("Retraining", give_way=server.give_way)
            before = client.model
            config = config_for(before.config, dict(zip(names, values, strict=True)))
            before.data.require_pictures("retraining needs them")
            server.imported.wait()
            model = server.retrained(job, first, start.step.basis, config)
            job.require_wanted()
            client.model = model
        return {
            "settings": {name: getattr(model.config, name) for name in names},
            **figures.concept_counts(model),
            "accuracy_before": figures.percent_right(before),
            "accuracy": figures.percent_right(model),
            "measurable_change": is_measurable_change(before, model),
        }

    with gr.Group(visible=False):
        route = partial(gr.Button().click, outputs=gr.JSON(), concurrency_limit=None)
        picture = gr.File(label="picture")
        # The API's page would show an address, and addresses are not fetched.
        example = {"path": "photo.jpg", "url": "photo.jpg", "meta": {"_type": "gradio.FileData"}}
        picture.example_payload = lambda: example  # type: ignore[method-assign]
        route(explain_picture, picture, api_name="explain", preprocess=False)
        if not server.read_only:
            usual = {"ratio": first.config.ratio}
            numbers = [gr.Number(usual.get(name), label=name) for name in RANGES]
            selection = gr.Radio(list(CHOICES["selection"]), label="selection")
            route(retrain, [*numbers, selection], api_name="retrain")
