"""The audit: its verdict, each finding beside its repair, and a region to ignore."""

import gradio as gr

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.ui import figures
from hybridcbm.ui.actions import checking
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.parts import button, drawn, html, shown
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench.audit.verdict import TITLES


class Findings:
    def __init__(self, page: Page) -> None:
        with gr.Column(elem_classes="pane", elem_id="audit", visible=False) as self._panel:
            self._title = html()
            with gr.Row(elem_classes="bar"):
                self._suspicions = gr.Textbox(
                    label="Suspicions",
                    placeholder="Suspicions, if you have any: a ruler, a hand",
                    container=False,
                    max_lines=1,
                    elem_id="suspicions",
                )
                start = button("Run the audit", "primary")
            self._findings = html("findings")
            with gr.Accordion("Ignore a part of every picture", open=False) as self._fold:
                self._picture = html("region-picture", "boxes")
                with gr.Row(elem_classes="bar"):
                    self._box = gr.Textbox(
                        label="The region",
                        placeholder="Left, top, right, bottom, in percent",
                        container=False,
                        max_lines=1,
                        elem_id="region",
                    )
                    ignore = button("Ignore this region")
        page.does([start.click, self._suspicions.submit], checking.run_audit, self._suspicions)
        page.buttons(self._findings, repair=_repair, dismiss=checking.dismiss_finding)
        page.looks(
            self._picture.submit, lambda visit, sent: _set_region(visit, sent["box"]), event=True
        )
        page.does(self._box.submit, _set_region, self._box)
        page.does(ignore.click, _ignore, self._box)

    def draw(self, visit: Visit) -> Updates:
        model, found = visit.model, checking.findings(visit)
        if not model.data.has_pictures:
            return {self._panel: shown(False)}
        sample, box = (
            next(iter(figures.files_of(model).values()), None),
            visit.choices.get("region"),
        )
        faults = "shortcuts, wrong labels and copies" if sample else "classes that it confuses"
        picture = sample and parts.address(sample, AMPLE_SIDE)
        return {
            self._panel: shown(True),
            self._title: drawn(
                "parts.heading",
                "The audit",
                "" if found else f"It looks for {faults}, and can take minutes.",
            ),
            self._suspicions: gr.update(value=", ".join(found["suspicions"]) if found else ""),
            self._findings: drawn("check.findings", found, TITLES),
            self._fold: shown(sample),
            self._picture: drawn(
                "parts.boxable", picture, box, "Drag over a stamp or a label, say."
            ),
            self._box: gr.update(value=parts.box_text(box)),
        }


def _repair(visit: Visit, ids: str) -> None:
    checking.repair_findings(visit, ids.split())


def _set_region(visit: Visit, text: str) -> None:
    visit.choices["region"] = parts.typed_box(text)


def _ignore(visit: Visit, text: str) -> None:
    checking.repair_findings(visit, region=parts.typed_box(text))
    visit.choices["region"] = None
