"""Pictures to tick and move: those of the class that is open, or else the unsorted pile."""

from collections.abc import Sequence

import gradio as gr

from hybridcbm.budgets import A_SHEET
from hybridcbm.ui.actions import cards, pile
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page.class_details import ClassDetails
from hybridcbm.ui.page.parts import Pager, Ticks, button, drawn, html, picked, shown
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit

_PILE = "pile"
_OTHER_GROUPS = {"next": "Label these next", "unsure": "Not sure", "none": "None of these"}


class Sheet:
    def __init__(self, page: Page) -> None:
        with gr.Column(elem_id="sheet", elem_classes="pane", visible=False) as self._panel:
            with gr.Row(elem_classes="bar"):
                self._title = html(elem_classes="grows", script="revealed")
                self._suggest, self._back = button("Suggest classes"), button("Back to all classes")
            self._group = gr.Radio(label="Suggested class", container=False, elem_id="groups")
            with gr.Row(elem_classes="bar") as self._tools:
                self._confirm = button("Confirm", "primary", elem_id="confirm")
                self._move = gr.Dropdown(
                    label="Move the ticked to", container=False, elem_id="move"
                )
                remove = button("Remove the ticked")
            self._ticks = Ticks("sheet-ticks", "Tick all")
            self._pager = Pager(page, "sheet", A_SHEET)
            self._details = ClassDetails(page)
        ticks = self._ticks.boxes
        page.does(self._suggest.click, pile.suggest)
        page.sets(self._back.click, **{"class": None, "sheet page": 0})
        page.chooses(self._group.input, "group", self._group, **{"sheet page": 0})
        page.does(self._confirm.click, _confirm, ticks)
        page.does(picked(self._move), _move, ticks, self._move)
        page.does(
            remove.click, lambda visit, own: cards.remove_pictures(visit, _numbers(own)), ticks
        )

    def draw(self, visit: Visit) -> Updates:
        own, titles = visit.cards, visit.cards.titles
        opened = visit.choices.get("class", "")
        card = own.card(opened) if opened in titles else None
        if not (card or own.unsorted):
            return {self._panel: shown(False)}
        found = None if card else _suggestions(visit)
        groups = _groups(visit, found) if found else {}
        group = (
            visit.choices.get("group")
            if visit.choices.get("group") in groups
            else next(iter(groups), None)
        )
        numbers = card.pictures[::-1] if card else groups[group] if group else own.unsorted
        paths = visit.workspace.album.paths(numbers[self._pager.rows(visit, len(numbers))])
        hints, guessed = (found or {}).get("hints", {}), set(own.guessed)
        captions = {n: f"{titles[id]}?" for n in paths if (id := hints.get(str(n))) in titles}
        captions |= {number: f"guessed: {paths[number].name}" for number in guessed & set(paths)}
        pictures = {n: (path, captions.get(n, path.name)) for n, path in paths.items()}
        suggested = visit.shown["suggested"] = card.id if card and guessed & set(paths) else group
        names = titles | _OTHER_GROUPS
        moves = [
            ("Move the ticked to…", ""),
            *((t, id) for id, t in titles.items() if not card or id != card.id),
        ]
        can_suggest = not (card or found or visit.jobs) and visit.has_model
        return (
            {
                self._panel: shown(True),
                self._title: drawn(
                    "pictures.sheet_title",
                    *_heading(visit, card.id if card else None, group),
                    card and card.id,
                    visit.project.key,
                ),
                self._suggest: shown(can_suggest),
                self._back: shown(card),
                self._group: shown(
                    groups,
                    value=group,
                    choices=[(f"{names[id]} ({len(n):,})", id) for id, n in groups.items()],
                ),
                self._tools: shown(numbers),
                self._confirm: shown(
                    suggested in titles, value=f"Confirm the ticked as {titles.get(str(suggested))}"
                ),
                self._move: gr.update(
                    choices=moves + [("the unsorted pile", _PILE)] * bool(card), value=""
                ),
            }
            | self._ticks.draw(pictures, are_ticked=group in titles)
            | self._pager.draw(visit, len(numbers))
            | self._details.draw(visit, card)
        )


def _suggestions(visit: Visit) -> dict | None:
    """They are asked for once for each model and pile. After that, only a button asks again."""
    if not visit.has_model:
        return None
    found, wanted = pile.known(visit), (visit.project.step.model, visit.cards.unsorted)
    if found is None and not visit.jobs and visit.shown.get("asked for") != wanted:
        visit.shown["asked for"] = wanted
        pile.suggest(visit)
    return found


def _groups(visit: Visit, found: dict) -> dict[str, list[int]]:
    """The unsorted pictures by suggested class, and then the others."""
    left, titles = set(visit.cards.unsorted), visit.cards.titles
    groups = {id: found["classes"].get(id, []) for id in titles}
    homeless = [n for id, own in found["classes"].items() if id not in titles for n in own]
    groups |= {name: found[name] for name in _OTHER_GROUPS} | {"unsure": found["unsure"] + homeless}
    return {id: kept for id, own in groups.items() if (kept := [n for n in own if n in left])}


def _heading(visit: Visit, card: str | None, group: str | None) -> tuple[str, str]:
    if card:
        return visit.cards.titles[card], counted(visit.cards.card(card).count, "picture")
    hints = {
        None: "Tick some, and move them to a class. A trained model suggests the rest.",
        "next": "The labels of these would teach the model most.",
        "unsure": "Tick those of one class, and move them there.",
        "none": "These are unlike the training pictures.",
    }
    title = counted(len(visit.cards.unsorted), "unsorted picture")
    return title, hints.get(group, "Untick any that are wrong, and confirm the rest.")


def _numbers(ticked: Sequence[str] | None) -> list[int]:
    return list(map(int, ticked or ()))


def _confirm(visit: Visit, ticked: Sequence[str]) -> None:
    """The pile then goes on to its next class, and those that were unticked stay where they are."""
    cards.move_pictures(visit, _numbers(ticked), visit.shown["suggested"])


def _move(visit: Visit, ticked: Sequence[str], into: str) -> None:
    if into:
        cards.move_pictures(visit, _numbers(ticked), None if into == _PILE else into)
