"""Why a picture got its class: signed contributions that add up to the logit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hybridcbm.model.bank import Concept
from hybridcbm.model.data import SPLIT_NAMES
from hybridcbm.model.trained import Model, softmax

OUT_OF_SCOPE = "This picture is unlike the training pictures, so it may be none of the classes."
UNTESTED = "Untested: this model was made from class names alone, and has seen no picture."


@dataclass(frozen=True)
class Evidence:
    """`contribution` is `weight` times `score`, the picture's score less the training mean."""

    index: int
    concept: Concept
    score: float
    weight: float
    contribution: float

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        concept = fields.pop("concept") | {"is_weak": self.concept.is_weak}
        del concept["former_text"]
        return concept | {key: list(concept[key]) for key in ("classes", "other_names")} | fields


@dataclass(frozen=True)
class Explanation:
    """The contributions in `static` and `dynamic`, `remainder` and `bias` sum to `logit`.

    A concept that counts against the class helps when the picture lacks it. That is no reason to
    lead with, so those are listed apart, in `absent`, and are part of `remainder`.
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

    def to_dict(self) -> dict[str, Any]:
        """Only lists, dicts, text and numbers, as JSON holds them."""
        kinds = {"static": self.static, "dynamic": self.dynamic, "absent": self.absent}
        lists = {kind: [each.to_dict() for each in listed] for kind, listed in kinds.items()}
        return vars(self) | lists | {"top_classes": list(map(list, self.top_classes))}


def explain(
    model: Model,
    embedding: np.ndarray,
    top_k: int,
    label: int | None = None,
    versus: int | None = None,
    what_if: Mapping[int, float] | None = None,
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

    def listed(rows: np.ndarray) -> tuple[Evidence, ...]:
        return tuple(
            Evidence(i, model.bank[i], float(scores[i]), float(weights[i]), float(contributions[i]))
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
    )


def remainder_parts(why: Explanation) -> dict[str, float]:
    absent = sum(evidence.contribution for evidence in why.absent)
    return {"absence of other classes' concepts": absent, "other concepts": why.remainder - absent}


def reading(evidence: Evidence) -> str:
    """What to put before a concept's name, if the picture shows less of it than most do."""
    return "" if evidence.score >= 0 else "little sign of"


def trust_note(concept: Concept) -> str:
    """How far a concept's name can be believed, in a few words. Empty for a static concept."""
    if not concept.is_dynamic and concept.edit != "renamed":
        return ""
    measured = "fidelity not measured"
    if concept.fidelity is not None and concept.fidelity_split:
        measured = f"fidelity {concept.fidelity:.2f} ({SPLIT_NAMES[concept.fidelity_split]})"
    if concept.origin == "grounded" and not concept.edit:
        return f"grounded; before that, {measured}"
    marks = [concept.edit or concept.origin] if concept.edit or concept.origin != "checked" else []
    return ", ".join([measured, *marks, *(["weak name"] if concept.is_weak else [])])
