"""Why a picture got its class: signed contributions that add up to the logit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hybridcbm.explain.presence import SEEN_FROM, Look, can_be_checked, presence, with_opinions
from hybridcbm.model.bank import Concept
from hybridcbm.model.trained import Model, softmax

OUT_OF_SCOPE = "This picture is unlike the training pictures, so it may be none of the classes."
UNTESTED = "Untested: this model was made from class names alone, and has seen no picture."


REVIEW = "A person should check this answer: it is not sure enough for the accuracy you need."
SEEN = "Seen in the picture"
UNCONFIRMED = "Typical of the class, but not confirmed here"
LACKING = "Scoring low, where a similar class scores high"
AGAINST = "Counting against it"
_MOST_ASKED = 12


@dataclass(frozen=True)
class Evidence:
    """`contribution` is `weight` times `score`, the picture's score less the training mean.

    `presence` is the chance that what the concept's name says is visible. It and `seen` are None
    where that could not be checked.
    """

    index: int
    concept: Concept
    score: float
    weight: float
    contribution: float
    presence: float | None = None
    seen: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        concept = fields.pop("concept") | {
            "is_weak": self.concept.is_weak,
            "is_unnamed": self.concept.is_unnamed,
        }
        del concept["former_text"]
        return concept | {key: list(concept[key]) for key in ("classes", "other_names")} | fields


@dataclass(frozen=True)
class Explanation:
    """The contributions in `static` and `dynamic`, `remainder` and `bias` sum to `logit`.

    A concept that counts against the class helps when the picture lacks it. That is no reason to
    lead with, so those are listed apart, in `absent`, and are part of `remainder`. `against` lists
    all that lowers the logit. `seen_share` is the part of all that raises it which was seen.
    """

    class_index: int
    class_name: str
    probability: float
    top_classes: tuple[tuple[str, float], ...]
    static: tuple[Evidence, ...]
    dynamic: tuple[Evidence, ...]
    absent: tuple[Evidence, ...]
    remainder: float
    bias: float
    logit: float
    out_of_scope: bool
    untested: bool
    against: tuple[Evidence, ...] = ()
    seen_share: float = 0.0
    needs_review: bool = False

    @property
    def reasons(self) -> tuple[Evidence, ...]:
        """The evidence in favour: what was seen, then the rest, each with the likeliest first."""
        in_favour = (each for each in self.static + self.dynamic if each.contribution > 0)
        return tuple(sorted(in_favour, key=_standing, reverse=True))

    def to_dict(self) -> dict[str, Any]:
        """Only lists, dicts, text and numbers, as JSON holds them."""
        kinds = ("static", "dynamic", "absent", "against", "reasons")
        lists = {kind: [each.to_dict() for each in getattr(self, kind)] for kind in kinds}
        return vars(self) | lists | {"top_classes": list(map(list, self.top_classes))}


def explain(
    model: Model,
    embedding: np.ndarray,
    top_k: int,
    label: int | None = None,
    versus: int | None = None,
    what_if: Mapping[int, float] | None = None,
    look: Look | None = None,
) -> Explanation:
    """Of the predicted class, unless `label` is another. `what_if` sets centred scores.

    With `versus`, the weights, the bias and the logit are the class's less that one's. The absence
    of that one's concepts is then a reason like any other.
    """
    head, names = model.head, model.data.class_names
    scores = model.scores(embedding) - head.score_means
    for index, score in (what_if or {}).items():
        scores[index] = score
    logits = head.weights @ scores + head.bias
    chances = softmax(logits)
    ranked = np.argsort(-logits, kind="stable")[:5].tolist()
    label = ranked[0] if label is None else label
    weights, bias, logit = (
        each[label] - (0 if versus is None else each[versus])
        for each in (head.weights, head.bias, logits)
    )
    contributions = weights.astype(float) * scores
    order = np.argsort(-np.abs(contributions), kind="stable")
    order = order[weights[order] != 0]

    shown_for = order[(weights[order] > 0) & (scores[order] > 0)]
    found = _checked(model, embedding, order, shown_for[:_MOST_ASKED], look)
    seen = [index for index in shown_for.tolist() if found.get(index, 0) >= SEEN_FROM]

    def listed(rows: np.ndarray) -> tuple[Evidence, ...]:
        return tuple(
            Evidence(
                i,
                model.bank[i],
                float(scores[i]),
                float(weights[i]),
                float(contributions[i]),
                presence=found.get(i),
                seen=found[i] >= SEEN_FROM if i in found else None,
            )
            for i in rows.tolist()
        )

    is_dynamic = model.bank.is_dynamic[order]
    is_absent = (weights[order] < 0) & (scores[order] < 0) & (versus is None)
    static, dynamic = (
        listed(order[kind & ~is_absent][:top_k]) for kind in (~is_dynamic, is_dynamic)
    )
    rest = np.delete(contributions, [evidence.index for evidence in static + dynamic])
    return Explanation(
        class_index=label,
        class_name=names[label],
        probability=float(chances[label]),
        top_classes=tuple((names[index], float(chances[index])) for index in ranked),
        static=static,
        dynamic=dynamic,
        absent=listed(order[is_absent]),
        remainder=float(rest.sum()),
        bias=float(bias),
        logit=float(logit),
        out_of_scope=bool(model.out_of_scope(embedding[None])[0]),
        untested=model.is_untested,
        needs_review=bool(model.needs_review(embedding[None])[0]),
        against=listed(order[contributions[order] < 0]),
        seen_share=float(contributions[seen].sum() / max(contributions.clip(min=0).sum(), 1e-12)),
    )


def _checked(
    model: Model, embedding: np.ndarray, indices: np.ndarray, asked: np.ndarray, look: Look | None
) -> dict[int, float]:
    """The presence of those that can be checked. `look` gives its opinion of the `asked`."""
    bank = model.bank
    rows = [index for index in indices.tolist() if can_be_checked(bank[index])]
    texts = np.array([bank[index].text for index in rows], object)
    chances = presence(model, embedding[None], texts.tolist(), bank.name_vectors[rows])[0]
    if look and (among := np.isin(rows, asked)).any():
        chances[among] = with_opinions(chances[among], texts[among].tolist(), look)
    return dict(zip(rows, chances.tolist(), strict=True))


def _standing(evidence: Evidence) -> tuple[bool, float, float]:
    return evidence.score > 0, evidence.presence or 0, evidence.contribution


def groups(why: Explanation) -> dict[str, list[Evidence]]:
    """The evidence under its headings, as every front end lists it."""
    shown = [each for each in why.reasons if each.score > 0]
    return {
        SEEN: [each for each in shown if each.seen],
        UNCONFIRMED: [each for each in shown if not each.seen],
        LACKING: [each for each in why.reasons if each.score <= 0] + list(why.absent),
        AGAINST: list(why.against),
    }


def seen_line(why: Explanation) -> str:
    return f"{why.seen_share:.0%} of the evidence in favour was seen in the picture."


def reading(evidence: Evidence) -> str:
    """What to put before a concept's name, if it scores under the training pictures' mean.

    That does not show the thing to be missing: pictures of another source can score low on all.
    """
    return "" if evidence.score >= 0 else "low score for"


def trust_note(concept: Concept) -> str:
    """What a reader should know of a concept's name. Mostly nothing."""
    if concept.is_unnamed:
        return "no name fits: see its top pictures"
    marks = [concept.edit] if concept.edit == "renamed" else []
    return ", ".join([*marks, *(["weak name"] if concept.is_weak else [])])
