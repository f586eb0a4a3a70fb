"""The two public API routes. Each client is a visitor of its own, apart from any workspace."""

import re
import threading
from abc import ABCMeta
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from hybridcbm.config import CHOICES
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import is_right, paired_change
from hybridcbm.explain.contributions import explain
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.processes import Runtime
from hybridcbm.ui.jobs import Cancelled, Job
from hybridcbm.ui.server import Server
from hybridcbm.ui.settings import RANGES, config_for
from hybridcbm.ui.workspace.history import validation

_SHOWN = 5


@dataclass
class _Client:
    model: Model
    job: Job = field(default_factory=Job)


class _Clients:
    """The latest ones, in memory."""

    def __init__(self, first: Model, most: int) -> None:
        self._first, self._most, self._lock = first, most, threading.Lock()
        self._known: OrderedDict[str | None, _Client] = OrderedDict()

    def of(self, request: gr.Request) -> _Client:
        with self._lock:
            client = self._known.pop(request.session_hash, None) or _Client(self._first)
            self._known[request.session_hash] = client
            if len(self._known) > self._most:
                self._known.popitem(last=False)
        return client


def add_routes(server: Server) -> None:
    first = server.library.first.model
    clients = _Clients(first, server.quota.visitors)

    def explain_picture(picture: str | None, request: gr.Request) -> dict[str, Any]:
        """Classify a picture with this client's model, and say why."""
        with _telling_the_client():
            path, loader = _uploaded(picture or ""), server.library.encoder(first)
            loader.wait()
            look = partial(server.judge.confirms, path) if server.judge else None
            embedding = server.embedding(loader, path)
            return explain(clients.of(request).model, embedding, _SHOWN, look=look).to_dict()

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
        names, client = [*RANGES, "selection"], clients.of(request)
        client.job.cancelled.set()
        client.job = job = Job(give_way=server.foreground.give_way)
        with _telling_the_client():
            before = client.model
            config = config_for(before.config, dict(zip(names, values, strict=True)))
            before.data.require_pictures("retraining needs them")
            server.imported.wait()
            pipeline = Pipeline(server.library.translator(first), Runtime(job), memo=server.memo)
            model = server.retrained(job, pipeline, before, config)
            job.require_wanted()
            client.model = model
        old, new = (is_right(each, validation(model)) for each in (before, model))
        change, reach = paired_change(old, new)
        dynamic = int(model.bank.is_dynamic.sum())
        return {
            "settings": {name: getattr(model.config, name) for name in names},
            "static": len(model.bank) - dynamic,
            "dynamic": dynamic,
            "accuracy_before": 100 * float(old.mean()),
            "accuracy": 100 * float(new.mean()),
            "measurable_change": abs(change) > reach,
        }

    hidden: dict[str, Any] = {"visible": False}
    picture = _uploads_only()(label="picture", **hidden)
    never, result = gr.Button(**hidden), gr.JSON(**hidden)
    never.click(explain_picture, picture, result, api_name="explain", concurrency_limit=None)
    if server.read_only:
        return
    numbers = [gr.Number(None, label=name, **hidden) for name in RANGES]
    selection = gr.Radio(list(CHOICES["selection"]), label="selection", **hidden)
    never.click(retrain, [*numbers, selection], result, api_name="retrain", concurrency_limit=None)


@contextmanager
def _telling_the_client() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise gr.Error("A later retrain took this one's place.", print_exception=False) from None
    except HybridCBMError as error:
        text = re.sub(re.escape(get_upload_folder()) + r"[/\\]\w+[/\\]", "", str(error))
        raise gr.Error(escape(text), print_exception=False) from error


def _uploaded(text: str) -> Path:
    path = Path(text).resolve()
    if not (path.is_relative_to(Path(get_upload_folder()).resolve()) and path.is_file()):
        raise HybridCBMError("The upload is gone. Upload the file again.")
    return path


def _uploads_only() -> Any:
    """A file component that hands over the file as it came, and never fetches an address."""

    async def without_fetching(self: Any, path: Any) -> str | None:
        if re.match(r"\w\w+://", str(path)):
            refusal = "Upload the file itself: addresses are not fetched."
            raise gr.Error(refusal, print_exception=False)
        return await gr.File.async_move_resource_to_block_cache(self, path)

    members = {
        "is_template": True,
        "async_move_resource_to_block_cache": without_fetching,
        "preprocess": lambda _, payload: payload.path if payload else None,
    }
    # A `class` statement would make Gradio write a stub file into this package.
    return ABCMeta.__new__(type(gr.File), "File", (gr.File,), members)
