"""The table of answers for several pictures."""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from hybridcbm.ui.actions import asking, downloads
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page.parts import button, drawn, html, rows, shown, table
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Question, Visit

_HEADINGS = ("#", "Picture", "Answer", "Sure", "Main reasons", "Note")


class Batch:
    def __init__(self, page: Page) -> None:
        with gr.Column(elem_id="batch", elem_classes="pane", visible=False) as self._panel:
            with gr.Row(elem_classes="bar"):
                self._title = html(elem_classes="grows")
                self._again = button("Explain them with this model", "primary")
                self._download, close = button("Download the table"), button("Close")
            widths = ["5%", "20%", "14%", "8%", "28%", "25%"]
            self._table = table("answers", max_height=250, column_widths=widths)
        page.looks(self._table.select, _choose, event=True)
        page.looks(self._again.click, asking.explain_again)
        page.looks(self._download.click, downloads.table)
        page.looks(close.click, asking.close_table)

    def draw(self, visit: Visit) -> Updates:
        if (batch := visit.workspace.db.get("batch")) is None:
            return {self._panel: shown(False)}
        found, count = asking.table(visit), len(batch["pictures"]) + len(batch["skipped"])
        visit.shown["batch"] = batch["pictures"]
        records = [dict(zip(found[0], row, strict=True)) for row in found[1:]] if found else []
        cells = [(number, *_cells(record)) for number, record in enumerate(records, 1)]
        hint = "Choose a row to see its reasons." if found else ""
        return {
            self._panel: shown(True),
            self._title: drawn("parts.heading", counted(count, "file"), hint),
            self._again: shown(not found and not visit.jobs),
            self._download: shown(found),
            self._table: shown(found, value=rows(_HEADINGS, cells)),
        }


def _cells(record: Mapping[Any, Any]) -> tuple[str, ...]:
    reasons = "; ".join(filter(None, (record["concept_1"], record["concept_2"])))
    sure = "" if record["probability"] == "" else f"{record['probability']:.0%}"
    return record["picture"], record["class"], sure, reasons, record["note"]


def _choose(visit: Visit, event: Mapping[str, Any]) -> None:
    """By the row's number, since the user may have sorted the table."""
    numbers, row = visit.shown["batch"], int(event["row_value"][0]) - 1
    if row < len(numbers):
        visit.view.focus.question = Question(f"own:{numbers[row]}")
