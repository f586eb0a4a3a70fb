"""What else goes with the classes: other columns, the camera, the date, and suspicions."""

import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
from PIL import ExifTags, Image
from scipy.stats import fisher_exact
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from hybridcbm.data.readers.listing import is_placeholder
from hybridcbm.encoders.pictures import Picture, open_picture
from hybridcbm.encoders.space import centred, tensor
from hybridcbm.method.accuracy import HeldOut
from hybridcbm.method.model import batch_size, best_mean
from hybridcbm.method.pictures import original_file
from hybridcbm.method.presence import BLOCK_REACH, PresenceCheck, stored_blocks
from hybridcbm.workbench.audit.checks import (
    BY_CHANCE,
    STANDS_OUT,
    Evidence,
    Finding,
    Illustration,
    Note,
    Results,
    finding_id,
)
from hybridcbm.workbench.audit.wording import say

_MOST_FILES_OPENED = 2000

# A fact tells a class from the rest if it is right this often, with both sides counting alike.
_TELLS_FROM = 0.75


def find_associations(evidence: Evidence) -> Results:
    """How well each other column, the camera and the date give the class, the best first."""
    held_out = evidence.held_out
    if held_out is None or not np.ptp(held_out.pictures.labels):
        yield Note("few for facts")
        return
    pictures = held_out.pictures
    columns = pd.DataFrame([] if pictures.notes is None else [row or {} for row in pictures.notes])
    facts = [("column", name, f"the column “{name}”", cells) for name, cells in columns.items()]
    if not facts:
        yield Note("no columns")
    rows = np.sort(np.argsort(pictures.ranks(0), kind="stable")[:_MOST_FILES_OPENED])
    in_files = {
        row: _camera_and_date(file) for row in rows if (file := original_file(pictures, row))
    }
    for name, cells in pd.DataFrame.from_dict(
        in_files, "index", columns=["camera", "date"]
    ).items():
        if cells.any() and np.ptp(pictures.labels[cells.index]):
            facts.append(("file", name, f"the {name} in the files", cells))
        else:
            yield Note("not in the files" if in_files else "no files", {"name": name})

    findings, idle = [], []
    for source, name, title, cells in facts:
        values = _categories(cells)
        fields, sentences = _association(values, held_out)
        is_confirmed = bool(fields["classes"])
        fields |= {"source": source, "name": name, "title": title, "confirmed": is_confirmed}
        # Values that never recur give no class away here, but may do so once they are understood.
        is_unknown = values.duplicated(keep=False).mean() < 0.5
        if not is_confirmed and (is_unknown or fields["accuracy"] >= 100 * _TELLS_FROM):
            yield Note("rare values", fields)
            continue
        sentences.insert(0, "fact" if is_confirmed else "idle fact")
        findings.append(Finding("associations", finding_id(source, name), sentences, fields))
        if not is_confirmed:
            idle.append(title)
    yield from sorted(findings, key=lambda finding: -finding.fields["accuracy"])
    if idle:
        yield Note("idle facts", {"titles": idle})


def find_suspicions(evidence: Evidence) -> Results:
    """Whether each phrase that the user typed, such as "a ruler", goes with the classes.

    Nearly any phrase scores a little differently in each class. So a suspicion is confirmed only if
    it is both seen more, and differs more between the classes, than nearly all unrelated phrases.
    """
    data, phrases, held_out = evidence.model.data, evidence.suspicions, evidence.held_out
    if not (phrases and data.reference and held_out and np.ptp(held_out.pictures.labels)):
        yield from (Note("few for suspicions", {"name": phrase}) for phrase in phrases)
        return
    vectors = np.concatenate([evidence.pipeline.embedder.phrases(phrases), data.reference.rivals])
    check, batches = PresenceCheck(data.reference, vectors), []
    for trial in held_out.trials:
        for batch in trial.pictures.batches(batch_size(trial.pictures, len(vectors))):
            if (regions := stored_blocks(data, batch)) is None:
                regions = centred(tensor(batch.vectors), data.reference.whole_centre)[:, None]
            batches.append(best_mean(check.margins(regions), BLOCK_REACH))
    scores, pictures = pd.DataFrame(np.concatenate(batches)), held_out.pictures
    means = scores.groupby(pictures.labels).mean().rename(data.class_names.__getitem__)
    peaks, gaps = means.max(), means.max() - means.min()
    is_seen, differs = (own > own[len(phrases) :].quantile(STANDS_OUT) for own in (peaks, gaps))
    for at, phrase in enumerate(phrases):
        halfway = peaks[at] - gaps[at] / 2
        fields, sentences = _association(scores[at] > halfway, held_out)
        is_confirmed = bool(is_seen[at] and differs[at] and fields["classes"])
        fields |= {"source": "suspicion", "name": phrase, "confirmed": is_confirmed, "seen_in": []}
        if is_confirmed:
            fields["seen_in"] = list(means.index[means[at] > halfway])
            fields["less_seen_in"] = list(means.index[means[at] <= halfway])
            sentences.insert(0, "suspicion")
        else:
            sentences = ["even suspicion" if is_seen[at] else "unseen suspicion"]
            yield Note(sentences[0], fields)
        shown = [
            Illustration(
                original_file(pictures, row),
                None,
                say(end, label=data.class_names[pictures.labels[row]]),
            )
            for end, rows in (("most", scores[at].nlargest(4)), ("least", scores[at].nsmallest(3)))
            for row in rows.index
        ]
        id = finding_id("suspicion", phrase.casefold())
        yield Finding("associations", id, sentences, fields, shown)


def _association(values: pd.Series, held_out: HeldOut) -> tuple[dict[str, Any], list[str]]:
    """The fields and sentences of a fact, from its categories by the held-out pictures' rows.

    A picture's class is guessed from the other pictures with its value, less its own copies. The
    `accuracy` of that counts each class alike, and `classes` are those that it tells from the rest.
    `leaning` is the points of accuracy that the model loses where it points to another class.
    """
    pictures, is_right = held_out.pictures.take(values.index), held_out.is_right[values.index]
    truth = pd.get_dummies(pd.Series(pictures.labels, values.index))

    def counts(*keys: Any) -> pd.DataFrame:
        return truth.groupby(list(keys)).transform("sum")

    with_its_value = counts(values) - counts(values, pictures.groups)
    votes = with_its_value / (truth.sum() - counts(pictures.groups)).clip(1) + 1 / len(values)
    # Only the side counts, since leaving a picture out always lowers its own class's chance a bit.
    points_to = votes.sub(votes.mean(axis=1), axis=0).round(9) > 0
    told = [
        held_out.model.data.class_names[label]
        for label, is_own in truth.items()
        if balanced_accuracy_score(is_own, points_to[label]) >= _TELLS_FROM
        and fisher_exact(confusion_matrix(is_own, points_to[label]), "greater").pvalue
        < BY_CHANCE / truth.shape[1]
    ]
    is_against = (votes * truth).max(axis=1) < votes.max(axis=1) / 3
    right_with, right_against = (
        100 * is_right[side].mean().item() if side.sum() >= 3 else None
        for side in (~is_against, is_against)
    )
    leaning = None if right_with is None or right_against is None else right_with - right_against
    fields = {
        "accuracy": 100 * balanced_accuracy_score(pictures.labels, votes.idxmax(axis=1)),
        "chance": 100 / truth.shape[1],
        "classes": told,
        "against": int(is_against.sum()),
        "right_with": right_with,
        "right_against": right_against,
        "leaning": leaning,
    }
    more = ["tells", "leaning unknown" if leaning is None else "leaning"] if told else []
    return fields, ["accuracy alone", *more]


def _categories(cells: pd.Series) -> pd.Series:
    """The cells, with numbers and dates that seldom repeat in bands. No value is a value too."""
    values = cells.fillna("").str.strip()
    values = values.mask(values.map(is_placeholder), "")
    if values.nunique() <= len(values) / 4:
        return values
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    with warnings.catch_warnings(action="ignore"):  # It warns of each format that it infers.
        dates = [pd.to_datetime(values, "coerce", dayfirst, utc=True) for dayfirst in (False, True)]
    ranks = max([numbers, *dates], key=pd.Series.count).rank(method="min") - 1
    # Bands are equally full, and more pictures give more and fuller ones.
    bands = ranks * max(2, round(np.sqrt(ranks.count() / 2))) // ranks.count()
    return values.mask(ranks.notna(), bands.map("band {}".format))


def _camera_and_date(file: Picture) -> tuple[str, str]:
    """The camera and the day in the file's EXIF data. Each is empty if that lacks it."""
    try:
        with ExitStack() as stack:
            if not isinstance(file, Image.Image):
                file = Image.open(stack.enter_context(open_picture(file)))
            exif = file.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:  # Decoders raise all manner of things on damaged files.
        return "", ""
    make, model, taken, saved = (
        str(tags.get(ExifTags.Base[name], "")).strip(" \0")
        for name in ("Make", "Model", "DateTimeOriginal", "DateTime")
    )
    return make + model, (taken or saved).partition(" ")[0]
