"""Serving the page and the two API routes with Gradio."""

from pathlib import Path
from urllib.parse import urlsplit

import gradio as gr
from fastapi import Depends, HTTPException, Request
from gradio.utils import get_upload_folder
from gradio_client.utils import is_file_obj, is_http_url_like, traverse

from hybridcbm.ui.page.layout import add_page, look
from hybridcbm.ui.page.wiring import MOST_TABS
from hybridcbm.ui.routes import add_routes
from hybridcbm.ui.server import Server

# Waiting retrains each hold a thread, and explaining must still find one.
_THREADS = 128
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def serve(server: Server, port: int | None) -> gr.Blocks:
    """Start the server, and return once it answers."""
    server.downloads = Path(get_upload_folder())
    server.downloads.mkdir(parents=True, exist_ok=True)
    blocks = gr.Blocks(
        title="HybridCBM", analytics_enabled=False, fill_width=True, delete_cache=(600, 3600)
    )
    with blocks:
        add_page(blocks, server)
        add_routes(server)
    checks = [_refuse_addresses] + [_refuse_other_sites] * (not server.quota.is_public)
    blocks.queue(max_size=MOST_TABS, api_open=False).launch(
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
        **look(),
    )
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
