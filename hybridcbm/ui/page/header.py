"""What every place has above it: the project, its history, and the latest message."""

import json
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.files import cache_dir
from hybridcbm.ui import figures
from hybridcbm.ui.actions import downloads, projects, training, uploads
from hybridcbm.ui.messages import counted, for_the_page
from hybridcbm.ui.page.parts import button, drawn, html, picked, rows, shown, table, uploaded
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.workspaces import Notice


def plain(visit: Visit, text: str) -> str:
    """A message without the server's own folders."""
    folders: list[Path | str] = [visit.workspace.folder, get_upload_folder(), cache_dir()]
    encoder = visit.project.space.encoder
    return for_the_page(text, [*folders, *[encoder] * Path(encoder).is_absolute()])


class Header:
    def __init__(self, page: Page) -> None:
        with gr.Row(elem_id="header", elem_classes="bar"):
            html("brand", value="<h1>HybridCBM</h1>")
            self._is_fixed = page.server.read_only
            if self._is_fixed:
                return
            self._project = gr.Dropdown(
                label="Project", elem_id="project", container=False, filterable=False, min_width=0
            )
            manage = button("Projects", elem_id="manage")
            self._undo, self._redo = button("Undo", elem_id="undo"), button("Redo", elem_id="redo")
        with gr.Row(elem_id="projects", elem_classes="pane", visible=False) as self._panel:
            self._add_projects(page)
            self._add_history(page)
        page.does(picked(self._project), _open, self._project)
        page.looks(manage.click, _toggle)
        page.does(self._undo.click, projects.undo)
        page.does(self._redo.click, projects.redo)

    def draw(self, visit: Visit) -> Updates:
        if self._is_fixed:
            return {}
        project, store = visit.project, visit.workspace.projects
        choices = [(name, key) for key, name in store.names().items()]
        choices += [
            (f"{name} (ready-made)", key) for key, name in visit.server.library.names.items()
        ]
        before, after = store.neighbours(project)
        updates = {
            self._project: gr.update(choices=choices, value=project.key),
            self._undo: gr.update(interactive=before is not None),
            self._redo: gr.update(interactive=after is not None),
            self._panel: shown(is_open := visit.choices.get("manages")),
        }
        return updates | (self._draw_panel(visit) if is_open else {})

    def _add_projects(self, page: Page) -> None:
        with gr.Column(scale=2):
            self._name = gr.Textbox(
                label="This project's name", max_lines=1, elem_id="project-name"
            )
            with gr.Row(elem_classes="bar"):
                new, self._delete = button("New project", "primary"), button("Delete…")
                self._confirm = button("Delete it and its history for good", "stop")
            folder = "" if page.server.quota.is_public else ", or its folder"
            self._source = gr.Textbox(
                label="Open a model",
                placeholder=f"Its Hub id, owner/name{folder}",
                max_lines=1,
                submit_btn="Open",
                elem_id="source",
            )
            with gr.Row(elem_classes="bar"):
                upload = gr.UploadButton(
                    "Open a downloaded model", size="md", scale=0, elem_id="model-zip"
                )
        page.does([self._name.submit, self._name.blur], _rename, self._name)
        page.does(new.click, projects.new_project)
        page.sets(self._delete.click, deletes=True)
        page.does(self._confirm.click, projects.delete_project)
        page.does(self._source.submit, projects.open_source, self._source)
        page.does(upload.upload, _open_zip, upload)

    def _add_history(self, page: Page) -> None:
        with gr.Column(scale=3) as self._history:
            self._steps = table(
                "history", label="History", max_height=260, column_widths=["72%", "16%", "12%"]
            )
            self._notes = html()
            with gr.Row(elem_classes="bar"):
                self._step = gr.Dropdown(label="Step", container=False, elem_id="step")
                self._restore, self._download = button("Restore"), button("Download its model")
        page.looks(self._steps.select, _choose_step, event=True)
        page.chooses(picked(self._step), "step", self._step)
        page.does(self._restore.click, projects.restore, self._step)
        page.does(self._download.click, downloads.model, self._step)

    def _draw_panel(self, visit: Visit) -> Updates:
        project, is_sure = visit.project, visit.choices.get("deletes")
        steps = {row["id"]: row for row in visit.workspace.projects.history(project.key)}
        visit.shown["name"] = project.name
        updates = {
            self._name: shown(not project.is_ready_made, value=project.name),
            self._delete: shown(not project.is_ready_made and not is_sure),
            self._confirm: shown(not project.is_ready_made and is_sure),
            self._source: gr.update(value=""),
            self._history: shown(steps),
        }
        if not steps:
            return updates
        chosen = steps.get(visit.choices.get("step")) or steps[project.step.id]
        titles = {id: f"{id}. {row['title']}" for id, row in steps.items()}
        cells = (
            (titles[id], _percent(row["accuracy"]), "now" * (id == project.step.id))
            for id, row in steps.items()
        )
        notes = [plain(visit, line) for line in json.loads(chosen["notes"])]
        return updates | {
            self._steps: gr.update(value=rows(["Step", "Accuracy", " "], cells)),
            self._step: gr.update(
                choices=[(t, id) for id, t in titles.items()], value=chosen["id"]
            ),
            self._notes: drawn("parts.lines", notes if chosen["id"] != project.step.id else []),
            self._restore: gr.update(interactive=chosen["id"] != project.step.id),
            self._download: gr.update(interactive=chosen["model"] is not None),
        }


class Status:
    """One line that stays in view. A job's progress is shown on it."""

    def __init__(self, page: Page) -> None:
        with gr.Row(elem_id="status", elem_classes="bar"):
            self.line = html("message", "revealed")
            self._train = button("Train", "primary", visible=False, elem_id="catch-up")
            self._cancel = button("Cancel", visible=False, elem_id="cancel")
            self._file = gr.DownloadButton(size="md", scale=0, visible=False, elem_id="download")
            self._file_name = gr.Textbox(visible="hidden", container=False)
        self._file_name.change(None, self._file, js="file => { hybridcbm.save(file) }")
        page.buttons(self.line, dismiss=lambda visit, _: projects.dismiss(visit))
        page.does(self._train.click, training.train)
        page.looks(self._cancel.click, projects.cancel)

    def draw(self, visit: Visit) -> Updates:
        project, jobs, view = visit.project, visit.jobs, visit.view
        notices = visit.workspace.notices(project)
        notices += [Notice([view.complaint], is_error=True)] * bool(view.complaint)
        errors = [plain(visit, line) for each in notices if each.is_error for line in each.lines]
        news = [each.lines for each in notices if not each.is_error]
        lines = news[-1] if news else [f"{project.step.title}.", *project.step.notes]
        try:
            encoder = plain(visit, visit.encoder.notice)
            lines = lines if news or project.step.title else _summary(visit)
        except HybridCBMError:  # The place has said what is wrong with the model.
            encoder = ""
        is_behind = project.is_behind and not any(job.changes_model for job in jobs)
        lines = [jobs[0].title] if jobs else [plain(visit, line) for line in lines]
        file = downloads.ready(visit)
        return {
            self.line: drawn("header.status", lines, errors, encoder, is_behind, bool(jobs)),
            self._train: shown(is_behind and view.place != "pictures"),
            self._cancel: shown(jobs),
            self._file_name: gr.update(value=file.parent.name if file else ""),
            self._file: shown(file, value=file and str(file), label=file and f"Save {file.name}"),
        }


def _summary(visit: Visit) -> list[str]:
    model, accuracy = visit.model, figures.accuracy(visit.model)
    dynamic, classes = int(model.bank.is_dynamic.sum()), len(model.data.class_names)
    concepts = f"{len(model.bank) - dynamic} static and {counted(dynamic, 'dynamic concept')}"
    about = f"{visit.project.name} has {classes} classes, {concepts}."
    return [about, accuracy.headline] if accuracy else [about]


def _percent(accuracy: float | None) -> str:
    return "" if accuracy is None else f"{accuracy:.1f}%"


def _toggle(visit: Visit) -> None:
    visit.choices.update(manages=not visit.choices.get("manages"), deletes=False, step=None)


def _open(visit: Visit, key: str) -> None:
    if key != visit.project.key:
        projects.open_project(visit, key)


def _rename(visit: Visit, typed: str) -> None:
    if typed != visit.shown.get("name"):
        projects.rename_project(visit, typed)


def _choose_step(visit: Visit, event: dict[str, Any]) -> None:
    visit.choices["step"] = int(event["row_value"][0].partition(".")[0])


def _open_zip(visit: Visit, file: Any) -> None:
    projects.open_zip(visit, uploads.received(visit, uploaded(file)))
