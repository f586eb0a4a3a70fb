"""How controls reach actions. After each action, the place on show is drawn from the workspace.

So nothing on the page can be out of step with the rest, or with the project.
"""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

import gradio as gr
import pandas as pd
from gradio.blocks import Block
from gradio.components import Component
from PIL import Image

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.memo import Memo
from hybridcbm.ui.jobs import MOMENT
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import PLACES, View, Visit, as_text

Updates = dict[Any, dict[str, Any]]
"""For each component, what `gr.update` gives."""
Action = Callable[..., object]
MOST_TABS = 2000
# In seconds: how often a tab asks for news, and how long a drawing may take to reach it.
_TICK, _ON_ITS_WAY = 2, 8


@dataclass
class _Tab:
    """`sent` has a digest of each component's last update, and `seen` the state that was drawn.

    An update that has not changed is left out, so a redraw disturbs no typing, tick or scroll.
    `on_their_way` are the components of the last drawing, until the tab says that it arrived.
    """

    view: View
    sent: dict[Block, str] = field(default_factory=dict)
    on_their_way: list[Block] = field(default_factory=list)
    drawing: str = ""
    drawn_at: float = 0
    seen: object = None


class Page:
    """A tab's view is kept here, since `gr.State` would hold a connection open for each tab."""

    def __init__(self, blocks: gr.Blocks, server: Server, places: Sequence[str]) -> None:
        self._blocks, self.server, self._tabs = blocks, server, Memo(MOST_TABS)
        unseen = partial(gr.Textbox, visible="hidden", container=False)
        self._key, self._address, self._drawing, self._running = (unseen() for _ in range(4))
        # A new value in a place's stamp has that place drawn. Gradio spends time on every output
        # of an event, changed or not, so each place has an event of its own.
        self._stamps = {place: unseen() for place in places}
        self._identity = [self._key, self._address, self._drawing]
        # Values are taken as the browser sent them, and checked by the actions. Only what waits
        # is queued. At each event, Gradio revisits every component that has ever had a progress
        # status, so one unseen field stands in for the outputs.
        self._direct: dict[str, Any] = {
            "queue": False,
            "preprocess": False,
            "show_progress": "hidden",
            "show_progress_on": self._key,
            "api_visibility": "private",
        }

    def does(self, triggers: Any, action: Action, *fields: Component, event: bool = False) -> None:
        """The action gets a `Visit`, the `event`'s data if asked, and the fields' values.

        The fields then show what the project holds, and never a value that was refused.
        """
        if not self.server.read_only:
            typed = [each for each in fields if not isinstance(each, gr.CheckboxGroup)]
            self._connect(triggers, action, fields, event, typed, "multiple")

    def looks(self, triggers: Any, action: Action, *fields: Component, event: bool = False) -> None:
        """As `does`, for an action that changes no project."""
        self._connect(triggers, action, fields, event, [], "multiple")

    def receives(self, trigger: Any, action: Action, field: Component) -> None:
        """For an upload, which a read-only server takes too. A picture's field is then emptied."""
        self._connect(trigger, action, [field], False, [field], "multiple")

    def chooses(self, triggers: Any, name: str, control: Component, **resets: object) -> None:
        """Keep a control's value among the tab's choices."""

        def choose(visit: Visit, value: object) -> None:
            if value != visit.choices.get(name):
                visit.choices.update(resets | {name: value})

        self._connect(triggers, choose, [control], False, [], "always_last")

    def moves(self, trigger: Any, place: str) -> None:
        """Gradio also reports the moves that a drawing made, and those must leave its complaint."""

        def move(request: gr.Request, key: str, address: str, _: str) -> dict[Any, Any]:
            tab = self._tab(request, key, address)
            with tab.view.lock:
                # A page that is not drawn yet reports its first place, whatever its address.
                if tab.seen is not None and tab.view.place != place:
                    tab.view.place, tab.view.complaint = place, ""
            return self._redraw_of(tab)

        self._listen(trigger, move, [], "multiple")

    def sets(self, trigger: Any, **choices: object) -> None:
        self.looks(trigger, lambda visit: visit.choices.update(choices))

    def keeps_typing(self, field: gr.Textbox) -> None:
        """What has been typed in it outlasts a reload, unless the browser denies storage."""
        kept = f"sessionStorage['hybridcbm {field.elem_id}']"
        field.change(None, field, js=f"text => {{ try {{ {kept} = text }} catch {{}} }}")
        read = f"() => {{ try {{ return {kept} ?? '' }} catch {{ return '' }} }}"
        self._blocks.load(None, None, field, js=read)

    def buttons(self, html: gr.HTML, **actions: Action) -> None:
        """For the `data-do` buttons in a piece of HTML. Each action gets its `data-value`."""

        def pressed(visit: Visit, data: Mapping[str, Any]) -> None:
            actions[data["do"]](visit, as_text(data.get("value")))

        self.looks(html.submit, pressed, event=True)

    def draws(self, place: str, draw: Callable[[Visit], Updates], parts: Sequence[object]) -> None:
        """`draw` may update any component that one of the `parts` keeps as an attribute."""

        def redraw(request: gr.Request, key: str, address: str, drawing: str) -> Any:
            if not key:  # A slow page has yet to read its address, which a drawing would replace.
                return gr.skip()
            tab = self._tab(request, key, address)
            if tab.view.place != place:
                return self._redraw_of(tab)
            return self._changed(tab, drawing, self._drawn(tab, key, draw))

        own = [self._address, self._drawing, self._running, *self._stamps.values()]
        outputs = [*own, *_components_of(parts)]
        stamp = self._stamps[place]
        stamp.change(redraw, self._identity, outputs, trigger_mode="always_last", **self._direct)

    def start(self, progress_bar: Component) -> None:
        """Draw the page when it loads, and again when a job or another tab changes something."""

        def notice_changes(request: gr.Request, key: str, address: str, drawing: str) -> Any:
            tab = self._tab(request, key, address)
            is_lost = drawing != tab.drawing and time.monotonic() > tab.drawn_at + _ON_ITS_WAY
            has_news = self._state(key) != tab.seen or any(e.done() for e in tab.view.awaited)
            return self._redraw_of(tab) if is_lost or has_news else gr.skip()

        async def follow(
            request: gr.Request,
            key: str,
            address: str,
            running: str,
            progress: gr.Progress = gr.Progress(),  # noqa: B008
        ) -> Any:
            jobs, ids = self.server.workspaces.of(key, to_write=False).jobs, running.split()
            said = None
            while ids and all(found := [jobs.get(id) for id in ids]) and (job := found[0]):
                if job.status != said:
                    stage, share = said = job.status
                    progress(share, desc=f"{job.title}: {stage}" if stage else job.title)
                await asyncio.sleep(MOMENT)
            return self._redraw_of(self._tab(request, key, address)) if ids else gr.skip()

        stamps = list(self._stamps.values())
        tick = gr.Timer(_TICK).tick(notice_changes, self._identity, stamps, **self._direct)
        tick.success(None, js="() => hybridcbm.reached()")
        tick.failure(None, js="() => hybridcbm.unreachable()")
        self._running.change(
            follow,
            [self._key, self._address, self._running],
            stamps,
            trigger_mode="always_last",
            concurrency_limit=None,
            show_progress_on=progress_bar,
            api_visibility="private",
        )
        self._address.change(None, self._address, js="address => hybridcbm.showAddress(address)")
        first = [self._key, self._address, stamps[0]]
        self._blocks.load(None, None, first, js="() => hybridcbm.start()")

    def _redraw_of(self, tab: _Tab) -> dict[Any, Any]:
        return {self._stamps[tab.view.place]: secrets.token_hex(4)}

    def _connect(
        self,
        triggers: Any,
        action: Action,
        fields: Sequence[Component],
        event: bool,
        to_reset: Sequence[Component],
        mode: Any,
    ) -> None:
        def act(request: gr.Request, data: gr.EventData, *values: Any) -> dict[Any, Any]:
            key, address, _, *given = values
            tab = self._tab(request, key, address)
            with tab.view.lock:
                tab.view.complaint = ""
                try:
                    if tab.seen is None:
                        raise HybridCBMError(
                            "The app was restarted, so that was not done. Try again."
                        )
                    visit = Visit(self.server, as_text(key), tab.view)
                    action(visit, *[data._data] * event, *given)
                except HybridCBMError as error:
                    tab.view.complaint = str(error)
                for each in to_reset:
                    tab.sent.pop(each, None)
            return self._redraw_of(tab)

        self._listen(triggers, act, fields, mode)

    def _listen(
        self, triggers: Any, handler: Callable[..., Any], fields: Sequence[Component], mode: Any
    ) -> None:
        """The handler gets the tab's identity and the fields, and says which place to draw."""
        inputs, stamps = [*self._identity, *fields], list(self._stamps.values())
        done = gr.on(triggers, handler, inputs, stamps, trigger_mode=mode, **self._direct)
        done.failure(None, js="() => hybridcbm.unreachable()")

    def _tab(self, request: gr.Request, key: str, address: str) -> _Tab:
        """One that is new, or that a restart has forgotten, starts from its address."""

        def new() -> _Tab:
            given = dict(parse_qsl(as_text(address).removeprefix("?")))
            view = View("" if self.server.read_only else given.get("project", ""))
            view.place = given["place"] if given.get("place") in self._stamps else PLACES[0]
            view.focus.question.picture = given.get("picture", "")
            return _Tab(view)

        return self._tabs.get((request.session_hash, as_text(key)), new)

    def _state(self, key: str) -> object:
        workspace = self.server.workspaces.of(as_text(key), to_write=False)
        shared = self.server.library.state
        return workspace.folder, workspace.db.revision, list(workspace.jobs), shared

    def _drawn(self, tab: _Tab, key: str, draw: Callable[[Visit], Updates]) -> Updates:
        # It is read before the page is drawn, so that any later change draws it again.
        tab.seen, view = self._state(key), tab.view
        view.awaited = []
        try:
            visit = Visit(self.server, as_text(key), view)
        except HybridCBMError as error:  # Its project has been deleted, or cannot be loaded.
            view.open(self.server.library.first_key)
            visit, view.complaint = Visit(self.server, as_text(key), view), str(error)
        view.step = visit.project.step.id
        if visit.shown.setdefault("tab", None) is not tab:  # It has another project now.
            visit.shown["tab"] = tab
            tab.sent.clear()
        updates = draw(visit)
        address = {"place": view.place, "project": view.project}
        address |= {"picture": view.focus.question.picture} if view.place == PLACES[0] else {}
        return updates | {
            self._address: gr.update(value=urlencode(address, safe=":")),
            self._running: gr.update(value=" ".join(job.id for job in visit.jobs)),
        }

    def _changed(self, tab: _Tab, drawing: str, updates: Updates) -> dict[Any, Any]:
        if drawing != tab.drawing:  # The last drawing is late, or lost.
            for each in tab.on_their_way:
                tab.sent.pop(each, None)
        digests = {component: _digest(update) for component, update in updates.items()}
        changed = {each: updates[each] for each in updates if tab.sent.get(each) != digests[each]}
        # The user moves between the places too, so the server cannot tell which one is on show.
        tab.sent |= {each: own for each, own in digests.items() if not isinstance(each, gr.Tabs)}
        tab.on_their_way = list(changed)
        tab.drawing, tab.drawn_at = secrets.token_hex(4), time.monotonic()
        return changed | {self._drawing: tab.drawing}


def _components_of(part: object) -> list[Block]:
    """Those that it holds, directly or in its own parts, lists and dicts."""
    if isinstance(part, Block):
        return [part]
    if type(part).__module__.startswith(__package__):
        part = [each for each in vars(part).values() if not isinstance(each, Page)]
    inside = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return [component for each in inside for component in _components_of(each)]


def _digest(update: Mapping[str, Any]) -> str:
    def plain(value: object) -> object:
        if isinstance(value, Image.Image):
            return hashlib.sha256(value.tobytes()).hexdigest()
        return value.to_json() if isinstance(value, pd.DataFrame) else str(value)

    return hashlib.sha256(json.dumps(update, default=plain).encode()).hexdigest()
