"""The Models tab."""

import gradio as gr

from hybridcbm.ui.downloads import model_zip
from hybridcbm.ui.tabs import base
from hybridcbm.ui.tabs.base import Tab, Updates
from hybridcbm.ui.views import parts
from hybridcbm.ui.visits import Visit


class ModelsTab(Tab):
    title = "Models"

    def lay_out(self) -> None:
        is_public = self.server.quota.is_public
        with gr.Row():
            with gr.Column(min_width=300):
                self.offered = gr.Radio(
                    list(self.server.library.offered),
                    label="Choose a model",
                    info="Your runs and edits are dropped, so download them first.",
                    elem_id="offered",
                )
                self.source = gr.Textbox(
                    label="Or give a Hub id"
                    if is_public
                    else "Or give a folder, a downloaded zip or a Hub id",
                    placeholder="owner/name",
                    max_lines=1,
                    max_length=1000,
                    submit_btn="Load",
                    elem_id="source",
                )
            with gr.Column(min_width=300):
                self.about = base.panel("about", min_height=120)
                self.download = gr.Button("Download this model", size="md")
                self.file = gr.File(
                    label="The model", visible=False, interactive=False, elem_id="model-file"
                )
        self.outputs += [self.offered, self.about, self.file]

    def connect(self) -> None:
        self.on(self.offered.input, self._load, [self.offered], waits_on=self.about)
        self.on(self.source.submit, self._load, [self.source], waits_on=self.about)
        self.on(self.download.click, self._download, trigger_mode="once")

    def render(self, visit: Visit) -> Updates:
        model, name = visit.model, visit.base.name
        counts = [len(split) for split in model.data.splits.values()]
        encoder = model.data.space.encoder
        if self.server.quota.is_public:
            encoder = encoder.rpartition("/")[2]
        facts = [
            f"Encoder: {encoder}.",
            "Embeddings of {} training, {} validation and {} test pictures.".format(*counts),
            "The download holds the weights, the phrases and those embeddings, but no picture. "
            "The command line and Python open it as it is.",
        ]
        return {
            self.offered: name if name in self.server.library.offered else None,
            self.about: parts.model_line(name, model) + "".join(map(parts.hint, facts)),
            self.file: gr.update(value=None, visible=False),
        }

    def _load(self, visit: Visit, source: str | None) -> Updates:
        self.server.imported.wait()
        visit.start_from(self.server.library.open(source or ""))
        return self.refresh(visit)

    def _download(self, visit: Visit) -> Updates:
        path = model_zip(visit, visit.model, is_public=self.server.quota.is_public)
        return {self.file: gr.update(value=path, visible=True)}
