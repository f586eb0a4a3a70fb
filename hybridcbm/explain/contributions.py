"""Why a picture got its class: signed contributions that add up to the logit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from hybridcbm.budgets import LISTED
from hybridcbm.concepts.presence import is_seen
from hybridcbm.errors import HybridCBMError
from hybridcbm.explain.sights import Sight
from hybridcbm.explain.two_subjects import second_subject
from hybridcbm.model.bank import Concept
from hybridcbm.model.trained import softmax

Opinion = Callable[[Sequence[str]], Sequence[bool | None]]
"""A vision-language model's yes, no or neither to each phrase, about one picture."""

_LIKELIEST = 5
# Such models say yes too readily, so a no moves the log odds further.
_FOR_ANSWER = {True: 0.5, False: -1.5, None: 0.0}
_CONCEPT_FIELDS = (
    "text classes origin fidelity fidelity_split other_names edit id is_weak is_unnamed"
)


@dataclass(frozen=True)
class Evidence:
    """`contribution` is `weight` times `score`, the picture's score less the training mean.

    `presence` is the chance that what the concept's name says is visible, or None if it has no name
    to look for. `seen` is None as well where the check cannot tell. `box` is where the score comes
    from, as left, top, right and bottom shares, or None for the whole picture.
    """

    index: int
    concept: Concept
    score: float
    weight: float
    contribution: float
    presence: float | None = None
    seen: bool | None = None
    box: tuple[float, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self.concept, name) for name in _CONCEPT_FIELDS.split()}
        fields |= {name: value for name, value in asdict(self).items() if name != "concept"}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in fields.items()}


@dataclass(frozen=True)
class Explanation:
    """`evidence` has every term of the logit but the bias, the largest in size first.

    The other lists are views of it, and `static` and `dynamic` are cut to `top_k`. With `versus`,
    the weights, the bias and the logit are the class's less that one's. `also_shows` is another
    class for which there is strong evidence in another place.
    """

    class_index: int
    class_name: str
    probability: float
    top_classes: tuple[tuple[str, float], ...]
    evidence: tuple[Evidence, ...]
    bias: float
    logit: float
    out_of_scope: bool
    needs_review: bool
    untested: bool
    top_k: int
    versus: str | None = None
    also_shows: str | None = None

    @property
    def static(self) -> tuple[Evidence, ...]:
        return self._leading(dynamic=False)

    @property
    def dynamic(self) -> tuple[Evidence, ...]:
        return self._leading(dynamic=True)

    @property
    def reasons(self) -> tuple[Evidence, ...]:
        """What counts for the class in `static` and `dynamic`, the largest first."""
        in_favour = (each for each in self.static + self.dynamic if each.contribution > 0)
        return tuple(sorted(in_favour, key=lambda each: -each.contribution))

    @property
    def against(self) -> tuple[Evidence, ...]:
        return tuple(each for each in self.evidence if each.contribution < 0)

    @property
    def absent(self) -> tuple[Evidence, ...]:
        """Concepts that count against the class, and help it by scoring low."""
        return tuple(filter(self._is_absence, self.evidence))

    @property
    def remainder(self) -> float:
        """With `static`, `dynamic` and `bias`, it sums to `logit`."""
        listed = {each.index for each in self.static + self.dynamic}
        return sum(each.contribution for each in self.evidence if each.index not in listed)

    @property
    def seen_share(self) -> float:
        """The part of all evidence in favour that was seen."""
        in_favour = [each for each in self.evidence if each.contribution > 0]
        seen = sum(each.contribution for each in in_favour if each.seen and each.score > 0)
        return seen / max(sum(each.contribution for each in in_favour), 1e-12)

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON holds it. A picture that is out of scope has no class."""
        kinds = ("evidence", "static", "dynamic", "absent", "against", "reasons")
        lists = {kind: [each.to_dict() for each in getattr(self, kind)] for kind in kinds}
        sums = {"remainder": self.remainder, "seen_share": self.seen_share}
        fields = vars(self) | lists | sums | {"top_classes": list(map(list, self.top_classes))}
        no_class = dict.fromkeys(("class_index", "class_name", "probability"))
        return (
            fields
            | {"nearest_class": self.top_classes[0][0]}
            | (no_class if self.out_of_scope else {})
        )

    def _is_absence(self, evidence: Evidence) -> bool:
        """In a comparison, what the other class has and this picture lacks is a reason like any."""
        return evidence.weight < 0 and evidence.score < 0 and self.versus is None

    def _leading(self, dynamic: bool) -> tuple[Evidence, ...]:
        own = (each for each in self.evidence if each.concept.is_dynamic == dynamic)
        return tuple(each for each in own if not self._is_absence(each))[: self.top_k]


def explain(
    sight: Sight,
    top_k: int = 5,
    label: int | None = None,
    versus: int | None = None,
    what_if: Mapping[int, float | bool] | None = None,
    opinion: Opinion | None = None,
) -> Explanation:
    """Of the predicted class, unless `label` is another.

    `what_if` gives concepts a centred score, or says by True or False whether they are there.
    """
    model, head = sight.model, sight.model.head
    scores = corrected(sight, what_if or {})
    logits = head.weights @ scores + head.bias
    chances = softmax(logits)
    ranked = np.argsort(-logits, kind="stable")[:_LIKELIEST].tolist()
    label = ranked[0] if label is None else label
    weights, bias, total = (
        each[label] - (0 if versus is None else each[versus])
        for each in (head.weights, head.bias, logits)
    )
    contributions = weights.astype(float) * scores
    order = np.argsort(-np.abs(contributions), kind="stable")
    order = order[weights[order] != 0].tolist()

    presence = sight.concept_presence(order)
    if opinion:
        asked = [i for i in order if i in presence and weights[i] > 0 and scores[i] > 0][:LISTED]
        texts, before = [model.bank[i].text for i in asked], np.array([presence[i] for i in asked])
        presence |= zip(asked, with_opinion(before, texts, opinion).tolist(), strict=True)
    presence |= {i: float(v) for i, v in (what_if or {}).items() if isinstance(v, bool | np.bool_)}

    def evidence(index: int) -> Evidence:
        terms = float(scores[index]), float(weights[index]), float(contributions[index])
        chance = presence.get(index)
        seen = is_seen(chance)
        return Evidence(index, model.bank[index], *terms, chance, seen, sight.box(index, seen))

    names, is_out = model.data.class_names, bool(model.out_of_scope(sight.embedding)[0])
    other = None if is_out else second_subject(sight, ranked[0])
    return Explanation(
        class_index=label,
        class_name=names[label],
        probability=float(chances[label]),
        top_classes=tuple((names[index], float(chances[index])) for index in ranked),
        evidence=tuple(map(evidence, order)),
        bias=float(bias),
        logit=float(total),
        out_of_scope=is_out,
        needs_review=is_out or bool(chances.max() < (model.review_below or 0)),
        untested=model.is_untested,
        top_k=top_k,
        versus=None if versus is None else names[versus],
        also_shows=None if other is None else names[other],
    )


def corrected(sight: Sight, what_if: Mapping[int, float | bool]) -> np.ndarray:
    """The centred scores, with these changes."""
    bank, means = sight.model.bank, sight.model.head.score_means
    scores = sight.scores - means
    for index, value in what_if.items():
        if not isinstance(value, bool | np.bool_):
            scores[index] = value
        elif levels := bank[index].levels:
            scores[index] = levels[bool(value)] - means[index]
        else:
            raise HybridCBMError(
                f"This model has seen no picture with or without {bank[index].text!r}. "
                "Give the concept a score in place of true or false."
            )
    return scores


def decision_heat(sight: Sight, label: int) -> np.ndarray:
    """Where the evidence for a class lies: its concepts' maps, each times its weight."""
    weights = sight.model.head.weights[label]
    maps = [weights[index] * sight.heat(index) for index in np.flatnonzero(weights > 0).tolist()]
    return sum(maps, 0 * sight.heat(0))


def with_opinion(chances: np.ndarray, texts: Sequence[str], opinion: Opinion) -> np.ndarray:
    """One picture's chances, moved by the answers."""
    return expit(logit(chances) + [_FOR_ANSWER[answer] for answer in opinion(texts)])
