"""The whole page, and how it talks to the server.

A tab sends its actions one at a time, in order. Each answer is a digest of the state that the tab
should show, and a tab that shows another state asks for a drawing. So does one that finds a change
when it polls. A drawing holds only the components that differ from those that the tab has.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gradio as gr
from pydantic import BaseModel, Json, ValidationError

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.cache import Memo
from hybridcbm.ui.jobs import MOMENT
from hybridcbm.ui.parts import ACTIONS, READ_ONLY_ACTIONS, Drawing, panels, render
from hybridcbm.ui.places import check, concepts, explain, header, pictures
from hybridcbm.ui.server import Server, message_of
from hybridcbm.ui.visit import Question, View, Visit
from hybridcbm.ui.workspace.storage import digest_of

PLACES = {"explain": explain, "pictures": pictures, "concepts": concepts, "check": check}
MOST_TABS = 2000
_SLIDERS = {"ratio", "score"}


class Act(BaseModel):
    """One use of a control, in the `project` and the `state` that were on the screen.

    The action gets the control's own `arguments`, and then the `values` of its `fields`.
    """

    do: str
    project: str
    state: str
    arguments: Json[list[Any]]
    fields: list[str] = []
    values: list[Any] = []


class Message(BaseModel):
    """What a tab sends. A tab that is new, or that a restart forgot, starts from its `address`.

    `shown` has a digest of each component as the tab has it.
    """

    key: str
    tab: str
    address: dict[str, str] = {}
    number: int = 0
    act: Act | None = None
    shown: dict[str, str] = {}


class Page:
    """Views are kept here, since `gr.State` would hold a connection open for each tab."""

    def __init__(self, server: Server) -> None:
        self.server, self._views = server, Memo(MOST_TABS)
        self.places = ["explain", "concepts"] if server.read_only else list(PLACES)

    def lay_out(self, blocks: gr.Blocks) -> None:
        panels("header", "projects")
        with gr.Row(elem_id="status"):
            panels("message", "tools")
        with gr.Tabs(elem_id="places"):
            for name in self.places:
                tab = gr.Tab(name.title(), id=name)
                with tab, gr.Column(elem_id=name, elem_classes="place", visible=False):
                    PLACES[name].lay_out()
                tab.select(None, js=f"() => hybridcbm.send('move', '{name}')")
        panels("start", "foot")

        def hear(sent: dict[str, Any]) -> str:
            text = json.dumps(sent, ensure_ascii=False).encode(errors="replace")
            return self.hear(Message.model_validate_json(text))

        start = """hybridcbm.panel(watch);
        hybridcbm.start({server, upload, draw: () => trigger('apply'),
                         follow: () => trigger('play')})"""
        bridge = gr.HTML(elem_id="bridge", js_on_load=start, server_functions=[hear])
        components = {b.elem_id: b for b in blocks.blocks.values() if getattr(b, "elem_id", None)}

        def draw(sent: str) -> dict[Any, Any]:
            drawing = self.draw(Message.model_validate_json(sent))
            return {components[name]: update for name, update in drawing.items()}

        on = partial(
            gr.on, inputs=bridge, js="() => hybridcbm.identity()", api_visibility="private"
        )
        # At each event, Gradio revisits every component that has ever had a progress status, so
        # the unseen bridge stands in for the outputs.
        drawn = on(
            [blocks.load, bridge.apply],
            draw,
            outputs=list(components.values()),
            queue=False,
            show_progress_on=bridge,
        )
        followed = on(
            bridge.play,
            self._follow,
            trigger_mode="always_last",
            concurrency_limit=None,
            show_progress_on=components["message"],
        )
        for event in (drawn, followed):
            event.success(None, js="() => hybridcbm.poll()")

    def hear(self, message: Message) -> str:
        """Do the message's action, unless it repeats the last. Returns the state to be shown."""
        view, act = self._view(message), message.act
        with view.lock:
            # Gradio also reports the moves that a drawing made, and those must leave its complaint.
            if act and act != view.last and (act.do, act.values) != ("move", [view.place]):
                view.last, view.complaint = act, None
                with _complaining(view):
                    self._do(act, Visit(self.server, message.key, view, act.project))
            if act and act.do.removeprefix("set_") in _SLIDERS:
                view.slid = message.number
            view.heard = message.number
        return self._state(message.key, view)

    def draw(self, message: Message) -> Drawing:
        """What the tab lacks of its place and the header. The bridge comes last."""
        view = self._view(message)
        # These are read first, so that a change while it is being drawn has it drawn again.
        state = self._state(message.key, view)
        heard, slid, place = view.heard, view.slid, view.place
        try:
            visit = Visit(self.server, message.key, view)
        except HybridCBMError as error:  # Its project has been deleted, or cannot be loaded.
            view.open(self.server.library.first_key)
            visit, view.complaint = Visit(self.server, message.key, view), error
        drawing = Drawing()
        if visit.has_model or place == "pictures":
            with _complaining(view):
                drawing = PLACES[place].draw(visit)
        drawing |= header.draw(visit, is_empty=not drawing) | {
            place: gr.update(visible=bool(drawing))
        }
        digests = {name: _digest(update) for name, update in drawing.items()}
        # The user moves the sliders and the tabs too. A slider is set again after it was moved,
        # which may have been refused. After any other action, that could wipe what is being typed.
        digests |= {name: _digest(drawing[name], slid) for name in _SLIDERS & set(drawing)}
        drawing["places"], digests["places"] = gr.update(selected=view.place), str(view.moves)
        changed = {
            name: drawing[name] for name in drawing if digests[name] != message.shown.get(name)
        }
        address = {"place": place, "project": visit.project.key, "picture": view.question.picture}
        facts = {
            "state": state,
            "heard": heard,
            "address": address,
            "shown": message.shown | digests,
        }
        return changed | render(
            "bridge", visit, facts=facts | {"jobs": [job.id for job in visit.jobs]}
        )

    def _do(self, act: Act, visit: Visit) -> None:
        if act.do not in (READ_ONLY_ACTIONS if self.server.read_only else ACTIONS):
            raise HybridCBMError("This server does not do that.")
        try:
            ACTIONS[act.do](visit, *act.arguments, *act.values)
        except ValidationError as error:
            raise HybridCBMError(f"That was not done. {error.errors()[0]['msg']}.") from error
        visit.draft(act.fields, None)

    async def _follow(self, sent: str, progress: gr.Progress = gr.Progress()) -> None:  # noqa: B008
        """Show the progress of the project's first job, until a job starts or ends."""
        message = Message.model_validate_json(sent)
        visit = await asyncio.to_thread(Visit, self.server, message.key, self._view(message))
        jobs, said = visit.jobs, None
        while jobs and jobs == visit.jobs and visit.view.project == visit.project.key:
            if (job := jobs[0]).status != said:
                stage, share = said = job.status
                progress(share, desc=f"{job.title}: {stage}" if stage else job.title)
            await asyncio.sleep(MOMENT)

    def _view(self, message: Message) -> View:
        given = message.address.get
        project = "" if self.server.read_only else given("project", "")
        place = given("place", "") if given("place") in self.places else self.places[0]
        new = View(project, place, Question(given("picture", "")))
        return self._views.get((message.key, message.tab), lambda: new)

    def _state(self, key: str, view: View) -> str:
        state = [id(view), view.heard, [encoder.notice for encoder in self.server.library.encoders]]
        with _complaining(view):
            workspace = self.server.workspaces.of(key, to_write=False)
            state += workspace.db.get("", "revision"), list(workspace.jobs), workspace.extras_done
        return _digest(state)


@contextmanager
def _complaining(view: View) -> Iterator[None]:
    """Any error becomes the tab's complaint, so that none looks like a lost connection."""
    try:
        yield
    except HybridCBMError as error:
        view.complaint = error.with_traceback(None)
    except Exception as error:
        view.complaint = HybridCBMError(message_of(error, "That"))


def _digest(*values: object) -> str:
    return digest_of(ascii(values).encode())[:12]
