"""Evidence that a part of the pictures is not their subject. Without any, the audit asks.

Before a fixed camera an animal is just like a stamp: it recurs, it is unlike all around it, and it
decides the class. So none of that is evidence.
"""

import numpy as np

from hybridcbm.budgets import PICTURES_SHOWN
from hybridcbm.encoders.space import unit
from hybridcbm.language import vocabulary
from hybridcbm.method.crops import cut
from hybridcbm.workbench.audit.study import Study
from hybridcbm.workbench.audit.suspects import Suspect

# What people and programs add to pictures of any subject.
_ADDED = ("writing", "numbers", "a logo", "a watermark", "a label", "a sticker", "a ruler")
# Photos of one real thing differ more than this, and copies of one drawing do not.
_AS_A_COPY = 0.9


def why_foreign(study: Study, suspect: Suspect) -> str | None:
    """The evidence in words, or None if the suspect may be the subject."""
    if not suspect.is_placed:
        return "It is a trait of whole files."
    if suspect.kind == "border":
        return "It runs along all four edges."
    readings = _readings(study, suspect)
    own = [study.model.data.class_names[label] for label in suspect.labels]
    if np.isin(readings, own).mean() >= 0.5:
        return None
    if np.isin(readings, _ADDED).mean() >= 0.5:
        return "It looks like writing or a label."
    if _sameness(study, suspect) > _AS_A_COPY and not _carries_its_name(study, suspect):
        return "It is the very same in pictures that otherwise differ."
    return None


def _readings(study: Study, suspect: Suspect) -> list[str]:
    """What the encoder takes a few crops of it for: something added, a subject, or a class."""
    data, embedder = study.model.data, vocabulary.knowing_it(study.embedder)
    things = [*_ADDED, *vocabulary.subjects()]
    prompts = embedder.phrases(list(map(vocabulary.subject_prompt, things)))
    rows = list(suspect.cells)[:PICTURES_SHOWN]
    crops = [cut(study.photo(study.pictures, row).image, suspect.box(row)) for row in rows]
    likeness = embedder.pictures(crops) @ unit(np.concatenate([prompts, data.class_vectors])).T
    return [[*things, *data.class_names][at] for at in likeness.argmax(1)]


def _carries_its_name(study: Study, suspect: Suspect) -> bool:
    """Whether other pictures come to match its class's name, once it is put on them.

    A product or a road sign is the same in every picture too, but it does that.
    """
    if not study.knows_the_names:
        return False
    is_own = np.isin(study.pictures.labels[study.in_turn], suspect.labels)
    own, hosts = (
        study.pictures.take(study.in_turn[side][:PICTURES_SHOWN]) for side in (is_own, ~is_own)
    )
    images = [study.altered(hosts, at, suspect.put) for at in range(len(hosts))]
    before, after, wanted = (
        np.median(study.name_matches(each)[..., list(suspect.labels)].max((1, 2)))
        for each in (hosts, study.encoded(hosts, images), own)
    )
    return bool(after - before > (wanted - before) / 3)


def _sameness(study: Study, suspect: Suspect) -> float:
    """How closely the suspect's most constant patches recur in the other pictures that have it."""
    rows = np.array(list(suspect.cells)[: 2 * PICTURES_SHOWN])
    parts = [
        patches[suspect.cells[row].ravel()]
        for row, patches in zip(rows, study.patches(rows), strict=True)
    ]
    recurring = [
        np.median([(own @ other.T).max(1) for other in parts if other is not own], 0).max()
        for own in parts
    ]
    return float(np.median(recurring))
