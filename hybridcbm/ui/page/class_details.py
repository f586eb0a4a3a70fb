"""What else an open class has: its phrases, the webcam, merging and removal."""

from functools import partial
from typing import Any

import gradio as gr
import numpy as np

from hybridcbm.budgets import A_SHEET
from hybridcbm.encoders.space import unit
from hybridcbm.language import vocabulary
from hybridcbm.method.crops import CROPS
from hybridcbm.ui.actions import cards, training, uploads
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.parts import button, drawn, html, picked, shown
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.cards import Card


class ClassDetails:
    def __init__(self, page: Page) -> None:
        with gr.Row(elem_id="class-details", visible=False) as self._row:
            with gr.Column(scale=3):
                self._phrases = gr.Textbox(
                    label="What it looks like, one phrase a line",
                    info="Reasons are chosen from these, or else from a built-in list.",
                    placeholder="round brown spot",
                    lines=4,
                    max_lines=10,
                    autoscroll=False,
                    elem_id="phrases",
                )
                with gr.Row(elem_classes="bar"):
                    propose = button("Propose phrases")
                    self._match = button("Show the pictures that each matches")
                self._matches = html("matches")
            with gr.Column(scale=2):
                self._camera = gr.Image(
                    label="Add a picture",
                    show_label=False,
                    sources=["upload", "webcam", "clipboard"],
                    placeholder="Drop pictures here, or use the webcam",
                    webcam_options=gr.WebcamOptions(mirror=False),
                    buttons=[],
                    elem_id="class-camera",
                    elem_classes="camera",
                )
                self._more = html()
                with gr.Row(elem_classes="bar") as self._ends:
                    self._merge = gr.Dropdown(label="Merge into", container=False, elem_id="merge")
                    remove = button("Remove class")
        page.does(self._phrases.blur, _set_phrases, self._phrases)
        page.does(propose.click, training.propose)
        page.sets(self._match.click, matches=True)
        page.receives(self._camera.input, _add, self._camera)
        page.does(picked(self._merge), _merge, self._merge)
        page.does(remove.click, lambda visit: cards.remove_class(visit, visit.shown["class"].id))

    def draw(self, visit: Visit, card: Card | None) -> Updates:
        if card is None:
            return {self._row: shown(False)}
        visit.shown["class"] = card
        others = [(title, id) for id, title in visit.cards.titles.items() if id != card.id]
        can_match = card.phrases and visit.cards.pictures and visit.encoder.if_ready
        is_matched = bool(can_match and visit.choices.get("matches"))
        matches = None
        if is_matched:
            key = "matches", visit.project.key, card.phrases, len(visit.cards.pictures)
            matches = visit.soon(key, partial(_matches, visit, card))
        return {
            self._row: shown(True),
            self._phrases: gr.update(
                value="\n".join(card.phrases),
                label=f"What “{visit.cards.titles[card.id]}” looks like, one phrase a line",
            ),
            self._match: shown(can_match and not is_matched),
            self._matches: drawn("pictures.matches", is_matched, matches),
            self._camera: gr.update(value=None),
            self._more: drawn("pictures.choosers"),
            self._ends: shown(not card.inherited),
            self._merge: gr.update(choices=[("Merge into…", ""), *others], value=""),
        }


def _matches(visit: Visit, card: Card) -> list[tuple[str, list[tuple[str, bool]]]]:
    """For each phrase, the pictures of any class that suit it best, and if they are its own."""
    numbers = visit.cards.pictures
    paths = visit.workspace.album.paths(numbers[:: len(numbers) // A_SHEET + 1])
    embedder = visit.server.embedder(visit.workspace, visit.encoder.space, None)
    pictures = unit(embedder.readable_pictures(list(paths.values())).vectors)
    phrases, listed = (
        unit(vocabulary.knowing_it(embedder).phrases(card.phrases)),
        list(paths.items()),
    )
    best = np.argsort(-(phrases @ pictures.T))[:, :CROPS]
    return [
        (text, [(parts.address(listed[at][1]), listed[at][0] in card.pictures) for at in own])
        for text, own in zip(card.phrases, best, strict=True)
    ]


def _set_phrases(visit: Visit, typed: str) -> None:
    if typed != "\n".join((card := visit.shown["class"]).phrases):
        cards.set_phrases(visit, card.id, typed)


def _add(visit: Visit, sent: Any) -> None:
    if files := parts.uploaded(sent):
        uploads.add_pictures(visit, uploads.received(visit, files), visit.shown["class"].id)


def _merge(visit: Visit, into: str) -> None:
    if into:
        cards.merge_class(visit, visit.shown["class"].id, into)
