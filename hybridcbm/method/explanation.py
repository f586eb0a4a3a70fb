"""How a picture is explained: signed contributions that add up to the logit, each with its box.

A `Sight` multiplies every region by a concept's probe. The best of those products are the score,
and `encoders/places.py` draws the box around them. The name has no part in either.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from hybridcbm.budgets import LISTED, PICTURES_AT_ONCE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import Picture
from hybridcbm.encoders.places import box_of_best, heat
from hybridcbm.encoders.space import Encoded, centred, tensor
from hybridcbm.encoders.thumbnails import is_thumbnail
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import Concept
from hybridcbm.method.lessons import chance_of
from hybridcbm.method.model import ConceptLayer
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import PresenceCheck, is_seen, stored_blocks
from hybridcbm.method.trained import Inputs, Model, embeddings_of

Opinion = Callable[[Sequence[str]], Sequence[bool | None]]
"""A vision-language model's yes, no or neither to each phrase, about one picture."""

_LIKELIEST = 5
# Such models say yes too readily, so a no moves the log odds further.
_FOR_ANSWER = {True: 0.5, False: -1.5, None: 0.0}
_CONCEPT_FIELDS = (
    "text classes origin fidelity fidelity_split other_names edit id is_weak is_unnamed"
)
# The other class's parts must get this far from their usual absence to their usual presence,
_STRONG = 0.5
# and where they are strongest, the first class must have under this share of its own peak.
_APART = 0.3


@dataclass(frozen=True, eq=False)
class Sight:
    """One picture's `regions`, its `embedding`, and its concept `scores`, not centred.

    `blocks` are its centred blocks in the space that text shares, if they are known. `frame` is
    the share of its width and height that the encoder saw.
    """

    model: Model
    regions: Tensor
    embedding: np.ndarray
    scores: np.ndarray
    blocks: Tensor | None
    frame: tuple[float, float]

    def presence(self, vectors: np.ndarray) -> np.ndarray | None:
        """The chance that each of these phrases is seen. None if the model cannot check any."""
        if (reference := self.model.data.reference) is None:
            return None
        check = PresenceCheck(reference, vectors, self.model.ordinary_region)
        return check(tensor(self.embedding), self.blocks)[0].numpy()

    def concept_presence(self, indices: Sequence[int]) -> dict[int, float]:
        """For those of the concepts that were taught, or have a name to look for."""
        bank = self.model.bank
        taught = {
            i: float(chance_of(bank[i], self.scores[i])) for i in indices if bank[i].calibration
        }
        rows = [i for i in indices if not bank[i].is_unnamed and bank.name_vectors[i].any()]
        chances = self.presence(bank.name_vectors[rows])
        return ({} if chances is None else dict(zip(rows, chances.tolist(), strict=True))) | taught

    def heat(self, index: int) -> np.ndarray:
        """The concept's matches over the picture. With one region, it is tried on each block."""
        regions = self.regions if self.model.has_regions or self.blocks is None else self.blocks[0]
        return heat((regions @ tensor(self.model.bank.probes[index])).numpy())

    def box(self, index: int) -> tuple[float, ...] | None:
        """Where the concept's score comes from. None stands for the whole picture."""
        matches = self.regions @ tensor(self.model.bank.probes[index])
        return box_of_best(matches.numpy(), self.model.bank[index].reach, self.frame)


@torch.no_grad()
def sights(model: Model, pictures: Inputs) -> Iterator[Sight]:
    layer, pictures = ConceptLayer(model.bank), model.prepared(pictures)
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        some = pictures.take(slice(start, start + PICTURES_AT_ONCE))
        regions, embeddings = model.layout.regions(some), embeddings_of(some).astype(np.float32)
        scores, blocks = layer(regions).numpy(), _centred_blocks(model, some)
        frames = some.frames if isinstance(some, Encoded) else None
        for at in range(len(some)):
            one = slice(at, at + 1)
            across, down = (1, 1) if frames is None else frames[at].tolist()
            own = None if blocks is None else blocks[one]
            yield Sight(model, regions[at], embeddings[one], scores[at], own, (across, down))


def sights_of(
    model: Model, pictures: Sequence[Picture], embedder: Embedder, cached: bool = True
) -> Iterator[Sight]:
    """Raises `UnreadablePicture`. Without `cached`, nothing is written to disk."""
    waiting = iter(pictures)
    has_regions = embedder.encoder.has_regions
    for encoded in encoded_batches(pictures, embedder, has_regions, cached, model.tiles):
        for at in range(len(encoded)):
            own, picture = encoded.take(slice(at, at + 1)), next(waiting)
            has_no_places = not model.has_regions and is_thumbnail(picture)
            yield from sights(model, embeddings_of(own) if has_no_places else own)


def encoded_batches(
    pictures: Sequence[Picture], embedder: Embedder, regions: bool, cached: bool, tiles: int
) -> Iterator[Encoded]:
    if cached and regions:
        yield from embedder.regions(pictures, tiles=tiles)
        return
    if cached:
        yield Encoded(embedder.pictures(pictures))
        return
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        some, encoder = pictures[start : start + PICTURES_AT_ONCE], embedder.encoder
        # Rounded as the cache rounds them, so that a picture gets one answer either way.
        yield (
            encoder.encode_regions(some, tiles)
            if regions
            else Encoded(encoder.encode_images(some).astype(np.float16))
        )


def _centred_blocks(model: Model, pictures: FeatureSet | Encoded) -> Tensor | None:
    reference = model.data.reference
    if isinstance(pictures, FeatureSet):
        return stored_blocks(model.data, pictures)
    if pictures.blocks is None or reference is None or reference.block_centre is None:
        return None
    return centred(tensor(pictures.blocks), reference.block_centre)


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
    class for which there is strong evidence in another place. Where a picture may have several
    classes, `also_found` explains each further one that it has, the likeliest first.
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
    also_found: tuple["Explanation", ...] = ()

    @property
    def found(self) -> tuple["Explanation", ...]:
        """An explanation for each class of the answer. There is none if it is out of scope."""
        return () if self.out_of_scope else (replace(self, also_found=()), *self.also_found)

    @property
    def class_names(self) -> list[str]:
        return [each.class_name for each in self.found]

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
        fields |= {"also_found": [each.to_dict() for each in self.also_found]}
        fields |= {"class_names": self.class_names}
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
    chances, is_found = model.chances(logits), model.found(logits)
    ranked = np.argsort(-logits, kind="stable")[: max(_LIKELIEST, is_found.sum())].tolist()
    further = [each for each in ranked[1:] if is_found[each] and label is None]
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
        return Evidence(index, model.bank[index], *terms, chance, seen, sight.box(index))

    names, judged = model.data.class_names, model.judged(sight.embedding, logits[None])
    is_out = bool(judged.out_of_scope[0])
    other = None if is_out or model.data.is_multi_label else second_subject(sight, ranked[0])
    return Explanation(
        class_index=label,
        class_name=names[label],
        probability=float(chances[label]),
        top_classes=tuple((names[index], float(chances[index])) for index in ranked),
        evidence=tuple(map(evidence, order)),
        bias=float(bias),
        logit=float(total),
        out_of_scope=is_out,
        needs_review=bool(judged.needs_review[0]),
        untested=model.is_untested,
        top_k=top_k,
        versus=None if versus is None else names[versus],
        also_shows=None if other is None else names[other],
        also_found=tuple(explain(sight, top_k, each, None, what_if, opinion) for each in further),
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


def second_subject(sight: Sight, label: int) -> int | None:
    bank, weights = sight.model.bank, sight.model.head.weights
    parts = [at for at, each in enumerate(bank.entries) if each.is_dynamic and each.levels]
    if not (parts and sight.model.has_regions):
        return None
    absent, present = np.array([bank[at].levels for at in parts]).T
    in_favour = weights[:, parts].clip(min=0)
    strength = (
        in_favour @ (sight.scores[parts] - absent) / (in_favour @ (present - absent)).clip(min=1e-9)
    )
    other = int(np.where(np.arange(len(strength)) == label, -np.inf, strength).argmax())
    if min(strength[other], strength[label]) < _STRONG:
        return None

    def warmth(own: np.ndarray) -> np.ndarray:
        grid = sum(own[at] * sight.heat(parts[at]) for at in np.flatnonzero(own))
        return ((grid - np.min(grid)) / max(np.ptp(grid), 1e-9)).ravel()

    first, second = warmth(in_favour[label]), warmth(in_favour[other])
    return other if max(first[second.argmax()], second[first.argmax()]) < _APART else None
