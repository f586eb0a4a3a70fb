"""The audit of a model, from its pictures to a verdict and a list of findings."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hybridcbm.budgets import PICTURE_SIDE
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture, UnreadablePicture, load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.decisions import Box
from hybridcbm.method.held_out import for_choosing, review_table
from hybridcbm.method.pictures import objects, original
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.answers import held_out_answers, with_test_answers
from hybridcbm.workbench.audit.associations import check_associations
from hybridcbm.workbench.audit.finding import Check, Finding, counted
from hybridcbm.workbench.audit.labels import check_labels
from hybridcbm.workbench.audit.shortcuts import NO_PICTURES, Shortcut, find_shortcuts
from hybridcbm.workbench.audit.strays import check_duplicates, check_outliers
from hybridcbm.workbench.audit.study import Study
from hybridcbm.workbench.audit.suspicions import check_suspicions
from hybridcbm.workbench.audit.verdict import SECTIONS, found_lines
from hybridcbm.workbench.editing import tidy_phrase

_SAME_PICTURE = 0.999


class Illustration(NamedTuple):
    picture: Image.Image
    box: Box | None
    caption: str


@dataclass(frozen=True, eq=False)
class Audit:
    """`shortcuts` and `suggestions` (a picture's id and a class) are what can be repaired, by id.

    There is no `study` if the pictures were not at hand.
    """

    checks: Sequence[Check]
    review: list[dict[str, Any]]
    study: Study | None
    shortcuts: Mapping[str, Shortcut]
    suggestions: Mapping[str, tuple[int, int]]
    dismissed: tuple[str, ...]

    @cached_property
    def by_id(self) -> dict[str, Finding]:
        """The dismissed findings too."""
        return {each.id: each for check in self.checks for each in check.findings}

    @cached_property
    def findings(self) -> dict[str, Any]:
        """What `hybridcbm audit --json` prints."""
        current = [each for id, each in self.by_id.items() if id not in self.dismissed]
        gone = [id for id in self.by_id if id in self.dismissed]
        not_checked = [line for check in self.checks for line in check.not_checked]
        verdict = {
            "found": found_lines(current)
            + [f"{counted(len(gone), 'finding')} that you dismissed."] * bool(gone),
            "clean": [line for check in self.checks for line in check.clean],
            "not_checked": not_checked,
        }
        sections: dict[str, list[dict[str, Any]]] = {section: [] for section in SECTIONS}
        for each in current:
            is_repairable = each.id in self.shortcuts or each.id in self.suggestions
            about = {"id": each.id, "text": each.text, "repairable": is_repairable}
            sections[each.section].append(about | each.fields)
        rest = {"review": self.review, "notes": not_checked, "dismissed": gone}
        return {"verdict": verdict, **sections, **rest}

    def to_fix(self) -> list[str]:
        """The ids of the proved shortcuts that were not dismissed."""
        if self.study is None and NO_PICTURES in self.findings["notes"]:
            raise HybridCBMError(f"{NO_PICTURES} Give them with --data.")
        return [each["id"] for each in self.findings["shortcuts"]]

    def require(self, ids: Iterable[str]) -> None:
        if unknown := [id for id in ids if id not in self.by_id]:
            raise HybridCBMError(f"This model's audit has no finding {unknown[0]!r}.")

    def without(self, ids: Sequence[str]) -> "Audit":
        """The same audit, with these findings dismissed."""
        self.require(ids)
        return replace(self, dismissed=(*self.dismissed, *ids))

    def illustrations(self, id: str) -> list[Illustration]:
        """Those of the finding's pictures that can still be read."""
        self.require([id])
        found = []
        for picture, box, caption in self.by_id[id].shown:
            with suppress(UnreadablePicture):
                if picture is not None:
                    found.append(Illustration(load_picture(picture, PICTURE_SIDE), box, caption))
        return found


def audit(model: Model, pipeline: Pipeline, suspicions: Sequence[str] = ()) -> Audit:
    """`suspicions` are things that may go with the classes, in words."""
    model.data.require_pictures("an audit needs them")
    suspicions = list(map(tidy_phrase, suspicions))
    if model.data.is_multi_label:
        return _audit_of_label_sets(model, suspicions)
    train, study = model.training_pictures, None
    if any(original(train, row) for row in range(len(train))):
        study = Study.of(model, pipeline.embedder)
    in_pixels, shortcuts = find_shortcuts(study) if study else (Check([], [], [NO_PICTURES]), {})
    without_test = held_out_answers(model, pipeline)
    answers = with_test_answers(model, without_test)
    of_labels, suggestions = check_labels(model, answers)
    checks = [
        in_pixels,
        check_suspicions(model, pipeline, answers, suspicions),
        check_associations(model, answers),
        of_labels,
        check_duplicates(model),
        check_outliers(model),
    ]
    for_review = for_choosing(model) or without_test
    review = review_table(for_review, model.config.needed_accuracy) if for_review else []
    return Audit(checks, review, study, shortcuts, suggestions, model.decisions.dismissed)


def _audit_of_label_sets(model: Model, suspicions: Sequence[str]) -> Audit:
    """Most checks ask whether something turns one class into another, which here none does."""
    checks = ["Shortcuts", "Other columns, the camera and the date", "Labels", "Stray pictures"]
    checks += ["Your suspicions"] * bool(suspicions)
    lines = [f"{each}: this check needs one class a picture." for each in checks]
    held_out = for_choosing(model)
    review = review_table(held_out, model.config.needed_accuracy) if held_out else []
    found = [Check([], [], lines), check_duplicates(model)]
    return Audit(found, review, None, {}, {}, model.decisions.dismissed)


def dismissed(model: Model, ids: Iterable[str]) -> Model:
    """No later audit of this model, or of one made from it, reports or repairs these findings."""
    ids = tuple(dict.fromkeys([*model.decisions.dismissed, *ids]))
    return replace(model, decisions=replace(model.decisions, dismissed=ids))


def with_files(model: Model, files: list[Picture], embedder: Embedder, where: str) -> Model:
    """The model, with its pictures found among these files by their embeddings."""
    given, splits = unit(embedder.readable_pictures(files).vectors), {}
    for name, split in model.data.splits.items():
        likenesses = (given @ vector for vector in unit(split.vectors))
        found = [files[own.argmax()] if own.max() > _SAME_PICTURE else None for own in likenesses]
        splits[name] = replace(split, files=objects(found))
    if not np.not_equal(splits["train"].files, None).any():  # type: ignore[call-overload]
        raise HybridCBMError(f"{where} has none of the pictures that this model learnt from.")
    return replace(model, data=replace(model.data, splits=splits))
