"""Check: the accuracy, the mistakes, the audit with its repairs, and the downloads."""

from collections.abc import Mapping
from typing import Any

import gradio as gr
import numpy as np

from hybridcbm.budgets import A_PAGE, LISTED_IN_A_REPORT, THUMBNAIL_SIDE
from hybridcbm.method.accuracy import NOT_MEASURED
from hybridcbm.method.held_out import HeldOut
from hybridcbm.method.wording import UNTESTED
from hybridcbm.ui import figures
from hybridcbm.ui.actions import checking, downloads
from hybridcbm.ui.messages import counted
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.findings import Findings
from hybridcbm.ui.page.parts import Pager, button, drawn, html, rows, shown, table
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Question, Visit
from hybridcbm.workbench.evaluation.reports import mistakes_report


class Check:
    def __init__(self, page: Page) -> None:
        with gr.Row(equal_height=True):
            with gr.Column(scale=3, elem_classes="pane", min_width=300):
                self._accuracy = html("accuracy")
                with gr.Accordion(
                    "Mark unsure answers for review", open=False, elem_id="review"
                ) as self._review:
                    self._needed = gr.Number(
                        label="The accuracy that you need, in percent",
                        info="Answers too unsure for it are marked for a person. With 0, none is.",
                        elem_id="needed",
                    )
            with gr.Column(scale=2, elem_classes="pane", min_width=300):
                self._about = html()
                with gr.Row(elem_classes="bar"):
                    download, export = button("Download the model"), button("Export")
                    self._report = button("Download the report")
                self._crops = gr.Checkbox(
                    label="Put crops of my pictures in the export", container=False
                )
        with gr.Column(elem_classes="pane", elem_id="mistakes", visible=False) as self._panel:
            self._title = html()
            self._wrong = parts.gallery("wrong", "Mistakes", 6)
            self._pager = Pager(page, "mistakes", A_PAGE)
            with gr.Accordion("By class", open=False) as self._fold, gr.Row():
                self._confusions = table("confusions", max_height=320)
                self._recalls = table("recalls", max_height=320)
        self._findings = Findings(page)
        page.does(
            [self._needed.submit, self._needed.blur], checking.set_needed_accuracy, self._needed
        )
        page.does(download.click, downloads.model)
        page.does(export.click, downloads.exported, self._crops)
        page.does(self._report.click, checking.report)
        page.looks(self._wrong.select, _explain, event=True)

    def draw(self, visit: Visit) -> Updates:
        model, accuracy = visit.model, figures.full_accuracy(visit)
        lacking, needed = (
            UNTESTED if model.is_untested else NOT_MEASURED,
            model.config.needed_accuracy,
        )
        updates = {
            self._accuracy: drawn("check.accuracy", accuracy, lacking),
            self._review: shown(figures.held_out(model)),
            self._needed: gr.update(value=round(100 * (needed or 0), 6)),
            self._about: drawn("check.downloads", model.data.has_pictures),
            self._report: shown(model.data.has_pictures),
            self._crops: shown(figures.files_of(model)),
        }
        return updates | self._draw_mistakes(visit) | self._findings.draw(visit)

    def _draw_mistakes(self, visit: Visit) -> Updates:
        model, files = visit.model, figures.files_of(visit.model)
        if (held_out := figures.held_out(model)) is None:
            return {self._panel: shown(False)}
        report = figures.remembered(model, "mistakes", lambda: mistakes_report(model, held_out))
        pictures, wrong = held_out.pictures, np.flatnonzero(~held_out.is_right)
        wrong = wrong[np.argsort(-held_out.confidence[wrong], kind="stable")].tolist()
        at_hand = [row for row in wrong if int(pictures.ids[row]) in files]
        listed = visit.shown["mistakes"] = [
            (int(pictures.ids[row]), *held_out.given_and_found(row), *_to_compare(held_out, row))
            for row in at_hand[self._pager.rows(visit, len(at_hand))]
        ]
        thumbnails = [
            (parts.thumbnail(files[id], 2 * THUMBNAIL_SIDE), f"{given}, taken for {found}")
            for id, given, found, *_ in listed
        ]
        confusions = [
            (e["class"], e["taken_for"], e["pictures"])
            for e in report["confusions"][:LISTED_IN_A_REPORT]
        ]
        tested = sorted(
            (each for each in report["classes"] if each["pictures"]),
            key=lambda each: each["recall"],
        )
        recalls = [(each["class"], f"{each['recall']:.0f}%", each["pictures"]) for each in tested]
        title = counted(len(wrong), "mistake") if wrong else "No mistakes"
        hint = (
            f"Among {len(pictures):,} pictures that were held out."
            + " Choose one to see why." * bool(listed)
        )
        return self._pager.draw(visit, len(at_hand)) | {
            self._panel: shown(True),
            self._title: drawn("parts.heading", title, hint),
            self._wrong: shown(listed, value=thumbnails, selected_index=None),
            self._fold: gr.update(open=bool(wrong) and not listed),
            self._confusions: gr.update(value=rows(["Class", "Taken for", "Pictures"], confusions)),
            self._recalls: gr.update(value=rows(["Class", "Right", "Of pictures"], recalls)),
        }


def _to_compare(held_out: HeldOut, row: int) -> tuple[str, str]:
    """The ids of a class that is wrong for this picture and, if classes compete, of its own."""
    data, is_own = held_out.model.data, held_out.truth[row]
    if data.is_multi_label:
        return data.class_ids[(is_own != held_out.found[row]).argmax()], ""
    return data.class_ids[held_out.found[row].argmax()], data.class_ids[is_own.argmax()]


def _explain(visit: Visit, event: Mapping[str, Any]) -> None:
    """Why it looked like the other class, and not like its own."""
    id, given, found, of, versus = visit.shown["mistakes"][event["index"]]
    held_out = figures.held_out(visit.model)
    remark = f"Its label is {given}, and it was taken for {found}."
    if held_out and held_out.method == "cross-validation":
        remark += " That was while it was held out. This model has learnt from it."
    question = Question(f"model:{id}", of, versus, remark=remark)
    visit.view.focus.question = question
    visit.view.go_to("explain")
