"""The Concepts tab."""

from typing import Any

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.model import editing
from hybridcbm.pipeline import Pipeline
from hybridcbm.runtime.progress import Progress
from hybridcbm.ui import concept_editing, retraining
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import concepts, parts
from hybridcbm.ui.visits import Visit

_SHOWN = 9


class ConceptsTab(Tab):
    title = "Concepts"

    def lay_out(self) -> None:
        with gr.Row():
            with gr.Column(scale=9, min_width=300):
                with gr.Row():
                    self.query = gr.Textbox(
                        "",
                        label="Search phrases and classes",
                        placeholder="sky, water",
                        max_lines=1,
                        max_length=500,
                        scale=3,
                        elem_id="search",
                    )
                    self.kind = gr.Dropdown(
                        ["All", "Static", "Dynamic"], label="Kind", min_width=110
                    )
                    self.order = gr.Dropdown(
                        list(concept_editing.ORDERS), label="Order", min_width=170
                    )
                self.table = base.panel("concepts")
            with gr.Column(scale=4, min_width=300):
                self.news = base.panel("edits", min_height=60)
                with gr.Row():
                    self.refit = gr.Button("Refit", variant="primary", size="md", min_width=100)
                    self.undo = gr.Button("Undo", size="md", min_width=100)
                self.detail = base.panel("detail")
                with gr.Column(visible=False) as self.renaming:
                    self.name = gr.Textbox(
                        label="New name",
                        info="Renaming alone changes no prediction.",
                        max_lines=1,
                        submit_btn="Rename",
                        elem_id="rename",
                    )
                with gr.Group():
                    self.owner = gr.Dropdown(
                        label="Add a concept for", interactive=True, elem_id="owner"
                    )
                    self.phrase = gr.Textbox(
                        label="Its phrase",
                        placeholder="long curved bill",
                        max_lines=1,
                        submit_btn="Add",
                        elem_id="add",
                    )
        self.outputs += [self.table, self.news, self.undo, self.detail, self.renaming, self.name]
        self.outputs += [self.owner, self.phrase]

    def connect(self) -> None:
        filters: list[Any] = [self.query, self.kind, self.order]
        # Gradio sends no `input` for the first text that is pasted.
        self.on([each.change for each in filters], self._search, filters)
        self.on(self.table.click, self._click, trigger_mode="once")
        self.on(self.name.submit, self._rename, [self.name], trigger_mode="once")
        self.on(self.phrase.submit, self._add, [self.phrase, self.owner], trigger_mode="once")
        self.on(self.refit.click, self._refit, waits_on=self.news, trigger_mode="once")
        self.on(self.undo.click, self._undo, trigger_mode="once")

    def render(self, visit: Visit) -> Updates:
        choices = base.class_choices(visit.model.data.class_names, "the classes that show it most")
        advice = parts.hint(
            "Delete or add concepts, then refit the weights. The other concepts stay."
        )
        return (
            self._table(visit)
            | self._detail(visit)
            | {
                self.news: visit.news.get("edits", advice),
                self.undo: gr.update(interactive=bool(visit.undoable)),
                self.owner: gr.update(choices=choices, value=-1),
            }
        )

    def _table(self, visit: Visit) -> Updates:
        model = visit.model
        found = concept_editing.search(model, *visit.search)
        return {
            self.table: concepts.concept_table(model, found, concept_editing.main_classes(model))
        }

    def _detail(self, visit: Visit) -> Updates:
        with visit.lock:
            model, index = visit.model, visit.inspected
        if index is None:
            return {
                self.detail: concepts.concept_detail(model, None, [], []),
                self.renaming: gr.update(visible=False),
            }
        pictures = concept_editing.top_pictures(model, index, _SHOWN)
        classes = concept_editing.top_classes(model, index, _SHOWN)
        return {
            self.detail: concepts.concept_detail(model, index, pictures, classes),
            self.renaming: gr.update(visible=True),
            self.name: model.bank[index].text,
        }

    def _told(self, visit: Visit, html: str) -> Updates:
        visit.news["edits"] = f'<p class="notice" role="status">{html}</p>'
        return self.refresh(visit)

    def _search(self, visit: Visit, query: str | None, kind: str, order: str) -> Updates:
        visit.search = (query or "", kind, order)
        return self._table(visit)

    def _click(self, visit: Visit, event: Any) -> Updates:
        action, value = base.clicked(event)
        with visit.lock:
            model = visit.model
            found = concept_editing.search(model, *visit.search)
            if action == "inspect" and value < len(model.bank):
                visit.inspected = value
                return self._detail(visit)
            if action == "delete" and value < len(model.bank):
                doomed, named = [value], parts.chip(model.bank[value])
            elif action == "delete found" and value == len(found):
                doomed, named = found, f"{value} concepts"
            else:
                return self.refresh(visit)
            visit.adopt(editing.without(model, doomed))
        change = parts.accuracy_change(visit.unedited, visit.model)
        return self._told(visit, f"Deleted {named}. {change} Refit lets others fill the gap.")

    def _rename(self, visit: Visit, text: str | None) -> Updates:
        concept_editing.rename(self.server, visit, text or "")
        return self._told(visit, "Renamed. No prediction has changed.")

    def _add(self, visit: Visit, text: str | None, owner: int | None) -> Updates:
        concept_editing.add(self.server, visit, text or "", base.as_label(visit, owner))
        told = (
            "Added. It has no weight until you refit, and gets one only where the pictures show it."
        )
        return self._told(visit, told) | {self.phrase: ""}

    def _refit(self, visit: Visit, progress: Progress) -> Updates:
        before = visit.unedited
        retraining.refit(
            self.server, visit, self.server.job(visit, "fit", progress), Pipeline.refit_head
        )
        return self._told(visit, f"Refitted. {parts.accuracy_change(before, visit.model)}")

    def _undo(self, visit: Visit) -> Updates:
        if not visit.undoable:
            raise HybridCBMError("There is nothing to undo.")
        visit.undo()
        return self._told(visit, "Undone.")
