"""The audit: what a model got right or wrong for the wrong reason.

Every check has the protocol of `checks.py`, and measures only. `wording.py` has all the sentences,
and `repair.py` acts on the findings.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import PICTURE_SIDE, Picture, UnreadablePicture, load_picture
from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import held_out_for_tuning
from hybridcbm.method.calibration import review_table
from hybridcbm.method.pictures import object_array
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit import wording
from hybridcbm.workbench.audit.associations import find_associations, find_suspicions
from hybridcbm.workbench.audit.checks import Check, Evidence, Finding, Illustration, Note
from hybridcbm.workbench.audit.labels import find_duplicates, find_outliers, find_wrong_labels
from hybridcbm.workbench.audit.shortcuts import find_shortcuts
from hybridcbm.workbench.audit.study import Study
from hybridcbm.workbench.editing import tidy_phrase, with_decisions

CHECKS: dict[str, Check] = {
    "Shortcuts": find_shortcuts,
    "Suspicions": find_suspicions,
    "Other columns, the camera and the date": find_associations,
    "Labels": find_wrong_labels,
    "Copies": find_duplicates,
    "Stray pictures": find_outliers,
}


@dataclass(frozen=True, eq=False)
class Audit:
    """What the checks gave. There is no `study` if the pictures were not at hand."""

    by_id: dict[str, Finding]
    notes: list[Note]
    review: list[dict[str, Any]]
    study: Study | None
    dismissed: tuple[str, ...]

    @cached_property
    def findings(self) -> dict[str, Any]:
        """What `hybridcbm audit --json` prints."""
        current = [finding for id, finding in self.by_id.items() if id not in self.dismissed]
        gone = [id for id in self.by_id if id in self.dismissed]
        verdict = wording.verdict(current, self.notes, len(gone))
        sections: dict[str, list] = {section: [] for section in wording.SECTIONS}
        for finding in current:
            text, can_repair = wording.text_of(finding), finding.remedy is not None
            entry = {"id": finding.id, "text": text, "repairable": can_repair}
            sections[finding.section].append(entry | finding.fields)
        rest = {"review": self.review, "notes": verdict["not_checked"], "dismissed": gone}
        return {"verdict": verdict} | sections | rest

    @property
    def suggestions(self) -> dict[str, tuple[int, int]]:
        """By finding's id, each doubted picture's id with the class that is suggested for it."""
        return {id: own.remedy for id, own in self.by_id.items() if isinstance(own.remedy, tuple)}

    def to_fix(self) -> list[str]:
        """The ids of the proved shortcuts that were not dismissed."""
        if Note("no pictures") in self.notes:
            raise HybridCBMError(wording.say("no pictures"), advice="Give them with --data.")
        return [entry["id"] for entry in self.findings["shortcuts"]]

    def finding(self, id: str) -> Finding:
        if id not in self.by_id:
            raise HybridCBMError(f"This model's audit has no finding {id!r}.")
        return self.by_id[id]

    def without(self, ids: Sequence[str]) -> "Audit":
        """The same audit, with these findings dismissed."""
        return replace(self, dismissed=(*self.dismissed, *(self.finding(id).id for id in ids)))

    def illustrations(self, id: str) -> list[Illustration]:
        """Those of the finding's pictures that can still be read, as images."""
        images = []
        for picture, box, caption in self.finding(id).illustrations:
            with suppress(UnreadablePicture):
                if picture is not None:
                    images.append(Illustration(load_picture(picture, PICTURE_SIDE), box, caption))
        return images


def audit(model: Model, pipeline: Pipeline, suspicions: Sequence[str] = ()) -> Audit:
    """The results of every check. `suspicions` are things that may go with the classes."""
    model.data.require_pictures("an audit needs them")
    evidence = Evidence(model, pipeline, list(dict.fromkeys(map(tidy_phrase, suspicions))))
    by_id: dict[str, Finding] = {}
    notes = []
    for name, check in CHECKS.items():
        # The other checks ask whether something turns one class into another.
        if model.data.is_multi_label and check is not find_duplicates:
            notes.append(Note("several classes", {"check": name}))
            continue
        for result in check(evidence):
            if isinstance(result, Note):
                notes.append(result)
            else:
                by_id.setdefault(result.id, result)
    held_out = held_out_for_tuning(model)
    review = review_table(held_out, model.config.needed_accuracy) if held_out else []
    study = None if model.data.is_multi_label else evidence.study
    return Audit(by_id, notes, review, study, model.decisions.dismissed)


def dismiss_findings(model: Model, ids: Iterable[str]) -> Model:
    """The model, of which no later audit reports or repairs these findings."""
    return with_decisions(model, dismissed=sorted(set(ids).difference(model.decisions.dismissed)))


def with_files(model: Model, files: list[Picture], embedder: Embedder, where: str) -> Model:
    """The model, with its pictures found among these files by their embeddings."""
    given, splits = unit(embedder.readable_pictures(files).vectors), {}
    for name, split in model.data.splits.items():
        cosines = (given @ vector for vector in unit(split.vectors))
        found = [files[row.argmax()] if row.max() > 0.999 else None for row in cosines]
        if name == "train" and not any(found):
            raise HybridCBMError(f"{where} has none of the pictures that this model learnt from.")
        splits[name] = replace(split, files=object_array(found))
    return replace(model, data=replace(model.data, splits=splits))
