"""Suspicions that the user types, such as "a child" or "a ruler".

Nearly any phrase scores a little differently in each class. So a suspicion is confirmed only if it
is both seen more, and differs more between the classes, than nearly all unrelated phrases.
"""

from collections.abc import Sequence

import numpy as np
import torch

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import centred, tensor
from hybridcbm.method.held_out import HeldOut
from hybridcbm.method.model import batch_size, best_mean
from hybridcbm.method.pictures import FeatureSet, original
from hybridcbm.method.presence import BLOCK_REACH, PresenceCheck, stored_blocks
from hybridcbm.method.trained import Model
from hybridcbm.workbench.audit.associations import association
from hybridcbm.workbench.audit.finding import Check, Finding, Shown, finding_id, listed
from hybridcbm.workbench.audit.suspects import STANDS_OUT
from hybridcbm.workbench.editing import tidy_phrase


def check_suspicions(
    model: Model, pipeline: Pipeline, held_out: HeldOut | None, suspicions: Sequence[str]
) -> Check:
    phrases, reference = list(dict.fromkeys(map(tidy_phrase, suspicions))), model.data.reference
    if not phrases:
        return Check()
    if held_out is None or reference is None or len(np.unique(held_out.pictures.labels)) < 2:
        quoted = listed([f"“{phrase}”" for phrase in phrases])
        return Check(not_checked=[f"{quoted}: this model has too few pictures to look in."])
    vectors = np.concatenate([pipeline.embedder.phrases(phrases), reference.rivals])
    scores = np.concatenate([_scores(model, each.pictures, vectors) for each in held_out.trials])
    labels, names, check = held_out.pictures.labels, model.data.class_names, Check()
    present = np.unique(labels)
    means = np.array([scores[labels == label].mean(0) for label in present])
    gaps, peaks = np.ptp(means, axis=0), means.max(0)
    for at, phrase in enumerate(phrases):
        halfway = peaks[at] - gaps[at] / 2
        found = association(scores[:, at] > halfway, held_out, np.arange(len(labels)))
        is_seen, differs = (
            own[at] > np.quantile(own[len(phrases) :], STANDS_OUT) for own in (peaks, gaps)
        )
        is_confirmed = bool(is_seen and differs and found.told)
        has_it = means[:, at] > halfway
        more, less = ([names[k] for k in present[side]] for side in (has_it, ~has_it))
        if is_confirmed:
            lead = (
                f"“{phrase}” is confirmed: "
                f"it is seen in {listed(more)} more than in {listed(less)}."
            )
            text = f"{lead} {found.sentences(names)}"
        elif is_seen:
            text = f"“{phrase}” is not confirmed: it does not differ clearly between the classes."
            check.clean.append(text)
        else:
            text = (
                f"“{phrase}” is not confirmed: the encoder does not see it in these pictures. "
                "Either it is rare there, or the encoder cannot see it."
            )
            check.not_checked.append(text)
        fields = {"source": "suspicion", "name": phrase, "confirmed": is_confirmed}
        fields |= found.fields(names) | {"seen_in": more if is_confirmed else []}
        order = np.argsort(-scores[:, at])
        shown = [
            Shown(original(held_out.pictures, row), None, f"{word}: {names[labels[row]]}")
            for word, rows in (("Most", order[:4]), ("Least", order[::-1][:3]))
            for row in rows
        ]
        id, headline = finding_id("suspicion", phrase.casefold()), lead if is_confirmed else None
        check.findings.append(Finding("associations", id, text, fields, shown, headline))
    return check


def _scores(model: Model, pictures: FeatureSet, vectors: np.ndarray) -> np.ndarray:
    """Pictures by phrases: how far each stands out in its best regions, or in the whole."""
    reference = model.data.reference
    assert reference is not None
    check, scores = PresenceCheck(reference, vectors), [torch.zeros(0, len(vectors))]
    for some in pictures.batches(batch_size(pictures, len(vectors))):
        if (regions := stored_blocks(model.data, some)) is None:
            regions = centred(tensor(some.vectors), reference.whole_centre)[:, None]
        scores.append(best_mean(check.margins(regions), BLOCK_REACH))
    return torch.cat(scores).numpy()
