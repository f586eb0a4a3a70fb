"""The HTTP side: the page's own routes, served by Gradio's server beside the two public ones."""

import json
import re
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import gradio as gr
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.store.files import replacing
from hybridcbm.ui.downloads import export_zip, model_zip
from hybridcbm.ui.page import respond
from hybridcbm.ui.routes import add_routes
from hybridcbm.ui.server import READ_ONLY, Server
from hybridcbm.ui.tabs.audit import report_path
from hybridcbm.ui.views.templates import STATIC
from hybridcbm.ui.visit import Form, Visit
from hybridcbm.ui.workspace.album import safe_name

# Waiting retrains each hold a thread, and explaining must still find one.
_THREADS, _MOST_EVENTS, _LONGEST_REQUEST, _DEEPEST = 128, 500, 1_000_000, 12
_POLICY = "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"
_STATIC = {"/": "index.html", "/page.css": "page.css", "/page.js": "page.js"}
_STATIC |= {f"/{name}": name for name in ("morph.js", "uploads.js", "maps.js")}
Handler = Callable[[Server, str, Request], Awaitable[Response]]


def serve(server: Server, port: int | None) -> gr.Blocks:
    """Start the server, and return once it answers."""
    with gr.Blocks(title="HybridCBM", analytics_enabled=False, delete_cache=(600, 3600)) as blocks:
        add_routes(server)
    handlers = {"/page/act": _act, "/page/upload": _upload, "/page/download": _download}
    routes = [Route(path, _static) for path in _STATIC]
    routes += [Route(path, _guarded(server, f), methods=["POST"]) for path, f in handlers.items()]
    blocks.queue(max_size=_MOST_EVENTS, api_open=False).launch(
        server_port=port,
        share=False,
        app_kwargs={"routes": routes},
        max_file_size=server.quota.picture_bytes,
        max_threads=_THREADS,
        state_session_capacity=server.quota.visitors,
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,
        prevent_thread_lock=True,
        quiet=True,
    )
    return blocks


def _static(request: Request) -> Response:
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
    name = _STATIC["/" + request.url.path.rpartition("/")[2]]
    kind = "text/javascript" if name.endswith(".js") else None
    return FileResponse(STATIC / name, headers=headers, media_type=kind)


def _guarded(server: Server, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def guarded(request: Request) -> Response:
        # Another site's page can neither set this header nor, under its own name, reach us.
        is_local = request.url.hostname in ("127.0.0.1", "localhost", "::1")
        if "x-workspace" not in request.headers or not (server.quota.is_public or is_local):
            return PlainTextResponse("Open the app at 127.0.0.1, or set HYBRIDCBM_PUBLIC.", 403)
        try:
            return await handler(server, request.headers["x-workspace"], request)
        except HybridCBMError as error:
            return PlainTextResponse(str(error), 400)
        except ClientDisconnect:
            return Response(status_code=400)

    return guarded


async def _form(request: Request) -> Form:
    body = b""
    async for chunk in request.stream():
        require_at_most(len(body := body + chunk), _LONGEST_REQUEST, "bytes", "The text")
    try:
        return Form(json.loads(body))
    except (TypeError, ValueError) as error:
        raise HybridCBMError("The request was not understood. Reload the page.") from error


async def _act(server: Server, key: str, request: Request) -> Response:
    answer = await run_in_threadpool(respond, server, key, await _form(request))
    return Response(json.dumps(answer), media_type="application/json")


async def _upload(server: Server, key: str, request: Request) -> Response:
    """One file of a batch, which a later action takes up."""
    workspace, query = (
        await run_in_threadpool(server.workspaces.of, key),
        Form(request.query_params),
    )
    parts = [safe_name(part) for part in query.text("path").split("/")][-_DEEPEST:]
    is_packed = re.search(r"\.(zip|parquet)$", parts[-1], re.I)
    most = server.quota.zip_bytes if is_packed else server.quota.picture_bytes
    most, size = int(min(most, await run_in_threadpool(workspace.room))), 0
    require_at_most(Form(request.headers).id("content-length"), most, "bytes", parts[-1])
    folder = Visit(server, workspace, Form()).incoming(query)
    with replacing(folder.joinpath(*parts)) as partial, partial.open("wb") as file:
        async for chunk in request.stream():
            require_at_most(size := size + len(chunk), most, "bytes or more", parts[-1])
            file.write(chunk)
    return JSONResponse({})


async def _download(server: Server, key: str, request: Request) -> Response:
    """Made at the moment of asking, so it is never an earlier model."""
    if server.read_only:
        raise HybridCBMError(READ_ONLY)
    form, scratch = await _form(request), tempfile.TemporaryDirectory()
    visit = Visit(server, await run_in_threadpool(server.workspaces.of, key, False), Form())
    if "report" in form:
        if not (report := report_path(visit.workspace, visit.used)).is_file():
            raise HybridCBMError("Run the audit first.")
        return FileResponse(report, filename="report.html")
    make = export_zip if "exported" in form else model_zip
    path = await run_in_threadpool(make, visit, form, Path(scratch.name))
    return FileResponse(path, filename=path.name, background=BackgroundTask(scratch.cleanup))
