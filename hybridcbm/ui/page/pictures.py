"""Pictures: the classes' cards, uploads, and the Train button."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gradio as gr

from hybridcbm.budgets import PICTURES_SHOWN
from hybridcbm.ui import figures
from hybridcbm.ui.actions import cards, projects, training, uploads
from hybridcbm.ui.jobs import duration
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.parts import Pager, button, drawn, html, picked, shown
from hybridcbm.ui.page.sheet import Sheet
from hybridcbm.ui.page.upload_question import UploadQuestion
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import View, Visit
from hybridcbm.ui.workspace.cards import Card

_CARDS = 8


class ClassCard:
    """One position in the grid of cards. Which class it shows changes from page to page."""

    def __init__(self, page: Page, at: int) -> None:
        self._at = at
        with gr.Column(elem_classes="pane card", min_width=0, visible=False) as self._card:
            self._name = gr.Textbox(
                label=f"Name of class {at + 1}", container=False, max_lines=1, elem_classes="name"
            )
            self._pictures = parts.gallery(f"card-{at}", f"Pictures of class {at + 1}", 4)
            self._count = html()
            with gr.Row(elem_classes="bar"):
                add = gr.UploadButton("Add pictures", file_count="multiple", size="md", scale=0)
                opener = button("Open")
        page.does([self._name.submit, self._name.blur], self._rename, self._name)
        page.looks(add.click, self._aim)
        page.receives(add.upload, self._receive, add)
        page.looks([opener.click, self._pictures.select], self._open)

    def draw(self, visit: Visit, card: Card | None) -> Updates:
        if card is None:
            return {self._card: shown(False)}
        visit.shown[f"card {self._at}"] = card
        files: list[Any] = list(
            visit.workspace.album.paths(card.pictures[::-1][:PICTURES_SHOWN]).values()
        )
        if card.inherited:
            files += figures.files_by_class(visit.model).get(card.id, ())
        thumbnails = list(map(parts.thumbnail, files[:PICTURES_SHOWN]))
        hint = f"{visit.cards.titles[card.id]}: type its name"
        return {
            self._card: shown(True),
            self._name: gr.update(value=card.name, placeholder=hint),
            self._pictures: shown(files, value=thumbnails, selected_index=None),
            self._count: drawn("pictures.count", card, visit.project.key, bool(files)),
        }

    def _shown(self, visit: Visit) -> Card:
        """Until a new project is first drawn, the blank cards stand where they stood."""
        return visit.shown.get(f"card {self._at}") or visit.cards.classes[self._at]

    def _rename(self, visit: Visit, typed: str) -> None:
        if typed != (card := self._shown(visit)).name:
            cards.rename_class(visit, card.id, typed)

    def _aim(self, visit: Visit) -> None:
        """An upload can take long, and by its end this position may show another class."""
        visit.view.upload_targets[self._at] = visit.project.key, self._shown(visit).id

    def _receive(self, visit: Visit, sent: Any) -> None:
        target = visit.view.upload_targets.pop(self._at, None)
        _add(visit, sent, *target or (visit.project.key, self._shown(visit).id))

    def _open(self, visit: Visit) -> None:
        visit.choices.update({"class": self._shown(visit).id, "sheet page": 0})


class Pictures:
    def __init__(self, page: Page) -> None:
        with gr.Row(elem_classes="bar"):
            self._title = html(elem_classes="grows")
            self._extend = button("Add pictures to this model", visible=False)
            self._train = button("Train", "primary", elem_id="train")
        self._question = UploadQuestion(page)
        self._sheet = Sheet(page)
        with gr.Column() as self._overview:
            self._drop = html("drop", "dropsAnywhere")
            with gr.Row(elem_id="cards"):
                self._cards = [ClassCard(page, at) for at in range(_CARDS)]
            self._pager = Pager(page, "cards", _CARDS)
            with gr.Row(elem_classes="bar"):
                add = button("Add a class")
            self._add_settings(page)
        page.does(self._extend.click, projects.add_to_model)
        page.does(self._train.click, training.train)
        page.does(self._drop.submit, _dropped, event=True)
        page.does(add.click, _add_class)

    def draw(self, visit: Visit) -> Updates:
        own, project = visit.cards, visit.project
        is_new, is_open = project.step.cards is None, visit.choices.get("class") in own.titles
        if not is_open:  # Undo may bring a removed class back, but need not open it again.
            visit.choices.pop("class", None)
        count = sum(card.count for card in own.classes)
        is_due = is_new or project.is_behind or not visit.has_model
        label = (
            "Train"
            if count or is_new or (own.classes[0:] and all(c.is_blank for c in own.classes))
            else "Train from the names"
        )
        updates = {
            self._title: drawn("parts.heading", *_heading(visit, count)),
            self._extend: shown(is_new, value=f"Add pictures to {project.name} instead"),
            self._train: gr.update(value=label, variant="primary" if is_due else "secondary"),
            self._overview: shown(not is_open),
        }
        updates |= self._question.draw(visit) | self._sheet.draw(visit)
        if is_open:
            return updates
        listed = own.classes[self._pager.rows(visit, len(own.classes))]
        for at, position in enumerate(self._cards):
            updates |= position.draw(visit, listed[at] if at < len(listed) else None)
        headings = (
            visit.workspace.album.headings(project.key) if visit.choices.get("options") else []
        )
        updates |= {
            control: gr.update(value=getattr(own, name)) for name, control in self._options.items()
        }
        groups = [("nothing", ""), *((heading, heading) for heading in headings)]
        updates[self._options["group_by"]] |= shown(headings, choices=groups)
        updates[self._drop] = drawn("pictures.drop", project.key)
        return updates | self._pager.draw(visit, len(own.classes))

    def _add_settings(self, page: Page) -> None:
        names = cards.OPTIONS
        with gr.Accordion("Phrases and settings", open=False, elem_id="options") as fold:
            with gr.Row():
                about = gr.Textbox(label=names["about"], placeholder="coffee leaves", max_lines=1)
                group_by = gr.Dropdown(
                    label=names["group_by"], info="Such as one patient or product."
                )
            with gr.Row():
                balanced = gr.Checkbox(label=names["balanced"])
                guesses = gr.Checkbox(label=names["learns_from_suggestions"])
                asks = gr.Checkbox(label="Ask me how to read each folder or zip")
            with gr.Row(elem_classes="bar"):
                propose, clear = button("Propose phrases"), button("Remove all classes")
        self._options = dict(zip(names, (about, group_by, balanced, guesses), strict=True))
        triggers = [about.submit, about.blur], picked(group_by), balanced.input, guesses.input
        for (name, control), trigger in zip(self._options.items(), triggers, strict=True):
            page.does(trigger, partial(_set_option, name), control)
        page.looks(fold.expand, lambda visit: visit.choices.update(options=True))
        page.looks(asks.input, lambda visit, value: setattr(visit.view, "asks", value), asks)
        page.does(propose.click, training.propose)
        page.does(clear.click, cards.remove_all)


def _heading(visit: Visit, count: int) -> tuple[str, str]:
    classes = [card for card in visit.cards.classes if not card.is_blank]
    if not count:
        title = (
            "Start a project of your own" if visit.project.step.cards is None else "Your classes"
        )
        return title, "Name each class, give it five or more pictures, and train."
    title = f"{counted(count, 'picture')} in {counted(len(classes), 'class', 'classes')}"
    if visit.has_model and not visit.project.is_behind:
        return title, "The model has learnt from all of them."
    seconds = visit.server.library.encoder(visit.project.space).seconds_a_picture * count
    return title, f"Training takes up to about {duration(seconds + 30)}." if seconds else ""


def _set_option(name: str, visit: Visit, value: object) -> None:
    cards.set_option(visit, name, value)


def _add_class(visit: Visit) -> None:
    cards.add_class(visit)
    visit.choices["cards page"] = len(visit.cards.classes)


def _dropped(visit: Visit, event: Mapping[str, Any]) -> None:
    _add(visit, event["files"], event["project"], event.get("card"))


def _add(visit: Visit, sent: Any, project: str, card: str | None) -> None:
    """They go to the project in which the upload began, wherever the tab is by now."""
    asks = visit.view.asks
    if project not in (visit.project.key, visit.view.came_from):
        visit = Visit(visit.server, visit.key, View(project))
    uploads.add_pictures(visit, uploads.received(visit, parts.uploaded(sent)), card, asks)
