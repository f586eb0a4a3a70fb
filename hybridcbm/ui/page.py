"""The page's layout, and what each control does."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from hybridcbm.errors import HybridCBMError
from hybridcbm.examples import NAMES, example_path
from hybridcbm.progress import Progress
from hybridcbm.ui import views
from hybridcbm.ui.matrix import weight_matrix
from hybridcbm.ui.service import Service, Visit

Updates = dict[Any, Any]
Options = dict[str, Any]
# No route is public yet, so none is promised.
_UNLISTED: Options = {"api_visibility": "private"}


def _as_it_came(payload: Any) -> str | None:
    """Replaces Gradio's decoding, so that our own loader reads the file, or says why it cannot."""
    return payload.path if payload else None


@contextmanager
def _telling_the_visitor(upload: str | None = None) -> Iterator[None]:
    try:
        yield
    except HybridCBMError as error:
        message = str(error).replace(upload, Path(upload).name) if upload else str(error)
        raise gr.Error(escape(message), print_exception=False) from error


class Page:
    def __init__(self, service: Service) -> None:
        self.service = service
        # Uploads are deleted once they are an hour old.
        self.blocks = gr.Blocks(
            title="HybridCBM", analytics_enabled=False, delete_cache=(600, 3600)
        )
        with self.blocks:
            self._lay_out()
            self._connect()

    def _lay_out(self) -> None:
        model = self.service.first_model
        names = model.data.class_names
        self.visit = gr.State(Visit())
        gr.Markdown("## HybridCBM: an image classifier that shows its reasons")
        self.notice, self.timer = gr.HTML(elem_id="notice", padding=False), gr.Timer(1)
        with gr.Tab("Explain"), gr.Row():
            with gr.Column(scale=1, min_width=300):
                sources: Any = ["upload", "clipboard", "webcam"]
                self.picture = gr.Image(
                    label="Picture", sources=sources, height=300, buttons=[], elem_id="picture"
                )
                self.picture.preprocess = _as_it_came  # type: ignore[method-assign]
                self.examples = gr.Gallery(
                    [str(example_path(name)) for name in NAMES],
                    show_label=False,
                    columns=len(NAMES),
                    height="auto",
                    allow_preview=False,
                    interactive=False,
                    object_fit="cover",
                    buttons=[],
                    container=False,
                    elem_id="examples",
                )
                gr.HTML(views.known_classes(names), padding=False)
            with gr.Column(scale=2, min_width=300):
                self.explanation = gr.HTML(elem_id="explanation", padding=False, min_height=300)
        with gr.Tab("Weights"):
            choices = [(name, label) for label, name in enumerate(names)]
            self.label = gr.Dropdown(choices, value=0, label="Class", elem_id="class")
            self.weights = gr.HTML(elem_id="weights", padding=False)
            self.matrix = gr.HTML(elem_id="matrix", padding=False)
        with gr.Row(equal_height=True):
            self.ratio = gr.Slider(
                0,
                1,
                model.config.ratio,
                step=0.1,
                label="Dynamic ratio",
                info="The share of concepts that are learned, not given. Move it to retrain.",
                scale=4,
                buttons=[],
                elem_id="ratio",
            )
            with gr.Column(scale=1, min_width=240):
                self.retrain = gr.Button("Retrain", size="md")
                self.ground = gr.Button("Ground in the names", size="md")
        self.result = gr.HTML(elem_id="result", padding=False, min_height=60)
        self.checking = gr.HTML(elem_id="checking", padding=False)

    def _connect(self) -> None:
        visit = self.visit
        shown = [self.explanation, self.label, self.weights]
        fitted = [*shown, self.matrix, self.result]
        quiet: Options = _UNLISTED | {"show_progress": "hidden"}
        self.blocks.load(self._open, visit, [*fitted, self.picture, self.notice], **quiet)
        self.timer.tick(self._tick, None, [self.notice, self.timer], **quiet)
        looking: Options = _UNLISTED | {
            "show_progress_on": self.explanation,
            "trigger_mode": "always_last",
        }
        self.picture.input(self._upload, [visit, self.picture], shown, **looking)
        self.examples.select(self._example, visit, [*shown, self.picture], **looking)
        self.label.input(self._choose_class, [visit, self.label], self.weights, **quiet)

        fitting: Options = _UNLISTED | {"show_progress_on": self.result, "concurrency_id": "fit"}
        triggers = [self.ratio.release, self.retrain.click]
        retrained = gr.on(
            triggers,
            self._retrain,
            [visit, self.ratio],
            fitted,
            trigger_mode="always_last",
            **fitting,
        )
        self.ground.click(self._ground, visit, fitted, **fitting)
        checked = [self.explanation, self.weights, self.matrix, self.checking]
        retrained.success(self._check_names, visit, checked, trigger_mode="multiple", **quiet)

    def _shown(self, visit: Visit) -> Updates:
        return {
            self.explanation: views.explanation(self.service.explanation(visit)),
            self.weights: views.class_weights(self.service.model(visit), visit.label),
        }

    def _fitted(self, visit: Visit, news: str = "") -> Updates:
        model = self.service.model(visit)
        about = {self.matrix: weight_matrix(model), self.result: news + views.summary(model)}
        return self._shown(visit) | about | {self.label: visit.label}

    def _open(self, visit: Visit) -> Updates:
        """Start on an example, if there is one of a class that the model knows."""
        service = self.service
        known = {name.casefold() for name in service.first_model.data.class_names}
        name = next((name for name in NAMES if name in known and name in service.examples), None)
        if name:
            service.look_at_example(visit, name)
        picture = str(example_path(name)) if name else None
        notice = views.notice(service.encoder.notice)
        return self._fitted(visit) | {self.picture: picture, self.notice: notice}

    def _tick(self) -> tuple[str, gr.Timer]:
        is_loading = self.service.encoder.is_loading
        return views.notice(self.service.encoder.notice), gr.Timer(active=is_loading)

    def _upload(self, visit: Visit, path: str | None) -> Iterator[Updates]:
        try:
            with _telling_the_visitor(path):
                self.service.look_at(visit, path)
        except gr.Error:
            yield self._shown(visit)  # The last picture's reasons must not stay beside this one.
            raise
        yield self._shown(visit) | {self.label: visit.label}

    def _example(self, visit: Visit, chosen: gr.SelectData) -> Updates:
        name = NAMES[chosen.index]
        with _telling_the_visitor():
            self.service.look_at_example(visit, name)
        return self._shown(visit) | {self.label: visit.label, self.picture: str(example_path(name))}

    def _choose_class(self, visit: Visit, label: int | None) -> str:
        visit.label = visit.label if label is None else label
        return views.class_weights(self.service.model(visit), visit.label)

    def _retrain(self, visit: Visit, ratio: float, bar: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        return self._fit(visit, bar, lambda progress: self.service.retrain(visit, ratio, progress))

    def _ground(self, visit: Visit, bar: gr.Progress = gr.Progress()) -> Updates:  # noqa: B008
        return self._fit(visit, bar, lambda progress: self.service.ground(visit, progress))

    def _fit(self, visit: Visit, bar: gr.Progress, fit: Callable[[Progress], None]) -> Updates:
        before, started = self.service.model(visit), time.perf_counter()
        bar(0, "Choosing concepts")
        with _telling_the_visitor():
            fit(lambda stage, done, total: bar((done, total), stage))
        seconds = time.perf_counter() - started
        return self._fitted(visit, views.comparison(before, self.service.model(visit), seconds))

    def _check_names(self, visit: Visit) -> Iterator[Updates]:
        ending = ""
        try:
            for left in self.service.check_names(visit):
                news = views.notice(f"Checking provisional names in the background: {left} to go.")
                yield self._shown(visit) | {self.checking: news}
        except HybridCBMError:
            ending = views.notice("The names stay provisional: checking them needs the encoder.")
        matrix = weight_matrix(self.service.model(visit))
        yield self._shown(visit) | {self.matrix: matrix, self.checking: ending}

    def serve(self, port: int | None) -> None:
        """Start the server, and return once it answers."""
        self.blocks.launch(
            server_port=port,
            css_paths=Path(__file__).with_name("style.css"),
            allowed_paths=[str(example_path(name)) for name in NAMES],
            max_file_size="50mb",
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            prevent_thread_lock=True,
            quiet=True,
        )
