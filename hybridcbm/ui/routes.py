"""The two public API routes. Each client is a visitor of its own, apart from any workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from hybridcbm.config import CHOICES
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import is_measurable_change
from hybridcbm.method.explanation import explain
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Cancelled, Job
from hybridcbm.ui.messages import for_the_page
from hybridcbm.ui.page.parts import uploaded
from hybridcbm.ui.server import Server
from hybridcbm.ui.settings import RANGES, config_for
from hybridcbm.ui.workspace.album import readable_content


@dataclass
class _Client:
    model: Model
    job: Job = field(default_factory=lambda: Job("Retraining"))


def add_routes(server: Server) -> None:
    start, first = server.library.offered(server.library.first_key)
    clients = Memo(server.quota.visitors)

    def client_of(request: gr.Request) -> _Client:
        """Gradio's clients keep a session. Plain HTTP has none, and is known by its address."""
        key = request.session_hash
        if not getattr(request.state, "has_session", True) and request.client:
            key = request.headers.get("x-forwarded-for", request.client.host)
        return clients.get(key, lambda: _Client(first))

    def explain_picture(picture: Any, request: gr.Request) -> dict[str, Any]:
        """Classify a picture with this client's model, and say why."""
        with _telling_the_client():
            if not (files := uploaded(picture)):
                raise HybridCBMError("Upload a picture.")
            readable_content(path := files[0][0], server.quota.picture_bytes)
            server.library.encoder(first.data.space).wait()
            opinion = partial(server.judge.confirms, path) if server.judge else None
            return explain(server.sight(client_of(request).model, path), opinion=opinion).to_dict()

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
        names, client = [*RANGES, "selection"], client_of(request)
        client.job.cancelled.set()
        client.job = job = Job("Retraining", give_way=server.give_way)
        with _telling_the_client():
            before = client.model
            config = config_for(before.config, dict(zip(names, values, strict=True)))
            before.data.require_pictures("retraining needs them")
            server.imported.wait()
            model = server.retrained(job, first, start.step.basis, config)
            job.require_wanted()
            client.model = model
        old, new = figures.accuracy(before), figures.accuracy(model)
        dynamic = int(model.bank.is_dynamic.sum())
        return {
            "settings": {name: getattr(model.config, name) for name in names},
            "static": len(model.bank) - dynamic,
            "dynamic": dynamic,
            "accuracy_before": old and old.accuracy,
            "accuracy": new and new.accuracy,
            "measurable_change": is_measurable_change(before, model),
        }

    hidden: dict[str, Any] = {"visible": False}
    never, result = gr.Button(**hidden), gr.JSON(**hidden)
    route = partial(never.click, outputs=result, concurrency_limit=None)
    picture = gr.File(label="picture", **hidden)
    # The API's page would show an address, and addresses are not fetched.
    example = {"path": "photo.jpg", "url": "photo.jpg", "meta": {"_type": "gradio.FileData"}}
    picture.example_payload = lambda: example  # type: ignore[method-assign]
    route(explain_picture, picture, api_name="explain", preprocess=False)
    if not server.read_only:
        usual = {"ratio": first.config.ratio}
        numbers = [gr.Number(usual.get(name), label=name, **hidden) for name in RANGES]
        selection = gr.Radio(list(CHOICES["selection"]), label="selection", **hidden)
        route(retrain, [*numbers, selection], api_name="retrain")


@contextmanager
def _telling_the_client() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise gr.Error("A later retrain took this one's place.", print_exception=False) from None
    except HybridCBMError as error:
        text = for_the_page(str(error), [get_upload_folder()])
        raise gr.Error(escape(text), print_exception=False) from error
