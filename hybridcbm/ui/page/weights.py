"""The weights: one class's as bars, and all of them as maps, beside how alike concepts are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from hybridcbm.budgets import AMPLE_SIDE, CLASSES_IN_A_MAP, LISTED
from hybridcbm.encoders.space import unit
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.page import parts
from hybridcbm.ui.page.parts import class_choices, drawn, html, label_of, picked, rows, shown
from hybridcbm.ui.page.wiring import Page, Updates
from hybridcbm.ui.visit import Visit

MAPS = ("Weights", "Concepts by classes", "Concepts by concepts", "Classes by classes")
_MOST_CONCEPTS = 2000
_UNSEEN = "\N{WORD JOINER}"
_ALIKE, _UNLIKE = np.array([29, 78, 216]), np.array([190, 18, 60])


def weights_plot(name: str) -> gr.BarPlot:
    return gr.BarPlot(
        x="weight",
        y="concept",
        color="kind",
        color_map=parts.KIND_COLOURS,
        x_title=" ",
        y_title=" ",
        colors_in_legend=[],
        show_label=True,
        buttons=[],
        elem_id=name,
    )


def weights_update(model: Model, label: int, most: int) -> dict[str, Any]:
    """For a `weights_plot`. Its label counts the weights that are left out."""
    weights = model.head.weights[label]
    used = [index for index in np.argsort(-np.abs(weights)).tolist() if weights[index]]
    in_order = sorted(used[:most], key=lambda index: -weights[index])
    # The plot puts its bars in the order of their names, so unseen characters lead each name.
    cells = [
        (
            _UNSEEN * (most - at) + model.bank[index].text,
            round(float(weights[index]), 2),
            model.bank[index].kind,
        )
        for at, index in enumerate(in_order[::-1])
    ]
    name, rest = model.data.class_names[label], f": the largest {most} of {len(used)}"
    title = f"Weights of {name}{rest * (len(used) > most)}"
    return gr.update(
        value=rows(["concept", "weight", "kind"], cells), label=title, height=50 + 22 * len(cells)
    )


@dataclass(frozen=True)
class _Map:
    """Its rows and columns have texts, and belong to the classes that `owners` give."""

    values: np.ndarray
    down: list[str]
    across: list[str]
    owners: list[int]

    @property
    def cell(self) -> tuple[int, int]:
        """The height and the width of one value, in pixels."""
        rows, columns = self.values.shape
        return min(40, max(1, AMPLE_SIDE // 2 // rows)), min(80, max(1, AMPLE_SIDE // columns))


class Weights:
    def __init__(self, page: Page) -> None:
        with gr.Accordion("All the weights", open=False, elem_id="all-weights") as fold:
            with gr.Row():
                with gr.Column(scale=2):
                    self._class = gr.Dropdown(label="Class", elem_id="weighted-class")
                    self._plot = weights_plot("full-weights")
                with gr.Column(scale=3):
                    self._kind = gr.Radio(
                        list(MAPS), value=MAPS[0], label="Map", elem_id="map-kind"
                    )
                    self._map = gr.Image(
                        label="The map",
                        show_label=False,
                        format="png",
                        buttons=["fullscreen"],
                        interactive=False,
                        elem_id="map",
                    )
                    self._readout = html("readout")
            self._close_up = parts.table("close-up", label="Around this class")
        page.sets(fold.expand, weights=True)
        page.sets(fold.collapse, weights=False)
        page.chooses(picked(self._class), "weighted", self._class)
        page.chooses(self._kind.input, "map", self._kind, cell=None)
        page.looks(self._map.select, _choose_cell, event=True)
        self._fold = fold

    def draw(self, visit: Visit) -> Updates:
        if not visit.choices.get("weights"):
            return {self._fold: gr.update(open=False)}
        model, title = visit.model, visit.choices.get("map", MAPS[0])
        label, whole = label_of(model, visit.choices.get("weighted")) or 0, _map_of(model, title)
        readout = "Blue is above zero, and red is below. Click the map to read a value."
        if whole.owners[-1] + 1 < len(model.data.class_names) > CLASSES_IN_A_MAP // 2:
            readout += f" It shows the first {whole.owners[-1] + 1} classes."
        if cell := visit.choices.get("cell"):
            row, column = np.minimum(
                np.floor_divide(cell, whole.cell), np.subtract(whole.values.shape, 1)
            )
            readout = (
                f"{whole.values[row, column]:+.2f}: {whole.down[row]} and {whole.across[column]}"
            )
        own = [row for row, owner in enumerate(whole.owners) if owner == label][:LISTED]
        cells = [
            (whole.down[row], whole.across[column], f"{whole.values[row, column]:+.2f}")
            for row in own
            for column in np.argsort(-whole.values[row])[: max(3, 2 * LISTED // len(own))]
        ]
        return {
            self._fold: gr.update(open=True),
            self._class: gr.update(choices=class_choices(model), value=model.data.class_ids[label]),
            self._plot: weights_update(model, label, most=30),
            self._kind: gr.update(value=title),
            self._map: gr.update(
                value=figures.remembered(model, ("picture", title), lambda: _picture(whole))
            ),
            self._readout: drawn("parts.quiet", readout),
            self._close_up: shown(
                title != MAPS[0], value=rows(["This", "is most like", "by"], cells)
            ),
        }


def _choose_cell(visit: Visit, event: Mapping[str, Any]) -> None:
    visit.choices["cell"] = tuple(max(0, int(each)) for each in reversed(event["index"]))


def _map_of(model: Model, title: str) -> _Map:
    """Concepts are in the order of their classes. A large model is cut to its first classes."""
    bank, names, main = model.bank, list(model.data.class_names), figures.main_classes(model)
    most = min(len(names), CLASSES_IN_A_MAP, len(names) * _MOST_CONCEPTS // len(bank))
    order = [at for at in np.lexsort((bank.is_dynamic, main)).tolist() if main[at] < most]
    texts = [f"{bank[at].text} ({bank[at].kind}, {names[main[at]]})" for at in order]
    names, labels = names[:most], list(range(most))
    if title == MAPS[0]:
        return _Map(model.head.weights[:most, order], names, texts, labels)
    # All phrases lie in one narrow cone, so plain cosines would all be near 0.7.
    prompts = unit(model.data.class_vectors)
    centre = prompts.mean(0) if len(prompts) > LISTED else unit(bank.name_vectors).mean(0)
    classes, concepts = (
        unit(prompts - centre)[:most],
        unit(bank.vectors - bank.vectors.mean(0))[order],
    )

    def alike() -> _Map:
        if title == MAPS[2]:
            return _Map(concepts @ concepts.T, texts, texts, main[order].tolist())
        others, across = (concepts, texts) if title == MAPS[1] else (classes, names)
        return _Map(classes @ others.T, names, across, labels)

    return figures.remembered(model, title, alike)


def _picture(whole: _Map) -> Image.Image:
    values = whole.values / max(np.abs(whole.values).max(), 1e-12)
    ends = np.where(values[..., None] >= 0, _ALIKE, _UNLIKE)
    colours = (255 + np.abs(values)[..., None] * (ends - 255)).astype(np.uint8)
    return Image.fromarray(colours.repeat(whole.cell[0], 0).repeat(whole.cell[1], 1))
