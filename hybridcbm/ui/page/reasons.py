"""One picture's explanation, arranged for the page."""

import base64
import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.budgets import LEADING_REASONS
from hybridcbm.encoders.pictures import Picture, load_picture
from hybridcbm.encoders.places import over_the_whole
from hybridcbm.errors import HybridCBMError
from hybridcbm.method import wording
from hybridcbm.method.crops import cut
from hybridcbm.method.explanation import Evidence, Explanation, explain
from hybridcbm.ui import figures
from hybridcbm.ui.actions.asking import opinion_of
from hybridcbm.ui.page.parts import label_of
from hybridcbm.ui.visit import Visit
from hybridcbm.workbench.reports.pages import data_url

_OF_A_KIND = 4
# Of an embedding's length: a usual spread of scores, for a model that holds no pictures.
_USUAL_SPREAD = 0.025


@dataclass
class Row:
    """`number` marks its `box` on the picture, and `here` is what is in that box."""

    evidence: Evidence
    text: str
    box: tuple[float, ...] | None
    share: float
    number: int | None
    here: str | None
    crops: list[str]
    supposed: float | bool | None

    @property
    def notes(self) -> str:
        evidence, concept = self.evidence, self.evidence.concept
        seen = wording.sighting(evidence) if self.supposed is None else "changed by you"
        against = "counts against" * (evidence.contribution < 0)
        return ", ".join(filter(None, (against, seen, wording.trust_note(concept))))


class Reasons:
    """The rows and their order come from the real explanation, so a what-if moves none of them."""

    def __init__(self, visit: Visit, picture: Picture) -> None:
        self._visit, self._picture = visit, picture
        model, question = visit.model, visit.view.focus.question
        self._sight, index_of = (
            visit.server.sight(model, picture),
            dict(zip(model.bank.ids, range(len(model.bank)), strict=True)),
        )
        opinion, versus = opinion_of(visit, picture), label_of(model, question.versus)
        label = label_of(model, question.of)
        self.is_of_the_answer = label is None
        label = (
            int(model.head.logits(self._sight.scores[None]).argmax()) if label is None else label
        )
        versus = None if versus == label else versus
        self.real = explain(self._sight, label=label, versus=versus, opinion=opinion)
        self.supposed = {index_of[id]: to for id, to in question.supposed.items() if id in index_of}
        what_if = {
            at: to if isinstance(to, bool) else to * self._spread(at)
            for at, to in self.supposed.items()
        }
        self.why = (
            explain(self._sight, 5, label, versus, what_if, opinion) if what_if else self.real
        )
        # A picture that is none of the classes has no reasons, unless a class is asked about.
        self.are_withheld = self.real.out_of_scope and self.is_of_the_answer
        self.rows = [] if self.are_withheld else self._rows()
        listed = [row.evidence for row in self.rows]
        self.opened = next((each for each in listed if each.concept.id == question.concept), None)
        if self.opened:
            self.opened_score = round(self.opened.score / self._spread(self.opened.index), 1)
            visit.shown["score"] = self.opened_score

    @property
    def found(self) -> list[tuple[str, str, float]]:
        """The id, name and chance of each class in the answer, if there may be several."""
        data = self._visit.model.data
        id_of = dict(zip(data.class_names, data.class_ids, strict=True))
        likeliest = self.why.top_classes if data.is_multi_label else ()
        return [(id_of[name], name, chance) for name, chance in likeliest if chance > 0.5]

    @property
    def groups(self) -> list[tuple[str, list[Row], str]]:
        """The static rows and the dynamic ones, each with a count of the terms that are cut off.

        The kind that has the largest term comes first.
        """
        groups = []
        for is_dynamic in dict.fromkeys(row.evidence.concept.is_dynamic for row in self.rows):
            rows = [row for row in self.rows if row.evidence.concept.is_dynamic == is_dynamic]
            terms = tuple(e for e in self.why.evidence if e.concept.is_dynamic == is_dynamic)
            rest = wording.cut_off(
                replace(self.why, evidence=terms), [row.evidence for row in rows]
            )
            groups.append(("dynamic" if is_dynamic else "static", rows, rest))
        return groups

    @property
    def terms(self) -> list[tuple[str, ...]]:
        """Every term, then the bias and their sum."""
        why = self.why
        terms = [
            (
                each.concept.text,
                *map("{:+.2f}".format, (each.score, each.weight, each.contribution)),
            )
            for each in why.evidence
        ]
        total = (
            f"The lead of {why.class_name} over {why.versus}"
            if why.versus
            else f"The sum for {why.class_name}"
        )
        return [
            *terms,
            ("The bias", "", "", f"{why.bias:+.2f}"),
            (total, "", "", f"{why.logit:+.2f}"),
        ]

    @property
    def heat(self) -> str | None:
        """A veil for the picture, which is clear where the opened concept scores highest."""
        if self.opened is None or np.ptp(grid := self._sight.heat(self.opened.index)) == 0:
            return None
        grid = over_the_whole(grid, self._sight.frame)
        darkness = Image.fromarray(
            (170 * (1 - (grid - grid.min()) / np.ptp(grid))).astype(np.uint8)
        )
        Image.merge("LA", (Image.new("L", darkness.size), darkness)).save(
            file := io.BytesIO(), "PNG"
        )
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"

    @property
    def shown_most_by(self) -> list[str]:
        return figures.classes_showing(self._visit.model, self.opened.index) if self.opened else []

    def change(self) -> dict[str, Any] | None:
        """What the project's last step did to this picture's answer and its leading reasons."""
        visit, step = self._visit, self._visit.project.step
        try:
            before = visit.workspace.projects.step(visit.project.key, step.parent)
            if before.model in (None, step.model) or self.real.out_of_scope:
                return None
            old = explain(visit.server.sight(visit.model_of(before), self._picture))
        except HybridCBMError:  # There is no earlier step.
            return None
        new = explain(self._sight)
        had, has = ([each.concept.text for each in _leading(why)] for why in (old, new))
        return {
            "before": wording.answer(old),
            "after": wording.answer(new),
            "entered": [text for text in has if text not in had],
            "left": [text for text in had if text not in has],
        }

    def _rows(self) -> list[Row]:
        leading, now = _leading(self.real), {each.index: each for each in self.why.evidence}
        leading += [e for e in self.real.evidence if e.index in self.supposed and e not in leading]
        largest = max((abs(now[each.index].contribution) for each in leading), default=0) or 1
        placed = [each.index for each in leading if each.box and each.score > 0]
        boxed = [each.index for each in leading if each.index in placed and each.contribution > 0]
        numbers = {index: number for number, index in enumerate(boxed[:LEADING_REASONS], 1)}
        image, encoder = load_picture(self._picture), self._visit.encoder.if_ready
        return [
            Row(
                now[each.index],
                wording.phrase(each),
                each.box,
                abs(now[each.index].contribution) / largest,
                numbers.get(each.index),
                data_url(cut(image, each.box)) if each.index in placed else None,
                figures.crop_addresses(self._visit.model, each.index, encoder),
                self.supposed.get(each.index),
            )
            for each in leading
        ]

    def _spread(self, index: int) -> float:
        """The standard deviation of a concept's score, in which the page states scores."""
        model = self._visit.model
        if not model.data.has_pictures:
            return _USUAL_SPREAD * float(np.linalg.norm(self._sight.embedding))
        scores = model.fit.take([index]).scores(figures.some_pictures(model))
        return max(float(scores.std()), 1e-9)


def _leading(why: Explanation) -> list[Evidence]:
    """The largest terms of each kind, whichever way they count, the largest first.

    A kind that has too few leaves its rows to the other.
    """
    kinds = (
        [e.index for e in why.evidence if e.concept.is_dynamic == kind] for kind in (False, True)
    )
    chosen = [index for own in kinds for index in own[:_OF_A_KIND]]
    chosen += [each.index for each in why.evidence if each.index not in chosen]
    return [each for each in why.evidence if each.index in chosen[: 2 * _OF_A_KIND]]
