"""The two public API routes. They take what the page takes, and no more."""

from typing import Any

import gradio as gr

from hybridcbm.config import CHOICES
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import is_right, paired_change
from hybridcbm.explain.contributions import explain
from hybridcbm.ui import explaining, retraining
from hybridcbm.ui.jobs import Cancelled
from hybridcbm.ui.retraining import RANGES
from hybridcbm.ui.server import Server
from hybridcbm.ui.tabs.base import telling_the_visitor, upload_within, uploads_only
from hybridcbm.ui.views.evidence import FOR


def add_routes(server: Server) -> None:
    def explain_picture(picture: str | None, request: gr.Request) -> dict[str, Any]:
        """Classify a picture with this client's model, and say why."""
        visit = server.visits.of(request.session_hash or "")
        with telling_the_visitor():
            path = upload_within(picture or "", server.quota.picture_bytes)
            question = explaining.set_picture(server, visit, path)
        return explain(visit.model, question.embedding, FOR).to_dict()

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
        values = (
            ratio,
            per_class,
            nec,
            shots,
            discriminability,
            orthogonality,
            alignment,
            selection,
        )
        visit = server.visits.of(request.session_hash or "")
        with telling_the_visitor():
            config = retraining.config_for(
                visit, dict(zip([*RANGES, "selection"], values, strict=True))
            )
            try:
                before = retraining.retrain(server, visit, server.job(visit, "fit"), config)
            except Cancelled:
                raise HybridCBMError("A later retrain took this one's place.") from None
        model = visit.model
        old, new = (is_right(each, retraining.validation(model)) for each in (before, model))
        change, reach = paired_change(old, new)
        dynamic = int(model.bank.is_dynamic.sum())
        return {
            "settings": {name: getattr(model.config, name) for name in [*RANGES, "selection"]},
            "static": len(model.bank) - dynamic,
            "dynamic": dynamic,
            "accuracy_before": 100 * float(old.mean()),
            "accuracy": 100 * float(new.mean()),
            "measurable_change": abs(change) > reach,
        }

    hidden: dict[str, Any] = {"visible": False}
    picture = uploads_only(gr.File)(label="picture", **hidden)
    numbers = [gr.Number(None, label=name, **hidden) for name in RANGES]
    selection = gr.Radio(list(CHOICES["selection"]), label="selection", **hidden)
    never, result = gr.Button(**hidden), gr.JSON(**hidden)
    never.click(explain_picture, picture, result, api_name="explain", concurrency_limit=None)
    never.click(retrain, [*numbers, selection], result, api_name="retrain", concurrency_limit=None)
