"""The Train your own tab."""

from collections.abc import Iterator
from html import escape

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.reports import accuracy
from hybridcbm.explain.contributions import UNTESTED
from hybridcbm.limits import MB
from hybridcbm.model.data import SPLIT_NAMES
from hybridcbm.runtime.progress import Progress
from hybridcbm.ui import training
from hybridcbm.ui.downloads import model_zip
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import parts
from hybridcbm.ui.visits import Visit

_SECONDS_TO_FIT, _PASSES_A_NAME = 5, 0.4


class OwnTab(Tab):
    title = "Train your own"

    def lay_out(self) -> None:
        quota = self.server.quota
        with gr.Row():
            with gr.Column(min_width=300):
                gr.HTML(
                    "<h3>1. Your pictures</h3>"
                    + parts.hint(
                        "A zip with one folder for each class, or with a label file. "
                        "Five or more pictures a class work best. "
                        f"Up to {quota.zip_bytes // MB:,} MB "
                        f"and {quota.pictures:,} pictures."
                    ),
                    padding=False,
                )
                self.zip = base.uploads_only(gr.File)(label="Zip", height=150, elem_id="zip")
                self.survey = base.panel("survey", min_height=40)
                self.names = gr.Textbox(
                    label="Class names, one a line",
                    info="Change codes into readable names. No pictures yet? "
                    "Type names alone for a first, untested model.",
                    lines=4,
                    max_lines=10,
                    elem_id="names",
                )
            with gr.Column(min_width=300):
                gr.HTML("<h3>2. Phrases, if you like</h3>", padding=False)
                self.phrases = gr.Textbox(
                    label="What can be seen in each class",
                    info="A class that you leave out gets phrases from the bundled vocabulary.",
                    placeholder="apple: shiny red skin; short woody stalk",
                    lines=7,
                    max_lines=14,
                    autoscroll=False,
                    elem_id="phrases",
                )
                self.propose = gr.Button("Propose phrases", size="md")
                gr.HTML("<h3>3. Train</h3>", padding=False)
                with gr.Row():
                    self.train = gr.Button("Train", variant="primary", size="md")
                    self.cancel = gr.Button("Cancel", size="md")
                self.result = base.panel("trained", min_height=70)
                self.file = gr.File(
                    label="Your model", visible=False, interactive=False, elem_id="own-file"
                )
        self.outputs += [self.survey, self.names, self.phrases, self.result, self.file]

    def connect(self) -> None:
        long = {"waits_on": self.result, "trigger_mode": "once"}
        self.on(
            [self.zip.upload, self.zip.clear],
            self._upload,
            [self.zip],
            waits_on=self.survey,
            trigger_mode="multiple",
            may_start=True,
        )
        self.on(self.propose.click, self._propose, [self.names], **long)
        self.on(self.train.click, self._train, [self.names, self.phrases], **long)
        self.on(self.cancel.click, self._cancel)

    def render(self, visit: Visit) -> Updates:
        return {} if visit.upload else {self.survey: ""}

    def _upload(self, visit: Visit, path: str | None, progress: Progress) -> Iterator[Updates]:
        job = self.server.job(visit, "upload", progress)
        visit.upload = None
        cleared = dict.fromkeys([self.survey, self.names, self.phrases, self.result], "")
        if path is None:
            yield cleared
            return
        try:
            file = base.upload_within(path, self.server.quota.zip_bytes)
            upload = training.survey(self.server, visit, job, file)
        except HybridCBMError as error:
            told = base.without_upload_folder(str(error))
            yield cleared | {self.survey: parts.notice(told, "warning")}
            return
        count, pace = len(upload.listing.examples), visit.base.encoder.seconds_a_picture
        seconds = pace * (count + _PASSES_A_NAME * len(upload.classes)) + _SECONDS_TO_FIT
        told = f"{count} pictures in {len(upload.classes)} classes."
        told += f" Training will take about {base.duration(seconds)}." * bool(pace)
        rows = [[escape(code), str(pictures)] for code, pictures in upload.counts()]
        table = parts.table(["Folder", "Pictures"], rows, "short")
        yield cleared | {
            self.survey: parts.notice(told)
            + parts.hint("; ".join(line.strip() for line in upload.summary[1:4]).capitalize() + ".")
            + table
            + _remarks(upload.listing.skipped, upload.notices),
            self.names: "\n".join(each.name for each in upload.classes),
        }

    def _propose(self, visit: Visit, names: str | None, progress: Progress) -> Updates:
        job = self.server.job(visit, "upload", progress)
        phrases = training.propose(self.server, visit, job, names or "")
        told = "Delete the phrases that are wrong, add your own, and then train."
        return {self.phrases: phrases, self.result: parts.notice(told)}

    def _train(
        self, visit: Visit, names: str | None, phrases: str | None, progress: Progress
    ) -> Updates:
        job, known = self.server.job(visit, "upload", progress), visit.upload
        skipped, notices = training.train(self.server, visit, job, names or "", phrases or "")
        model, told = visit.model, UNTESTED
        if not model.is_untested:
            split = model.data.most_held_out()
            pictures = model.data.splits[split]
            told = f"Trained: {accuracy(model, pictures):.0f}% right on {len(pictures)} "
            told += f"{SPLIT_NAMES[split]} pictures."
        notices = [each for each in notices if not known or each not in known.notices]
        path = model_zip(visit, model, is_public=self.server.quota.is_public)
        return self.refresh(visit) | {
            self.result: parts.notice(f"{told} Every other tab now shows this model.")
            + _remarks(skipped, notices),
            self.file: gr.update(value=path, visible=True),
        }

    def _cancel(self, visit: Visit) -> Updates:
        visit.cancel("upload")
        return {self.result: parts.notice("Cancelled. The pictures embedded so far are kept.")}


def _remarks(skipped: list, notices: list[str]) -> str:
    files = [(base.without_upload_folder(file), cause) for file, cause in skipped]
    told = (parts.hint(base.without_upload_folder(notice)) for notice in notices[:30])
    return parts.skipped_files(files) + "".join(told)
