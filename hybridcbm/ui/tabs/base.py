"""What every tab has, and how its controls are connected."""

import inspect
import re
import time
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.runtime.progress import Progress
from hybridcbm.ui.jobs import Cancelled
from hybridcbm.ui.server import Server
from hybridcbm.ui.visits import Visit

Updates = dict[Any, Any]
_SCRIPT = (Path(__file__).parents[1] / "page.js").read_text(encoding="utf-8")
_LONGEST_TEXT = 3_000_000
_EXPIRED = "This page was idle for too long, so it has started again."


class Tab(ABC):
    title: str

    def __init__(self, server: Server, refresh: Callable[[Visit], Updates]) -> None:
        """`refresh` draws the header and the visitor's open tab."""
        self.server, self.refresh = server, refresh
        self.outputs: list[Any] = []

    @abstractmethod
    def lay_out(self) -> None: ...

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def render(self, visit: Visit) -> Updates: ...

    def on(
        self, triggers: Any, act: Callable[..., Any], inputs: Sequence[Any] = (), **options: Any
    ) -> Any:
        return connect(self.server, self.outputs, self.refresh, triggers, act, inputs, **options)


def connect(
    server: Server,
    outputs: list[Any],
    refresh: Callable[[Visit], Updates],
    triggers: Any,
    act: Callable[..., Any],
    inputs: Sequence[Any] = (),
    *,
    waits_on: Any = None,
    may_start: bool = False,
    **options: Any,
) -> Any:
    """`act` gets the visit and the inputs, and returns or yields updates.

    It may also name the parameters `event` and `progress`. Progress is drawn over `waits_on`.
    """
    wanted = inspect.signature(act).parameters

    def handle(
        request: gr.Request,
        event: gr.EventData,
        bar: gr.Progress = gr.Progress(),  # noqa: B008
        *values: Any,
    ) -> Iterator[Updates]:
        is_known = request.session_hash in server.visits
        visit = server.visits.of(request.session_hash or "")
        if not is_known and not may_start:
            gr.Info(_EXPIRED)
            yield refresh(visit)
            return
        extras = {"event": event._data, "progress": _estimating(bar)}
        try:
            with telling_the_visitor():
                for value in values:
                    if isinstance(value, str):
                        require_at_most(len(value), _LONGEST_TEXT, "characters", "The text")
                result = act(visit, *values, **{k: v for k, v in extras.items() if k in wanted})
                for updates in result if inspect.isgenerator(result) else [result]:
                    yield updates or gr.skip()
        except Cancelled:
            yield gr.skip()

    return gr.on(
        triggers,
        handle,
        list(inputs),
        outputs,
        **{
            "api_visibility": "private",
            "api_name": f"page_{act.__qualname__.replace('.', '').lower()}",
            "concurrency_limit": None,
            "trigger_mode": "always_last",
            "show_progress": "full" if waits_on else "hidden",
            "show_progress_on": waits_on,
        }
        | options,
    )


@contextmanager
def telling_the_visitor() -> Iterator[None]:
    try:
        yield
    except HybridCBMError as error:
        raise gr.Error(escape(without_upload_folder(str(error))), print_exception=False) from error


def without_upload_folder(text: str) -> str:
    return re.sub(re.escape(get_upload_folder()) + r"[/\\]\w+[/\\]", "", text)


def panel(name: str, **options: Any) -> gr.HTML:
    """HTML whose buttons reach the server as `click` events."""
    return gr.HTML(elem_id=name, padding=False, js_on_load=_SCRIPT, **options)


def clicked(event: Any) -> tuple[str, int]:
    """The action and the value of a panel's button. Anyone can send anything."""
    if isinstance(event, dict) and type(event.get("value")) is int and event["value"] >= 0:
        return str(event.get("action")), event["value"]
    return "", 0


def uploads_only(kind: Any) -> Any:
    """A `kind` of component that hands over the file as it came, and never fetches an address.

    It must be a class, since Gradio builds a component anew for each visitor that it updates.
    """

    async def without_fetching(self: Any, path: Any) -> str | None:
        if re.match(r"\w\w+://", str(path)):
            raise gr.Error(
                "Upload the file itself: addresses are not fetched.", print_exception=False
            )
        return await kind.async_move_resource_to_block_cache(self, path)

    members = {
        "is_template": True,
        "async_move_resource_to_block_cache": without_fetching,
        "preprocess": lambda _, payload: payload.path if payload else None,
    }
    # A `class` statement would make Gradio write a stub file into this package.
    return ABCMeta.__new__(type(kind), kind.__name__, (kind,), members)


def upload_within(path: str, most_bytes: int) -> Path:
    if not (
        Path(path).resolve().is_relative_to(Path(get_upload_folder()).resolve())
        and Path(path).is_file()
    ):
        raise HybridCBMError("The upload is gone. Upload the file again.")
    require_at_most(Path(path).stat().st_size, most_bytes, "bytes", path)
    return Path(path)


def class_choices(names: Sequence[str], first: str | None = None) -> list[tuple[str, int]]:
    return [(first, -1)] * bool(first) + [(name, label) for label, name in enumerate(names)]  # type: ignore[return-value]


def as_label(visit: Visit, choice: object) -> int | None:
    is_class = type(choice) is int and 0 <= choice < len(visit.model.data.class_names)
    return choice if is_class else None  # type: ignore[return-value]


def duration(seconds: float) -> str:
    return (
        f"{max(5, 5 * round(seconds / 5))} seconds"
        if seconds < 90
        else f"{seconds / 60:.0f} minutes"
    )


def _estimating(bar: gr.Progress) -> Progress:
    """Adds the time left, once a stage has run long enough to tell."""
    starts: dict[str, tuple[float, int]] = {}

    def show(stage: str, done: int, total: int) -> None:
        since, first = starts.setdefault(stage, (time.monotonic(), done))
        spent, left = time.monotonic() - since, ""
        if spent > 3 and first < done < total:
            left = f", about {duration(spent * (total - done) / (done - first))} left"
        bar(done / max(total, 1), stage + left)

    return show
